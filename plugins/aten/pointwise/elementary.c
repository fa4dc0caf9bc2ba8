/* Functions of real numbers that take a few pointwise steps. */
#include "brief.h"

/* Defines a rule from an expression in the first argument x. Integers become floats, and the result is rounded once. */
#define INEXACT(name, ...)                                                                                             \
    static void name(kw_call *c) {                                                                                     \
        kw_scope *s = kw_call_scope(c);                                                                                \
        kw_dtype dtype = aten_inexact_dtype(ARG(0)->dtype);                                                            \
        kw_tensor *x = aten_widened_for(s, ARG(0), dtype);                                                             \
        kw_return(c, aten_cast(s, __VA_ARGS__, dtype));                                                                \
    }

/* The same for the first two, x and y. */
#define INEXACT_PAIR(name, ...)                                                                                        \
    static void name(kw_call *c) {                                                                                     \
        kw_scope *s = kw_call_scope(c);                                                                                \
        kw_dtype dtype = aten_inexact_dtype(kw_result_type((kw_values){c->args, 2}));                                  \
        kw_tensor *x = aten_widened_for(s, ARG(0), dtype), *y = aten_widened_for(s, ARG(1), dtype);                    \
        kw_return(c, aten_cast(s, __VA_ARGS__, dtype));                                                                \
    }

static kw_tensor *real_only(kw_scope *s, kw_tensor *x) {
    aten_expect_real(s, x->dtype);
    return x;
}

static kw_tensor *float_only(kw_scope *s, kw_tensor *x) {
    aten_expect_float(s, x, "the input");
    return x;
}

/* sin(x) / x. Near 0 it is the start of its series, so that its derivatives are right there too. */
static kw_tensor *sine_ratio(kw_scope *s, kw_tensor *x) {
    kw_tensor *is_tiny = is_below(s, kw_abs(s, x), 1e-4), *safe = filled_where(s, is_tiny, 1, x);
    return kw_where(s, is_tiny, plus(s, scaled(s, squared(s, x), -1.0 / 6), 1), kw_div(s, kw_sin(s, safe), safe));
}

static kw_tensor *x_log_1p(kw_scope *s, kw_tensor *x, kw_tensor *y) {
    kw_tensor *vanishes = kw_logical_and(s, is_zero(s, x), kw_le_scalar(s, y, kw_int(-1)));
    vanishes = kw_logical_or(s, vanishes, kw_logical_and(s, is_zero(s, x), kw_isinf(s, y)));
    return kw_mul(s, x, kw_log1p(s, except_where(s, vanishes, y)));
}

/* x 2^n in two steps, as 2^n alone may be out of range where the product is not. */
static kw_tensor *times_power_of_two(kw_scope *s, kw_tensor *x, kw_tensor *n) {
    if (is_complex(n->dtype)) return kw_mul(s, x, kw_exp2(s, n));
    kw_tensor *half = kw_nan_to_num_ex(s, kw_trunc(s, scaled(s, n, 0.5)), kw_float(0), kw_float(0), kw_float(0));
    return kw_mul(s, kw_mul(s, x, kw_exp2(s, half)), kw_exp2(s, kw_sub(s, n, half)));
}

static kw_tensor *rounded_to(kw_scope *s, kw_tensor *x, int64_t decimals) {
    kw_value power = kw_float(pow(10, fabs((double)decimals)));
    if (decimals < 0) return kw_mul_scalar(s, kw_round(s, kw_div_scalar(s, x, power)), power);
    return kw_div_scalar(s, kw_round(s, kw_mul_scalar(s, x, power)), power);
}

static kw_tensor *log_gamma_sum(kw_scope *s, kw_tensor *x, int64_t p) {
    if (!KW_CHECK(s, p >= 1 && p <= INT32_MAX, "p must be at least 1, not %" PRId64, p)) return x;
    kw_tensor *halves = scaled(s, aten_cast(s, aten_range(s, x, 0, p), x->dtype), 0.5);
    kw_tensor *terms = kw_lgamma(s, kw_sub(s, kw_unsqueeze(s, x, -1), halves));
    return plus(s, sum_over(s, terms, -1), (double)p * (double)(p - 1) * log(M_PI) / 4);
}

INEXACT(deg2rad, kw_mul_scalar(s, real_only(s, x), kw_float(M_PI / 180)))
INEXACT(rad2deg, kw_mul_scalar(s, real_only(s, x), kw_float(180 / M_PI)))
INEXACT(sinc, sine_ratio(s, scaled(s, x, M_PI)))
INEXACT(spherical_bessel_j0, except_where(s, kw_isinf(s, x), sine_ratio(s, real_only(s, x))))
INEXACT(entropy, filled_where(s, is_below(s, x, 0), -INFINITY, kw_neg(s, kw_xlogy(s, x, x))))
INEXACT(normal_cdf, scaled(s, kw_erfc(s, scaled(s, x, -M_SQRT1_2)), 0.5))
INEXACT(mvlgamma, log_gamma_sum(s, x, kw_arg_int(c, 1)))
INEXACT_PAIR(xlog1py, x_log_1p(s, real_only(s, x), y))
INEXACT_PAIR(ldexp_rule, times_power_of_two(s, x, is_complex(ARG(1)->dtype) ? y : kw_real(s, y)))
INEXACT_PAIR(logaddexp2, scaled(s, kw_logaddexp(s, scaled(s, real_only(s, x), M_LN2), scaled(s, y, M_LN2)), M_LOG2E))

