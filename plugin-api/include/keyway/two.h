/* TwoTensor, from the `two` plugin: a wrapper around two tensors of one dtype, shape and device, on each of which every
 * call runs. It tests whether code is right for subclasses. The scope owns every result. */
#pragma once

#include <keyway/hooks.h>

typedef struct kw_two_service {
    size_t struct_size;
    const kw_subclass *subclass;
    kw_tensor *(*make)(kw_scope *s, kw_tensor *a, kw_tensor *b);
    kw_tensor *(*agreed_half)(kw_scope *s, kw_tensor *t);
} kw_two_service;

KW_SERVICE(two, "two")

/* It has no history. kw_flatten_subclass gives the halves back. */
static inline kw_tensor *kw_two_tensor(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return kw_two_table(s) ? kw_two_table(s)->make(s, a, b) : kw_placeholder();
}

/* The first half, or an error unless the second has the same values. Any other tensor comes back as it is. */
static inline kw_tensor *kw_two_agreed(kw_scope *s, kw_tensor *t) {
    return kw_two_table(s) ? kw_two_table(s)->agreed_half(s, t) : kw_placeholder();
}
