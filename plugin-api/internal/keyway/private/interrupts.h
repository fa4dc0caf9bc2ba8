/* Lets the host end a long run, as Python does at Ctrl-C. Whatever runs graphs polls between two calls. */
#pragma once

#include <keyway/thread.h>

/* What a thread's slot of this name may hold. */
#define INTERRUPT_SLOT "interrupt"

typedef struct interrupt_source {
    kw_object object;
    void (*poll)(kw_scope *s, struct interrupt_source *self); /* Fails the scope to end the run. */
} interrupt_source;

/* NULL if the thread has none. */
static inline interrupt_source *find_interrupt_source(kw_scope *s) {
    static kw_slot found = -1;
    kw_slot slot = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (slot < 0) slot = kw_find_slot(s, INTERRUPT_SLOT);
    if (!kw_ok(s)) return NULL;
    __atomic_store_n(&found, slot, __ATOMIC_RELAXED);
    return kw_thread_slot(s, slot);
}
