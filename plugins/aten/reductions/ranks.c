/* Order statistics, which are read off a sorted copy. */
#include "brief.h"
#include "reduction.h"

/* The sorted values and their indices, with the reduced dimension last. */
typedef struct ranking {
    kw_tensor *values, *indices;
    int64_t n;
} ranking;

static ranking ranked(kw_scope *s, kw_tensor *x, int64_t dim) {
    aten_check_reduces_something(s, x, KW_INTS(dim));
    kw_tuple sorted = kw_sort_stable(s, kw_movedim(s, aten_with_a_dim(s, x), dim, -1), kw_bool(true));
    return (ranking){sorted.at[0], sorted.at[1], kw_size(s, sorted.at[0], -1)};
}

/* For an operator that starts with `self`, and has `dim` and `keepdim`. `place` broadcasts to a column. */
static void return_ranked(kw_call *c, const ranking *r, kw_tensor *place) {
    kw_scope *s = kw_call_scope(c);
    reduced_dims reduced = aten_reduced_dims(s, ARG(0), KW_INTS(aten_arg(c, "dim").i), aten_arg(c, "keepdim").i);
    aten_extents column;
    place = kw_expand(s, place, aten_join(&column, aten_sizes_but_last(r->values, 1), KW_INTS(1)));
    kw_return(c, kw_reshape(s, kw_gather(s, r->values, -1, place), aten_ints(&reduced.result)));
    kw_return(c, kw_reshape(s, kw_gather(s, r->indices, -1, place), aten_ints(&reduced.result)));
}

static kw_tensor *fixed_place(kw_scope *s, const ranking *r, int64_t place) {
    return aten_constant(s, r->values, KW_INT64, KW_INTS(1), kw_int(place));
}

/* Whether there is no more to do, as the call is for its shapes alone. */
static bool return_if_shape_only(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_ints dim = KW_INTS(aten_arg(c, "dim").i);
    if (!c->shape_only || !aten_check_reduces_something(s, ARG(0), dim) || !aten_check_ordered(s, ARG(0)->dtype))
        return !kw_ok(s);
    reduced_dims reduced = aten_reduced_dims(s, ARG(0), dim, aten_arg(c, "keepdim").i);
    kw_return(c, aten_empty(s, ARG(0), ARG(0)->dtype, aten_ints(&reduced.result), KW_CONTIGUOUS_FORMAT));
    kw_return(c, aten_empty(s, ARG(0), KW_INT64, aten_ints(&reduced.result), KW_CONTIGUOUS_FORMAT));
    return true;
}

static void kthvalue(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t k = kw_arg_int(c, 1), n = kw_size(s, ARG(0), kw_arg_int(c, 2));
    if (!KW_CHECK(s, k >= 1 && k <= n, "k must be from 1 to %" PRId64 ", not %" PRId64, n, k) ||
        return_if_shape_only(c))
        return;
    ranking r = ranked(s, ARG(0), kw_arg_int(c, 2));
    return_ranked(c, &r, fixed_place(s, &r, k - 1));
}

static kw_tensor *count_numbers(kw_scope *s, const ranking *r) {
    return sum_keeping(s, kw_eq(s, r->values, r->values), -1);
}

/* The lower of the two in the middle. NaN sorts last, and the first of them wins unless it is ignored. */
static void median_along(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (return_if_shape_only(c)) return;
    ranking r = ranked(s, ARG(0), kw_arg_int(c, 1));
    kw_tensor *n = count_numbers(s, &r), *middle = fixed_place(s, &r, (r.n - 1) / 2);
    bool ignores_nan = c->data;
    kw_tensor *among_numbers = kw_floor_divide_scalar(s, kw_sub_scalar(s, n, kw_int(1)), kw_int(2));
    return_ranked(c, &r,
                  ignores_nan ? kw_where(s, is_zero(s, n), middle, among_numbers)
                              : kw_where(s, kw_lt_scalar(s, n, kw_int(r.n)), n, middle));
}

static void median_of_all(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    if (x->numel == 0) return kw_return(c, aten_cast(s, kw_div_scalar(s, kw_sum(s, x), kw_float(0)), x->dtype));
    kw_return(c, (c->data ? kw_nanmedian_dim : kw_median_dim)(s, aten_flat(s, x), 0).at[0]);
}

