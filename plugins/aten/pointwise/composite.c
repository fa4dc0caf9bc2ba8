/* The pointwise operators that are made of others. */
#include "aten.h"
#include "make.h"

#include <math.h>

static void conj_physical(kw_call *c) {
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_return(c, kw_dtype_kind(x->dtype) == KW_KIND_COMPLEX ? kw__conj_physical(kw_call_scope(c), x) : x);
}

static bool is_in_place(const kw_call *c) {
    return kw_op_schema(c->op)->writes;
}

static void square(kw_call *c) {
    kw_return(c, (is_in_place(c) ? kw_pow_ : kw_pow_tensor_scalar)(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(2)));
}

static void relu6(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, (is_in_place(c) ? kw_hardtanh__ex : kw_hardtanh_ex)(s, kw_arg_tensor(c, 0), kw_int(0), kw_int(6)));
}

static void return_elu(kw_call *c, double alpha, double scale, double input_scale) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_return(c,
              (is_in_place(c) ? kw_elu__ex : kw_elu_ex)(s, x, kw_float(alpha), kw_float(scale), kw_float(input_scale)));
}

/* The constants are those of Klambauer et al., "Self-Normalizing Neural Networks". */
static void selu(kw_call *c) {
    return_elu(c, 1.6732632423543772, 1.0507009873554805, 1);
}

static void celu(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double alpha = kw_arg_float(c, 1);
    if (aten_check_fits(s, c->args[1], KW_FLOAT64) && KW_CHECK(s, alpha != 0, "alpha must not be 0")) {
        return_elu(c, alpha, 1, 1 / alpha);
    }
}

/* With y = sigmoid(x), the derivative of x y is y (1 + x (1 - y)). */
static void silu_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    if (!KW_CHECK(s, kw_is_inexact(dtype), "not defined for %s", kw_dtype_name(dtype))) return;
    kw_tensor *g = aten_cast(s, kw_arg_tensor(c, 0), kw_compute_dtype(dtype));
    kw_tensor *x = aten_cast(s, kw_arg_tensor(c, 1), kw_compute_dtype(dtype));
    kw_tensor *y = kw_sigmoid(s, x);
    kw_tensor *rest = kw_mul(s, x, kw_rsub(s, y, kw_int(1)));
    kw_tensor *slope = kw_mul(s, y, kw_add_scalar(s, rest, kw_int(1)));
    kw_return(c, aten_cast(s, kw_mul(s, g, slope), dtype));
}

static kw_tensor *is_real_finite(kw_scope *s, kw_tensor *x) {
    kw_tensor *is_number = kw_eq(s, x, x);
    kw_tensor *is_bounded = kw_ne_scalar(s, kw_abs(s, x), kw_float(INFINITY));
    return kw_mul(s, is_number, is_bounded);
}

static void is_finite(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (kw_dtype_kind(x->dtype) == KW_KIND_COMPLEX) {
        kw_tensor *real = is_real_finite(s, kw_real(s, x));
        kw_tensor *imag = is_real_finite(s, kw_imag(s, x));
        kw_return(c, kw_bitwise_and(s, real, imag));
    } else if (kw_is_inexact(x->dtype)) {
        kw_return(c, is_real_finite(s, x));
    } else {
        kw_return(c, kw_ones_like_ex(s, x, KW_BOOL, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_PRESERVE_FORMAT));
    }
}

/* |a - b| is finite and at most atol + |rtol b|. */
static kw_tensor *is_within(kw_scope *s, kw_tensor *a, kw_tensor *b, double rtol, double atol) {
    if (a->dtype == KW_BOOL) a = aten_cast(s, a, kw_default_dtype());
    if (!kw_is_inexact(b->dtype)) b = aten_cast(s, b, kw_default_dtype());
    kw_tensor *relative = kw_abs(s, kw_mul_scalar(s, b, kw_float(rtol)));
    kw_tensor *allowed = kw_add_scalar(s, relative, kw_float(atol));
    kw_tensor *error = kw_abs(s, kw_sub(s, a, b));
    kw_tensor *is_bounded = kw_isfinite(s, error);
    return kw_bitwise_and(s, is_bounded, kw_le(s, error, allowed));
}

static void is_close(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    double rtol = kw_arg_float(c, 2), atol = kw_arg_float(c, 3);
    if (!KW_CHECK(s, a->dtype == b->dtype, "cannot compare %s with %s", kw_dtype_name(a->dtype),
                  kw_dtype_name(b->dtype)) ||
        !KW_CHECK(s, rtol >= 0 && atol >= 0, "rtol and atol must be at least 0, not %g and %g", rtol, atol)) {
        return;
    }
    kw_tensor *close = kw_eq(s, a, b);
    if (kw_arg_bool(c, 4) && kw_is_inexact(a->dtype)) {
        kw_tensor *a_is_nan = kw_isnan(s, a);
        kw_tensor *b_is_nan = kw_isnan(s, b);
        close = kw_bitwise_or(s, close, kw_bitwise_and(s, a_is_nan, b_is_nan));
    }
    kw_return(c, rtol == 0 && atol == 0 ? close : kw_bitwise_or(s, close, is_within(s, a, b, rtol, atol)));
}

static void where_with_numbers(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *condition = kw_arg_tensor(c, 0);
    kw_dtype dtype = kw_result_type((kw_values){c->args + 1, 2});
    kw_tensor *sides[2];
    for (int i = 0; i < 2; i++) {
        kw_value side = c->args[i + 1];
        sides[i] = kw_is_number(side) ? kw_scalar_tensor_ex(s, side, dtype, KW_NO_LAYOUT, kw_call_device(c), kw_none())
                                      : side.tensor;
    }
    kw_return(c, kw_where(s, condition, sides[0], sides[1]));
}

ATEN_RULES(DECOMPOSED("celu", celu), DECOMPOSED("celu_", celu), DECOMPOSED("conj_physical", conj_physical),
           PLANNED("isclose", is_close), PLANNED("isfinite", is_finite), DECOMPOSED("relu6", relu6),
           DECOMPOSED("relu6_", relu6), DECOMPOSED("selu", selu), DECOMPOSED("selu_", selu),
           PLANNED("silu_backward", silu_backward), DECOMPOSED("square", square), DECOMPOSED("square_", square),
           DECOMPOSED("where.Scalar", where_with_numbers), DECOMPOSED("where.ScalarOther", where_with_numbers),
           DECOMPOSED("where.ScalarSelf", where_with_numbers));
