/* Sums and means that pass over NaN, and covariances. */
#include "brief.h"
#include "reduction.h"

static kw_tensor *sum_of_numbers(kw_call *c, kw_tensor *x) {
    kw_scope *s = kw_call_scope(c);
    if (kw_is_inexact(x->dtype)) x = except_where(s, kw_isnan(s, x), x);
    return kw_sum_dim_intlist_ex(s, x, kw_arg_ints(c, 1), kw_arg_bool(c, 2), kw_arg_dtype(c, 3));
}

GIVES(nansum, sum_of_numbers(c, x))

static void nanmean(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    aten_check_inexact(s, x->dtype);
    kw_tensor *n = kw_sum_dim_intlist_ex(s, kw_eq(s, x, x), kw_arg_ints(c, 1), kw_arg_bool(c, 2), KW_NO_DTYPE);
    kw_return(c, kw_div(s, sum_of_numbers(c, x), n));
}

/* (self, correction, fweights, aweights). Each row is a variable. */
static void covariance(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *counts = ARG(2), *weights = ARG(3);
    aten_expect_rank(s, x, "the input", 0, 2);
    (void)KW_CHECK(s, x->dtype != KW_BOOL, "not defined for bool");
    (void)KW_CHECK(s, !counts || kw_dtype_kind(counts->dtype) == KW_KIND_INTEGER, "fweights must be integers");
    x = aten_cast(s, x->dim < 2 ? kw_reshape(s, x, KW_INTS(1, x->numel)) : x, aten_inexact_dtype(x->dtype));
    kw_ints observations = KW_INTS(kw_size(s, x, 1));
    kw_dtype real = kw_real_dtype(x->dtype);
    kw_tensor *w = aten_constant(s, x, real, observations, kw_int(1));
    for (int i = 2; i <= 3; i++) {
        if (!ARG(i)) continue;
        (void)KW_CHECK(s, ARG(i)->dim <= 1 && ARG(i)->numel == observations.at[0],
                       "there must be a weight for each column");
        kw__assert_async_msg(s, kw_all(s, kw_ge_scalar(s, ARG(i), kw_int(0))), "a weight is negative");
        w = kw_mul(s, w, aten_cast(s, ARG(i), real));
    }
    kw_tensor *total = kw_sum(s, w), *lost = kw_new_full(s, total, KW_NO_INTS, c->args[1]);
    if (weights) lost = kw_mul(s, lost, kw_div(s, kw_sum(s, kw_mul(s, w, aten_cast(s, weights, real))), total));
    kw_tensor *centred = kw_sub(s, x, kw_div(s, sum_keeping(s, kw_mul(s, x, w), 1), total));
    kw_tensor *products = kw_mm(s, centred, adjoint_of(s, kw_mul(s, centred, w)));
    kw_return(c, kw_squeeze(s, kw_div(s, products, kw_clamp_min(s, kw_sub(s, total, lost), kw_int(0)))));
}

static kw_tensor *within_one(kw_scope *s, kw_tensor *x) {
    if (!is_complex(x->dtype)) return kw_clamp_ex(s, x, kw_int(-1), kw_int(1));
    return kw_complex(s, within_one(s, kw_real(s, x)), within_one(s, kw_imag(s, x)));
}

static void correlation(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *products = kw_cov(s, ARG(0));
    if (products->dim == 0) return kw_return(c, kw_div(s, products, products));
    kw_tensor *spreads = kw_sqrt(s, kw_real(s, kw_diagonal(s, products)));
    kw_return(c, within_one(s, kw_div(s, kw_div(s, products, kw_unsqueeze(s, spreads, 1)), spreads)));
}

static void variance_and_mean(kw_call *c) {
    kw_tuple (*of_all)(kw_scope *, kw_tensor *, kw_ints, kw_value, bool) = c->data ? kw_std_mean_ex : kw_var_mean_ex;
    aten_return_all(c, of_all(kw_call_scope(c), ARG(0), KW_NONE_INTS, kw_int(kw_arg_bool(c, 1)), false));
}

ATEN_RULES(PLANNED("nansum", nansum), PLANNED("nanmean", nanmean), DECOMPOSED("cov", covariance),
           DECOMPOSED("corrcoef", correlation), DECOMPOSED("var_mean", variance_and_mean),
           DECOMPOSED("std_mean", variance_and_mean, &(const bool){true}));
