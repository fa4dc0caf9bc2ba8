/* Short names for the steps that derivatives and decompositions are made of. */
#pragma once

#include <keyway/ops.h>
#include <keyway/shapes.h>

static inline bool is_complex(kw_dtype dtype) {
    return kw_dtype_kind(dtype) == KW_KIND_COMPLEX;
}

static inline kw_tensor *conjugate(kw_scope *s, kw_tensor *t) {
    return is_complex(t->dtype) ? kw_conj(s, t) : t;
}

/* g times the conjugate of a slope, */
static inline kw_tensor *times(kw_scope *s, kw_tensor *g, kw_tensor *slope) {
    return kw_mul(s, g, conjugate(s, slope));
}

/* over it, */
static inline kw_tensor *over(kw_scope *s, kw_tensor *g, kw_tensor *divisor) {
    return kw_div(s, g, conjugate(s, divisor));
}

/* or times the conjugate of a number. */
static inline kw_tensor *times_number(kw_scope *s, kw_tensor *g, kw_value number) {
    if (number.tag != KW_TAG_COMPLEX) return kw_as_float(number) == 1 ? g : kw_mul_scalar(s, g, number);
    return kw_mul_scalar(s, g, kw_complex_value((double[]){number.floats[0], -number.floats[1]}));
}

static inline kw_tensor *scaled(kw_scope *s, kw_tensor *t, double factor) {
    return times_number(s, t, kw_float(factor));
}

static inline kw_tensor *plus(kw_scope *s, kw_tensor *t, double term) {
    return kw_add_scalar(s, t, kw_float(term));
}

static inline kw_tensor *one_minus(kw_scope *s, kw_tensor *t) {
    return kw_rsub(s, t, kw_int(1));
}

static inline kw_tensor *squared(kw_scope *s, kw_tensor *t) {
    return kw_mul(s, t, t);
}

static inline kw_tensor *is_zero(kw_scope *s, kw_tensor *t) {
    return kw_eq_scalar(s, t, kw_int(0));
}

/* These select and do not multiply, so that no infinity or NaN leaks from the other side. */
static inline kw_tensor *only_where(kw_scope *s, kw_tensor *condition, kw_tensor *g) {
    return kw_where_scalarother(s, condition, g, kw_int(0));
}

static inline kw_tensor *except_where(kw_scope *s, kw_tensor *condition, kw_tensor *g) {
    return kw_where_scalarself(s, condition, kw_int(0), g);
}

/* a / b, and 0 where b is 0. Dividing by 1 there keeps NaN out of higher derivatives too. */
static inline kw_tensor *quotient_or_zero(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    kw_tensor *vanishes = is_zero(s, b);
    return except_where(s, vanishes, kw_div(s, a, kw_masked_fill(s, b, vanishes, kw_int(1))));
}

static inline kw_tensor *is_above(kw_scope *s, kw_tensor *t, double bound) {
    return kw_gt_scalar(s, t, kw_float(bound));
}

static inline kw_tensor *is_below(kw_scope *s, kw_tensor *t, double bound) {
    return kw_lt_scalar(s, t, kw_float(bound));
}

static inline kw_tensor *filled_where(kw_scope *s, kw_tensor *condition, double number, kw_tensor *t) {
    return kw_where_scalarself(s, condition, kw_float(number), t);
}

static inline kw_tensor *sum_over(kw_scope *s, kw_tensor *t, int64_t dim) {
    return kw_sum_dim_intlist(s, t, KW_INTS(dim));
}

static inline kw_tensor *sum_keeping(kw_scope *s, kw_tensor *t, int64_t dim) {
    return kw_sum_dim_intlist_ex(s, t, KW_INTS(dim), true, KW_NO_DTYPE);
}

/* Of batches of matrices. */

static inline kw_tensor *adjoint_of(kw_scope *s, kw_tensor *t) {
    return conjugate(s, kw_transpose(s, t, -2, -1));
}

static inline kw_tensor *diagonal_of(kw_scope *s, kw_tensor *t) {
    return kw_diagonal_ex(s, t, 0, -2, -1);
}

static inline kw_tensor *identity_like(kw_scope *s, const kw_tensor *like, int64_t rows, int64_t columns) {
    return kw_eye_m_ex(s, rows, columns, like->dtype, KW_NO_LAYOUT, like->device, kw_none());
}

/* a^-1 b and b a^-1, for a triangular a. */
static inline kw_tensor *solved_left(kw_scope *s, kw_tensor *a, bool is_upper, kw_tensor *b) {
    return kw_linalg_solve_triangular(s, a, b, is_upper);
}

static inline kw_tensor *solved_right(kw_scope *s, kw_tensor *b, kw_tensor *a, bool is_upper) {
    return kw_linalg_solve_triangular_ex(s, a, b, is_upper, false, false);
}
