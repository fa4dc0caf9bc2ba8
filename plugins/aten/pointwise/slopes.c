/* The gradients of activations, which PyTorch's autograd calls as operators. */
#include "brief.h"

/* Defines a rule from an expression in the gradient g, which is the first argument, and the input x. */
#define SLOPE(name, input_at, ...)                                                                                     \
    static void name(kw_call *c) {                                                                                     \
        kw_scope *s = kw_call_scope(c);                                                                                \
        kw_dtype dtype = kw_result_type(KW_VALUES(c->args[0], c->args[input_at]));                                     \
        aten_expect_real(s, dtype);                                                                                    \
        kw_tensor *g = aten_widened_for(s, ARG(0), dtype), *x = aten_widened_for(s, ARG(input_at), dtype);             \
        kw_return(c, aten_cast(s, __VA_ARGS__, dtype));                                                                \
    }

#define NUMBER(i) kw_arg_float(c, i)

/* After an in-place call only the result is left, whose sign is the input's only if the slope is not negative. */
static double checked_slope(kw_call *c, double slope, int is_result_at) {
    KW_CHECK(kw_call_scope(c), slope >= 0 || !kw_arg_bool(c, is_result_at),
             "an in-place call with the negative slope %g has no derivative; use the out-of-place one", slope);
    return slope;
}

/* (grad, alpha, scale, input_scale, is_result, the input or the result) */
static kw_tensor *elu_slope(kw_call *c, kw_tensor *x) {
    kw_scope *s = kw_call_scope(c);
    double floor = checked_slope(c, NUMBER(1), 4) * NUMBER(2);
    kw_tensor *above_floor = kw_arg_bool(c, 4)
                                 ? plus(s, x, floor)
                                 : scaled(s, kw_exp(s, scaled(s, kw_clamp_max(s, x, kw_int(0)), NUMBER(3))), floor);
    return kw_where_scalarother(s, kw_le_scalar(s, x, kw_int(0)), scaled(s, above_floor, NUMBER(3)),
                                kw_float(NUMBER(2)));
}

static kw_tensor *hardswish_gradient(kw_scope *s, kw_tensor *g, kw_tensor *x) {
    kw_tensor *ramp = kw_mul(s, g, kw_add_ex(s, kw_scalar(s, 0.5), x, kw_float(1.0 / 3)));
    return kw_threshold_backward(s, kw_where(s, is_below(s, x, 3), ramp, g), x, kw_int(-3));
}

static kw_tensor *logit_gradient(kw_call *c, kw_tensor *g, kw_tensor *x) {
    kw_scope *s = kw_call_scope(c);
    bool clamps = kw_arg_given(c, 2) && NUMBER(2) >= 0;
    double margin = clamps ? NUMBER(2) : 0;
    kw_tensor *is_out = kw_logical_or(s, is_below(s, x, margin), is_above(s, x, 1 - margin));
    return filled_where(s, is_out, clamps ? 0 : NAN, kw_div(s, g, kw_mul(s, x, one_minus(s, x))));
}

static kw_tensor *mish_slope(kw_scope *s, kw_tensor *x) {
    kw_tensor *gate = kw_tanh(s, kw_softplus_ex(s, x, kw_int(1), kw_int(40)));
    return kw_addcmul(s, gate, kw_mul(s, x, kw_sigmoid(s, x)), one_minus(s, squared(s, gate)));
}

static kw_tensor *softplus_slope(kw_scope *s, kw_tensor *x, double threshold) {
    return filled_where(s, is_above(s, x, threshold), 1, kw_sigmoid(s, x));
}

static kw_tensor *leaky(kw_scope *s, kw_tensor *g, kw_tensor *x, double slope) {
    return kw_where(s, is_above(s, x, 0), g, scaled(s, g, slope));
}

