/* What the compiler needs to rehearse a run on Meta, and to learn from it what another device would do. */
#pragma once

#include <keyway/private/library.h>
#include <keyway/runtime.h>
#include <keyway/thread.h>

/* While a thread's slot of this name holds a meta_watcher, that stands in for each kernel of Meta that is not for a
 * view or other metadata. */
#define META_WATCHER_SLOT "meta.watcher"

typedef struct meta_watcher {
    kw_object object;
    void (*hop)(kw_call *c, kw_kernel kernel, struct meta_watcher *self);
} meta_watcher;

static inline void run_on_meta(kw_call *c, kw_kernel kernel, kw_slot watcher_slot) {
    meta_watcher *watcher = kw_thread_slot(kw_call_scope(c), watcher_slot);
    if (watcher) return watcher->hop(c, kernel, watcher);
    kernel(c);
}

typedef struct kw_casting_service {
    size_t struct_size;

    /* A number that stands for the way that autocast treats the backend on this thread. 0 is off. */
    int64_t (*state)(kw_scope *s, kw_key backend);

    /* A guard: autocast treats `to` as it does `from`. */
    void (*mirror)(kw_scope *s, kw_key from, kw_key to);
} kw_casting_service;

KW_SERVICE(casting, "autocast")
