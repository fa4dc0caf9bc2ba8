/* Losses that compare each element with its target. */
#include "brief.h"
#include "loss.h"

/* self - target in the compute dtype, for arguments that start at `at` and promote to the float `*dtype`. */
static kw_tensor *float_difference(kw_call *c, int at, kw_dtype *dtype) {
    kw_scope *s = kw_call_scope(c);
    *dtype = kw_result_type((kw_values){c->args + at, 2});
    (void)KW_CHECK(s, kw_dtype_kind(*dtype) == KW_KIND_FLOAT,
                   "the inputs must promote to a floating-point dtype, not %s", kw_dtype_name(*dtype));
    kw_tensor *x = aten_cast(s, kw_arg_tensor(c, at), kw_compute_dtype(*dtype));
    return kw_sub(s, x, aten_cast(s, kw_arg_tensor(c, at + 1), x->dtype));
}

static void return_loss(kw_call *c, kw_tensor *terms, int64_t reduction, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, aten_cast(s, aten_reduce_loss(s, terms, reduction, NULL), dtype));
}

static void l1_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *distance = kw_abs(s, kw_sub(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1)));
    kw_return(c, aten_reduce_loss(s, distance, kw_arg_int(c, 2), NULL));
}

static void mse_loss(kw_call *c) {
    kw_dtype dtype;
    kw_tensor *difference = float_difference(c, 0, &dtype);
    return_loss(c, kw_mul(kw_call_scope(c), difference, difference), kw_arg_int(c, 2), dtype);
}

/* For the operators that start with (grad_output, self): the gradient, given the slope of each term. */
static void return_gradient(kw_call *c, kw_tensor *slopes, double factor) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = ARG(1);
    aten_expect_float(s, x, "the input");
    if (aten_arg(c, "reduction").i == LOSS_MEAN) factor /= (double)x->numel;
    kw_return(c, aten_finish(s, scaled(s, kw_mul(s, slopes, ARG(0)), factor), x->dtype, KW_CONTIGUOUS_FORMAT));
}

static void mse_loss_backward(kw_call *c) {
    return_gradient(c, float_difference(c, 1, &(kw_dtype){0}), 2);
}

/* Huber's, or with data the smooth L1 loss, which is that over its bound. */
static void huber_loss_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double bound = kw_arg_float(c, 4);
    kw_tensor *difference = float_difference(c, 1, &(kw_dtype){0});
    if (c->data && bound == 0) return return_gradient(c, kw_sign(s, difference), 1);
    return_gradient(c, kw_clamp_ex(s, difference, kw_float(-bound), kw_float(bound)), c->data ? 1 / bound : 1);
}

/* With m = min(|d|, delta), it is m (|d| - m / 2): d^2 / 2 near zero, and a straight line beyond delta. */
static kw_tensor *huber_terms(kw_scope *s, kw_tensor *difference, double delta) {
    kw_tensor *distance = kw_abs(s, difference);
    kw_tensor *capped = kw_clamp_max(s, distance, kw_float(delta));
    return kw_mul(s, capped, kw_sub_ex(s, distance, capped, kw_float(0.5)));
}

static void huber_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double delta = kw_arg_float(c, 3);
    if (!KW_CHECK(s, delta > 0, "delta must be positive, not %g", delta)) return;
    kw_dtype dtype;
    kw_tensor *terms = huber_terms(s, float_difference(c, 0, &dtype), delta);
    return_loss(c, terms, kw_arg_int(c, 2), dtype);
}

static void smooth_l1_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double beta = kw_arg_float(c, 3);
    if (!KW_CHECK(s, beta >= 0, "beta must not be negative, but is %g", beta)) return;
    kw_dtype dtype;
    kw_tensor *difference = float_difference(c, 0, &dtype);
    kw_tensor *terms =
        beta > 0 ? kw_div_scalar(s, huber_terms(s, difference, beta), kw_float(beta)) : kw_abs(s, difference);
    return_loss(c, terms, kw_arg_int(c, 2), dtype);
}

/* (1 - y) x + (1 + (pos_weight - 1) y) softplus(-x), times the weight. */
static void binary_cross_entropy_with_logits(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *target = kw_arg_tensor(c, 1);
    kw_tensor *weight = kw_arg_tensor(c, 2);
    kw_tensor *pos_weight = kw_arg_tensor(c, 3);
    aten_expect_float(s, kw_arg_tensor(c, 0), "the input");
    aten_expect_float(s, target, "the target");
    aten_expect_expandable(s, kw_arg_tensor(c, 0), "the input", kw_sizes(target));
    aten_expect_expandable(s, weight, "the weight", kw_sizes(target));
    aten_expect_expandable(s, pos_weight, "pos_weight", kw_sizes(target));
    kw_tensor *x = aten_widen(s, kw_arg_tensor(c, 0));
    kw_tensor *y = aten_widen(s, target);
    /* From 40 on, softplus is the identity even in float64. */
    kw_tensor *surprise = kw_softplus_ex(s, kw_neg(s, x), kw_int(1), kw_int(40));
    if (pos_weight) {
        kw_tensor *extra = kw_mul(s, y, kw_sub_scalar(s, aten_widen(s, pos_weight), kw_int(1)));
        surprise = kw_mul(s, surprise, kw_add_scalar(s, extra, kw_int(1)));
    }
    kw_tensor *terms = kw_add(s, kw_mul(s, kw_rsub(s, y, kw_int(1)), x), surprise);
    return_loss(c, weight ? kw_mul(s, terms, weight) : terms, kw_arg_int(c, 4), target->dtype);
}

