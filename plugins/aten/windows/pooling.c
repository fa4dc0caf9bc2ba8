/* Max and average pooling, as reductions over the unfolded windows. */
#include "aten.h"
#include "formula.h"
#include "taps.h"
#include "window.h"
#include <math.h>

typedef struct pooling {
    aten_window w;
    aten_window reach; /* The same without the taps that only ever meet padding, which may be nearly all. */
    kw_tensor *input;
    aten_extents output_sizes;
} pooling;

static aten_window within_reach(aten_window w) {
    for (int i = 0; i < w.rank; i++) {
        int64_t before = w.padding[i] - (w.count[i] - 1) * w.stride[i];
        int64_t first = before > 0 ? before / w.dilation[i] : 0;
        int64_t end = (w.padding[i] + w.image[i] - 1) / w.dilation[i] + 1;
        w.kernel[i] = (end < w.kernel[i] ? end : w.kernel[i]) - first;
        w.padding[i] -= first * w.dilation[i];
    }
    return w;
}

/* Reads (self, kernel_size, stride, padding) from the argument `at`. No stride means the kernel's size. */
static bool read_pooling(kw_call *c, int at, kw_ints dilation, bool ceil_mode, pooling *p) {
    kw_scope *s = kw_call_scope(c);
    aten_window *w = &p->w;
    *w = (aten_window){.rank = *(const int *)c->data};
    p->input = kw_arg_tensor(c, at);
    kw_ints stride = kw_arg_ints(c, at + 2);
    aten_window_read(s, w, w->kernel, kw_arg_ints(c, at + 1), "kernel_size", 1);
    aten_window_read(s, w, w->stride, stride.n > 0 ? stride : WINDOW_INTS(w, kernel), "stride", 1);
    aten_window_read(s, w, w->padding, kw_arg_ints(c, at + 3), "padding", 0);
    aten_window_read(s, w, w->dilation, dilation, "dilation", 1);
    for (int i = 0; i < w->rank; i++) {
        (void)KW_CHECK(s, w->padding[i] <= w->kernel[i] / 2, "padding %s must be at most half of the kernel %s",
                       kw_ints_text(s, WINDOW_INTS(w, padding)), kw_ints_text(s, WINDOW_INTS(w, kernel)));
    }
    if (!aten_expect_images(s, p->input, w->rank, true)) return false;
    if (!aten_window_place(s, w, aten_last_sizes(p->input, w->rank), ceil_mode)) return false;
    aten_join(&p->output_sizes, aten_sizes_but_last(p->input, w->rank), WINDOW_INTS(w, count));
    p->reach = within_reach(*w);
    return true;
}

/* Channels-last is kept only where the input has both a batch and channels. */
static kw_memory_format result_format(const pooling *p) {
    return p->input->dim == p->w.rank + 2 ? kw_suggested_format(p->input) : KW_CONTIGUOUS_FORMAT;
}

static kw_tensor *empty_result(kw_scope *s, const pooling *p, kw_dtype dtype) {
    return aten_empty(s, p->input, dtype, aten_ints(&p->output_sizes), result_format(p));
}

static kw_ints kernel_dims(const aten_window *w) {
    static const int64_t dims[] = {-1, -2, -3};
    return (kw_ints){dims, w->rank};
}

static bool check_gradient(kw_scope *s, const pooling *p, const kw_tensor *grad) {
    aten_expect_sizes(s, grad, "grad_output", aten_ints(&p->output_sizes));
    return aten_expect_dtype(s, grad, "grad_output", p->input->dtype);
}

/* (self, kernel_size, stride, padding, dilation, ceil_mode) */
static bool read_max_pooling(kw_call *c, int at, pooling *p) {
    kw_scope *s = kw_call_scope(c);
    if (!read_pooling(c, at, kw_arg_ints(c, at + 4), kw_arg_bool(c, at + 5), p)) return false;
    kw_kind kind = kw_dtype_kind(p->input->dtype);
    return KW_CHECK(s, kind != KW_KIND_BOOL && kind != KW_KIND_COMPLEX, "the input must be of real numbers, but is %s",
                    kw_tensor_text(s, p->input));
}

static kw_value lowest(kw_dtype dtype) {
    if (kw_dtype_kind(dtype) == KW_KIND_FLOAT) return kw_float(-INFINITY);
    return kw_int(kw_dtypes[dtype].is_signed ? INT64_MIN >> (64 - 8 * kw_dtype_size(dtype)) : 0);
}

/* Turns the winner's place in each window into its position in the image. Padding wins only a tie with all of a
 * window's elements, and then the first of them is the answer. */
static kw_tensor *image_positions(kw_scope *s, const aten_window *w, kw_tensor *winners) {
    kw_tensor *positions = aten_positions(s, winners, WINDOW_INTS(w, image));
    kw_value outside = kw_int(positions->numel);
    kw_tensor *windows = kw_flatten_ex(s, aten_unfold(s, w, positions, outside), -w->rank, -1);
    aten_extents sizes;
    kw_tensor *for_all = kw_expand(s, windows, aten_join(&sizes, kw_sizes(winners), aten_last_sizes(windows, 1)));
    kw_tensor *found = kw_squeeze_dim(s, kw_gather(s, for_all, -1, kw_unsqueeze(s, winners, -1)), -1);
    kw_tensor *first = kw_amin_ex(s, windows, KW_INTS(-1), false);
    return kw_where(s, kw_eq_scalar(s, found, outside), first, found);
}