SLOPE(elu_backward, 5, kw_mul(s, g, elu_slope(c, x)))
SLOPE(shrink_backward, 1, kw_threshold_backward(s, g, kw_abs(s, x), c->args[2]))
SLOPE(hardsigmoid_backward, 1, only_where(s, is_below(s, kw_abs(s, x), 3), scaled(s, g, 1.0 / 6)))
SLOPE(hardswish_backward, 1, hardswish_gradient(s, g, x))
SLOPE(hardtanh_backward, 1, except_where(s, kw_ge_scalar(s, x, c->args[3]), kw_threshold_backward(s, g, x, c->args[2])))
SLOPE(leaky_relu_backward, 1, leaky(s, g, x, checked_slope(c, NUMBER(2), 3)))

/* `buffer` is exp(-|x|), or is empty. */
static kw_tensor *log_sigmoid_slope(kw_scope *s, kw_tensor *x, kw_tensor *buffer) {
    if (buffer->numel != x->numel || (x->flags & KW_REQUIRES_GRAD && kw_grad_enabled(s)))
        return kw_sigmoid(s, kw_neg(s, x));
    kw_tensor *z = aten_widen(s, buffer);
    return kw_div(s, kw_where_scalarself(s, kw_lt_scalar(s, x, kw_int(0)), kw_int(1), z), plus(s, z, 1));
}

SLOPE(log_sigmoid_backward, 1, kw_mul(s, g, log_sigmoid_slope(s, x, ARG(2))))
SLOPE(logit_backward, 1, logit_gradient(c, g, x))
SLOPE(mish_backward, 1, kw_mul(s, g, mish_slope(s, x)))
SLOPE(softplus_backward, 1, kw_mul(s, g, softplus_slope(s, scaled(s, x, NUMBER(2)), NUMBER(3))))
SLOPE(rrelu_backward, 1,
      kw_arg_bool(c, 5) ? kw_mul(s, g, ARG(2)) : leaky(s, g, x, checked_slope(c, (NUMBER(3) + NUMBER(4)) / 2, 6)))

static void prelu_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *g = ARG(0), *x = ARG(1), *is_positive = is_above(s, x, 0);
    kw_tensors both = kw_broadcast_tensors(s, KW_TENSORS(except_where(s, is_positive, kw_mul(s, x, g)), ARG(2)));
    kw_return(c, kw_where(s, is_positive, g, kw_mul(s, ARG(2), g)));
    if (kw_ok(s)) kw_return(c, kw_contiguous(s, both.at[0]));
}

static void glu_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, ARG(1));
    int64_t dim = kw_arg_int(c, 2), half = kw_size(s, x, dim) / 2;
    (void)KW_CHECK(s, x->dim > 0 && kw_size(s, x, dim) % 2 == 0, "cannot halve %s", kw_tensor_text(s, x));
    kw_tensor *gate = kw_sigmoid(s, kw_narrow(s, x, dim, half, half));
    aten_expect_sizes(s, ARG(0), "grad_output", kw_sizes(gate));
    kw_tensor *g = aten_widen(s, ARG(0));
    kw_tensor *of_gate = kw_sigmoid_backward(s, kw_mul(s, g, kw_narrow(s, x, dim, 0, half)), gate);
    kw_return(c, aten_cast(s, kw_cat_ex(s, KW_TENSORS(kw_mul(s, g, gate), of_gate), dim), ARG(1)->dtype));
}

ATEN_RULES(PLANNED("elu_backward", elu_backward), PLANNED("hardshrink_backward", shrink_backward),
           PLANNED("softshrink_backward", shrink_backward), PLANNED("hardsigmoid_backward", hardsigmoid_backward),
           PLANNED("hardswish_backward", hardswish_backward), PLANNED("hardtanh_backward", hardtanh_backward),
           PLANNED("leaky_relu_backward", leaky_relu_backward), PLANNED("log_sigmoid_backward", log_sigmoid_backward),
           PLANNED("logit_backward", logit_backward), PLANNED("mish_backward", mish_backward),
           PLANNED("softplus_backward", softplus_backward), PLANNED("rrelu_with_noise_backward", rrelu_backward),
           PLANNED("_prelu_kernel_backward", prelu_backward), PLANNED("glu_backward", glu_backward));
