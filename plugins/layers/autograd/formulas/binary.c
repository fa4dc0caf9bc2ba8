/* Pointwise operators of several tensors. One formula serves the overloads that take a number for a tensor. */
#include "formula.h"

/* NULL for None, and for a tensor that was not saved. */
static kw_tensor *tensor_or_number(kw_scope *s, const kw_backward_call *b, int i) {
    return kw_is_number(b->args[i]) ? kw_number(s, b->args[i]) : b->args[i].tensor;
}

static void add_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    GRADIENT(1, times_number(s, b->grad, b->args[2]));
}

static void sub_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    GRADIENT(1, kw_neg(s, times_number(s, b->grad, b->args[2])));
}

static void rsub_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_neg(s, times_number(s, b->grad, b->args[2])));
    GRADIENT(1, b->grad);
}

static void mul_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, times(s, b->grad, tensor_or_number(s, b, 1)));
    GRADIENT(1, times(s, b->grad, arg_tensor(b, 0)));
}

/* The slope of x / y in y. Two divisions, as y^2 may overflow. */
static kw_tensor *divisor_slope(kw_scope *s, kw_tensor *x, kw_tensor *y) {
    return kw_neg(s, kw_div(s, kw_div(s, x, y), y));
}

static void div_formula(kw_scope *s, const kw_backward_call *b) {
    if (kw_op_schema(b->op)->n_args > 2 && b->args[2].string) return zero_formula(s, b); /* It rounds. */
    kw_tensor *y = tensor_or_number(s, b, 1);
    GRADIENT(0, over(s, b->grad, y));
    GRADIENT(1, times(s, b->grad, divisor_slope(s, arg_tensor(b, 0), y)));
}

static void addcmul_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    GRADIENT(1, times_number(s, times(s, b->grad, arg_tensor(b, 2)), b->args[3]));
    GRADIENT(2, times_number(s, times(s, b->grad, arg_tensor(b, 1)), b->args[3]));
}

static void addcdiv_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *x = arg_tensor(b, 1), *y = arg_tensor(b, 2);
    GRADIENT(0, b->grad);
    GRADIENT(1, times_number(s, over(s, b->grad, y), b->args[3]));
    GRADIENT(2, times_number(s, times(s, b->grad, divisor_slope(s, x, y)), b->args[3]));
}

/* x - y round(x / y), where the data names the rounding. */
static void remainder_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    if (!b->inputs[1]->needs_grad) return;
    kw_tensor *quotient = kw_div_tensor_mode(s, tensor_or_number(s, b, 0), arg_tensor(b, 1), b->data);
    GRADIENT(1, kw_neg(s, kw_mul(s, b->grad, quotient)));
}

static void lerp_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *weight = tensor_or_number(s, b, 2);
    GRADIENT(0, kw_sub(s, b->grad, times(s, b->grad, weight)));
    GRADIENT(1, times(s, b->grad, weight));
    GRADIENT(2, times(s, b->grad, kw_sub(s, arg_tensor(b, 1), arg_tensor(b, 0))));
}

static void atan2_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *y = arg_tensor(b, 0), *x = arg_tensor(b, 1);
    kw_tensor *share = quotient_or_zero(s, b->grad, kw_addcmul(s, squared(s, x), y, y));
    GRADIENT(0, kw_mul(s, share, x));
    GRADIENT(1, kw_neg(s, kw_mul(s, share, y)));
}

static void hypot_formula(kw_scope *s, const kw_backward_call *b) {
    for (int i = 0; i < 2; i++) GRADIENT(i, kw_mul(s, b->grad, kw_div(s, arg_tensor(b, i), b->results[0].value)));
}

static void logaddexp_formula(kw_scope *s, const kw_backward_call *b) {
    for (int i = 0; i < 2; i++) {
        GRADIENT(i, times(s, b->grad, kw_sigmoid(s, kw_sub(s, arg_tensor(b, i), arg_tensor(b, 1 - i)))));
    }
}

