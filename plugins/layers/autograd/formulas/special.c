/* Special functions. As in PyTorch, those that are not here have no derivative. */
#include "formula.h"

static kw_tensor *gaussian(kw_scope *s, kw_tensor *x, double factor) {
    return kw_exp(s, scaled(s, squared(s, x), factor));
}

/* The slope of I1 is I0 - I1 / x, which is a half at 0. */
static kw_tensor *i1_slope(kw_scope *s, kw_tensor *x, kw_tensor *i0, kw_tensor *i1) {
    return filled_where(s, is_zero(s, x), 0.5, kw_sub(s, i0, quotient_or_zero(s, i1, x)));
}

/* What multiplying by exp(-|x|) does to a slope. */
static kw_tensor *damped(kw_scope *s, kw_tensor *slope, kw_tensor *x, kw_tensor *y) {
    return kw_sub(s, slope, kw_mul(s, kw_sign(s, x), y));
}

static kw_tensor *log_ndtr_slope(kw_scope *s, kw_tensor *x, kw_tensor *y) {
    return scaled(s, kw_exp(s, kw_sub(s, scaled(s, squared(s, x), -0.5), y)), 1 / sqrt(2 * M_PI));
}

OF_SELF(lgamma_formula, kw_mul(s, g, kw_digamma(s, x)))
OF_SELF(digamma_formula, kw_mul(s, g, kw_polygamma(s, 1, x)))
OF_SELF(erfinv_formula, kw_mul(s, g, scaled(s, gaussian(s, y, 1), 1 / M_2_SQRTPI)))
OF_SELF(erfcx_formula, kw_mul(s, g, plus(s, scaled(s, kw_mul(s, x, y), 2), -M_2_SQRTPI)))
OF_SELF(ndtri_formula, kw_mul(s, g, scaled(s, gaussian(s, y, 0.5), sqrt(2 * M_PI))))
OF_SELF(log_ndtr_formula, kw_mul(s, g, log_ndtr_slope(s, x, y)))
OF_SELF(i0_formula, kw_mul(s, g, kw_special_i1(s, x)))
OF_SELF(i0e_formula, kw_mul(s, g, damped(s, kw_special_i1e(s, x), x, y)))
OF_SELF(i1_formula, kw_mul(s, g, i1_slope(s, x, kw_i0(s, x), y)))
OF_SELF(i1e_formula, kw_mul(s, g, damped(s, i1_slope(s, x, kw_special_i0e(s, x), y), x, y)))
OF_SELF(frexp_formula, kw_ldexp_tensor(s, g, kw_neg(s, b->results[1].value)))

static void polygamma_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(1, kw_mul(s, b->grad, kw_polygamma(s, b->args[0].i + 1, arg_tensor(b, 1))));
}

static bool refuse_first(kw_scope *s, const kw_backward_call *b) {
    if (b->inputs[0]->needs_grad) kw_fail(s, KW_UNSUPPORTED, "it has a derivative only in its second argument");
    return !kw_ok(s);
}

static void zeta_formula(kw_scope *s, const kw_backward_call *b) {
    if (refuse_first(s, b)) return;
    kw_tensor *x = arg_tensor(b, 0);
    GRADIENT(1, kw_mul(s, kw_neg(s, kw_mul(s, b->grad, x)), kw_special_zeta(s, plus(s, x, 1), arg_tensor(b, 1))));
}

/* The data is the sign of the slope, which is the density of the gamma distribution. */
static void igamma_formula(kw_scope *s, const kw_backward_call *b) {
    if (refuse_first(s, b)) return;
    kw_tensor *a = arg_tensor(b, 0), *x = arg_tensor(b, 1);
    kw_tensor *density = kw_exp(s, kw_sub(s, kw_sub(s, kw_xlogy(s, plus(s, a, -1), x), x), kw_lgamma(s, a)));
    GRADIENT(1, kw_mul(s, scaled(s, b->grad, *(const double *)b->data), density));
}

static void nextafter_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, only_where(s, kw_ne(s, arg_tensor(b, 0), arg_tensor(b, 1)), b->grad));
    GRADIENT(1, kw_zeros_like(s, b->grad));
}

OF_SELF(gamma_draw_formula, kw_mul(s, g, kw__standard_gamma_grad(s, x, y)))
OF_SELF(straight_through_formula, only_where(s, b->results[1].value, g))

const formula_row special_formulas[] = {
    ROW("_standard_gamma", gamma_draw_formula, "self result"),
    ROW("fake_quantize_per_tensor_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams "
        "fake_quantize_per_channel_affine_cachemask",
        straight_through_formula, "result1", .first_result_only = true),
    ROW("lgamma", lgamma_formula, "self"),
    ROW("digamma", digamma_formula, "self"),
    ROW("polygamma", polygamma_formula, "self"),
    ROW("special_zeta", zeta_formula, "self other"),
    ROW("igamma", igamma_formula, "self other", &(const double){1}),
    ROW("igammac", igamma_formula, "self other", &(const double){-1}),
    ROW("erfinv", erfinv_formula, "result"),
    ROW("special_erfcx", erfcx_formula, "self result"),
    ROW("special_ndtri", ndtri_formula, "result"),
    ROW("special_log_ndtr", log_ndtr_formula, "self result"),
    ROW("i0 special_modified_bessel_i0", i0_formula, "self"),
    ROW("special_i0e", i0e_formula, "self result"),
    ROW("special_i1 special_modified_bessel_i1", i1_formula, "self result"),
    ROW("special_i1e", i1e_formula, "self result"),
    ROW("frexp", frexp_formula, "result1", .first_result_only = true),
    ROW("nextafter", nextafter_formula, "self other"),
    {0},
};
