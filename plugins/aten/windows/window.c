/* The geometry of a sliding window, and the two operators that are nothing more: im2col and col2im. */
#include "window.h"
#include "aten.h"
#include "formula.h"

const int aten_window_ranks[] = {0, 1, 2, 3};

void aten_window_read(kw_scope *s, const aten_window *w, int64_t *field, kw_ints given, const char *name,
                      int64_t least) {
    if (!KW_CHECK(s, given.n == 1 || given.n == w->rank,
                  "%s must be one number, or one for each of %d dimensions, not %s", name, w->rank,
                  kw_ints_text(s, given))) {
        return;
    }
    for (int i = 0; i < w->rank; i++) {
        field[i] = given.at[given.n == 1 ? 0 : i];
        /* The upper limit keeps products of two of these from overflowing. */
        (void)KW_CHECK(s, field[i] >= least && field[i] <= INT32_MAX,
                       "%s must be from %" PRId64 " to 2^31 - 1, but is %s", name, least, kw_ints_text(s, given));
    }
}

bool aten_window_place(kw_scope *s, aten_window *w, kw_ints image, bool round_up) {
    for (int i = 0; i < w->rank && kw_ok(s); i++) {
        w->image[i] = image.at[i];
        int64_t room = image.at[i] + 2 * w->padding[i] - aten_window_span(w, i) + (round_up ? w->stride[i] - 1 : 0);
        w->count[i] = room < 0 ? 0 : room / w->stride[i] + 1;
        /* A window must start before the padding on the far side. */
        if (round_up && (w->count[i] - 1) * w->stride[i] >= image.at[i] + w->padding[i]) w->count[i]--;
        (void)KW_CHECK(s, w->count[i] > 0,
                       "a kernel of %s with dilation %s does not fit an input of %s with padding %s",
                       kw_ints_text(s, WINDOW_INTS(w, kernel)), kw_ints_text(s, WINDOW_INTS(w, dilation)),
                       kw_ints_text(s, image), kw_ints_text(s, WINDOW_INTS(w, padding)));
    }
    return kw_ok(s);
}

bool aten_expect_images(kw_scope *s, const kw_tensor *x, int rank, bool filled) {
    (void)KW_CHECK(s, x->dim == rank + 1 || x->dim == rank + 2,
                   "the input must be %d-D, or %d-D with a batch, but is %s", rank + 1, rank + 2, kw_tensor_text(s, x));
    return KW_CHECK(s, !filled || aten_volume(aten_last_sizes(x, rank + 1)) > 0,
                    "only the batch dimension may be empty, but the input is %s", kw_tensor_text(s, x));
}

int64_t aten_far_padding(const aten_window *w, int axis) {
    int64_t end = (w->count[axis] - 1) * w->stride[axis] + aten_window_span(w, axis) - w->padding[axis];
    return end > w->image[axis] ? end - w->image[axis] : 0;
}

static kw_tensor *unfold_padded(kw_scope *s, const aten_window *w, kw_tensor *padded) {
    int64_t first = padded->dim - w->rank;
    kw_tensor *windows = padded;
    for (int i = 0; i < w->rank; i++) {
        windows = kw_unfold(s, windows, first + i, aten_window_span(w, i), w->stride[i]);
        if (kw_size(s, windows, first + i) != w->count[i]) windows = kw_narrow(s, windows, first + i, 0, w->count[i]);
        if (w->dilation[i] > 1) windows = kw_slice_ex(s, windows, -1, kw_none(), kw_none(), w->dilation[i]);
    }
    return windows;
}

kw_tensor *aten_unfold(kw_scope *s, const aten_window *w, kw_tensor *x, kw_value fill) {
    aten_extents pad = {0};
    bool is_padded = false;
    for (int i = w->rank - 1; i >= 0; i--) {
        aten_extend(&pad, KW_INTS(w->padding[i], aten_far_padding(w, i)));
        is_padded |= w->padding[i] > 0 || aten_far_padding(w, i) > 0;
    }
    return unfold_padded(s, w, is_padded ? kw_constant_pad_nd_ex(s, x, aten_ints(&pad), fill) : x);
}

kw_tensor *aten_positions(kw_scope *s, const kw_tensor *like, kw_ints sizes) {
    return kw_view(s, aten_range(s, like, 0, aten_volume(sizes)), sizes);
}

/* [..., count..., kernel...] as [..., kernel..., count...]. */
static kw_tensor *kernel_first(kw_scope *s, const aten_window *w, kw_tensor *windows) {
    int64_t kernel_at = windows->dim - w->rank;
    aten_extents order = {0};
    aten_extend_range(&order, 0, kernel_at - w->rank);
    aten_extend_range(&order, kernel_at, windows->dim);
    aten_extend_range(&order, kernel_at - w->rank, kernel_at);
    return kw_permute(s, windows, aten_ints(&order));
}