static void xlogy_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *x = arg_tensor(b, 0), *y = arg_tensor(b, 1);
    GRADIENT(1, kw_div(s, kw_mul(s, b->grad, x), y));
    if (!b->inputs[0]->needs_grad) return;
    kw_tensor *has_no_log = kw_le_scalar(s, y, kw_int(0));
    kw_tensor *is_flat = kw_logical_and(s, is_zero(s, x), has_no_log);
    GRADIENT(0, except_where(s, is_flat, kw_xlogy(s, b->grad, y)));
}

static void copysign_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_mul(s, b->grad, quotient_or_zero(s, b->results[0].value, arg_tensor(b, 0))));
    GRADIENT(1, kw_zeros_like(s, b->grad));
}

static void complex_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_real(s, b->grad));
    GRADIENT(1, kw_imag(s, b->grad));
}

/* e x^(e - 1), which is 0 for e = 0 even at x = 0. */
static void pow_by_number_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *x = arg_tensor(b, 0);
    kw_value e = b->args[1];
    const double parts[] = {kw_as_float(e) - 1, e.tag == KW_TAG_COMPLEX ? e.floats[1] : 0};
    if (parts[0] == -1 && parts[1] == 0) return zero_formula(s, b);
    kw_value lower = e.tag == KW_TAG_COMPLEX ? kw_complex_value(parts) : kw_float(parts[0]);
    kw_tensor *power = parts[0] == 1 && parts[1] == 0 ? x : kw_pow_tensor_scalar(s, x, lower);
    GRADIENT(0, times(s, b->grad, kw_mul_scalar(s, power, e)));
}

static kw_tensor *in_dtype_of(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    return kw_to_device(s, t, like->device, like->dtype);
}

/* The slope in e is x^e log x, which is taken to be 0 where x = 0 and e >= 0. */
static void pow_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *g = b->grad, *e = arg_tensor(b, 1);
    kw_tensor *x = in_dtype_of(s, tensor_or_number(s, b, 0), g);
    if (b->inputs[0]->needs_grad) {
        kw_tensor *slope = kw_mul(s, e, kw_pow(s, x, plus(s, in_dtype_of(s, e, g), -1)));
        kw_tensor *is_constant = is_zero(s, e);
        GRADIENT(0, except_where(s, is_constant, times(s, g, slope)));
    }
    if (!b->inputs[1]->needs_grad) return;
    kw_tensor *is_bounded = kw_ge_scalar(s, kw_real(s, e), kw_int(0));
    if (is_complex(e->dtype)) is_bounded = kw_logical_and(s, is_bounded, is_zero(s, kw_imag(s, e)));
    kw_tensor *is_flat = kw_logical_and(s, is_zero(s, x), is_bounded);
    kw_tensor *slope = kw_mul(s, b->results[0].value, kw_log(s, x));
    GRADIENT(1, times(s, g, except_where(s, is_flat, slope)));
}

typedef kw_tensor *(*comparison)(kw_scope *s, kw_tensor *a, kw_tensor *b);

static kw_tensor *halved_where(kw_scope *s, kw_tensor *condition, kw_tensor *g) {
    return kw_where(s, condition, scaled(s, g, 0.5), g);
}

/* Between the first argument and another, the one that `loses` gets nothing, and equal ones get half each. */
static void share_between(kw_scope *s, const kw_backward_call *b, int other_at, comparison loses) {
    kw_tensor *x = arg_tensor(b, 0), *other = arg_tensor(b, other_at);
    kw_tensor *share = halved_where(s, kw_eq(s, x, other), b->grad);
    GRADIENT(0, except_where(s, loses(s, x, other), share));
    GRADIENT(other_at, except_where(s, loses(s, other, x), share));
}

static void maximum_formula(kw_scope *s, const kw_backward_call *b) {
    share_between(s, b, 1, kw_lt);
}

static void minimum_formula(kw_scope *s, const kw_backward_call *b) {
    share_between(s, b, 1, kw_gt);
}

