/* Vector norms, logsumexp, and distances between rows. */
#include "arrange.h"
#include "formula.h"
#include "reduction.h"

#include <math.h>

static bool check_norm_dtype(kw_scope *s, kw_dtype from, kw_dtype to) {
    return aten_check_inexact(s, from) &&
           KW_CHECK(s, kw_dtype_kind(to) == kw_dtype_kind(from) && kw_promote_types(from, to) == to,
                    "cannot take the norm of %s in %s; dtype must be of the same kind and no narrower",
                    kw_dtype_name(from), kw_dtype_name(to));
}

/* (sum |x|^p)^(1/p), and its limits. */
static kw_tensor *norm_of(kw_scope *s, kw_tensor *x, double p, kw_ints dims, bool keepdim) {
    kw_dtype real = kw_real_dtype(x->dtype);
    if (p == 0) return kw_sum_dim_intlist_ex(s, aten_cast(s, x, KW_BOOL), dims, keepdim, real);
    kw_tensor *magnitude = p == 2 && x->dtype == real ? x : kw_abs(s, x);
    if (p == INFINITY) return kw_amax_ex(s, magnitude, dims, keepdim);
    if (p == -INFINITY) return kw_amin_ex(s, magnitude, dims, keepdim);
    if (p == 1) return kw_sum_dim_intlist_ex(s, magnitude, dims, keepdim, real);
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, kw_pow_tensor_scalar(s, magnitude, kw_float(p)), dims, keepdim, real);
    return kw_pow_tensor_scalar(s, sum, kw_float(1 / p));
}

static void vector_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    double p = kw_as_float(c->args[1]);
    kw_ints dims = kw_arg_ints(c, 2);
    bool keepdim = kw_arg_bool(c, 3);
    kw_dtype dtype = kw_arg_given(c, 4) ? kw_arg_dtype(c, 4) : self->dtype;
    if (!KW_CHECK(s, c->args[1].tag != KW_TAG_COMPLEX, "ord must be real, got %s", kw_value_text(s, c->args[1])))
        return;
    if (!check_norm_dtype(s, self->dtype, dtype)) return;
    if ((p < 0 || p == INFINITY) && !aten_check_reduces_something(s, self, dims)) return;
    reduced_dims reduced = aten_reduced_dims(s, self, dims, keepdim);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, self, kw_real_dtype(dtype), aten_ints(&reduced.result), KW_CONTIGUOUS_FORMAT));
        return;
    }
    /* Every norm of one element is its magnitude, which a power might overflow. */
    if (p != 0 && reduced.count == 1) p = 1;
    kw_tensor *x = aten_cast(s, self, kw_compute_dtype(dtype));
    kw_return(c, aten_cast(s, norm_of(s, x, p, dims, keepdim), kw_real_dtype(dtype)));
}

static void norm(kw_call *c) {
    kw_value p = kw_arg_given(c, 1) ? c->args[1] : kw_int(2);
    kw_return(c, kw_linalg_vector_norm_ex(kw_call_scope(c), kw_arg_tensor(c, 0), p, kw_arg_ints(c, 2),
                                          kw_arg_bool(c, 3), KW_NO_DTYPE));
}

/* The largest real part, or 0 where that is infinite. The result does not depend on it, so it has no gradient. */
static kw_tensor *exponent_shift(kw_scope *s, kw_tensor *x, kw_ints dims) {
    kw_tensor *largest = kw_amax_ex(s, kw_real(s, kw_detach(s, x)), dims, true);
    return kw_masked_fill(s, largest, kw_isinf(s, largest), kw_int(0));
}

