#include "taps.h"
#include "brief.h"

aten_taps aten_taps_new(kw_scope *s, int64_t n_inputs, int64_t n_outputs, int64_t most) {
    aten_taps taps = {n_inputs, n_outputs, kw_alloc(s, n_outputs, sizeof *taps.ends)};
    taps.sources = kw_alloc(s, most, sizeof *taps.sources);
    taps.weights = kw_alloc(s, most, sizeof *taps.weights);
    return taps;
}

static int64_t first_tap(const aten_taps *taps, int64_t output) {
    return output > 0 ? taps->ends[output - 1] : 0;
}

aten_taps aten_transposed_taps(kw_scope *s, const aten_taps *taps) {
    aten_taps made = aten_taps_new(s, taps->n_outputs, taps->n_inputs, taps->n_taps);
    if (!kw_ok(s)) return made;
    for (int64_t t = 0; t < taps->n_taps; t++) made.ends[taps->sources[t]]++;
    for (int64_t i = 0; i < made.n_outputs; i++) {
        int64_t count = made.ends[i];
        made.ends[i] = made.n_taps;
        made.n_taps += count;
    }
    for (int64_t i = 0, t = 0; i < taps->n_outputs; i++) {
        for (; t < taps->ends[i]; t++) {
            int64_t at = made.ends[taps->sources[t]]++;
            made.sources[at] = i;
            made.weights[at] = taps->weights[t];
        }
    }
    return made;
}

/* The taps as matrices of [taps, outputs]. Spare places share an output's last tap, since a weight of 0 would turn an
 * infinity into NaN. */
typedef struct tap_table {
    int64_t depth;
    kw_tensor *sources, *weights;
    kw_tensor *is_empty; /* For each output, or NULL if none is. */
    bool only_copies;
} tap_table;

static tap_table tabulate(kw_scope *s, const aten_taps *taps, const kw_tensor *like, int64_t dim) {
    tap_table table = {1, kw_placeholder(), kw_placeholder(), .only_copies = true};
    int64_t n = taps->n_outputs;
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        if (taps->ends[i] - first_tap(taps, i) > table.depth) table.depth = taps->ends[i] - first_tap(taps, i);
    }
    int64_t *sources = kw_alloc(s, n, table.depth * sizeof *sources);
    double *weights = kw_alloc(s, n, table.depth * sizeof *weights);
    bool *is_empty = kw_alloc(s, n, sizeof *is_empty), has_empty = false;
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        int64_t first = first_tap(taps, i), count = taps->ends[i] - first;
        has_empty |= is_empty[i] = count == 0;
        for (int64_t t = 0; t < table.depth && count > 0; t++) {
            int64_t own = t < count ? t : count - 1;
            sources[t * n + i] = taps->sources[first + own];
            weights[t * n + i] = taps->weights[first + own] / (double)(own == count - 1 ? table.depth - own : 1);
            table.only_copies &= table.depth == 1 && weights[i] == 1;
        }
    }
    aten_extents sizes = aten_ones(1 - dim);
    sizes.at[0] = table.depth, sizes.at[1] = n;
    table.sources = aten_table(s, like, sources, KW_INT64, KW_INT64, KW_INTS(table.depth * n));
    if (!table.only_copies)
        table.weights = aten_table(s, like, weights, KW_FLOAT64, kw_is_inexact(like->dtype) ? like->dtype : KW_FLOAT64,
                                   aten_ints(&sizes));
    if (has_empty) table.is_empty = aten_table(s, like, is_empty, KW_BOOL, KW_BOOL, (kw_ints){sizes.at + 1, -dim});
    return table;
}

kw_tensor *aten_tap_inputs(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    tap_table table = tabulate(s, taps, x, dim);
    return kw_unflatten(s, kw_index_select(s, x, dim, table.sources), dim, KW_INTS(table.depth, taps->n_outputs));
}

kw_tensor *aten_resample(kw_scope *outer, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    aten_extents sizes = aten_sizes_with(x, kw_wrap_dim(s, dim, x->dim), taps->n_outputs);
    if (taps->n_inputs == 0) return aten_leave(outer, s, kw_new_zeros(s, x, aten_ints(&sizes)));
    tap_table table = tabulate(s, taps, x, dim);
    kw_tensor *y = kw_index_select(s, x, dim, table.sources);
    if (!table.only_copies)
        y = sum_over(s, kw_mul(s, kw_unflatten(s, y, dim, KW_INTS(table.depth, taps->n_outputs)), table.weights),
                     dim - 1);
    return aten_leave(outer, s, table.is_empty ? except_where(s, table.is_empty, y) : y);
}

kw_tensor *aten_resample_fused(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    if (!kw_ok(s) || taps->n_taps == 0 || !kw_is_inexact(x->dtype)) return aten_resample(s, taps, x, dim);
    return kw_fused_resample(s, x, dim, (kw_ints){taps->ends, taps->n_outputs}, (kw_ints){taps->sources, taps->n_taps},
                             (kw_floats){taps->weights, taps->n_taps});
}

/* The dimensions that shrink go first. Along the innermost, vectors are of least use, so it goes in the middle. */
kw_tensor *aten_resample_image(kw_scope *outer, const aten_taps *taps, int rank, kw_tensor *x,
                               aten_resampler *resample) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    for (int i = 0; i < 2 * rank; i++) {
        int axis = i < rank ? i : 2 * rank - 1 - i;
        if ((taps[axis].n_outputs <= taps[axis].n_inputs) != (i < rank)) continue;
        x = resample(s, &taps[axis], x, axis - rank);
        kw_scope_reset_keeping(s, KW_TENSORS(x));
    }
    return aten_leave(outer, s, x);
}

static void resample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim);
    kw_ints ends = kw_arg_ints(c, 2), sources = kw_arg_ints(c, 3);
    bool fits = x->dim > 0 && ends.n > 0 && sources.n == ends.at[ends.n - 1] && sources.n == c->args[4].n;
    for (int64_t i = 0; fits && i < ends.n; i++) fits = ends.at[i] >= (i > 0 ? ends.at[i - 1] : 0);
    for (int64_t i = 0; fits && i < sources.n; i++) fits = sources.at[i] >= 0 && sources.at[i] < x->sizes[dim];
    if (!KW_CHECK(s, fits, "the ends, sources and weights do not resample %s", kw_tensor_text(s, x)) ||
        !aten_expect_float(s, x, "the input"))
        return;
    aten_extents sizes = aten_sizes_with(x, dim, ends.n), order;
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(x), KW_VALUES(c->args[0]), strides);
    aten_stride_order(&order, (kw_ints){strides, x->dim});
    if (c->shape_only) return kw_return(c, aten_empty_in_order(s, x, x->dtype, aten_ints(&sizes), aten_ints(&order)));
    aten_taps taps = {x->sizes[dim], ends.n, (int64_t *)ends.at, (int64_t *)sources.at, (double *)c->args[4].floats,
                      sources.n};
    kw_return(c, aten_finish_in_order(s, aten_resample(s, &taps, aten_widen(s, x), dim - x->dim), x->dtype,
                                      aten_ints(&order)));
}

ATEN_RULES(FUSED("resample", resample));
