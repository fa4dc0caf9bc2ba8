/* Reductions, scans, sorting and distances. */
#include "formula.h"

/* What a reduction of the first argument does to its dimensions. */
typedef struct reduction {
    int64_t dims[KW_MAX_DIMS], n_dims;
    int64_t kept[KW_MAX_DIMS], rank; /* The input's sizes, with 1 for those reduced. */
    int64_t count;                   /* How many elements go into each result. */
} reduction;

/* With no `dim` argument, or None or an empty list for it, all are reduced. */
static void read_reduction(kw_scope *s, const kw_backward_call *b, reduction *r) {
    kw_ints sizes = self_sizes(b);
    int at = kw_op_arg_index(b->op, "dim");
    kw_ints dims = at < 0 ? KW_NO_INTS : b->args[at].tag == KW_TAG_INT ? (kw_ints){&b->args[at].i, 1} : arg_ints(b, at);
    uint64_t mask = dims.n > 0 ? kw_dim_mask(s, dims, sizes.n) : UINT64_MAX;
    r->n_dims = 0;
    r->rank = sizes.n;
    r->count = 1;
    for (int64_t d = 0; d < sizes.n; d++) {
        r->kept[d] = mask >> d & 1 ? 1 : sizes.at[d];
        if (!(mask >> d & 1)) continue;
        r->dims[r->n_dims++] = d;
        r->count *= sizes.at[d];
    }
}

/* A result or its gradient, made to broadcast against the input. */
static kw_tensor *with_dims_kept(kw_scope *s, const reduction *r, kw_tensor *t) {
    return t->dim == r->rank ? t : kw_reshape(s, t, (kw_ints){r->kept, r->rank});
}

static kw_tensor *reduce_sum(kw_scope *s, const reduction *r, kw_tensor *t) {
    return kw_sum_dim_intlist_ex(s, t, (kw_ints){r->dims, r->n_dims}, true, KW_NO_DTYPE);
}

static kw_tensor *spread(kw_scope *s, const kw_backward_call *b, const reduction *r, kw_tensor *g) {
    return kw_expand(s, with_dims_kept(s, r, g), self_sizes(b));
}

static void sum_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    GRADIENT(0, spread(s, b, &r, b->grad));
}

static void mean_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    GRADIENT(0, spread(s, b, &r, kw_div_scalar(s, b->grad, kw_int(r.count))));
}

/* The elements that equal the extreme y, or are NaN as it is, share its gradient evenly. */
static kw_tensor *shared_among_extremes(kw_scope *s, const reduction *r, kw_tensor *g, kw_tensor *x, kw_tensor *y) {
    kw_tensor *is_equal = kw_eq(s, x, y);
    kw_tensor *is_extreme = kw_logical_or(s, is_equal, kw_isnan(s, x));
    return only_where(s, is_extreme, kw_div(s, g, reduce_sum(s, r, is_extreme)));
}

static void extreme_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *g = with_dims_kept(s, &r, b->grad);
    GRADIENT(0, shared_among_extremes(s, &r, g, arg_tensor(b, 0), with_dims_kept(s, &r, b->results[0].value)));
}

/* amax and amin give NaN to every element of a slice that has one, as in PyTorch. */
static void amax_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *g = with_dims_kept(s, &r, b->grad);
    kw_tensor *is_extreme = kw_eq(s, arg_tensor(b, 0), with_dims_kept(s, &r, b->results[0].value));
    GRADIENT(0, kw_mul(s, kw_div(s, g, reduce_sum(s, &r, is_extreme)), is_extreme));
}

/* For the operators that give (values, indices). */
static void selection_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t dim = arg_dim(s, b, kw_op_arg_index(b->op, "dim"));
    kw_tensor *g = b->grad, *indices = b->results[1].value;
    if (g->dim < self_sizes(b).n) {
        g = kw_unsqueeze(s, g, dim);
        indices = kw_unsqueeze(s, indices, dim);
    }
    GRADIENT(0, kw_scatter(s, zeros_for_self(s, b), dim, indices, g));
}

OF_SELF(running_extreme_formula, kw_scatter_add(s, zeros_for_self(s, b), b->args[1].i, b->results[1].value, g))

static void logsumexp_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *weights = kw_exp(s, kw_sub(s, arg_tensor(b, 0), with_dims_kept(s, &r, b->results[0].value)));
    GRADIENT(0, times(s, with_dims_kept(s, &r, b->grad), weights));
}

