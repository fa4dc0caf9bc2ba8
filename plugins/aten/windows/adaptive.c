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

/* The spare taps of a short bin share its last input, since a weight of 0 would turn an infinity into NaN. */
static aten_taps bin_taps(kw_scope *s, int64_t n, int64_t m) {
    int64_t longest = 1;
    for (int64_t i = 0; i < m; i++) longest = bin_length(i, n, m) > longest ? bin_length(i, n, m) : longest;
    aten_taps taps = aten_taps_new(s, n, m, longest);
    for (int64_t i = 0; i < m && kw_ok(s); i++) {
        int64_t length = bin_length(i, n, m);
        for (int64_t tap = 0; tap < longest; tap++) {
            bool is_last = tap >= length - 1;
            int64_t sharers = is_last ? longest - length + 1 : 1;
            aten_set_tap(&taps, i, tap, bin_start(i, n, m) + (is_last ? length - 1 : tap),
                         1.0 / (double)(length * sharers));
        }
    }
    return taps;
}

static kw_tensor *pool_dim(kw_scope *s, kw_tensor *x, int64_t dim, int64_t m) {
    int64_t n = kw_size(s, x, dim);
    if (m > 0 && n % m == 0) return kw_mean_dim(s, kw_unflatten(s, x, dim, KW_INTS(m, n / m)), KW_INTS(dim));
    aten_taps taps = bin_taps(s, n, m);
    return aten_resample(s, &taps, x, dim);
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

static void pool(kw_call *c) {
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
    kw_tensor *y = aten_widen(s, x);
    for (int i = 0; i < rank; i++) y = pool_dim(s, y, i - rank, size.at[i]);
    kw_return(c, aten_finish(s, y, x->dtype, result_format(x, rank)));
}

static void pool_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_arg_tensor(c, 1);
    if (!check_input(s, x, rank) || !check_input(s, grad, rank)) return;
    aten_extents sizes;
    aten_expect_sizes(s, grad, "grad_output",
                      aten_join(&sizes, aten_sizes_but_last(x, rank), aten_last_sizes(grad, rank)));
    aten_expect_dtype(s, grad, "grad_output", x->dtype);
    kw_tensor *sums = aten_widen(s, grad);
    for (int dim = -1; dim >= -rank; dim--) {
        aten_taps taps = bin_taps(s, kw_size(s, x, dim), kw_size(s, grad, dim));
        sums = aten_resample_adjoint(s, &taps, sums, dim);
    }
    kw_return(c, aten_finish(s, sums, x->dtype, result_format(x, rank)));
}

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
    kw_ints image = aten_last_sizes(x, rank);
    kw_tensor *numbering = kw_view(s, aten_range(s, x, 0, aten_volume(image)), image);
    kw_tensor *y = x, *positions = kw_expand(s, numbering, kw_sizes(x));
    for (int dim = -1; dim >= -rank; dim--) {
        aten_taps taps = bin_taps(s, kw_size(s, x, dim), size.at[rank + dim]);
        kw_tuple best = kw_max_dim_ex(s, aten_tap_inputs(s, &taps, y, dim), dim - 1, true);
        kw_tensor *winners = kw_gather(s, aten_tap_inputs(s, &taps, positions, dim), dim - 1, best.at[1]);
        y = kw_squeeze_dim(s, best.at[0], dim - 1);
        positions = kw_squeeze_dim(s, winners, dim - 1);
    }
    kw_return(c, aten_finish(s, y, x->dtype, result_format(x, rank)));
    kw_return(c, aten_finish(s, positions, KW_INT64, result_format(x, rank)));
}

ATEN_RULES(DECOMPOSED("adaptive_max_pool1d", max_pool, &aten_window_ranks[1]),
           DECOMPOSED("adaptive_max_pool2d", max_pool, &aten_window_ranks[2]),
           DECOMPOSED("adaptive_max_pool3d", max_pool, &aten_window_ranks[3]),
           DECOMPOSED("adaptive_avg_pool1d", pool_rows),
           DECOMPOSED("adaptive_avg_pool2d", pool_or_mean, &aten_window_ranks[2]),
           DECOMPOSED("adaptive_avg_pool3d", pool_or_mean, &aten_window_ranks[3]),
           SHAPED("_adaptive_avg_pool2d", pool, &aten_window_ranks[2]),
           SHAPED("_adaptive_avg_pool3d", pool, &aten_window_ranks[3]),
           DECOMPOSED("_adaptive_avg_pool2d_backward", pool_backward, &aten_window_ranks[2]),
           DECOMPOSED("_adaptive_avg_pool3d_backward", pool_backward, &aten_window_ranks[3]));
