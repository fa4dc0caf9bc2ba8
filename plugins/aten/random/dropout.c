/* Dropout zeroes each element with probability p, and scales the rest by 1 / (1 - p) to keep the mean. */
#include "brief.h"

typedef kw_tensor *(*noise_maker)(kw_scope *s, kw_tensor *x);

static kw_tensor *per_element(kw_scope *s, kw_tensor *x) {
    return kw_empty_like(s, x);
}

static kw_tensor *per_channel(kw_scope *s, kw_tensor *x) {
    if (!KW_CHECK(s, x->dim >= 2, "expected at least 2 dimensions, not %s", kw_tensor_text(s, x))) return x;
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < x->dim; d++) sizes[d] = d < 2 ? x->sizes[d] : 1;
    return kw_new_empty(s, x, (kw_ints){sizes, x->dim});
}

/* Alpha dropout, for SELU: what is dropped goes to that function's floor, and then the mean and variance are restored.
 */
static void drop_keeping_moments(kw_call *c, kw_tensor *is_kept, double p) {
    kw_scope *s = kw_call_scope(c);
    const double depth = 1.7580993408473766, gain = 1 / sqrt((depth * depth * p + 1) * (1 - p));
    kw_tensor *shift = scaled(s, plus(s, is_kept, p - 1), depth * gain);
    kw_return(c, kw_addcmul_ex(s, shift, ARG(0), is_kept, kw_float(gain)));
}

static void drop(kw_call *c, noise_maker empty_noise) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    double p = kw_arg_float(c, 1);
    if (!KW_CHECK(s, p >= 0 && p <= 1, "expected a probability in [0, 1], not %g", p)) return;
    if (!kw_arg_bool(c, 2) || p == 0 || x->numel == 0) {
        kw_return(c, x);
        return;
    }
    if (c->data && p < 1) return drop_keeping_moments(c, kw_bernoulli_p(s, empty_noise(s, x), 1 - p), p);
    kw_tensor *noise;
    if (p == 1) {
        noise = kw_new_zeros(s, x, KW_NO_INTS);
    } else {
        noise = kw_bernoulli_p(s, empty_noise(s, x), 1 - p);
        kw_div__scalar(s, noise, kw_float(1 - p));
    }
    kw_return(c, kw_op_schema(c->op)->writes ? kw_mul_(s, x, noise) : kw_mul(s, x, noise));
}

static void dropout(kw_call *c) {
    drop(c, per_element);
}

static void feature_dropout(kw_call *c) {
    drop(c, per_channel);
}

static void native_dropout(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    double p = kw_arg_float(c, 1);
    bool train = !kw_arg_given(c, 2) || kw_arg_bool(c, 2);
    /* PyTorch gives an empty input a mask of its own dtype. */
    kw_dtype mask_dtype = x->numel == 0 ? x->dtype : KW_BOOL;
    kw_tensor *mask = kw_empty_like_ex(s, x, mask_dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_NO_FORMAT);
    if (!train || x->numel == 0) {
        kw_return(c, kw_clone(s, x));
        kw_return(c, kw_fill(s, mask, kw_int(1)));
        return;
    }
    if (!KW_CHECK(s, p >= 0 && p <= 1, "expected a probability in [0, 1], not %g", p)) return;
    if (!KW_CHECK(s, kw_is_inexact(x->dtype), "cannot scale a tensor of %s", kw_dtype_name(x->dtype))) return;
    mask = kw_bernoulli_p(s, mask, 1 - p);
    kw_return(c, kw_mul_scalar(s, kw_mul(s, x, mask), kw_float(p == 1 ? 0 : 1 / (1 - p))));
    kw_return(c, mask);
}

static void native_dropout_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *kept = kw_mul(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1));
    kw_return(c, kw_mul_scalar(s, kept, kw_float(kw_arg_float(c, 2))));
}

/* (self, perhaps room for the slopes, lower, upper, training, generator) */
static void rrelu(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *noise = aten_arg(c, "noise").tensor;
    double lower = kw_as_float(aten_arg(c, "lower")), upper = kw_as_float(aten_arg(c, "upper"));
    if (!KW_CHECK(s, lower <= upper, "lower must be at most upper, but they are %g and %g", lower, upper)) return;
    if (!aten_arg(c, "training").i) return kw_return(c, kw_leaky_relu_ex(s, x, kw_float((lower + upper) / 2)));
    kw_tensor *slopes = kw_uniform_ex(s, kw_detach(s, x), lower, upper, aten_arg(c, "generator").object);
    slopes = filled_where(s, is_above(s, x, 0), 1, slopes);
    if (noise) kw_copy_(s, noise, slopes);
    kw_return(c, kw_mul(s, x, slopes));
}

#define ALPHA (&(const bool){true})

ATEN_RULES(DECOMPOSED("rrelu", rrelu), DECOMPOSED("rrelu_with_noise", rrelu),
           DECOMPOSED("alpha_dropout", dropout, ALPHA), DECOMPOSED("feature_alpha_dropout", feature_dropout, ALPHA),
           DECOMPOSED("dropout", dropout), DECOMPOSED("dropout_", dropout),
           DECOMPOSED("feature_dropout", feature_dropout), DECOMPOSED("native_dropout", native_dropout),
           DECOMPOSED("native_dropout_backward", native_dropout_backward));