/* Where the bounds cross, the result is the upper one. Where they meet, an element on them keeps its whole gradient. */
static void clamp_by_tensors_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *g = b->grad, *x = arg_tensor(b, 0), *low = arg_tensor(b, 1), *high = arg_tensor(b, 2);
    if (!low || !high) return share_between(s, b, low ? 1 : 2, low ? kw_lt : kw_gt);
    kw_tensor *has_room = kw_lt(s, low, high), *is_ordered = kw_le(s, low, high);
    kw_tensor *is_under = kw_lt(s, x, low), *is_over = kw_gt(s, x, high);
    kw_tensor *on_low = kw_logical_and(s, has_room, kw_eq(s, x, low));
    kw_tensor *on_high = kw_logical_and(s, has_room, kw_eq(s, x, high));
    kw_tensor *share = halved_where(s, kw_logical_or(s, on_low, on_high), g);
    GRADIENT(0, except_where(s, kw_logical_or(s, is_under, is_over), share));
    GRADIENT(1, only_where(s, kw_logical_or(s, on_low, kw_logical_and(s, is_under, is_ordered)), share));
    kw_tensor *reaches_high = kw_logical_or(s, on_high, kw_logical_and(s, is_over, is_ordered));
    GRADIENT(2, only_where(s, kw_logical_or(s, reaches_high, kw_lt(s, high, low)), share));
}

/* An element on a bound that is a number gets nothing. */
static void clamp_by_numbers_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *g = b->grad, *x = arg_tensor(b, 0);
    kw_value low = named_arg(b, "min"), high = named_arg(b, "max");
    if (low.tag != KW_TAG_NONE) g = only_where(s, kw_gt_scalar(s, x, low), g);
    if (high.tag != KW_TAG_NONE) g = only_where(s, kw_lt_scalar(s, x, high), g);
    GRADIENT(0, g);
}

static void where_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(1, only_where(s, arg_tensor(b, 0), b->grad));
    GRADIENT(2, except_where(s, arg_tensor(b, 0), b->grad));
}

static void masked_fill_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_masked_fill(s, b->grad, arg_tensor(b, 1), kw_int(0)));
    GRADIENT(2, only_where(s, arg_tensor(b, 1), b->grad));
}

/* Every element of the first argument is replaced by the second. */
static void overwrite_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_zeros_like(s, b->grad));
    GRADIENT(1, b->grad);
}

const formula_row binary_formulas[] = {
    ROW("add", add_formula),
    ROW("sub", sub_formula),
    ROW("rsub", rsub_formula),
    ROW("mul", mul_formula, "self:other other:self"),
    ROW("div", div_formula, "other other:self"),
    ROW("addcmul", addcmul_formula, "tensor1:tensor2 tensor2:tensor1"),
    ROW("addcdiv", addcdiv_formula, "tensor1:tensor2 tensor2:tensor1 tensor2:tensor2"),
    ROW("fmod", remainder_formula, "other:self other:other", "trunc"),
    ROW("remainder", remainder_formula, "other:self other:other", "floor"),
    ROW("lerp", lerp_formula, "weight weight:self weight:end"),
    ROW("atan2", atan2_formula, "self other"),
    ROW("hypot", hypot_formula, "result self:self other:other"),
    ROW("logaddexp", logaddexp_formula, "self other"),
    ROW("xlogy", xlogy_formula, "self other"),
    ROW("copysign", copysign_formula, "self:self self:result"),
    ROW("complex", complex_formula),
    ROW("pow.Tensor_Scalar", pow_by_number_formula, "self"),
    ROW("pow", pow_formula, "self exponent exponent:result"),
    ROW("maximum fmax", maximum_formula, "self other"),
    ROW("minimum fmin", minimum_formula, "self other"),
    ROW("clamp_min.Tensor", maximum_formula, "self min"),
    ROW("clamp_max.Tensor", minimum_formula, "self max"),
    ROW("clamp.Tensor", clamp_by_tensors_formula, "self min max"),
    ROW("clamp clamp_min clamp_max", clamp_by_numbers_formula, "self"),
    ROW("where", where_formula, "condition"),
    ROW("masked_fill", masked_fill_formula, "mask"),
    ROW("copy fill", overwrite_formula),
    {0},
};