/* The variance has the slope 2 (x - mean) / (n - correction). Where the deviation is 0, its slope is taken to be 0. */
static kw_tensor *spread_gradient(kw_scope *s, const kw_backward_call *b, const reduction *r) {
    kw_tensor *x = arg_tensor(b, 0), *g = b->grad;
    bool takes_root = b->data;
    if (takes_root) g = quotient_or_zero(s, g, scaled(s, b->results[0].value, 2));
    double freedom = (double)r->count - (b->args[2].tag == KW_TAG_NONE ? 1 : arg_float(b, 2));
    kw_tensor *centred = kw_sub(s, x, kw_mean_dim_ex(s, x, (kw_ints){r->dims, r->n_dims}, true, KW_NO_DTYPE));
    if (freedom <= 0) centred = kw_abs(s, centred); /* NaN at the mean, and infinite elsewhere. */
    return kw_mul(s, scaled(s, with_dims_kept(s, r, g), 2 / fmax(freedom, 0)), centred);
}

static void spread_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *sum = b->grad ? spread_gradient(s, b, &r) : NULL;
    if (b->n_results > 1 && b->results[1].grad) {
        kw_tensor *of_mean = spread(s, b, &r, kw_div_scalar(s, b->results[1].grad, kw_int(r.count)));
        sum = sum ? kw_add(s, sum, of_mean) : of_mean;
    }
    GRADIENT(0, sum);
}

/* The slope of the p-norm y is sgn(x) (|x| / y)^(p - 1), and is taken to be 0 where x or y is. */
static kw_tensor *norm_gradient(kw_scope *s, const reduction *r, kw_tensor *g, kw_tensor *x, kw_tensor *y, double p) {
    if (p == 0) return kw_zeros_like(s, x);
    if (p == 2) return kw_mul(s, g, quotient_or_zero(s, x, y));
    kw_tensor *direction = kw_sgn(s, x);
    if (p == 1) return kw_mul(s, g, direction);
    if (isinf(p)) return kw_mul(s, direction, shared_among_extremes(s, r, g, kw_abs(s, x), y));
    kw_tensor *ratio = quotient_or_zero(s, kw_abs(s, x), y);
    kw_tensor *vanishes = is_zero(s, ratio);
    kw_tensor *power = kw_pow_tensor_scalar(s, kw_masked_fill(s, ratio, vanishes, kw_int(1)), kw_float(p - 1));
    return kw_mul(s, g, kw_mul(s, direction, except_where(s, vanishes, power)));
}

static void norm_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *g = with_dims_kept(s, &r, b->grad);
    kw_tensor *y = with_dims_kept(s, &r, b->results[0].value);
    GRADIENT(0, norm_gradient(s, &r, g, arg_tensor(b, 0), y, b->args[1].tag == KW_TAG_NONE ? 2 : arg_float(b, 1)));
}

/* With w = g / distance, the gradient of a point is its sum of w (point - other), which one product gives. */
static kw_tensor *euclidean_gradient(kw_scope *s, kw_tensor *w, kw_tensor *points, kw_tensor *others) {
    kw_tensor *pull = kw_matmul(s, w, others);
    return kw_sub(s, kw_mul(s, points, kw_sum_dim_intlist_ex(s, w, KW_INTS(-1), true, KW_NO_DTYPE)), pull);
}

static void cdist_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *x1 = arg_tensor(b, 0), *x2 = arg_tensor(b, 1), *distances = b->results[0].value;
    if (arg_float(b, 2) == 2) {
        kw_tensor *w = quotient_or_zero(s, b->grad, distances);
        GRADIENT(0, euclidean_gradient(s, w, x1, x2));
        GRADIENT(1, euclidean_gradient(s, kw_mt(s, w), x2, x1));
        return;
    }
    GRADIENT(0, kw__cdist_backward(s, b->grad, x1, x2, arg_float(b, 2), distances));
    kw_tensor *g = kw_mt(s, b->grad);
    GRADIENT(1, kw__cdist_backward(s, g, x2, x1, arg_float(b, 2), kw_mt(s, distances)));
}

/* `t` moved `by` places towards the end of its last dimension, or for a negative number the start. */
static kw_tensor *shifted(kw_scope *s, kw_tensor *t, int64_t by, int64_t filler) {
    kw_tensor *padded = kw_constant_pad_nd_ex(s, t, KW_INTS(by > 0 ? by : 0, by > 0 ? 0 : -by), kw_int(filler));
    return kw_narrow(s, padded, -1, by > 0 ? 0 : -by, kw_size(s, t, -1));
}

/* Whether each row along the last dimension has only finite numbers. */
static kw_tensor *finite_rows(kw_scope *s, kw_tensor *x) {
    return kw_all_dim_ex(s, kw_isfinite(s, x), -1, true);
}