/* log sum exp x = m + log sum exp (x - m), where m keeps exp from overflowing. */
static void logsumexp(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    bool keepdim = kw_arg_bool(c, 2);
    kw_dtype dtype = kw_is_inexact(self->dtype) ? self->dtype : kw_default_dtype();
    kw_tensor *x = aten_cast(s, self, kw_compute_dtype(dtype));
    kw_tensor *shift = x->numel > 0 ? exponent_shift(s, x, dims) : NULL;
    kw_tensor *powers = kw_exp(s, shift ? kw_sub(s, x, shift) : x);
    kw_tensor *result = kw_log(s, kw_sum_dim_intlist_ex(s, powers, dims, keepdim, KW_NO_DTYPE));
    if (shift) result = kw_add(s, result, aten_reshaped(s, shift, kw_sizes(result)));
    kw_return(c, aten_cast(s, result, dtype));
}

static bool check_points(kw_scope *s, const kw_tensor *points, double p) {
    return KW_CHECK(s, points->dim >= 2, "expected rows of points, got %s", kw_tensor_text(s, points)) &&
           aten_expect_float(s, points, "the points") && KW_CHECK(s, p >= 0, "p must not be negative, got %g", p);
}

/* The norms of a - b along the last dimension. The differences are released before it returns. */
static kw_tensor *distances(kw_scope *outer, kw_tensor *a, kw_tensor *b, double p) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensor *difference = kw_sub(s, a, b);
    double order = kw_size(s, difference, -1) > 0 ? p : 1; /* Points with no coordinates coincide. */
    kw_tensor *result = kw_linalg_vector_norm_ex(s, difference, kw_float(order), KW_INTS(-1), false, KW_NO_DTYPE);
    kw_scope_close_keeping(s, KW_TENSORS(result));
    return kw_ok(outer) ? result : kw_placeholder();
}

/* Takes x1 a few rows at a time, so that the differences of all pairs never exist at once. */
static kw_tensor *cdist_by_differences(kw_scope *s, kw_tensor *x1, kw_tensor *x2, double p) {
    enum { DIFFERENCES_AT_ONCE = 1 << 22 };
    int64_t rows = 1 + DIFFERENCES_AT_ONCE / (x2->numel + 1);
    kw_tensor *columns = kw_unsqueeze(s, x2, -3);
    kw_tensors blocks = kw_split_ex(s, kw_unsqueeze(s, x1, -2), rows, -3);
    kw_tensor **parts = kw_alloc(s, blocks.n, sizeof *parts);
    for (int64_t i = 0; i < blocks.n && kw_ok(s); i++) parts[i] = distances(s, blocks.at[i], columns, p);
    return kw_cat_ex(s, (kw_tensors){parts, blocks.n}, -2);
}

/* |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, which is faster and less exact. */
static kw_tensor *cdist_by_product(kw_scope *s, kw_tensor *x1, kw_tensor *x2) {
    kw_tensor *columns = kw_transpose(s, x2, -1, -2);
    kw_tensor *squares1 = kw_sum_dim_intlist_ex(s, kw_square(s, x1), KW_INTS(-1), true, KW_NO_DTYPE);
    kw_tensor *squares2 = kw_sum_dim_intlist_ex(s, kw_square(s, columns), KW_INTS(-2), true, KW_NO_DTYPE);
    kw_tensor *products = kw_matmul(s, x1, columns);
    kw_tensor *squared = kw_sub_ex(s, kw_add(s, squares1, squares2), products, kw_int(2));
    return kw_sqrt(s, kw_clamp_min(s, squared, kw_int(0)));
}

static void cdist_forward(kw_call *c) {
    enum { PRODUCT_IF_LARGE, PRODUCT_ALWAYS, PRODUCT_NEVER, LARGE = 25 };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x1 = kw_arg_tensor(c, 0);
    kw_tensor *x2 = kw_arg_tensor(c, 1);
    double p = kw_arg_float(c, 2);
    int64_t mode = kw_arg_int(c, 3);
    if (!check_points(s, x1, p) || !check_points(s, x2, p)) return;
    if (!KW_CHECK(s, x1->dtype == x2->dtype && kw_size(s, x1, -1) == kw_size(s, x2, -1),
                  "%s and %s must have the same dtype and number of columns", kw_tensor_text(s, x1),
                  kw_tensor_text(s, x2)) ||
        !KW_CHECK(s, mode >= 0 && mode <= PRODUCT_NEVER, "compute_mode must be 0, 1 or 2, got %" PRId64, mode))
        return;
    bool is_large = kw_size(s, x1, -2) > LARGE || kw_size(s, x2, -2) > LARGE;
    bool by_product = p == 2 && (mode == PRODUCT_ALWAYS || (mode == PRODUCT_IF_LARGE && is_large));
    kw_return(c, kw_contiguous(s, by_product ? cdist_by_product(s, x1, x2) : cdist_by_differences(s, x1, x2, p)));
}

