/* The operators that draw a tensor like their first argument. The in-place ones are derived from them. */
#include "brief.h"
#include "stream.h"

#include <math.h>

typedef struct distribution {
    /* Both see a complex tensor as its real and imaginary parts. */
    bool (*check)(kw_call *c, kw_dtype dtype);
    kw_tensor *(*sample)(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes);
    bool takes_complex;
    kw_memory_format format;
} distribution;

static bool check_floating(kw_scope *s, kw_dtype dtype) {
    return KW_CHECK(s, kw_dtype_kind(dtype) == KW_KIND_FLOAT, "expected a floating-point tensor, not %s",
                    kw_dtype_name(dtype));
}

/* scale * x + shift, over x. */
static kw_tensor *rescale(kw_scope *s, kw_tensor *x, double scale, double shift) {
    if (scale != 1) kw_mul__scalar(s, x, kw_float(scale));
    if (shift != 0) kw_add__scalar(s, x, kw_float(shift));
    return x;
}

static bool check_uniform(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    double from = kw_arg_float(c, 1), to = kw_arg_float(c, 2), largest = aten_largest_float(dtype);
    return check_floating(s, dtype) && KW_CHECK(s, from <= to, "expected from <= to, not [%g, %g)", from, to) &&
           KW_CHECK(s, from >= -largest && to <= largest && to - from <= largest,
                    "the range [%g, %g) or its width does not fit in %s", from, to, kw_dtype_name(dtype));
}

static kw_tensor *sample_uniform(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    double from = kw_arg_float(c, 1), to = kw_arg_float(c, 2);
    kw_tensor *x = aten_random_unit(s, stream, dtype, sizes);
    if (from == 0 && to == 1) return x;
    /* Rounding can reach `to`, which the range leaves out. */
    x = kw_to(s, rescale(s, x, to - from, from), dtype);
    return kw_masked_fill_(s, x, kw_ge_scalar(s, x, kw_float(to)), kw_float(from));
}

static bool check_normal(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    double std = kw_arg_float(c, 2);
    return check_floating(s, dtype) && KW_CHECK(s, std >= 0, "expected std >= 0, not %g", std);
}

/* Box and Muller: for uniform u and v, sqrt(-2 log u) times cos(2 pi v) and sin(2 pi v) are independent normals. */
static kw_tensor *sample_normal(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    bool is_complex = kw_dtype_kind(self->dtype) == KW_KIND_COMPLEX;
    int64_t n_pairs = is_complex ? self->numel : (self->numel + 1) / 2;
    kw_tensor *pairs = aten_random_open_unit(s, stream, dtype, KW_INTS(n_pairs, 2));
    kw_tensor *log_u = kw_log(s, kw_select(s, pairs, 1, 0));
    kw_tensor *radius = kw_sqrt_(s, rescale(s, log_u, -2, 0));
    kw_tensor *angle = kw_mul_scalar(s, kw_select(s, pairs, 1, 1), kw_float(2 * M_PI));
    kw_tensor *cosine = kw_cos(s, angle);
    kw_tensor *sine = kw_sin(s, angle);
    kw_mul_out(s, radius, cosine, kw_select(s, pairs, 1, 0));
    kw_mul_out(s, radius, sine, kw_select(s, pairs, 1, 1));
    /* The two parts of a complex number share its variance. */
    double std = kw_arg_float(c, 2) * (is_complex ? M_SQRT1_2 : 1);
    return rescale(s, kw_tensor_view(s, pairs, pairs->dtype, sizes, NULL, pairs->offset), std, kw_arg_float(c, 1));
}

static bool check_exponential(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    double rate = kw_arg_float(c, 1);
    return check_floating(s, dtype) && KW_CHECK(s, rate > 0, "expected lambd > 0, not %g", rate);
}

static kw_tensor *sample_exponential(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *log_u = kw_log(s, aten_random_open_unit(s, stream, dtype, sizes));
    return rescale(s, log_u, -1 / kw_arg_float(c, 1), 0);
}

/* Of (self, location, scale). */
static bool check_scale(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    return check_floating(s, dtype) &&
           KW_CHECK(s, kw_arg_float(c, 2) > 0, "expected a scale > 0, not %g", kw_arg_float(c, 2));
}

static kw_tensor *sample_cauchy(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *angle = rescale(s, aten_random_open_unit(s, stream, dtype, sizes), M_PI, -M_PI_2);
    return rescale(s, kw_tan_(s, angle), kw_arg_float(c, 2), kw_arg_float(c, 1));
}

static kw_tensor *sample_log_normal(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    return kw_exp_(kw_call_scope(c), sample_normal(c, stream, dtype, sizes));
}

