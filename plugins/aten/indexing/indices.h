/* What the indexing operators do with tensors of indices. */
#pragma once

#include "arrange.h"
#include "aten.h"
#include "formula.h"

/* int64, or also int32 where the operator takes it. */
bool aten_check_index_dtype(kw_scope *s, const kw_tensor *index, bool takes_int32);

/* Indices that count from the end, counted from the front. One below -size stays, for an error to show. */
kw_tensor *aten_wrap_indices(kw_scope *s, kw_tensor *index, int64_t size);

/* Refuses indices outside [0, size) by a gather, so without waiting for the device. `dim` is for the message. */
void aten_check_index_range(kw_scope *s, kw_tensor *index, int64_t dim, int64_t size);

/* A vector of indices for gather or scatter to apply along `dim` to whole slices of `self`: an int64 view with
 * stride 0 in every other dimension. */
kw_tensor *aten_slice_indices(kw_scope *s, kw_tensor *index, const kw_tensor *self, int64_t dim);

/* Runs prim::scatter, so it is for lowerings only. `source` may be larger than `index`, and may overlap `out`. */
void aten_scatter_into(kw_scope *s, kw_tensor *out, kw_reduction reduction, int64_t dim, kw_tensor *index,
                       kw_tensor *source);
