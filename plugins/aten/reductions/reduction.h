/* What the reductions share: which dimensions go, and which dtypes they take. */
#pragma once

#include "aten.h"
#include "extents.h"

/* The dimensions that a call reduces. */
typedef struct reduced_dims {
    uint64_t mask;
    int64_t count;       /* How many elements make one result. */
    aten_extents kept;   /* The input's sizes, with 1 for each reduced one. */
    aten_extents result; /* The same, or without those dimensions. */
} reduced_dims;

/* An empty list means every dimension. */
reduced_dims aten_reduced_dims(kw_scope *s, const kw_tensor *self, kw_ints dims, bool keepdim);

/* For a reduction with no identity: refuses one over no elements. */
bool aten_check_reduces_something(kw_scope *s, const kw_tensor *self, kw_ints dims);

/* An `int? dim` argument as a list of at most one. */
static inline kw_ints aten_optional_dim(const kw_call *c, int i) {
    return (kw_ints){&c->args[i].i, kw_arg_given(c, i)};
}

/* The dtype of a sum or product: the one asked for, else int64 for integers and bool. */
static inline kw_dtype aten_total_dtype(const kw_tensor *self, kw_dtype asked) {
    if (asked != KW_NO_DTYPE) return asked;
    return kw_is_inexact(self->dtype) ? self->dtype : KW_INT64;
}

static inline bool aten_check_ordered(kw_scope *s, kw_dtype dtype) {
    return KW_CHECK(s, kw_dtype_kind(dtype) != KW_KIND_COMPLEX, "%s numbers have no order", kw_dtype_name(dtype));
}

static inline bool aten_check_inexact(kw_scope *s, kw_dtype dtype) {
    return KW_CHECK(s, kw_is_inexact(dtype), "expected a floating-point or complex dtype, got %s",
                    kw_dtype_name(dtype));
}

/* A row's data for a function that serves several reductions. */
#define REDUCTION(name) (&(const kw_reduction){KW_REDUCE_##name})

static inline kw_reduction aten_row_reduction(const kw_call *c) {
    return *(const kw_reduction *)c->data;
}