static bool check_geometric(kw_call *c, kw_dtype dtype) {
    double p = kw_arg_float(c, 1);
    return KW_CHECK(kw_call_scope(c), p > 0 && p < 1 && dtype != KW_BOOL, "expected numbers, and p in (0, 1), not %g",
                    p);
}

static kw_tensor *sample_geometric(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *log_u = kw_log(s, aten_random_open_unit(s, stream, dtype == KW_FLOAT64 ? dtype : KW_FLOAT32, sizes));
    return kw_ceil_(s, rescale(s, log_u, 1 / log1p(-kw_arg_float(c, 1)), 0));
}

static bool check_coin(kw_call *c, kw_dtype dtype) {
    (void)dtype;
    double p = kw_arg_float(c, 1);
    return KW_CHECK(kw_call_scope(c), p >= 0 && p <= 1, "expected p in [0, 1], not %g", p);
}

/* A share p of all int32 values lies below the threshold. */
static kw_tensor *sample_coin(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    (void)dtype;
    kw_scope *s = kw_call_scope(c);
    int64_t threshold = INT32_MIN + llround(ldexp(kw_arg_float(c, 1), 32));
    kw_tensor *bits = aten_random_bits(s, stream, KW_INT32, sizes);
    if (threshold > INT32_MAX) return kw_le_scalar(s, bits, kw_int(INT32_MAX));
    return kw_lt_scalar(s, bits, kw_int(threshold));
}

static bool check_coins(kw_call *c, kw_dtype dtype) {
    (void)dtype;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *p = kw_arg_tensor(c, 1);
    int64_t room[KW_MAX_DIMS];
    kw_ints sizes = kw_broadcast_sizes(s, kw_sizes(self), kw_sizes(p), room);
    return check_floating(s, p->dtype) &&
           KW_CHECK(s, kw_same_ints(sizes, kw_sizes(self)), "probabilities %s do not broadcast to %s",
                    kw_tensor_text(s, p), kw_tensor_text(s, self));
}

static kw_tensor *sample_coins(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    (void)dtype;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *p = kw_to(s, kw_arg_tensor(c, 1), kw_compute_dtype(kw_arg_tensor(c, 1)->dtype));
    double least = kw_as_float(kw_item(s, kw_min(s, p)));
    double most = kw_as_float(kw_item(s, kw_max(s, p)));
    if (!KW_CHECK(s, least >= 0 && most <= 1, "expected probabilities in [0, 1], but they run from %g to %g", least,
                  most)) {
        return p;
    }
    return kw_lt(s, aten_random_unit(s, stream, p->dtype, sizes), p);
}

/* Both ends are included. */
typedef struct integers {
    int64_t first, last;
} integers;

/* The greatest integer up to x that has at most `digits` significant bits. */
static int64_t round_down(int64_t x, int digits) {
    int length = 63 - __builtin_clrsbll(x);
    return length > digits ? x & -(INT64_C(1) << (length - digits)) : x;
}

/* With no `to`, the range ends where the dtype stops holding every integer. */
static integers asked_integers(const kw_call *c, kw_dtype dtype) {
    bool is_float = kw_dtype_kind(dtype) == KW_KIND_FLOAT;
    int64_t last = (int64_t)((UINT64_C(1) << aten_digits(dtype)) - !is_float);
    return (integers){kw_arg_int(c, 1), kw_arg_given(c, 2) ? kw_arg_int(c, 2) - 1 : last};
}

/* A float rounds large integers, so the range shrinks to ends that it holds exactly. */
static integers drawn_integers(const kw_call *c, kw_dtype dtype) {
    integers range = asked_integers(c, dtype);
    if (kw_dtype_kind(dtype) != KW_KIND_FLOAT) return range;
    return (integers){-round_down(-range.first, aten_digits(dtype)), round_down(range.last, aten_digits(dtype))};
}

static bool holds(kw_dtype dtype, int64_t x) {
    if (kw_dtype_kind(dtype) == KW_KIND_FLOAT) return fabs((double)x) <= aten_largest_float(dtype);
    return x >= 0 ? x >> aten_digits(dtype) == 0 : kw_dtypes[dtype].is_signed && x >> aten_digits(dtype) == -1;
}

static bool check_integers(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    integers asked = asked_integers(c, dtype), drawn = drawn_integers(c, dtype);
    int64_t to = kw_arg_int(c, 2);
    return KW_CHECK(s, !kw_arg_given(c, 2) || asked.first < to, "expected from < to, not [%" PRId64 ", %" PRId64 ")",
                    asked.first, to) &&
           KW_CHECK(s, holds(dtype, asked.first) && holds(dtype, asked.last) && drawn.first <= drawn.last,
                    "%s does not hold the integers from %" PRId64 " to %" PRId64, kw_dtype_name(dtype), asked.first,
                    asked.last);
}

