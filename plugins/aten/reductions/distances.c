/* Distances between rows. */
#include "brief.h"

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
    if (c->shape_only) {
        int64_t room[KW_MAX_DIMS];
        aten_extents sizes;
        aten_join(&sizes, kw_broadcast_sizes(s, aten_sizes_but_last(x1, 2), aten_sizes_but_last(x2, 2), room),
                  KW_INTS(kw_size(s, x1, -2), kw_size(s, x2, -2)));
        return kw_return(c, aten_empty(s, x1, x1->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
    }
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
    if (c->shape_only)
        return kw_return(
            c, aten_empty(s, self, self->dtype, KW_INTS(aten_checked_product(s, n, n - 1) / 2), KW_CONTIGUOUS_FORMAT));
    kw_tensor **parts = kw_alloc(s, n + 1, sizeof *parts);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        kw_tensor *row = kw_select(s, self, 0, i);
        parts[i] = distances(s, kw_narrow(s, self, 0, i + 1, n - i - 1), row, p);
    }
    kw_return(c, n > 0 ? kw_cat(s, (kw_tensors){parts, n}) : kw_new_empty(s, self, KW_INTS(0)));
}

GIVES(euclidean_distances, kw__cdist_forward(s, x, ARG(1), 2, kw_int(1)))

/* The slope of a p-norm in each of its elements `d`. It is 0 where the norm is. */
static kw_tensor *norm_slopes(kw_scope *s, kw_tensor *d, kw_tensor *norms, double p) {
    if (p == 0) return kw_zeros_like(s, d);
    if (p == 1) return kw_sign(s, d);
    if (isinf(p)) return only_where(s, kw_ge(s, kw_abs(s, d), norms), kw_sign(s, d));
    kw_tensor *share = quotient_or_zero(s, d, norms);
    if (p == 2) return share;
    kw_tensor *size = kw_pow_tensor_scalar(s, filled_where(s, is_zero(s, share), 1, kw_abs(s, share)), kw_float(p - 1));
    return kw_mul(s, kw_sign(s, share), size);
}

/* (grad, x1, x2, p, distances): the gradient of x1, a few of its rows at a time. */
static void cdist_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double p = kw_arg_float(c, 3);
    if (!check_points(s, ARG(1), p) || !check_points(s, ARG(2), p)) return;
    aten_expect_sizes(s, ARG(0), "the gradient", kw_sizes(ARG(4)));
    for (int i = 0; i <= 4; i += 2) aten_expect_dtype(s, ARG(i), "each tensor", ARG(1)->dtype);
    int64_t room[KW_MAX_DIMS], n = kw_size(s, ARG(1), -2), m = kw_size(s, ARG(1), -1);
    kw_ints batch = kw_broadcast_sizes(s, aten_sizes_but_last(ARG(1), 2), aten_sizes_but_last(ARG(2), 2), room);
    aten_extents sizes;
    aten_expect_sizes(s, ARG(0), "the gradient", aten_join(&sizes, batch, KW_INTS(n, kw_size(s, ARG(2), -2))));
    if (!KW_CHECK(s, kw_size(s, ARG(2), -1) == m, "the points differ in their number of columns")) return;
    aten_join(&sizes, ARG(0)->numel > 0 ? batch : aten_sizes_but_last(ARG(1), 2), KW_INTS(n, m));
    if (c->shape_only)
        return kw_return(c, aten_empty(s, ARG(1), ARG(1)->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
    if (ARG(0)->numel == 0) return kw_return(c, kw_new_zeros(s, ARG(1), aten_ints(&sizes)));
    int64_t rows = 1 + ATEN_PIECE / (ARG(2)->numel + 1);
    kw_tensors grads = kw_split_ex(s, ARG(0), rows, -2), norms = kw_split_ex(s, aten_widen(s, ARG(4)), rows, -2);
    kw_tensors points = kw_split_ex(s, aten_widen(s, ARG(1)), rows, -2);
    kw_tensor **parts = kw_alloc(s, points.n, sizeof *parts);
    for (int64_t i = 0; i < points.n && kw_ok(s); i++) {
        kw_scope piece = kw_scope_within(s), *t = &piece;
        kw_tensor *d = kw_sub(t, kw_unsqueeze(t, points.at[i], -2), kw_unsqueeze(t, ARG(2), -3));
        kw_tensor *slopes = norm_slopes(t, d, kw_unsqueeze(t, norms.at[i], -1), p);
        parts[i] = aten_leave(s, t, sum_over(t, kw_mul(t, slopes, kw_unsqueeze(t, grads.at[i], -1)), -2));
    }
    kw_return(c, aten_cast(s, kw_cat_ex(s, (kw_tensors){parts, points.n}, -2), ARG(1)->dtype));
}

/* The symmetric matrix whose upper triangle `listed` holds. */
static kw_tensor *square_form(kw_scope *s, kw_tensor *listed, int64_t n) {
    kw_tensor *is_upper = kw_triu_ex(s, aten_constant(s, listed, KW_BOOL, KW_INTS(n, n), kw_bool(true)), 1);
    aten_expect_sizes(s, listed, "a list of distances", KW_INTS(n * (n - 1) / 2));
    kw_tensor *upper = kw_masked_scatter(s, kw_new_zeros(s, listed, KW_INTS(n, n)), is_upper, listed);
    return kw_add(s, upper, kw_t(s, upper));
}

GIVES(pdist_backward, kw__cdist_backward(s, square_form(s, x, kw_size(s, ARG(1), 0)), ARG(1), ARG(1),
                                         kw_arg_float(c, 2), square_form(s, ARG(3), kw_size(s, ARG(1), 0))))

ATEN_RULES(SHAPED("_cdist_forward", cdist_forward), DECOMPOSED("cdist", cdist),
           SHAPED("_cdist_backward", cdist_backward), DECOMPOSED("_euclidean_dist", euclidean_distances),
           SHAPED("_pdist_forward", pdist_forward), DECOMPOSED("_pdist_backward", pdist_backward));