static void round_decimals(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    if (kw_arg_int(c, 1) == 0) return kw_return(c, kw_round(s, x));
    kw_return(c, aten_cast(s, rounded_to(s, aten_widen(s, float_only(s, x)), kw_arg_int(c, 1)), x->dtype));
}

static void angle(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_cast(s, ARG(0), aten_inexact_dtype(ARG(0)->dtype));
    if (is_complex(x->dtype)) return kw_return(c, kw_atan2(s, kw_imag(s, x), kw_real(s, x)));
    /* Clamping keeps a NaN, and has the slope 0. */
    kw_return(c, filled_where(s, is_below(s, x, 0), M_PI, kw_clamp_ex(s, x, kw_int(0), kw_int(0))));
}

static void heaviside(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = real_only(s, ARG(0));
    aten_expect_dtype(s, ARG(1), "values", x->dtype);
    kw_return(c, kw_where(s, is_zero(s, x), ARG(1), aten_cast(s, kw_gt_scalar(s, x, kw_int(0)), x->dtype)));
}

static void float_power(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = is_complex(kw_result_type((kw_values){c->args, 2})) ? KW_COMPLEX128 : KW_FLOAT64;
    kw_return(c, kw_pow(s, aten_cast(s, ARG(0), dtype), aten_cast(s, ARG(1), dtype)));
}

/* Floats of one sign are in the order of their bits. */
static void next_after(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    kw_tensor *x = float_only(s, aten_cast(s, ARG(0), dtype)), *y = aten_cast(s, ARG(1), dtype);
    if (c->shape_only) return kw_return(c, aten_broadcast_result(c, dtype));
    kw_dtype bits = dtype == KW_FLOAT64 ? KW_INT64 : dtype == KW_FLOAT32 ? KW_INT32 : KW_INT16;
    kw_tensor *start = kw_where(s, is_zero(s, x), kw_copysign(s, x, y), x), *size = kw_abs(s, start);
    kw_tensor *grows = kw_ne(s, kw_gt(s, y, x), kw_signbit(s, start));
    kw_tensor *step = kw_sub_scalar(s, kw_mul_scalar(s, aten_cast(s, grows, bits), kw_int(2)), kw_int(1));
    kw_tensor *next = kw_copysign(s, kw_view_dtype(s, kw_add(s, kw_view_dtype(s, size, bits), step), dtype), start);
    kw_tensor *are_apart = kw_logical_or(s, kw_lt(s, x, y), kw_gt(s, x, y));
    kw_return(c, kw_where(s, are_apart, next, kw_where(s, kw_isnan(s, x), x, y)));
}

static void lcm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *divisor = kw_gcd(s, ARG(0), ARG(1));
    divisor = kw_masked_fill(s, divisor, is_zero(s, divisor), kw_int(1));
    kw_return(c, kw_abs(s, kw_mul(s, kw_div_tensor_mode(s, ARG(0), divisor, "trunc"), ARG(1))));
}

static void softshrink(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double lambda = kw_arg_float(c, 1);
    (void)KW_CHECK(s, lambda >= 0, "lambd must not be negative, but is %g", lambda);
    kw_tensor *x = float_only(s, ARG(0));
    kw_return(c, kw_sub(s, x, kw_clamp_ex(s, x, kw_float(-lambda), kw_float(lambda))));
}

static void log_sigmoid_forward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_return_all(c, TUPLE(kw_log_sigmoid(s, ARG(0)), kw_exp(s, kw_neg(s, kw_abs(s, kw_detach(s, ARG(0)))))));
}

static void positive(kw_call *c) {
    if (KW_CHECK(kw_call_scope(c), ARG(0)->dtype != KW_BOOL, "not defined for bool")) kw_return(c, ARG(0));
}

GIVES(hardshrink, kw_threshold_backward(s, x, kw_abs(s, float_only(s, x)), c->args[1]))
GIVES(prelu_kernel, kw_where(s, is_above(s, x, 0), x, kw_mul(s, ARG(1), x)))
GIVES(is_real, is_complex(x->dtype)
                   ? is_zero(s, kw_imag(s, x))
                   : kw_ones_like_ex(s, x, KW_BOOL, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_PRESERVE_FORMAT))

ATEN_RULES(DECOMPOSED("deg2rad", deg2rad), DECOMPOSED("rad2deg", rad2deg), PLANNED("sinc", sinc),
           PLANNED("special_spherical_bessel_j0", spherical_bessel_j0), PLANNED("special_entr", entropy),
           PLANNED("special_ndtr", normal_cdf), PLANNED("mvlgamma", mvlgamma), PLANNED("special_xlog1py", xlog1py),
           PLANNED("ldexp.Tensor", ldexp_rule), PLANNED("logaddexp2", logaddexp2),
           PLANNED("round.decimals", round_decimals), PLANNED("angle", angle), PLANNED("heaviside", heaviside),
           DECOMPOSED("float_power.Tensor_Tensor", float_power), SHAPED_AND_PLANNED("nextafter", next_after),
           DECOMPOSED("lcm", lcm), PLANNED("softshrink", softshrink), PLANNED("hardshrink", hardshrink),
           DECOMPOSED("log_sigmoid_forward", log_sigmoid_forward), DECOMPOSED("positive", positive),
           PLANNED("_prelu_kernel", prelu_kernel), DECOMPOSED("isreal", is_real));