/* The end of the first of the longest runs. */
static void mode(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    ranking r = ranked(s, ARG(0), kw_arg_int(c, 1));
    kw_tensor *keys = aten_cast(s, kw_detach(s, r.values), kw_promote_types(r.values->dtype, KW_UINT8));
    kw_tensor *starts = kw_searchsorted_ex(s, keys, keys, r.n < INT32_MAX, false, NULL, NULL);
    kw_tensor *places = kw_arange_ex(s, kw_int(r.n), starts->dtype, KW_NO_LAYOUT, keys->device, kw_none());
    kw_tensor *lengths = kw_sub(s, places, starts);
    return_ranked(c, &r, kw_argmax_ex(s, lengths, kw_int(-1), true));
}

/* [..., quantiles], where `q` is a vector. */
static kw_tensor *quantiles_of(kw_call *c, const ranking *r, kw_tensor *q) {
    enum { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST };
    kw_scope *s = kw_call_scope(c);
    int method = aten_choice(s, "interpolation", kw_arg_string(c, 4),
                             KW_NAMES("linear", "lower", "higher", "midpoint", "nearest"));
    kw_tensor *n = count_numbers(s, r), *last = kw_clamp_min(s, kw_sub_scalar(s, n, kw_int(1)), kw_int(0));
    kw_tensor *rank = kw_mul(s, aten_cast(s, last, q->dtype), q);
    bool ignores_nan = c->data;
    if (!ignores_nan) rank = filled_where(s, kw_lt_scalar(s, n, kw_int(r->n)), (double)(r->n - 1), rank);
    kw_tensor *whole = (method == HIGHER ? kw_ceil : method == NEAREST ? kw_round : kw_floor)(s, rank);
    kw_tensor *below = kw_gather(s, r->values, -1, aten_cast(s, whole, KW_INT64));
    if (method != LINEAR && method != MIDPOINT) return below;
    kw_tensor *above = kw_gather(s, r->values, -1, aten_cast(s, kw_ceil(s, rank), KW_INT64));
    return method == LINEAR ? kw_lerp(s, below, above, kw_sub(s, rank, whole))
                            : kw_lerp_scalar(s, below, above, kw_float(0.5));
}

/* (self, q, dim, keepdim, interpolation) */
static void quantile(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *q = kw_is_number(c->args[1]) ? kw_new_full(s, x, KW_NO_INTS, c->args[1]) : ARG(1);
    (void)KW_CHECK(s, x->numel > 0 && (x->dtype == KW_FLOAT32 || x->dtype == KW_FLOAT64),
                   "the input must be float32 or float64, and not empty, but is %s", kw_tensor_text(s, x));
    aten_expect_rank(s, q, "q", 0, 1);
    aten_expect_dtype(s, q, "q", x->dtype);
    kw_tensor *is_valid = kw_all(s, kw_eq(s, kw_clamp_ex(s, q, kw_int(0), kw_int(1)), q));
    kw__assert_async_msg(s, is_valid, "q must be from 0 to 1");
    ranking r = kw_arg_given(c, 2) ? ranked(s, x, kw_arg_int(c, 2)) : ranked(s, aten_flat(s, x), 0);
    reduced_dims reduced = aten_reduced_dims(s, x, aten_optional_dim(c, 2), kw_arg_bool(c, 3));
    aten_extents sizes;
    kw_tensor *found = kw_movedim(s, quantiles_of(c, &r, aten_flat(s, q)), -1, 0);
    kw_return(c, kw_contiguous(s, kw_reshape(s, found, aten_join(&sizes, kw_sizes(q), aten_ints(&reduced.result)))));
}

GIVES(msort, kw_sort_ex(s, x, 0, false).at[0])

#define IGNORING_NAN (&(const bool){true})

ATEN_RULES(SHAPED("kthvalue", kthvalue), SHAPED("median.dim", median_along),
           SHAPED("nanmedian.dim", median_along, IGNORING_NAN), DECOMPOSED("median", median_of_all),
           DECOMPOSED("nanmedian", median_of_all, IGNORING_NAN), PLANNED("mode", mode),
           DECOMPOSED("quantile", quantile), DECOMPOSED("quantile.scalar", quantile),
           DECOMPOSED("nanquantile", quantile, IGNORING_NAN), DECOMPOSED("nanquantile.scalar", quantile, IGNORING_NAN),
           DECOMPOSED("msort", msort));
