/* The device that a graph is compiled for, and what it can do. */
#pragma once

#include <keyway/plugin.h>

typedef struct target {
    kw_device device;
    const kw_backend *backend;
    kw_keyset plain_keys; /* Those of a tensor that no layer has a hand in. */
    kw_device default_device;
    kw_dtype default_dtype;
    int64_t autocast_state; /* 0 is off. */
} target;

/* Found when the plugin loads. */
extern struct compiler_keys {
    kw_key meta, autograd, write_counter, autocast;
    kw_slot watcher, interrupt;
} compiler_keys;

/* Where a graph with these inputs runs on this thread. False if nothing can be compiled for it. */
bool find_target(kw_scope *s, kw_values inputs, target *found);

bool same_target(const target *a, const target *b);

/* Whether no layer has work to do on a value's tensors. They may be on any device. */
bool is_plain(kw_scope *s, kw_value v);

/* Whether a call of `op` reaches a kernel that was written for it, and not its rules or a fallback. */
bool has_own_kernel(const target *on, const kw_op *op);

/* Whether one call of `fused` may stand for calls of `parts`, which are names separated by spaces. The backend must
 * have a kernel for it, and so must every plugin that overrides one of the parts. */
bool can_fuse(kw_scope *s, const target *on, const char *fused, const char *parts);