static void cdist(kw_call *c) {
    kw_return(c, kw__cdist_forward(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_float(c, 2),
                                   c->args[3]));
}

/* The distances from each row to the rows after it. */
static void pdist_forward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    double p = kw_arg_float(c, 1);
    if (!check_points(s, self, p)) return;
    if (!KW_CHECK(s, self->dim == 2, "expected a matrix, got %s", kw_tensor_text(s, self))) return;
    int64_t n = self->sizes[0];
    kw_tensor **parts = kw_alloc(s, n + 1, sizeof *parts);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        kw_tensor *row = kw_select(s, self, 0, i);
        parts[i] = distances(s, kw_narrow(s, self, 0, i + 1, n - i - 1), row, p);
    }
    kw_return(c, n > 0 ? kw_cat(s, (kw_tensors){parts, n}) : kw_new_empty(s, self, KW_INTS(0)));
}

/* A matrix's 1-norm is the greatest sum of a column, and its infinity norm of a row. Negative orders take the least. */
static void matrix_norm(kw_call *c, kw_ints dims) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    double order = kw_arg_float(c, 1);
    if (fabs(order) == 2)
        return kw_fail(s, KW_UNSUPPORTED, "a matrix's 2-norm needs singular values, which Keyway lacks");
    (void)KW_CHECK(s, fabs(order) == 1 || isinf(order), "a matrix has no norm of the order %g", order);
    kw_dim_mask(s, dims, x->dim);
    bool of_rows = isinf(order);
    kw_tensor *sums = kw_linalg_vector_norm_ex(s, x, kw_int(1), KW_INTS(dims.at[of_rows]), true, kw_arg_dtype(c, 4));
    kw_ints across = KW_INTS(dims.at[!of_rows]);
    bool is_zero = order > 0 && x->numel == 0; /* amax would refuse, but a sum of nothing is 0. */
    kw_tensor *extreme = is_zero ? kw_sum_dim_intlist_ex(s, sums, across, true, KW_NO_DTYPE)
                                 : (order > 0 ? kw_amax_ex : kw_amin_ex)(s, sums, across, true);
    kw_return(c, kw_arg_bool(c, 3) ? extreme : kw_squeeze_dims(s, extreme, dims));
}

static void vector_or_matrix_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 2);
    bool has_order = kw_arg_given(c, 1), has_dims = kw_arg_given(c, 2);
    int64_t rank = has_dims ? dims.n : has_order ? x->dim : 1;
    if (!KW_CHECK(s, rank == 1 || rank == 2, "a norm is over 1 or 2 dimensions, not %" PRId64, rank)) return;
    if (has_order && rank == 2) return matrix_norm(c, has_dims ? dims : KW_INTS(0, 1));
    kw_value order = has_order ? c->args[1] : kw_int(2);
    kw_return(c, kw_linalg_vector_norm_ex(s, x, order, dims, kw_arg_bool(c, 3), kw_arg_dtype(c, 4)));
}

ATEN_RULES(DECOMPOSED("linalg_norm", vector_or_matrix_norm), SHAPED("linalg_vector_norm", vector_norm),
           DECOMPOSED("norm.ScalarOpt_dim", norm), DECOMPOSED("logsumexp", logsumexp),
           DECOMPOSED("_cdist_forward", cdist_forward), DECOMPOSED("cdist", cdist),
           DECOMPOSED("_pdist_forward", pdist_forward));
