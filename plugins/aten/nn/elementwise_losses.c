/* Losses that compare each element with its target. */
#include "aten.h"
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

static void mse_loss_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 1);
    kw_dtype dtype;
    kw_tensor *product = kw_mul(s, float_difference(c, 1, &dtype), kw_arg_tensor(c, 0));
    aten_expect_float(s, x, "the input");
    double count = kw_arg_int(c, 3) == LOSS_MEAN ? (double)x->numel : 1;
    kw_return(c, aten_finish(s, kw_mul_scalar(s, product, kw_float(2 / count)), x->dtype, KW_CONTIGUOUS_FORMAT));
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

ATEN_RULES(DECOMPOSED("l1_loss", l1_loss), DECOMPOSED("mse_loss", mse_loss),
           DECOMPOSED("mse_loss_backward", mse_loss_backward), DECOMPOSED("huber_loss", huber_loss),
           DECOMPOSED("smooth_l1_loss", smooth_l1_loss),
           DECOMPOSED("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits));
