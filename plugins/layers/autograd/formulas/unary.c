/* Pointwise operators of one tensor. */
#include "formula.h"

#include <string.h>

void zero_formula(kw_scope *s, const kw_backward_call *b) {
    for (int i = 0; i < kw_op_schema(b->op)->n_args; i++) GRADIENT(i, zero_grad_for(s, b->inputs[i], b->grad));
}

static kw_tensor *asin_slope(kw_scope *s, kw_tensor *x) {
    return kw_rsqrt(s, one_minus(s, squared(s, x)));
}

/* Two roots, as the root of x^2 - 1 has its cut elsewhere in the complex plane. */
static kw_tensor *acosh_slope(kw_scope *s, kw_tensor *x) {
    if (!is_complex(x->dtype)) return kw_rsqrt(s, plus(s, squared(s, x), -1));
    kw_tensor *above = kw_rsqrt(s, plus(s, x, 1));
    return kw_mul(s, above, kw_rsqrt(s, plus(s, x, -1)));
}

static kw_tensor *erf_slope(kw_scope *s, kw_tensor *x) {
    return scaled(s, kw_exp(s, kw_neg(s, squared(s, x))), M_2_SQRTPI);
}

OF_SELF(abs_formula, kw_mul(s, g, kw_sgn(s, x)))
OF_SELF(acos_formula, kw_neg(s, times(s, g, asin_slope(s, x))))
OF_SELF(acosh_formula, times(s, g, acosh_slope(s, x)))
OF_SELF(asin_formula, times(s, g, asin_slope(s, x)))
OF_SELF(asinh_formula, times(s, g, kw_rsqrt(s, plus(s, squared(s, x), 1))))
OF_SELF(atan_formula, over(s, g, plus(s, squared(s, x), 1)))
OF_SELF(atanh_formula, over(s, g, one_minus(s, squared(s, x))))
OF_SELF(conj_formula, kw_conj_physical(s, g))
OF_SELF(cos_formula, times(s, g, kw_neg(s, kw_sin(s, x))))
OF_SELF(cosh_formula, times(s, g, kw_sinh(s, x)))
OF_SELF(erf_formula, times(s, g, erf_slope(s, x)))
OF_SELF(erfc_formula, kw_neg(s, times(s, g, erf_slope(s, x))))
OF_SELF(exp_formula, times(s, g, y))
OF_SELF(exp2_formula, scaled(s, times(s, g, y), M_LN2))
OF_SELF(expm1_formula, times(s, g, plus(s, y, 1)))
OF_SELF(log_formula, over(s, g, x))
OF_SELF(log10_formula, over(s, g, scaled(s, x, M_LN10)))
OF_SELF(log1p_formula, over(s, g, plus(s, x, 1)))
OF_SELF(log2_formula, over(s, g, scaled(s, x, M_LN2)))
OF_SELF(nan_to_num_formula, kw_mul(s, g, kw_isfinite(s, x)))
OF_SELF(neg_formula, kw_neg(s, g))
OF_SELF(reciprocal_formula, kw_neg(s, times(s, g, squared(s, y))))
OF_SELF(rsqrt_formula, scaled(s, times(s, g, kw_pow_tensor_scalar(s, y, kw_int(3))), -0.5))
OF_SELF(sin_formula, times(s, g, kw_cos(s, x)))
OF_SELF(sinh_formula, times(s, g, kw_cosh(s, x)))
OF_SELF(sqrt_formula, over(s, g, scaled(s, y, 2)))
OF_SELF(tan_formula, times(s, g, plus(s, squared(s, y), 1)))

OF_SELF(log_sigmoid_formula, kw_mul(s, g, kw_sigmoid(s, kw_neg(s, x))))
OF_SELF(relu_formula, kw_threshold_backward(s, g, y, kw_int(0)))
OF_SELF(sigmoid_formula, kw_sigmoid_backward(s, g, y))
OF_SELF(tanh_formula, kw_tanh_backward(s, g, y))
OF_SELF(threshold_formula, kw_threshold_backward(s, g, x, b->args[1]))

/* y = x / |x| turns with the part of a change that is across x: (g - y^2 conj(g)) / (2 |x|). */
static void sgn_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *g = b->grad, *x = arg_tensor(b, 0), *y = b->results[0].value;
    if (!is_complex(x->dtype)) return zero_formula(s, b);
    kw_tensor *across = kw_sub(s, g, times(s, squared(s, y), g));
    GRADIENT(0, quotient_or_zero(s, across, scaled(s, kw_abs(s, x), 2)));
}

OF_SELF(elu_formula, kw_elu_backward(s, g, b->args[1], b->args[2], b->args[3], false, x))
OF_SELF(celu_formula, kw_elu_backward(s, g, b->args[1], kw_int(1), kw_float(1 / arg_float(b, 1)), false, x))

/* The operators below are gradients themselves: each is its first argument, h, times a function of its second. */

static void threshold_backward_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_threshold_backward(s, b->grad, arg_tensor(b, 1), b->args[2]));
    GRADIENT(1, kw_zeros_like(s, b->grad));
}

