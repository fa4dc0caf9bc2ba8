/* The gamma distribution, and those that are drawn by way of it. Each element has its own parameters, so all are drawn
 * together, in turns, until the last is done. */
#include "brief.h"
#include "stream.h"

static kw_tensor *unit_like(kw_scope *s, aten_stream stream, const kw_tensor *like) {
    return aten_random_open_unit(s, stream, like->dtype, kw_sizes(like));
}

static bool is_any(kw_scope *s, kw_tensor *condition) {
    return kw_is_nonzero(s, kw_any(s, condition)) && kw_ok(s);
}

/* Marsaglia and Tsang (2000): the cube of a shifted normal, accepted nearly always. A shape under 1 is raised by 1. */
static kw_tensor *draw_gamma(kw_scope *outer, aten_stream stream, kw_tensor *shape) {
    kw_tensor *is_small = is_below(outer, shape, 1), *mode = plus(outer, kw_add(outer, shape, is_small), -1.0 / 3);
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensor *drawn = kw_neg(s, kw_sign(s, mode));
    while (is_any(s, is_below(s, drawn, 0))) {
        kw_tensor *z = kw_normal_functional_ex(s, mode, 0, 1, stream.generator);
        kw_tensor *cube = kw_pow_tensor_scalar(s, plus(s, kw_mul(s, z, kw_rsqrt(s, scaled(s, mode, 9))), 1), kw_int(3));
        kw_tensor *bound =
            kw_addcmul(s, scaled(s, squared(s, z), 0.5), mode, kw_add(s, one_minus(s, cube), kw_log(s, cube)));
        kw_tensor *accepts =
            kw_logical_or(s, kw_lt(s, kw_log(s, unit_like(s, stream, mode)), bound), kw_isinf(s, mode));
        drawn = kw_where(s, kw_logical_and(s, accepts, is_below(s, drawn, 0)), kw_mul(s, mode, cube), drawn);
        kw_scope_reset_keeping(s, KW_TENSORS(drawn));
    }
    kw_tensor *lowered = kw_mul(s, drawn, kw_pow(s, unit_like(s, stream, shape), kw_reciprocal(s, shape)));
    return aten_leave(outer, s, filled_where(s, kw_isnan(s, shape), NAN, kw_where(s, is_small, lowered, drawn)));
}

/* The middle one of n uniform numbers is a ratio of gammas. It settles the half that lie on its side of p. */
static kw_tensor *draw_binomial(kw_scope *outer, aten_stream stream, kw_tensor *n, kw_tensor *p) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensor *count = kw_zeros_like(s, n);
    while (is_any(s, kw_ge_scalar(s, n, kw_int(1)))) {
        kw_tensor *has_some = kw_ge_scalar(s, n, kw_int(1)), *rank = plus(s, kw_floor(s, scaled(s, n, 0.5)), 1),
                  *above = kw_sub(s, n, rank);
        kw_tensor *low = draw_gamma(s, stream, rank),
                  *high = draw_gamma(s, stream, kw_clamp_min(s, plus(s, above, 1), kw_int(1)));
        kw_tensor *middle = kw_div(s, low, kw_add(s, low, high)),
                  *is_hit = kw_logical_and(s, kw_le(s, middle, p), has_some);
        count = kw_add(s, count, only_where(s, is_hit, rank));
        n = kw_where(s, is_hit, above, plus(s, rank, -1));
        p = kw_where(s, is_hit, kw_div(s, kw_sub(s, p, middle), one_minus(s, middle)), kw_div(s, p, middle));
        kw_scope_reset_keeping(s, KW_TENSORS(count, n, p));
    }
    return aten_leave(outer, s, count);
}

/* The time of the m-th arrival is a gamma. If that is past the end, the earlier ones are uniform before it. */
static kw_tensor *draw_poisson(kw_scope *outer, aten_stream stream, kw_tensor *time) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensor *count = kw_zeros_like(s, time), *n = count, *p = count;
    while (is_any(s, is_above(s, time, 0))) {
        kw_tensor *m = plus(s, kw_floor(s, kw_clamp_min(s, time, kw_int(0))), 1), *arrival = draw_gamma(s, stream, m);
        kw_tensor *is_in_time = kw_le(s, arrival, time),
                  *ends = kw_logical_and(s, kw_gt(s, arrival, time), is_above(s, time, 0));
        count = kw_add(s, count, only_where(s, is_in_time, m));
        n = kw_where(s, ends, plus(s, m, -1), n);
        p = kw_where(s, ends, kw_div(s, time, arrival), p);
        time = kw_sub(s, time, arrival);
        kw_scope_reset_keeping(s, KW_TENSORS(count, n, p, time));
    }
    return aten_leave(outer, s, kw_add(s, count, draw_binomial(s, stream, n, p)));
}

enum { GAMMA, DIRICHLET, POISSON, BINOMIAL };

static void draw(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int law = *(const int *)c->data;
    kw_tensors given = law == BINOMIAL ? kw_broadcast_tensors(s, KW_TENSORS(ARG(0), ARG(1))) : KW_TENSORS(ARG(0));
    if (!aten_expect_float(s, ARG(0), "the input") || !kw_ok(s)) return;
    kw_tensor *out = aten_empty(s, given.at[0], ARG(0)->dtype, kw_sizes(given.at[0]), KW_CONTIGUOUS_FORMAT);
    kw_return(c, out);
    if (c->shape_only || out->numel == 0) return;
    aten_stream stream = aten_stream_of(c, out);
    kw_tensor *x = aten_widen(s, given.at[0]);
    kw_tensor *is_valid = law >= POISSON ? kw_logical_and(s, kw_ge_scalar(s, x, kw_int(0)), is_below(s, x, 0x1p62))
                                         : kw_logical_not(s, is_below(s, x, 0));
    if (!KW_CHECK(s, !is_any(s, kw_logical_not(s, is_valid)),
                  "a parameter is negative, or is a count that is not finite"))
        return;
    if (law == POISSON) x = draw_poisson(s, stream, x);
    if (law == BINOMIAL) x = draw_binomial(s, stream, kw_floor(s, x), aten_cast(s, given.at[1], x->dtype));
    kw_value tiny = kw_float(out->dtype == KW_FLOAT64 ? 0x1p-1022 : out->dtype == KW_FLOAT16 ? 0x1p-14 : 0x1p-126);
    if (law <= DIRICHLET) x = kw_clamp_min(s, draw_gamma(s, stream, x), tiny);
    if (law == DIRICHLET)
        x = kw_clamp_ex(s, kw_div(s, x, sum_keeping(s, x, -1)), tiny, kw_float(1 - aten_epsilon(out->dtype) / 2));
    kw_copy_(s, out, x);
}

ATEN_RULES(LOWERED("_standard_gamma", draw, &(const int){GAMMA}),
           LOWERED("_sample_dirichlet", draw, &(const int){DIRICHLET}), LOWERED("poisson", draw, &(const int){POISSON}),
           LOWERED("binomial", draw, &(const int){BINOMIAL}));
