/* Counting in bins. What falls in none goes to one more, which is dropped. */
#include "brief.h"

static kw_tensor *totals(kw_scope *s, kw_tensor *bins, kw_tensor *weights, kw_dtype dtype, int64_t n) {
    weights = weights ? aten_cast(s, weights, dtype) : aten_constant(s, bins, dtype, kw_sizes(bins), kw_int(1));
    kw_tensor *sums = kw_scatter_add(s, aten_constant(s, bins, dtype, KW_INTS(n + 1), kw_int(0)), 0, bins, weights);
    return kw_clone(s, kw_narrow(s, sums, 0, 0, n));
}

static void bincount(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0), *weights = ARG(1);
    int64_t n = kw_arg_int(c, 2);
    (void)KW_CHECK(s, n >= 0 && n < INT64_MAX, "minlength must not be negative, but is %" PRId64, n);
    (void)KW_CHECK(s, x->dim == 1 && (x->numel == 0 || kw_dtype_kind(x->dtype) == KW_KIND_INTEGER),
                   "the input must be a vector of integers, but is %s", kw_tensor_text(s, x));
    aten_expect_sizes(s, weights, "weights", kw_sizes(x));
    if (x->numel > 0) {
        (void)KW_CHECK(s, kw_item(s, kw_min(s, x)).i >= 0, "the input has a negative number");
        int64_t needed = aten_checked_sum(s, kw_item(s, kw_max(s, x)).i, 2) - 1;
        n = needed > n ? needed : n;
    }
    kw_dtype dtype = !weights || x->numel == 0 ? KW_INT64 : weights->dtype == KW_FLOAT32 ? KW_FLOAT32 : KW_FLOAT64;
    kw_return(c, totals(s, aten_cast(s, x, KW_INT64), weights, dtype, n));
}

typedef struct interval {
    double low, high;
} interval;

/* One of no width is widened by `margin` on each side. */
static interval checked(kw_scope *s, interval range, double margin) {
    (void)KW_CHECK(s, isfinite(range.low) && isfinite(range.high) && range.low <= range.high,
                   "the range from %g to %g must be finite, and in order", range.low, range.high);
    return range.low == range.high ? (interval){range.low - margin, range.high + margin} : range;
}

static interval span_of(kw_scope *s, kw_tensor *x, interval if_empty) {
    if (x->numel == 0) return if_empty;
    return (interval){kw_as_float(kw_item(s, kw_min(s, x))), kw_as_float(kw_item(s, kw_max(s, x)))};
}

static bool check_bins(kw_scope *s, int64_t n) {
    return KW_CHECK(s, n > 0 && n < INT64_MAX, "there must be at least one bin, not %" PRId64, n);
}

static kw_tensor *is_within(kw_scope *s, kw_tensor *x, kw_tensor *low, kw_tensor *high) {
    return kw_logical_and(s, kw_ge(s, x, low), kw_le(s, x, high));
}

static void histc(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, aten_flat(s, kw_detach(s, ARG(0))));
    int64_t n = kw_arg_int(c, 1);
    if (!check_bins(s, n) || !aten_expect_real(s, x->dtype)) return;
    if (!kw_is_inexact(x->dtype)) x = aten_cast(s, x, KW_FLOAT64);
    interval range = {kw_arg_float(c, 2), kw_arg_float(c, 3)};
    range = checked(s, range.low == range.high ? span_of(s, x, range) : range, 1);
    kw_tensor *place = kw_div_scalar(s, scaled(s, plus(s, x, -range.low), (double)n), kw_float(range.high - range.low));
    kw_tensor *counts_in = is_within(s, x, kw_scalar(s, range.low), kw_scalar(s, range.high));
    place = kw_where_scalarother(s, counts_in, kw_clamp_max(s, place, kw_float((double)(n - 1))), kw_float((double)n));
    kw_return(c, aten_cast(s, totals(s, aten_cast(s, place, KW_INT64), NULL, KW_INT64, n), ARG(0)->dtype));
}

/* [points, coordinates] */
static kw_tensor *points_of(kw_call *c, bool is_flat) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_detach(s, ARG(0));
    aten_expect_float(s, x, "the input");
    if (is_flat) return kw_reshape(s, x, KW_INTS(x->numel, 1));
    aten_expect_rank(s, x, "the input", 2, KW_MAX_DIMS);
    return kw_reshape(s, x, KW_INTS(aten_volume(aten_sizes_but_last(x, 1)), kw_size(s, x, -1)));
}