static void sigmoid_backward_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *h = arg_tensor(b, 0), *y = arg_tensor(b, 1);
    GRADIENT(0, kw_sigmoid_backward(s, b->grad, conjugate(s, y)));
    if (!b->inputs[1]->needs_grad) return;
    kw_tensor *both = times(s, h, b->grad);
    GRADIENT(1, times(s, both, one_minus(s, scaled(s, y, 2))));
}

static void tanh_backward_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *h = arg_tensor(b, 0), *y = arg_tensor(b, 1);
    GRADIENT(0, kw_tanh_backward(s, b->grad, conjugate(s, y)));
    GRADIENT(1, scaled(s, times(s, times(s, h, b->grad), y), -2));
}

/* gelu'' = (2 - x^2) exp(-x^2 / 2) / sqrt(2 pi) */
static kw_tensor *gelu_curvature(kw_scope *s, kw_tensor *x) {
    kw_tensor *x2 = squared(s, x);
    kw_tensor *density = scaled(s, kw_exp(s, scaled(s, x2, -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return kw_mul(s, density, kw_rsub(s, x2, kw_int(2)));
}

/* For x (1 + t) / 2, with t = tanh u and u = k (x + c x^3), it is (1 - t^2) (u' + x u'' / 2 - x t u'^2). */
static kw_tensor *gelu_tanh_curvature(kw_scope *s, kw_tensor *x) {
    const double k = M_2_SQRTPI * M_SQRT1_2, c = 0.044715;
    kw_tensor *x2 = squared(s, x);
    kw_tensor *t = kw_tanh(s, kw_mul(s, x, plus(s, scaled(s, x2, k * c), k)));
    kw_tensor *du = plus(s, scaled(s, x2, 3 * k * c), k);
    kw_tensor *bend = kw_mul(s, x, kw_mul(s, t, squared(s, du)));
    kw_tensor *rise = kw_add_ex(s, du, x2, kw_float(3 * k * c));
    return kw_tanh_backward(s, kw_sub(s, rise, bend), t);
}

static void gelu_backward_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *h = arg_tensor(b, 0), *x = arg_tensor(b, 1);
    const char *approximate = b->args[2].string;
    GRADIENT(0, kw_gelu_backward_ex(s, b->grad, x, approximate));
    if (!b->inputs[1]->needs_grad) return;
    kw_tensor *curvature = strcmp(approximate, "tanh") == 0 ? gelu_tanh_curvature(s, x) : gelu_curvature(s, x);
    GRADIENT(1, kw_mul(s, kw_mul(s, b->grad, h), curvature));
}

static const char backward_reads[] = "self output self:grad_output output:grad_output";

const formula_row unary_formulas[] = {
    ROW("ceil floor round trunc sign zero bernoulli exponential normal_functional random uniform "
        "cauchy geometric log_normal normal poisson binomial heaviside",
        zero_formula),
    ROW("eq ne lt le gt ge logical_and logical_or logical_xor logical_not", zero_formula), /* In place, on floats. */
    ROW("abs", abs_formula, "self"),
    ROW("acos", acos_formula, "self"),
    ROW("acosh", acosh_formula, "self"),
    ROW("asin", asin_formula, "self"),
    ROW("asinh", asinh_formula, "self"),
    ROW("atan", atan_formula, "self"),
    ROW("atanh", atanh_formula, "self"),
    ROW("_conj _conj_physical", conj_formula),
    ROW("cos", cos_formula, "self"),
    ROW("cosh", cosh_formula, "self"),
    ROW("erf", erf_formula, "self"),
    ROW("erfc", erfc_formula, "self"),
    ROW("exp", exp_formula, "result"),
    ROW("exp2", exp2_formula, "result"),
    ROW("expm1", expm1_formula, "result"),
    ROW("log", log_formula, "self"),
    ROW("log10", log10_formula, "self"),
    ROW("log1p", log1p_formula, "self"),
    ROW("log2", log2_formula, "self"),
    ROW("nan_to_num", nan_to_num_formula, "self"),
    ROW("neg _neg_view", neg_formula),
    ROW("reciprocal", reciprocal_formula, "result"),
    ROW("rsqrt", rsqrt_formula, "result"),
    ROW("sgn", sgn_formula, "self result"),
    ROW("sin", sin_formula, "self"),
    ROW("sinh", sinh_formula, "self"),
    ROW("sqrt", sqrt_formula, "result"),
    ROW("tan", tan_formula, "result"),

    ROW("gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logit mish silu softplus softshrink",
        by_backward_operator, "self"),
    ROW("celu", celu_formula, "self"),
    ROW("elu", elu_formula, "self"),
    ROW("log_sigmoid", log_sigmoid_formula, "self"),
    ROW("relu", relu_formula, "result"),
    ROW("sigmoid", sigmoid_formula, "result"),
    ROW("tanh", tanh_formula, "result"),
    ROW("threshold", threshold_formula, "self"),

    ROW("gelu_backward", gelu_backward_formula, backward_reads),
    ROW("sigmoid_backward", sigmoid_backward_formula, backward_reads),
    ROW("tanh_backward", tanh_backward_formula, backward_reads),
    ROW("threshold_backward", threshold_backward_formula, "self"),
    {0},
};