/* (self, target, weight, reduction). No logarithm counts as less than -100. */
static void binary_cross_entropy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, ARG(0));
    aten_expect_float(s, x, "the input");
    aten_expect_dtype(s, ARG(1), "the target", ARG(0)->dtype);
    kw_tensor *y = kw_reshape(s, aten_widen(s, ARG(1)), kw_sizes(x));
    kw_tensor *is_valid = kw_ge_scalar(s, kw_minimum(s, x, y), kw_int(0));
    is_valid = kw_logical_and(s, is_valid, kw_le_scalar(s, kw_maximum(s, x, y), kw_int(1)));
    kw__assert_async_msg(s, kw_all(s, is_valid), "the input and the target must be from 0 to 1");
    kw_tensor *if_true = kw_clamp_min(s, kw_log(s, x), kw_int(-100));
    kw_tensor *if_false = kw_clamp_min(s, kw_log1p(s, kw_neg(s, x)), kw_int(-100));
    kw_tensor *terms = kw_neg(s, kw_lerp(s, if_false, if_true, y));
    return_loss(c, ARG(2) ? kw_mul(s, terms, ARG(2)) : terms, kw_arg_int(c, 3), ARG(0)->dtype);
}

static void binary_cross_entropy_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, ARG(1)), *spread = kw_clamp_min(s, kw_mul(s, x, one_minus(s, x)), kw_float(1e-12));
    kw_tensor *slopes = kw_div(s, kw_sub(s, x, kw_reshape(s, ARG(2), kw_sizes(x))), spread);
    return_gradient(c, ARG(3) ? kw_mul(s, slopes, ARG(3)) : slopes, 1);
}

static void soft_margin_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *terms = kw_neg(s, kw_log_sigmoid(s, kw_mul(s, aten_widen(s, ARG(0)), ARG(1))));
    return_loss(c, terms, kw_arg_int(c, 2), ARG(0)->dtype);
}

static void soft_margin_loss_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    return_gradient(c, kw_mul(s, kw_sigmoid(s, kw_neg(s, kw_mul(s, aten_widen(s, ARG(1)), ARG(2)))), ARG(2)), -1);
}

/* (self, target, reduction, log_target) */
static void kl_div(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *y = ARG(1);
    aten_expect_float(s, x, "the input");
    aten_expect_float(s, y, "the target");
    kw_tensor *terms =
        kw_arg_bool(c, 3) ? kw_mul(s, kw_exp(s, y), kw_sub(s, y, x)) : kw_sub(s, kw_xlogy(s, y, y), kw_mul(s, y, x));
    kw_return(c, aten_reduce_loss(s, terms, kw_arg_int(c, 2), NULL));
}

/* (input, target, log_input, full, eps, reduction). The full loss adds Stirling's guess at log(target!). */
static void poisson_nll_loss(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *y = ARG(1);
    kw_tensor *terms = kw_arg_bool(c, 2) ? kw_sub(s, kw_exp(s, x), kw_mul(s, y, x))
                                         : kw_sub(s, x, kw_mul(s, y, kw_log(s, plus(s, x, kw_arg_float(c, 4)))));
    if (kw_arg_bool(c, 3)) {
        kw_tensor *guess = kw_sub(s, kw_mul(s, y, kw_log(s, y)), y);
        guess = kw_add_ex(s, guess, kw_log(s, scaled(s, y, 2 * M_PI)), kw_float(0.5));
        terms = kw_add(s, terms, except_where(s, kw_le_scalar(s, y, kw_int(1)), guess));
    }
    kw_return(c, aten_reduce_loss(s, terms, kw_arg_int(c, 5), NULL));
}

ATEN_RULES(PLANNED("l1_loss", l1_loss), PLANNED("mse_loss", mse_loss), PLANNED("mse_loss_backward", mse_loss_backward),
           PLANNED("huber_loss", huber_loss), PLANNED("huber_loss_backward", huber_loss_backward),
           PLANNED("smooth_l1_loss", smooth_l1_loss),
           PLANNED("smooth_l1_loss_backward", huber_loss_backward, &(const bool){true}),
           PLANNED("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits),
           PLANNED("binary_cross_entropy", binary_cross_entropy),
           PLANNED("binary_cross_entropy_backward", binary_cross_entropy_backward),
           PLANNED("soft_margin_loss", soft_margin_loss),
           PLANNED("soft_margin_loss_backward", soft_margin_loss_backward), PLANNED("kl_div", kl_div),
           PLANNED("poisson_nll_loss", poisson_nll_loss));
