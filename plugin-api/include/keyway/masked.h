/* MaskedTensor, from the `masked` plugin: data with a mask of the elements that count. It follows torch.masked. Hidden
 * elements, NaN included, have no effect on any result or gradient. The scope owns every result.
 *
 * The mask of a result:
 * - Pointwise operators, in place too, and clone, to, copy_, zeros_like and the like have that of the masked
 *   arguments, which must match. `where` has that of the side chosen.
 * - sum, prod, mean, var, std, amax, amin, argmax, argmin, all, any, count_nonzero, logsumexp, vector norms, and
 *   max and min of a whole tensor are true where any element went in.
 * - softmax, log_softmax, cumsum and cumprod leave it unchanged.
 * - Views, cat, stack, index, index_select, gather, flip, repeat and roll move it with the data.
 * - Other composites have whatever their steps give. Anything else, such as mm, as_strided and out= calls, is
 *   refused with KW_UNSUPPORTED.
 *
 * Gradients flow to `data`, as zeros where it is hidden, or to a masked leaf, as a masked tensor. Writes in place
 * are not differentiated. */
#pragma once

#include <keyway/hooks.h>

typedef struct kw_masked_service {
    size_t struct_size;
    const kw_subclass *subclass; /* Its inner tensors are the data and the mask. */
    kw_tensor *(*make)(kw_scope *s, kw_tensor *data, kw_tensor *mask);
    kw_tensor *(*filled)(kw_scope *s, kw_tensor *t, kw_value fill);
    kw_tensor *(*mask_of)(kw_scope *s, kw_tensor *t);
} kw_masked_service;

KW_SERVICE(masked, "masked")

/* It shares `data`, to which gradients flow, and copies `mask`: bools of the same shape, true for what is kept. */
static inline kw_tensor *kw_masked_tensor(kw_scope *s, kw_tensor *data, kw_tensor *mask) {
    return kw_masked_table(s) ? kw_masked_table(s)->make(s, data, mask) : kw_placeholder();
}

/* A new plain tensor, with the number `fill` for each hidden element. Gradients flow through it. */
static inline kw_tensor *kw_masked_to_tensor(kw_scope *s, kw_tensor *t, kw_value fill) {
    return kw_masked_table(s) ? kw_masked_table(s)->filled(s, t, fill) : kw_placeholder();
}

/* A copy of the mask; all true for a plain tensor. */
static inline kw_tensor *kw_masked_get_mask(kw_scope *s, kw_tensor *t) {
    return kw_masked_table(s) ? kw_masked_table(s)->mask_of(s, t) : kw_placeholder();
}
