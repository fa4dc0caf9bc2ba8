/* Checks on batches of matrices, for torch.linalg. */
#pragma once

#include "brief.h"

static inline bool aten_expect_matrices(kw_scope *s, const kw_tensor *a) {
    return aten_expect_rank(s, a, "a matrix", 2, KW_MAX_DIMS) &&
           KW_CHECK(s, kw_is_inexact(a->dtype) && kw_compute_dtype(a->dtype) == a->dtype,
                    "a matrix must be of float32, float64 or complex numbers, but is %s", kw_tensor_text(s, a));
}

static inline bool aten_expect_square(kw_scope *s, const kw_tensor *a) {
    return aten_expect_rank(s, a, "a matrix", 2, KW_MAX_DIMS) &&
           KW_CHECK(s, a->sizes[a->dim - 1] == a->sizes[a->dim - 2], "%s is not square", kw_tensor_text(s, a));
}

static inline bool aten_expect_systems(kw_scope *s, const kw_tensor *a) {
    return aten_expect_matrices(s, a) && aten_expect_square(s, a);
}

static inline int64_t aten_shorter_side(kw_scope *s, const kw_tensor *a) {
    return kw_size(s, a, -2) < kw_size(s, a, -1) ? kw_size(s, a, -2) : kw_size(s, a, -1);
}

static inline int64_t aten_longer_side(kw_scope *s, const kw_tensor *a) {
    return kw_size(s, a, -2) + kw_size(s, a, -1) - aten_shorter_side(s, a);
}

/* As PyTorch's results of linear algebra are. */
static inline kw_tensor *aten_column_major(kw_scope *s, kw_tensor *a) {
    return kw_transpose(s, kw_contiguous(s, kw_transpose(s, a, -2, -1)), -2, -1);
}
