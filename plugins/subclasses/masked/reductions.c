/* Rules for operators that combine elements. Hidden ones are replaced by a number that changes nothing. */
#include "rules.h"

#include <keyway/keyway.h>
#include <keyway/meta.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <math.h>

/* An empty list for all of them. */
static kw_ints reduced_dims(const kw_call *c) {
    int32_t at = kw_op_arg_index(c->op, "dim");
    if (at < 0) return KW_NO_INTS;
    return c->args[at].tag == KW_TAG_INT ? (kw_ints){&c->args[at].i, 1} : kw_arg_ints(c, at);
}

static kw_tensor *sum_keeping_dims(kw_call *c, kw_tensor *t) {
    return kw_sum_dim_intlist_ex(&c->scope, t, reduced_dims(c), true, KW_NO_DTYPE);
}

static kw_tensor *count_kept(kw_call *c) {
    return sum_keeping_dims(c, mask_of(&c->scope, kw_arg_tensor(c, 0)));
}

/* An element of a reduction is kept if any that went into it is. A softmax or a scan keeps the mask. */
static void return_reduced(kw_call *c, kw_tensor *data) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *mask = mask_of(s, kw_arg_tensor(c, 0));
    if (data->numel != mask->numel) mask = kw_gt_scalar(s, count_kept(c), kw_int(0));
    kw_return(c, with_mask(s, data, kw_reshape(s, mask, kw_sizes(data))));
}

static kw_tensor *computed_hiding(kw_call *c, kw_value fill) {
    return call_with_first(c, kw_tensor_value(filled(&c->scope, kw_arg_tensor(c, 0), fill))).tensor;
}

static kw_value highest(kw_dtype dtype) {
    if (kw_is_inexact(dtype)) return kw_float(INFINITY);
    if (dtype == KW_BOOL || dtype == KW_UINT8) return kw_int(dtype == KW_BOOL ? 1 : UINT8_MAX);
    return kw_int(INT64_MAX >> (64 - 8 * kw_dtype_size(dtype)));
}

static kw_value lowest(kw_dtype dtype) {
    if (kw_is_inexact(dtype)) return kw_float(-INFINITY);
    return kw_int(dtype == KW_BOOL || dtype == KW_UINT8 ? 0 : -highest(dtype).i - 1);
}

void reduce_hiding_zero(kw_call *c) {
    return_reduced(c, computed_hiding(c, kw_int(0)));
}

void reduce_hiding_one(kw_call *c) {
    return_reduced(c, computed_hiding(c, kw_int(1)));
}

void reduce_hiding_lowest(kw_call *c) {
    return_reduced(c, computed_hiding(c, lowest(kw_arg_tensor(c, 0)->dtype)));
}

void reduce_hiding_highest(kw_call *c) {
    return_reduced(c, computed_hiding(c, highest(kw_arg_tensor(c, 0)->dtype)));
}

/* The order is the second argument. To a negative power, it is infinity that adds nothing. */
void reduce_norm(kw_call *c) {
    return_reduced(c, computed_hiding(c, kw_float(kw_as_float(c->args[1]) < 0 ? INFINITY : 0)));
}

/* The plain operator's checks, and its result's dtype and sizes. */
static const kw_tensor *on_meta(kw_call *c) {
    return call_with_first(c, kw_tensor_value(kw_meta_like(&c->scope, kw_arg_tensor(c, 0)))).tensor;
}

void reduce_mean(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *like = on_meta(c);
    kw_tensor *x = kw_to(s, filled(s, kw_arg_tensor(c, 0), kw_int(0)), kw_compute_dtype(like->dtype));
    kw_tensor *total = sum_keeping_dims(c, x);
    kw_tensor *mean = kw_div(s, total, count_kept(c));
    return_reduced(c, kw_to(s, kw_reshape(s, mean, kw_sizes(like)), like->dtype));
}

/* sum(|x - mean|^2) / max(kept - correction, 0), over the elements that are kept. */
static kw_tensor *variance(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *like = on_meta(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_to(s, filled(s, self, kw_int(0)), kw_compute_dtype(self->dtype));
    kw_tensor *kept = kw_to(s, count_kept(c), kw_compute_dtype(like->dtype));
    kw_tensor *mean = kw_div(s, sum_keeping_dims(c, x), kept);
    kw_tensor *hidden = kw_logical_not(s, mask_of(s, self));
    kw_tensor *distance = kw_abs(s, kw_masked_fill(s, kw_sub(s, x, mean), hidden, kw_int(0)));
    kw_tensor *squares = sum_keeping_dims(c, kw_mul(s, distance, distance));
    kw_value correction = arg_named(c->op, c->args, "correction");
    kw_tensor *freedom = kw_relu(s, kw_sub_scalar(s, kept, correction.tag ? correction : kw_int(1)));
    return kw_to(s, kw_reshape(s, kw_div(s, squares, freedom), kw_sizes(like)), like->dtype);
}

void reduce_variance(kw_call *c) {
    return_reduced(c, variance(c));
}

void reduce_deviation(kw_call *c) {
    return_reduced(c, kw_sqrt(&c->scope, variance(c)));
}
