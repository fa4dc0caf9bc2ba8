/* The `meta` plugin: a device whose tensors have dtypes, sizes and strides, and no data. */
#pragma once

#include <keyway/runtime.h>
#include <keyway/tensor.h>

/* The bytes that the storages on Meta, over all threads, would take on a real device. */
typedef struct kw_meta_usage {
    int64_t live;
    int64_t peak;
} kw_meta_usage;

typedef struct kw_meta_service {
    size_t struct_size;
    kw_meta_usage (*memory)(void);
    void (*reset_peak)(void);
} kw_meta_service;

KW_SERVICE(meta, "meta")

/* What is live now, and the most that has been. Zeros once the scope has failed. */
static inline kw_meta_usage kw_meta_memory(kw_scope *s) {
    const kw_meta_service *meta = kw_meta_table(s);
    kw_meta_usage none = {0, 0};
    return meta ? meta->memory() : none;
}

/* Starts the peak again from what is live now. */
static inline void kw_meta_reset_peak(kw_scope *s) {
    const kw_meta_service *meta = kw_meta_table(s);
    if (meta) meta->reset_peak();
}

/* A dense tensor on Meta with the dtype and geometry of `t`, which counts as no memory. A wrapped number
 * belongs to no device, and comes back as it is. */
static inline kw_tensor *kw_meta_like(kw_scope *s, kw_tensor *t) {
    if (t->flags & KW_IS_WRAPPED_NUMBER) return t;
    kw_key meta = kw_find_key(s, "Meta");
    kw_shell shell = {sizeof shell, meta, {meta, 0}, t->dtype, KW_STRIDED, kw_sizes(t), t->strides, t->offset, NULL};
    return kw_tensor_shell(s, &shell);
}
