/* PyTorch's rules for the dtypes, sizes and strides of results, for whoever writes a rule or a layer. */
#pragma once

#include <keyway/tensor.h>

/* KW_NO_DTYPE gives the other one. An opaque dtype wins. */
KW_API kw_dtype kw_promote_types(kw_dtype a, kw_dtype b);

/* torch.result_type over tensors, tensor lists and numbers; other values are ignored. A 0-dim tensor counts
 * only if its kind is higher than that of every other tensor, and a number only if higher still. */
KW_API kw_dtype kw_result_type(kw_values operands);

/* The dtype of a float that nothing else gives one, such as the quotient of two integers. It starts as float32, and a
 * guard changes it for this thread. */
KW_API kw_dtype kw_default_dtype(void);
KW_API void kw_set_default_dtype(kw_scope *s, kw_dtype dtype);

/* Whether a result may be written to a tensor of the dtype `to`: not to a lower kind. */
static inline bool kw_can_cast(kw_dtype from, kw_dtype to) {
    return kw_dtype_kind(from) <= kw_dtype_kind(to);
}

/* Float or complex. */
static inline bool kw_is_inexact(kw_dtype dtype) {
    return kw_dtype_kind(dtype) == KW_KIND_FLOAT || kw_dtype_kind(dtype) == KW_KIND_COMPLEX;
}

/* The dtype that arithmetic is done in: float32 for the 16-bit floats. */
static inline kw_dtype kw_compute_dtype(kw_dtype dtype) {
    return kw_dtype_exists(dtype) ? (kw_dtype)kw_dtypes[dtype].compute : dtype;
}

/* The dtype of a complex number's parts. */
static inline kw_dtype kw_real_dtype(kw_dtype dtype) {
    return kw_dtype_exists(dtype) ? (kw_dtype)kw_dtypes[dtype].real : dtype;
}

/* Whether the lists have one length and the same items. */
static inline bool kw_same_ints(kw_ints a, kw_ints b) {
    if (a.n != b.n) return false;
    for (int64_t i = 0; i < a.n; i++) {
        if (a.at[i] != b.at[i]) return false;
    }
    return true;
}

/* The sizes that a and b broadcast to, in `sizes`, which may be where a is. */
KW_API kw_ints kw_broadcast_sizes(kw_scope *s, kw_ints a, kw_ints b, int64_t sizes[KW_MAX_DIMS]);

/* A bit for each of `dims`, wrapped. One given twice is an error. */
KW_API uint64_t kw_dim_mask(kw_scope *s, kw_ints dims, int64_t rank);

/* Dense strides for `sizes` in a memory format other than KW_PRESERVE_FORMAT, whose rank they must have. */
KW_API void kw_strides_in(kw_scope *s, kw_ints sizes, kw_memory_format format, int64_t strides[KW_MAX_DIMS]);

/* Dense strides for `sizes` that order the dimensions as the operands do, the first having the first say.
 * These are the strides of an elementwise result. Values that are not tensors are ignored. */
KW_API void kw_strides_like(kw_ints sizes, kw_values operands, int64_t strides[KW_MAX_DIMS]);

/* Tensor.is_contiguous(memory_format=format). */
KW_API bool kw_is_contiguous_in(const kw_tensor *t, kw_memory_format format);

/* Channels-last if the strides are in that order, gaps or not; otherwise contiguous. */
KW_API kw_memory_format kw_suggested_format(const kw_tensor *t);

/* Whether some order of the dimensions is contiguous. */
KW_API bool kw_is_dense(const kw_tensor *t);

/* Refuses a target in which several elements share a location, or which overlaps one of `inputs` in part.
 * As in PyTorch, only stride 0 and overlaps of dense tensors are found. With `same_is_fine`, an input may
 * be exactly the target. */
KW_API bool kw_check_writable(kw_scope *s, const kw_tensor *target, kw_values inputs, bool same_is_fine);

/* Whether the two may have an element in common: they share a storage and their extents meet. */
KW_API bool kw_may_overlap(const kw_tensor *a, const kw_tensor *b);
