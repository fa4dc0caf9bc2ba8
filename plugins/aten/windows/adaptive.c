/* Adaptive pooling: of m outputs over n inputs, output i pools from floor(i n / m) to ceil((i + 1) n / m). */
#include "aten.h"
#include "formula.h"
#include "taps.h"
#include "window.h"

static int64_t bin_start(int64_t i, int64_t n, int64_t m) {
    return i * n / m;
}

static int64_t bin_length(int64_t i, int64_t n, int64_t m) {
    return ((i + 1) * n + m - 1) / m - bin_start(i, n, m);
}

static aten_taps bin_taps(kw_scope *s, int64_t n, int64_t m) {
    aten_taps taps = aten_taps_new(s, n, m, n + m);
    for (int64_t i = 0; i < m && kw_ok(s); i++) {
        int64_t start = bin_start(i, n, m), length = bin_length(i, n, m);
        for (int64_t tap = 0; tap < length; tap++) aten_add_tap(&taps, i, start + tap, 1.0 / (double)length);
    }
    return taps;
}

static bool check_output_size(kw_scope *s, kw_ints size, int rank) {
    bool fits = size.n == rank;
    for (int64_t i = 0; i < size.n; i++) fits &= size.at[i] >= 0 && size.at[i] <= INT32_MAX;
    return KW_CHECK(s, fits, "output_size must be %d sizes from 0 to 2^31 - 1, not %s", rank, kw_ints_text(s, size));
}

static bool check_input(kw_scope *s, const kw_tensor *x, int rank) {
    if (!aten_expect_images(s, x, rank, false) || !aten_expect_float(s, x, "the input")) return false;
    return KW_CHECK(s, aten_volume(aten_last_sizes(x, rank == 2 ? 2 : x->dim - 1)) > 0,
                    "only the batch dimension may be empty, but the input is %s", kw_tensor_text(s, x));
}

static kw_memory_format result_format(const kw_tensor *x, int rank) {
    return rank == 2 ? kw_suggested_format(x) : KW_CONTIGUOUS_FORMAT;
}

static void pool_with(kw_call *c, aten_resampler *resample) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    if (!check_output_size(s, size, rank) || !check_input(s, x, rank)) return;
    if (c->shape_only) {
        aten_extents sizes;
        aten_join(&sizes, aten_sizes_but_last(x, rank), size);
        kw_return(c, aten_empty(s, x, x->dtype, aten_ints(&sizes), result_format(x, rank)));
        return;
    }
    aten_taps taps[MAX_WINDOW_RANK];
    for (int i = 0; i < rank; i++) taps[i] = bin_taps(s, kw_size(s, x, i - rank), size.at[i]);
    kw_tensor *y = aten_resample_image(s, taps, rank, aten_widen(s, x), resample);
    kw_return(c, aten_finish(s, y, x->dtype, result_format(x, rank)));
}

static void pool_backward_with(kw_call *c, aten_resampler *resample) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_arg_tensor(c, 1);
    if (!check_input(s, x, rank) || !check_input(s, grad, rank)) return;
    aten_extents sizes;
    aten_expect_sizes(s, grad, "grad_output",
                      aten_join(&sizes, aten_sizes_but_last(x, rank), aten_last_sizes(grad, rank)));
    aten_expect_dtype(s, grad, "grad_output", x->dtype);
    aten_taps taps[MAX_WINDOW_RANK];
    for (int i = 0; i < rank; i++) {
        taps[i] = bin_taps(s, kw_size(s, x, i - rank), kw_size(s, grad, i - rank));
        taps[i] = aten_transposed_taps(s, &taps[i]);
    }
    kw_tensor *sums = aten_resample_image(s, taps, rank, aten_widen(s, grad), resample);
    kw_return(c, aten_finish(s, sums, x->dtype, result_format(x, rank)));
}

RESAMPLING_RULES(pool)
RESAMPLING_RULES(pool_backward)

/* Pooling to a single element is a mean. */
static void pool_or_mean(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    if (!check_output_size(s, size, rank)) return;
    if (aten_volume(size) == 1) {
        kw_return(c, kw_mean_dim_ex(s, x, (kw_ints){(int64_t[]){-1, -2, -3}, rank}, true, KW_NO_DTYPE));
    } else {
        kw_return(c, rank == 2 ? kw__adaptive_avg_pool2d(s, x, size) : kw__adaptive_avg_pool3d(s, x, size));
    }
}

static void pool_rows(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    if (!check_output_size(s, size, 1) || !aten_expect_images(s, x, 1, false)) return;
    kw_tensor *pooled = kw_adaptive_avg_pool2d(s, kw_unsqueeze(s, x, -2), KW_INTS(1, size.at[0]));
    kw_return(c, kw_squeeze_dim(s, pooled, -2));
}

/* Each element's position in its image is pooled beside it. Going from the last dimension to the first finds the
 * first of equal numbers. */
static void max_pool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    if (!check_output_size(s, size, rank) || !check_input(s, x, rank)) return;
    if (c->shape_only) {
        aten_extents sizes;
        aten_join(&sizes, aten_sizes_but_last(x, rank), size);
        kw_return(c, aten_empty(s, x, x->dtype, aten_ints(&sizes), result_format(x, rank)));
        return kw_return(c, aten_empty(s, x, KW_INT64, aten_ints(&sizes), result_format(x, rank)));
    }
    kw_ints image = aten_last_sizes(x, rank);
    kw_tensor *numbering = kw_view(s, aten_range(s, x, 0, aten_volume(image)), image);
    kw_tensor *y = x, *positions = kw_expand(s, numbering, kw_sizes(x));
    for (int dim = -1; dim >= -rank; dim--) {
        aten_taps taps = bin_taps(s, kw_size(s, x, dim), size.at[rank + dim]);
        kw_tensor *windows = aten_tap_inputs(s, &taps, y, dim);
        kw_tuple best = aten_winners(s, windows, aten_tap_inputs(s, &taps, positions, dim), dim - 1);
        y = best.at[0];
        positions = best.at[1];
    }
    kw_return(c, aten_finish(s, y, x->dtype, result_format(x, rank)));
    kw_return(c, aten_finish(s, positions, KW_INT64, result_format(x, rank)));
}

static void max_pool_rows(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    if (!check_output_size(s, size, 1) || !check_input(s, x, 1)) return;
    kw_tuple pooled = kw_adaptive_max_pool2d(s, kw_unsqueeze(s, x, -2), KW_INTS(1, size.at[0]));
    for (int i = 0; i < 2; i++) kw_return(c, kw_squeeze_dim(s, pooled.at[i], -2));
}

#define AVERAGE_POOL(name, rank)                                                                                       \
    ROW("aten::" name, .shape = pool, .lowering = lower_pool, .decomposition = pool,                                   \
        .data = &aten_window_ranks[rank]),                                                                             \
        RESAMPLING(name "_backward", pool_backward, &aten_window_ranks[rank])

ATEN_RULES(DECOMPOSED("adaptive_max_pool1d", max_pool_rows),
           SHAPED("adaptive_max_pool2d", max_pool, &aten_window_ranks[2]),
           SHAPED("adaptive_max_pool3d", max_pool, &aten_window_ranks[3]), DECOMPOSED("adaptive_avg_pool1d", pool_rows),
           DECOMPOSED("adaptive_avg_pool2d", pool_or_mean, &aten_window_ranks[2]),
           DECOMPOSED("adaptive_avg_pool3d", pool_or_mean, &aten_window_ranks[3]),
           AVERAGE_POOL("_adaptive_avg_pool2d", 2), AVERAGE_POOL("_adaptive_avg_pool3d", 3));