/* 64 random bits modulo the number of choices. */
static kw_tensor *sample_integers(kw_call *c, aten_stream stream, kw_dtype dtype, kw_ints sizes) {
    kw_scope *s = kw_call_scope(c);
    integers range = drawn_integers(c, dtype);
    int64_t count = range.last - range.first + 1;
    kw_tensor *bits = aten_random_bits(s, stream, KW_INT64, sizes);
    if (count > 0) return kw_add__scalar(s, kw_remainder_scalar(s, bits, kw_int(count)), kw_int(range.first));
    /* From 2^63 choices on the count has wrapped, and one step of it brings any value into the range. */
    kw_tensor *raised = kw_add_scalar(s, bits, kw_int(count));
    kw_tensor *lowered = kw_sub_scalar(s, bits, kw_int(count));
    kw_tensor *x = kw_where(s, kw_lt_scalar(s, bits, kw_int(range.first)), raised, bits);
    return kw_where(s, kw_gt_scalar(s, bits, kw_int(range.last)), lowered, x);
}

static const distribution uniform = {check_uniform, sample_uniform, true, KW_PRESERVE_FORMAT};
static const distribution normal = {check_normal, sample_normal, true, KW_PRESERVE_FORMAT};
static const distribution exponential = {check_exponential, sample_exponential, false, KW_PRESERVE_FORMAT};
static const distribution cauchy = {check_scale, sample_cauchy, false, KW_PRESERVE_FORMAT};
static const distribution log_normal = {check_scale, sample_log_normal, false, KW_PRESERVE_FORMAT};
static const distribution geometric = {check_geometric, sample_geometric, false, KW_PRESERVE_FORMAT};
static const distribution discrete = {check_integers, sample_integers, false, KW_PRESERVE_FORMAT};
static const distribution coin = {check_coin, sample_coin, false, KW_CONTIGUOUS_FORMAT};
static const distribution coins = {check_coins, sample_coins, false, KW_PRESERVE_FORMAT};

static void draw(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const distribution *law = c->data;
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_dtype dtype = self->dtype;
    bool is_complex = kw_dtype_kind(dtype) == KW_KIND_COMPLEX;
    if (!KW_CHECK(s, law->takes_complex || !is_complex, "expected a real tensor, not %s", kw_dtype_name(dtype))) return;
    if (!law->check(c, kw_real_dtype(dtype))) return;
    kw_tensor *target = aten_empty(s, self, dtype, kw_sizes(self), law->format);
    kw_return(c, target);
    if (c->shape_only || !kw_ok(s) || target->numel == 0) return;
    kw_tensor *parts = is_complex ? kw_view_as_real(s, target) : target;
    kw_copy_(s, parts, law->sample(c, aten_stream_of(c, target), parts->dtype, kw_sizes(parts)));
}

static void bernoulli(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *p = kw_arg_tensor(c, 0);
    kw_tensor *like = kw_new_empty(s, p, kw_sizes(p));
    kw_return(c, kw_bernoulli_tensor_ex(s, like, p, kw_arg_object(c, 1)));
}

/* A tensor that is like the mean or the deviation gives the result its dtype and sizes. */
static void normal_around(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *mean = ARG(0), *deviation = ARG(1);
    kw__assert_async_msg(s, kw_all(s, kw_ge_scalar(s, deviation, kw_int(0))), "std must not be negative");
    kw_tensor *noise = kw_normal_functional_ex(s, kw_detach(s, kw_add(s, mean, deviation)), 0, 1, kw_arg_object(c, 2));
    kw_return(c, kw_add(s, kw_mul(s, noise, kw_detach(s, deviation)), kw_detach(s, mean)));
}

GIVES(random_integers, kw_random_from_ex(s, x, 0, aten_arg(c, "to"), aten_arg(c, "generator").object))

ATEN_RULES(LOWERED("cauchy", draw, &cauchy), LOWERED("log_normal", draw, &log_normal),
           LOWERED("geometric", draw, &geometric), DECOMPOSED("normal.Tensor_Tensor", normal_around),
           DECOMPOSED("random", random_integers), DECOMPOSED("random.to", random_integers),
           DECOMPOSED("bernoulli", bernoulli), LOWERED("bernoulli.p", draw, &coin),
           LOWERED("bernoulli.Tensor", draw, &coins), LOWERED("exponential", draw, &exponential),
           LOWERED("normal_functional", draw, &normal), LOWERED("random.from", draw, &discrete),
           LOWERED("uniform", draw, &uniform));