/* Of equal numbers the first wins, but of several NaNs PyTorch takes the last. */
static kw_tensor *prefer_last_nan(kw_scope *s, kw_tensor *windows, kw_tensor *winners) {
    if (kw_dtype_kind(windows->dtype) != KW_KIND_FLOAT) return winners;
    kw_tuple from_end = kw_max_dim(s, kw_flip(s, kw_isnan(s, windows), KW_INTS(-1)), -1);
    kw_tensor *last = kw_rsub(s, from_end.at[1], kw_int(kw_size(s, windows, -1) - 1));
    return kw_where(s, from_end.at[0], last, winners);
}

static void max_pool_with_indices(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    if (!read_max_pooling(c, 0, &p)) return;
    kw_dtype dtype = p.input->dtype;
    if (c->shape_only) {
        kw_return(c, empty_result(s, &p, dtype));
        kw_return(c, empty_result(s, &p, KW_INT64));
        return;
    }
    kw_tensor *windows = kw_flatten_ex(s, aten_unfold(s, &p.reach, p.input, lowest(dtype)), -p.w.rank, -1);
    kw_tuple best = kw_max_dim(s, windows, -1);
    kw_tensor *indices = image_positions(s, &p.reach, prefer_last_nan(s, windows, best.at[1]));
    kw_return(c, aten_finish(s, best.at[0], dtype, result_format(&p)));
    kw_return(c, aten_finish(s, indices, KW_INT64, result_format(&p)));
}

/* A 1-D pooling is a 2-D one over images of one row. */
static kw_tuple max_pool_rows(kw_scope *s, const pooling *p, bool ceil_mode) {
    const aten_window *w = &p->w;
    kw_tuple pooled = kw_max_pool2d_with_indices_ex(s, kw_unsqueeze(s, p->input, -2), KW_INTS(1, w->kernel[0]),
                                                    KW_INTS(1, w->stride[0]), KW_INTS(0, w->padding[0]),
                                                    KW_INTS(1, w->dilation[0]), ceil_mode);
    for (int i = 0; i < 2; i++) pooled.at[i] = kw_squeeze_dim(s, pooled.at[i], -2);
    return pooled;
}

/* Returns the indices too if the schema has them. */
static void max_pool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    if (!read_max_pooling(c, 0, &p)) return;
    if (c->shape_only) {
        kw_return(c, empty_result(s, &p, p.input->dtype));
        return;
    }
    kw_tuple pooled;
    if (p.w.rank == 1) {
        pooled = max_pool_rows(s, &p, kw_arg_bool(c, 5));
    } else {
        pooled = (p.w.rank == 2 ? kw_max_pool2d_with_indices_ex : kw_max_pool3d_with_indices_ex)(
            s, p.input, kw_arg_ints(c, 1), kw_arg_ints(c, 2), kw_arg_ints(c, 3), kw_arg_ints(c, 4), kw_arg_bool(c, 5));
    }
    for (int i = 0; i < c->n_results; i++) kw_return(c, pooled.at[i]);
}

static void max_pool_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *indices = kw_arg_tensor(c, 7);
    if (!read_max_pooling(c, 1, &p) || !check_gradient(s, &p, grad) || !aten_expect_float(s, grad, "grad_output"))
        return;
    kw_tensor *sums = aten_to_winners(s, aten_widen(s, grad), indices, WINDOW_INTS(&p.w, image), true);
    kw_return(c, aten_finish(s, sums, grad->dtype, result_format(&p)));
}

/* (self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override), of which 1-D lacks the last. */
static bool read_average_pooling(kw_call *c, int at, pooling *p) {
    kw_scope *s = kw_call_scope(c);
    if (!read_pooling(c, at, KW_INTS(1), kw_arg_bool(c, at + 4), p)) return false;
    const aten_window *w = &p->w;
    if (p->input->dtype != KW_INT64) aten_expect_float(s, p->input, "an input that is not int64");
    for (int i = 0; i < w->rank && w->rank == 3; i++) {
        (void)KW_CHECK(s, w->image[i] >= w->kernel[i], "the input %s is smaller than the kernel %s",
                       kw_tensor_text(s, p->input), kw_ints_text(s, WINDOW_INTS(w, kernel)));
    }
    return KW_CHECK(s, w->rank == 1 || !kw_arg_given(c, at + 6) || kw_arg_int(c, at + 6) != 0,
                    "divisor_override must not be 0");
}

static kw_tensor *window_sums(kw_scope *s, const aten_window *w, kw_tensor *x) {
    return kw_sum_dim_intlist(s, aten_unfold(s, w, x, kw_int(0)), kernel_dims(w));
}

