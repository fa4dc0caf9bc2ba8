/* Samples of category indices, from rows of weights. */
#include "stream.h"

#include <math.h>

/* Beyond this float32 cannot tell neighbouring categories apart. */
enum { MAX_CATEGORIES = 1 << 24 };

static bool check_shape(kw_scope *s, const kw_tensor *weights, int64_t n_samples, bool replacement) {
    int64_t n = kw_size(s, weights, -1);
    return KW_CHECK(s, (weights->dim == 1 || weights->dim == 2) && kw_dtype_kind(weights->dtype) == KW_KIND_FLOAT,
                    "expected floating-point weights with 1 or 2 dimensions, not %s", kw_tensor_text(s, weights)) &&
           KW_CHECK(s, n_samples > 0, "expected num_samples > 0, not %" PRId64, n_samples) &&
           KW_CHECK(s, n > 0 && n <= MAX_CATEGORIES, "expected 1 to 2^24 categories, not %" PRId64, n) &&
           KW_CHECK(s, replacement || n_samples <= n,
                    "cannot draw %" PRId64 " samples from %" PRId64 " categories without replacement", n_samples, n);
}

/* The weights over their row's largest, so that no sum of them overflows or underflows. */
static kw_tensor *checked_weights(kw_scope *s, kw_tensor *weights) {
    weights = kw_to(s, weights, kw_compute_dtype(weights->dtype));
    kw_tensor *largest = kw_amax_ex(s, weights, KW_INTS(-1), true);
    double least = kw_as_float(kw_item(s, kw_min(s, weights)));
    double most = kw_as_float(kw_item(s, kw_max(s, largest)));
    double weakest_row = kw_as_float(kw_item(s, kw_min(s, largest)));
    bool valid = KW_CHECK(s, least >= 0 && isfinite(most),
                          "weights must be finite and not negative, but they run from %g to %g", least, most) &&
                 KW_CHECK(s, weakest_row > 0, "the weights of a distribution are all 0");
    return valid ? kw_div(s, weights, largest) : weights;
}

/* Category i arrives at an exponential time of rate w[i], that is -log(u) / w[i]. The first to arrive are a sample. */
static kw_tensor *without_replacement(kw_scope *s, aten_stream stream, kw_tensor *weights, int64_t n_samples) {
    kw_tensor *log_u = kw_log(s, aten_random_open_unit(s, stream, weights->dtype, kw_sizes(weights)));
    kw_tensor *speed = kw_div(s, weights, kw_neg_(s, log_u));
    if (n_samples == 1) return kw_argmax_ex(s, speed, kw_int(-1), true);
    return kw_topk(s, speed, n_samples).at[1];
}

/* A binary search for the first running sum that exceeds a uniform share of the total. */
static void with_replacement(kw_scope *s, aten_stream stream, kw_tensor *weights, kw_tensor *out) {
    int64_t n = kw_size(s, weights, -1);
    kw_tensor *sums = kw_cumsum(s, weights, -1);
    kw_tensor *share = aten_random_unit(s, stream, sums->dtype, kw_sizes(out));
    kw_mul_(s, share, kw_narrow(s, sums, -1, n - 1, 1));
    kw_tensor *passed = kw_zero_(s, out);
    kw_scope step = kw_scope_within(s);
    for (int64_t stride = INT64_C(1) << (63 - __builtin_clzll(n)); stride > 0 && kw_ok(&step); stride /= 2) {
        kw_tensor *probe = kw_clamp_max(&step, kw_add_scalar(&step, passed, kw_int(stride - 1)), kw_int(n - 1));
        kw_tensor *passes = kw_le(&step, kw_gather(&step, sums, -1, probe), share);
        kw_add__ex(&step, passed, passes, kw_int(stride));
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
}

static void multinomial(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t n_samples = kw_arg_int(c, 1);
    bool replacement = kw_arg_bool(c, 2);
    if (!check_shape(s, self, n_samples, replacement)) return;
    const int64_t sizes[] = {self->sizes[0], n_samples};
    kw_tensor *out = kw_tensor_new(s, self->device, KW_INT64, (kw_ints){sizes + 2 - self->dim, self->dim}, NULL);
    kw_return(c, out);
    if (c->shape_only || out->numel == 0) return;
    kw_tensor *weights = checked_weights(s, self);
    aten_stream stream = aten_stream_of(c, self);
    if (replacement) {
        with_replacement(s, stream, weights, out);
    } else {
        kw_copy_(s, out, without_replacement(s, stream, weights, n_samples));
    }
}

ATEN_RULES(LOWERED("multinomial", multinomial));