/* `bins` gives the edges themselves, or the number of bins for each coordinate, or one number for all. */
static kw_tensors edges_of(kw_call *c, kw_tensor *points) {
    kw_scope *s = kw_call_scope(c);
    kw_value bins = c->args[1], range = aten_arg(c, "range");
    int64_t rank = kw_size(s, points, 1), n_given = bins.tag == KW_TAG_INT      ? rank
                                                    : bins.tag == KW_TAG_TENSOR ? 1
                                                                                : bins.n;
    (void)KW_CHECK(s, n_given == rank, "there are bins for %" PRId64 " coordinates, but the points have %" PRId64,
                   n_given, rank);
    (void)KW_CHECK(s, !range.tag || range.n == 2 * rank, "range must have %" PRId64 " numbers", 2 * rank);
    kw_tensor **edges = kw_alloc(s, rank, sizeof *edges);
    for (int64_t d = 0; d < rank && kw_ok(s); d++) {
        if (kw_tensor_count(bins) > 0) {
            edges[d] = kw_clone(s, kw_tensor_at(bins, d));
            aten_expect_rank(s, edges[d], "the edges", 1, 1);
            aten_expect_dtype(s, edges[d], "the edges", points->dtype);
            check_bins(s, edges[d]->numel - 1);
            continue;
        }
        int64_t n = bins.tag == KW_TAG_INT ? bins.i : bins.ints[d];
        interval outer = range.tag ? (interval){range.floats[2 * d], range.floats[2 * d + 1]}
                                   : span_of(s, kw_select(s, points, 1, d), (interval){0, 1});
        outer = checked(s, outer, 0.5);
        if (check_bins(s, n))
            edges[d] = kw_linspace_ex(s, kw_float(outer.low), kw_float(outer.high), n + 1, points->dtype, KW_NO_LAYOUT,
                                      points->device, kw_none());
    }
    return (kw_tensors){edges, kw_ok(s) ? rank : 0};
}

/* Each bin has its lower edge, and the last its upper one too. */
static kw_tensor *histogram_of(kw_call *c, kw_tensor *points, kw_tensors edges) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = aten_arg(c, "weight").tensor;
    kw_tensor *bins = aten_constant(s, points, KW_INT64, KW_INTS(kw_size(s, points, 0)), kw_int(0));
    kw_tensor *counts_in = is_zero(s, bins);
    aten_expect_dtype(s, weight, "the weight", points->dtype);
    aten_extents sizes = {0};
    int64_t n_bins = 1;
    for (int64_t d = 0; d < edges.n; d++) {
        int64_t n = edges.at[d]->numel - 1;
        kw_tensor *x = kw_select(s, points, 1, d), *inner = kw_narrow(s, edges.at[d], 0, 1, n - 1);
        bins = kw_add_ex(s, kw_bucketize_ex(s, x, inner, false, true), bins, kw_int(n));
        kw_tensor *is_in = is_within(s, x, kw_select(s, edges.at[d], 0, 0), kw_select(s, edges.at[d], 0, n));
        counts_in = kw_logical_and(s, counts_in, is_in);
        aten_push(&sizes, n);
        n_bins = aten_checked_product(s, n_bins, n);
    }
    weight = weight ? kw_reshape(s, kw_detach(s, weight), kw_sizes(bins)) : NULL;
    bins = kw_where_scalarother(s, counts_in, bins, kw_int(n_bins));
    kw_tensor *sums = totals(s, bins, weight, weight ? kw_compute_dtype(points->dtype) : KW_INT64, n_bins);
    sums = kw_view(s, aten_widened_for(s, sums, points->dtype), aten_ints(&sizes));
    bool is_density = aten_arg(c, "density").i;
    if (is_density) sums = kw_div(s, sums, kw_sum(s, sums));
    for (int64_t d = 0; is_density && d < edges.n && kw_ok(s); d++)
        sums = kw_div(s, sums, aten_along(s, kw_diff(s, edges.at[d]), d, edges.n));
    return aten_cast(s, sums, points->dtype);
}

static void histogram(kw_call *c) {
    kw_tensor *points = points_of(c, true);
    kw_tensors edges = edges_of(c, points);
    if (edges.n > 0) aten_return_all(c, TUPLE(histogram_of(c, points, edges), edges.at[0]));
}

/* It gives the counts, the edges or both, as its schema says. */
static void histogramdd(kw_call *c) {
    kw_tensor *points = points_of(c, false);
    kw_tensors edges = edges_of(c, points);
    const kw_param *results = kw_op_schema(c->op)->results;
    if (results[0].list_depth == 0) kw_return(c, histogram_of(c, points, edges));
    if (results[c->n_results - 1].list_depth > 0) kw_return_value(c, kw_tensors_value(edges));
}

ATEN_RULES(DECOMPOSED("bincount", bincount), DECOMPOSED("histc", histc), DECOMPOSED("histogram.bins_tensor", histogram),
           DECOMPOSED("histogram.bin_ct", histogram), DECOMPOSED("histogramdd", histogramdd),
           DECOMPOSED("histogramdd.int_bins", histogramdd), DECOMPOSED("histogramdd.TensorList_bins", histogramdd),
           DECOMPOSED("_histogramdd_bin_edges", histogramdd), DECOMPOSED("_histogramdd_from_bin_cts", histogramdd),
           DECOMPOSED("_histogramdd_from_bin_tensors", histogramdd));