/* How many elements each window has. The padding may count, but never what overhangs it. */
static kw_tensor *window_divisors(kw_scope *s, aten_window w, kw_tensor *like, bool count_padding) {
    bool all_full = true;
    for (int i = 0; i < w.rank; i++) {
        if (count_padding) {
            w.image[i] += 2 * w.padding[i];
            w.padding[i] = 0;
        }
        all_full &= w.padding[i] == 0 && (w.count[i] - 1) * w.stride[i] + w.kernel[i] <= w.image[i];
    }
    if (all_full) return kw_number(s, kw_int(aten_volume(WINDOW_INTS(&w, kernel))));
    w = within_reach(w);
    return window_sums(s, &w, kw_new_ones(s, like, WINDOW_INTS(&w, image)));
}

static kw_tensor *divide_by_window(kw_call *c, int at, const aten_window *w, kw_tensor *x) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *divisor =
        kw_arg_given(c, at + 6) ? kw_number(s, c->args[at + 6]) : window_divisors(s, *w, x, kw_arg_bool(c, at + 5));
    return x->dtype == KW_INT64 ? kw_div_tensor_mode(s, x, divisor, "trunc") : kw_div(s, x, divisor);
}

static kw_memory_format average_format(const pooling *p) {
    return p->w.rank == 2 ? result_format(p) : KW_CONTIGUOUS_FORMAT;
}

static void average_pool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    if (!read_average_pooling(c, 0, &p)) return;
    if (c->shape_only) {
        kw_return(c, aten_empty(s, p.input, p.input->dtype, aten_ints(&p.output_sizes), average_format(&p)));
        return;
    }
    kw_tensor *sums = window_sums(s, &p.reach, aten_widen(s, p.input));
    kw_return(c, aten_finish(s, divide_by_window(c, 0, &p.w, sums), p.input->dtype, average_format(&p)));
}

static void average_pool_rows(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    if (!read_average_pooling(c, 0, &p)) return;
    kw_tensor *pooled =
        kw_avg_pool2d_ex(s, kw_unsqueeze(s, p.input, -2), KW_INTS(1, p.w.kernel[0]), KW_INTS(1, p.w.stride[0]),
                         KW_INTS(0, p.w.padding[0]), kw_arg_bool(c, 4), kw_arg_bool(c, 5), kw_none());
    kw_return(c, kw_squeeze_dim(s, pooled, -2));
}

/* The sums of the windows along one axis. */
static aten_taps window_taps(kw_scope *s, const aten_window *w, int axis) {
    int64_t n = w->image[axis], kernel = w->kernel[axis];
    aten_taps taps =
        aten_taps_new(s, n, w->count[axis], aten_checked_product(s, w->count[axis], kernel < n ? kernel : n));
    for (int64_t i = 0; i < w->count[axis] && kw_ok(s); i++) {
        int64_t start = i * w->stride[axis] - w->padding[axis];
        for (int64_t at = start < 0 ? 0 : start; at < start + kernel && at < n; at++) aten_add_tap(&taps, i, at, 1);
    }
    return taps;
}

static void average_pool_backward_with(kw_call *c, aten_resampler *resample) {
    kw_scope *s = kw_call_scope(c);
    pooling p;
    kw_tensor *grad = kw_arg_tensor(c, 0);
    if (!read_average_pooling(c, 1, &p) || !check_gradient(s, &p, grad)) return;
    aten_taps taps[MAX_WINDOW_RANK];
    for (int i = 0; i < p.w.rank; i++) {
        taps[i] = window_taps(s, &p.w, i);
        taps[i] = aten_transposed_taps(s, &taps[i]);
    }
    kw_tensor *image =
        aten_resample_image(s, taps, p.w.rank, divide_by_window(c, 1, &p.w, aten_widen(s, grad)), resample);
    kw_return(c, aten_finish(s, grad->dtype == KW_INT64 ? kw_round(s, image) : image, grad->dtype, average_format(&p)));
}

RESAMPLING_RULES(average_pool_backward)

ATEN_RULES(DECOMPOSED("max_pool1d", max_pool, &aten_window_ranks[1]),
           DECOMPOSED("max_pool1d_with_indices", max_pool, &aten_window_ranks[1]),
           SHAPED("max_pool2d", max_pool, &aten_window_ranks[2]), SHAPED("max_pool3d", max_pool, &aten_window_ranks[3]),
           SHAPED("max_pool2d_with_indices", max_pool_with_indices, &aten_window_ranks[2]),
           SHAPED("max_pool3d_with_indices", max_pool_with_indices, &aten_window_ranks[3]),
           PLANNED("max_pool2d_with_indices_backward", max_pool_backward, &aten_window_ranks[2]),
           PLANNED("max_pool3d_with_indices_backward", max_pool_backward, &aten_window_ranks[3]),
           DECOMPOSED("avg_pool1d", average_pool_rows, &aten_window_ranks[1]),
           SHAPED("avg_pool2d", average_pool, &aten_window_ranks[2]),
           SHAPED("avg_pool3d", average_pool, &aten_window_ranks[3]),
           RESAMPLING("avg_pool2d_backward", average_pool_backward, &aten_window_ranks[2]),
           RESAMPLING("avg_pool3d_backward", average_pool_backward, &aten_window_ranks[3]));