/* Unfolding the positions of the padded image tells where each element of `columns` came from. */
kw_tensor *aten_fold(kw_scope *s, const aten_window *w, kw_tensor *columns) {
    aten_extents padded = {0}, sizes;
    for (int i = 0; i < w->rank; i++) aten_push(&padded, w->padding[i] + w->image[i] + aten_far_padding(w, i));
    kw_tensor *positions = aten_positions(s, columns, aten_ints(&padded));
    kw_tensor *sources = kw_flatten(s, kernel_first(s, w, unfold_padded(s, w, positions)));
    kw_ints outer = aten_sizes_but_last(columns, 1);
    kw_tensor *zeros = kw_new_zeros(s, columns, aten_join(&sizes, outer, KW_INTS(positions->numel)));
    kw_tensor *sums = kw_index_add(s, zeros, -1, sources, columns);
    kw_tensor *image = kw_view(s, sums, aten_join(&sizes, outer, aten_ints(&padded)));
    for (int i = 0; i < w->rank; i++) {
        if (padded.at[i] != w->image[i]) image = kw_narrow(s, image, i - w->rank, w->padding[i], w->image[i]);
    }
    return image;
}

/* Reads (kernel_size, dilation, padding, stride), which start at the argument `first`. */
static bool read_columns_window(kw_call *c, int first, aten_window *w) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    (void)KW_CHECK(s, kw_dtype_kind(x->dtype) != KW_KIND_INTEGER, "the input cannot be of integers, but is %s",
                   kw_tensor_text(s, x));
    for (int i = 1; i < first + 4; i++) {
        (void)KW_CHECK(s, c->args[i].n == 2, "%s must be two numbers, not %s", kw_op_schema(c->op)->args[i].name,
                       kw_value_text(s, c->args[i]));
    }
    aten_window_read(s, w, w->kernel, kw_arg_ints(c, first), "kernel_size", 1);
    aten_window_read(s, w, w->dilation, kw_arg_ints(c, first + 1), "dilation", 1);
    aten_window_read(s, w, w->padding, kw_arg_ints(c, first + 2), "padding", 0);
    aten_window_read(s, w, w->stride, kw_arg_ints(c, first + 3), "stride", 1);
    return kw_ok(s);
}

static void im2col(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    aten_window w = {.rank = 2};
    if (!read_columns_window(c, 1, &w) || !aten_expect_images(s, x, w.rank, true)) return;
    if (!aten_window_place(s, &w, aten_last_sizes(x, w.rank), false)) return;
    kw_tensor *windows = kernel_first(s, &w, aten_unfold(s, &w, x, kw_int(0)));
    int64_t rows = kw_size(s, x, -3) * aten_volume(WINDOW_INTS(&w, kernel));
    aten_extents sizes;
    aten_join(&sizes, aten_sizes_but_last(x, 3), KW_INTS(rows, aten_volume(WINDOW_INTS(&w, count))));
    kw_return(c, kw_view(s, kw_clone_ex(s, windows, KW_CONTIGUOUS_FORMAT), aten_ints(&sizes)));
}

static void col2im(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    aten_window w = {.rank = 2};
    if (!read_columns_window(c, 2, &w) || !aten_expect_images(s, x, 1, true)) return;
    aten_window_read(s, &w, w.image, kw_arg_ints(c, 1), "output_size", 1);
    if (!aten_window_place(s, &w, kw_arg_ints(c, 1), false)) return;
    int64_t taps = aten_volume(WINDOW_INTS(&w, kernel));
    int64_t places = aten_volume(WINDOW_INTS(&w, count));
    int64_t rows = kw_size(s, x, -2);
    if (!KW_CHECK(s, rows % taps == 0 && kw_size(s, x, -1) == places,
                  "the input must have a multiple of %" PRId64 " rows and %" PRId64 " columns, but is %s", taps, places,
                  kw_tensor_text(s, x))) {
        return;
    }
    aten_extents sizes;
    aten_join(&sizes, aten_sizes_but_last(x, 2), KW_INTS(rows / taps, taps * places));
    kw_tensor *columns = kw_reshape(s, aten_widen(s, x), aten_ints(&sizes));
    kw_return(c, aten_finish(s, aten_fold(s, &w, columns), x->dtype, KW_CONTIGUOUS_FORMAT));
}

ATEN_RULES(DECOMPOSED("im2col", im2col), DECOMPOSED("col2im", col2im));
