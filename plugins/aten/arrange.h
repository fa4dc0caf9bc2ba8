/* Steps that decompositions share to line tensors up with each other. All are made of functional operators. */
#pragma once

#include "extents.h"

#include <keyway/ops.h>
#include <keyway/shapes.h>

/* The int64 vector begin, ..., end - 1, on like's device. */
static inline kw_tensor *aten_range(kw_scope *s, const kw_tensor *like, int64_t begin, int64_t end) {
    return kw_arange_start_ex(s, kw_int(begin), kw_int(end), KW_INT64, KW_NO_LAYOUT, like->device, kw_none());
}

/* One stored number, broadcast to `sizes`, on like's device. */
static inline kw_tensor *aten_constant(kw_scope *s, const kw_tensor *like, kw_dtype dtype, kw_ints sizes,
                                       kw_value number) {
    return kw_expand(s, kw_full_ex(s, KW_NO_INTS, number, dtype, KW_NO_LAYOUT, like->device, kw_none()), sizes);
}

/* `t` in `dtype` on like's device: `t` itself if it is so already. */
static inline kw_tensor *aten_moved(kw_scope *s, kw_tensor *t, const kw_tensor *like, kw_dtype dtype) {
    bool is_there = t->device.key == like->device.key && t->device.index == like->device.index;
    return is_there && t->dtype == dtype ? t : kw_to_device(s, t, like->device, dtype);
}

/* A 0-dim tensor as a vector of one; any other as it is. */
static inline kw_tensor *aten_with_a_dim(kw_scope *s, kw_tensor *t) {
    return t->dim == 0 ? kw_unsqueeze(s, t, 0) : t;
}

/* `t` with these sizes: `t` itself if it has them. */
static inline kw_tensor *aten_reshaped(kw_scope *s, kw_tensor *t, kw_ints sizes) {
    return kw_same_ints(kw_sizes(t), sizes) ? t : kw_reshape(s, t, sizes);
}

static inline kw_tensor *aten_flat(kw_scope *s, kw_tensor *t) {
    return aten_reshaped(s, t, KW_INTS(t->numel));
}

/* A vector as a tensor of `rank` dimensions that runs along `dim`. */
static inline kw_tensor *aten_along(kw_scope *s, kw_tensor *vector, int64_t dim, int64_t rank) {
    aten_extents sizes = aten_ones(rank);
    sizes.at[dim] = vector->numel;
    return aten_reshaped(s, vector, aten_ints(&sizes));
}

/* A fresh `result` with its dimensions in the order in memory that `like`, of the same sizes, has. */
static inline kw_tensor *aten_laid_out_like(kw_scope *s, kw_tensor *result, kw_tensor *like) {
    if (kw_is_contiguous(like)) return kw_contiguous(s, result);
    return kw_copy(s, kw_empty_like(s, like), result);
}
