/* torchvision's operators on boxes, which are rows of x1, y1, x2, y2. The boxes themselves are read on the host. */
#include "brief.h"

#include <keyway/kit.h>

static const double *on_host(kw_scope *s, kw_tensor *t) {
    kw_tensor *host = aten_cast(s, kw_to_host(s, kw_detach(s, t)), KW_FLOAT64);
    return kw_ok(s) ? kw_data(host) : NULL;
}

static kw_tensor *on_device_of(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    return kw_copy_(s, aten_empty(s, like, t->dtype, kw_sizes(t), KW_CONTIGUOUS_FORMAT), t);
}

static bool expect_rows(kw_scope *s, const kw_tensor *t, const char *name, int64_t width) {
    return aten_expect_rank(s, t, name, 2, 2) && aten_expect_sizes(s, t, name, KW_INTS(t->sizes[0], width)) &&
           aten_expect_float(s, t, name);
}

static double area(const double *box) {
    return (box[2] - box[0]) * (box[3] - box[1]);
}

static double intersection_over_union(const double *a, const double *b) {
    double shared = fmax(0, fmin(a[2], b[2]) - fmax(a[0], b[0])) * fmax(0, fmin(a[3], b[3]) - fmax(a[1], b[1]));
    return shared / (area(a) + area(b) - shared);
}

static void nms(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!expect_rows(s, ARG(0), "the boxes", 4) ||
        !aten_expect_sizes(s, ARG(1), "the scores", KW_INTS(ARG(0)->sizes[0])))
        return;
    kw_tensor *order = kw_argsort_stable_ex(s, kw_detach(s, ARG(1)), true, 0, true);
    const double *boxes = on_host(s, kw_index_select(s, ARG(0), 0, order));
    int64_t *kept = kw_alloc(s, order->numel, sizeof *kept), n_kept = 0;
    for (int64_t i = 0; i < order->numel && kw_ok(s); i++) {
        int64_t k = 0;
        while (k < n_kept && !(intersection_over_union(boxes + 4 * kept[k], boxes + 4 * i) > kw_arg_float(c, 2))) k++;
        if (k == n_kept) kept[n_kept++] = i;
    }
    if (kw_ok(s))
        kw_return(c, kw_index_select(s, order, 0,
                                     on_device_of(s, kw_tensor_from(s, kept, KW_INT64, KW_INTS(n_kept)), order)));
}

/* Bilinear samples on a regular grid are separable: each bin is a weighted sum of rows, and then of columns. */
typedef struct axis_weights {
    kw_tensor *matrix; /* [bins, count] */
    int64_t first, count;
} axis_weights;

static axis_weights weigh_axis(kw_call *c, const kw_tensor *like, int axis, const double *box) {
    enum { MOST_SAMPLES = 1 << 20 };
    kw_scope *s = kw_call_scope(c);
    bool is_aligned = kw_arg_bool(c, 6);
    int64_t n_bins = kw_arg_int(c, 3 + axis), size = like->sizes[2 + axis];
    double start = box[1 - axis] * kw_arg_float(c, 2), length = box[3 - axis] * kw_arg_float(c, 2) - start;
    double bin = (is_aligned ? length : fmax(length, 1)) / (double)n_bins;
    double samples = kw_arg_int(c, 5) > 0 ? (double)kw_arg_int(c, 5) : ceil(bin);
    (void)KW_CHECK(s, isfinite(start + length) && samples <= MOST_SAMPLES,
                   "a box is not finite, or a bin needs over %d samples", MOST_SAMPLES);
    double *weights = kw_alloc(s, aten_checked_product(s, n_bins, size), sizeof *weights);
    if (!kw_ok(s)) return (axis_weights){kw_placeholder()};
    int64_t first = size - 1, last = 0, n_samples = (int64_t)fmax(samples, 0);
    for (int64_t i = 0; i < n_bins * n_samples; i++) {
        double at = start - (is_aligned ? 0.5 : 0) + ((double)i + 0.5) * bin / samples;
        if (at < -1 || at > (double)size) continue;
        at = fmin(fmax(at, 0), (double)size - 1);
        int64_t below = (int64_t)at, above = below + (below < size - 1);
        weights[i / n_samples * size + below] += (1 - (at - (double)below)) / samples;
        weights[i / n_samples * size + above] += (at - (double)below) / samples;
        first = below < first ? below : first;
        last = above > last ? above : last;
    }
    int64_t count = last < first ? 0 : last - first + 1;
    kw_tensor *used = kw_narrow(s, kw_tensor_from(s, weights, KW_FLOAT64, KW_INTS(n_bins, size)), 1, first, count);
    return (axis_weights){on_device_of(s, aten_cast(s, used, like->dtype), like), first, count};
}

static void roi_align(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    if (!aten_expect_rank(s, x, "the input", 4, 4) || !aten_expect_float(s, x, "the input") ||
        !expect_rows(s, ARG(1), "rois", 5))
        return;
    int64_t n = ARG(1)->sizes[0];
    kw_ints sizes = KW_INTS(n, x->sizes[1], kw_arg_int(c, 3), kw_arg_int(c, 4));
    (void)KW_CHECK(s, sizes.at[2] > 0 && sizes.at[3] > 0 && x->sizes[2] > 0 && x->sizes[3] > 0,
                   "neither the picture nor the result may be empty");
    if (c->shape_only || n == 0) return kw_return(c, aten_empty(s, x, x->dtype, sizes, KW_CONTIGUOUS_FORMAT));
    const double *rois = on_host(s, ARG(1));
    kw_tensor **parts = kw_alloc(s, n, sizeof *parts), *wide = aten_widen(s, x);
    for (int64_t i = 0; i < n && kw_ok(s); i++, rois += 5) {
        if (!KW_CHECK(s, rois[0] >= 0 && rois[0] < (double)x->sizes[0], "box %" PRId64 " is for picture %g of %" PRId64,
                      i, rois[0], x->sizes[0]))
            return;
        axis_weights rows = weigh_axis(c, wide, 0, rois + 1), columns = weigh_axis(c, wide, 1, rois + 1);
        kw_scope box = kw_scope_within(s), *t = &box;
        kw_tensor *window = kw_narrow(t, kw_select(t, wide, 0, (int64_t)rois[0]), 1, rows.first, rows.count);
        window = kw_narrow(t, window, 2, columns.first, columns.count);
        parts[i] = aten_leave(s, t, kw_matmul(t, rows.matrix, kw_matmul(t, window, kw_t(t, columns.matrix))));
    }
    kw_return(c, aten_cast(s, kw_stack(s, (kw_tensors){parts, n}), x->dtype));
}

ATEN_RULES(ROW("torchvision::nms", .decomposition = nms),
           ROW("torchvision::roi_align", .shape = roi_align, .decomposition = roi_align));