/* A product of finite numbers is NaN only where a part of it has overflowed, and another is zero. */
static kw_tensor *zero_if_overflowed(kw_scope *s, kw_tensor *product, kw_tensor *is_finite) {
    return kw_masked_fill(s, product, kw_logical_and(s, kw_isnan(s, product), is_finite), kw_int(0));
}

/* Along the last dimension. Nothing is divided, so a zero has its derivatives too. */
static kw_tensor *product_of_earlier(kw_scope *s, kw_tensor *x) {
    return kw_cumprod(s, shifted(s, x, 1, 1), -1);
}

static kw_tensor *product_of_others(kw_scope *s, kw_tensor *x) {
    kw_tensor *later = kw_flip(s, product_of_earlier(s, kw_flip(s, x, KW_INTS(-1))), KW_INTS(-1));
    kw_tensor *product = kw_mul(s, product_of_earlier(s, x), later);
    return zero_if_overflowed(s, product, finite_rows(s, x));
}

static void prod_formula(kw_scope *s, const kw_backward_call *b) {
    reduction r;
    read_reduction(s, b, &r);
    kw_tensor *x = kw_to(s, arg_tensor(b, 0), b->grad->dtype);
    kw_tensor *others = r.n_dims == 1
                            ? kw_transpose(s, product_of_others(s, kw_transpose(s, x, r.dims[0], -1)), r.dims[0], -1)
                            : kw_reshape(s, product_of_others(s, kw_flatten(s, x)), self_sizes(b));
    GRADIENT(0, times(s, with_dims_kept(s, &r, b->grad), others));
}

static void cumsum_formula(kw_scope *s, const kw_backward_call *b) {
    kw_ints dim = {&b->args[1].i, 1};
    GRADIENT(0, kw_flip(s, kw_cumsum(s, kw_flip(s, b->grad, dim), dim.at[0]), dim));
}

/* The gradient of x[i] is r[i] times the product of the earlier ones, where r[i] = g[i] + x[i + 1] r[i + 1]. Each turn
 * doubles how far that recurrence has been unrolled. */
static void cumprod_formula(kw_scope *s, const kw_backward_call *b) {
    int64_t dim = b->args[1].i;
    if (b->grad->numel <= 1) {
        GRADIENT(0, b->grad);
        return;
    }
    kw_tensor *x = kw_transpose(s, conjugate(s, kw_to(s, arg_tensor(b, 0), b->grad->dtype)), dim, -1);
    kw_tensor *r = kw_transpose(s, b->grad, dim, -1);
    kw_tensor *has_finite_grads = finite_rows(s, r),
              *is_finite = kw_logical_and(s, finite_rows(s, x), has_finite_grads);
    kw_scope turn = kw_scope_within(s);
    kw_tensor *factor = shifted(&turn, x, -1, 0);
    for (int64_t reach = 1; reach < kw_size(&turn, x, -1) && kw_ok(&turn); reach *= 2) {
        r = kw_add(&turn, r, zero_if_overflowed(&turn, kw_mul(&turn, factor, shifted(&turn, r, -reach, 0)), is_finite));
        factor = kw_mul(&turn, factor, shifted(&turn, factor, -reach, 0));
        kw_scope_reset_keeping(&turn, KW_TENSORS(r, factor));
    }
    kw_scope_close_keeping(&turn, KW_TENSORS(r));
    GRADIENT(0, kw_transpose(s, zero_if_overflowed(s, kw_mul(s, r, product_of_earlier(s, x)), is_finite), dim, -1));
}

const formula_row reduction_formulas[] = {
    ROW("sum", sum_formula),
    ROW("mean", mean_formula),
    ROW("prod", prod_formula, "self"),
    ROW("max.dim min.dim median.dim nanmedian.dim kthvalue mode sort topk", selection_formula, "result1"),
    ROW("cummax cummin", running_extreme_formula, "result1"),
    ROW("max min median nanmedian", extreme_formula, "self result"),
    ROW("amax amin", amax_formula, "self result"),
    ROW("logsumexp", logsumexp_formula, "self result"),
    ROW("var var_mean", spread_formula, "self"),
    ROW("std std_mean", spread_formula, "self result", &(const bool){true}),
    ROW("linalg_vector_norm norm", norm_formula, "self result"),
    ROW("_cdist_forward", cdist_formula, "x1 x2 result"),
    ROW("_pdist_forward", by_backward_operator, "self result"),
    ROW("cumsum", cumsum_formula),
    ROW("cumprod", cumprod_formula, "self"),
    {0},
};
