/* Max and average pooling, with vectors along the channels. A window is clipped to the image, so its size is free. */
#include "simd.h"
#include "window.h"

typedef struct pooling {
    window_axis axes[WINDOW_RANK];
    const float *image;
    float *out;
    int64_t n_channels, sample_step;
    bool averages, counts_padding;
    int64_t divisor; /* Or 0 for the size of each window. */
} pooling;

/* The part of one window that is in the image. */
typedef struct clipped {
    const float *first;
    int64_t n[WINDOW_RANK], step[WINDOW_RANK];
    float divisor;
} clipped;

static clipped clip(const pooling *p, const window_place *place) {
    clipped w = {p->image + place->sample * p->sample_step};
    int64_t size = 1;
    UNROLLED for (int i = 0; i < WINDOW_RANK; i++) {
        const window_axis *axis = &p->axes[i];
        int64_t start = tap_position(axis, place->at[i], 0), first = 0, end = axis->kernel;
        if (start < 0) first = cpu_ceil_div(-start, axis->dilation);
        if (tap_position(axis, place->at[i], end - 1) >= axis->image)
            end = cpu_ceil_div(axis->image - start, axis->dilation);
        w.first += (start + first * axis->dilation) * axis->step;
        w.n[i] = end - first;
        w.step[i] = axis->dilation * axis->step;
        size *= p->counts_padding ? cpu_min(axis->kernel, axis->image + axis->padding - start) : w.n[i];
    }
    w.divisor = (float)(p->divisor ?: size);
    return w;
}

enum { ABREAST = 4 };

/* For `count` vectors, which hold `n` channels. */
ALWAYS_INLINE void pool_vectors(float *out, const clipped *w, int64_t channel, int count, int64_t n, bool averages) {
    vec found[ABREAST];
    vec_mask has_nan[ABREAST] = {0};
    UNROLLED for (int v = 0; v < count; v++) found[v] = vec_splat(averages ? 0 : -INFINITY);
    for (int64_t z = 0; z < w->n[0]; z++) {
        for (int64_t y = 0; y < w->n[1]; y++) {
            const float *pixel = w->first + z * w->step[0] + y * w->step[1] + channel;
            for (int64_t x = 0; x < w->n[2]; x++, pixel += w->step[2]) {
                UNROLLED for (int v = 0; v < count; v++) {
                    vec next = vec_load_first(pixel + v * LANES, n - v * LANES, 0);
                    found[v] = averages ? found[v] + next : vec_max(next, found[v]);
                    if (!averages) has_nan[v] |= vec_is_nan(next);
                }
            }
        }
    }
    UNROLLED for (int v = 0; v < count; v++) {
        vec result = averages ? found[v] / w->divisor : (vec)((vec_mask)found[v] | has_nan[v]);
        vec_store_first(out + channel + v * LANES, n - v * LANES, result);
    }
}

ALWAYS_INLINE void pool_window(float *out, const clipped *w, int64_t n_channels, bool averages) {
    int64_t channel = 0;
    for (; channel + ABREAST * LANES <= n_channels; channel += ABREAST * LANES) {
        pool_vectors(out, w, channel, ABREAST, ABREAST * LANES, averages);
    }
    for (; channel < n_channels; channel += LANES) pool_vectors(out, w, channel, 1, n_channels - channel, averages);
}

static void pool_windows(void *context, int64_t begin, int64_t end) {
    const pooling *p = context;
    window_place place = place_numbered(p->axes, begin);
    for (int64_t i = begin; i < end; i++, next_place(p->axes, &place)) {
        clipped w = clip(p, &place);
        if (p->averages) {
            pool_window(p->out + i * p->n_channels, &w, p->n_channels, true);
        } else {
            pool_window(p->out + i * p->n_channels, &w, p->n_channels, false);
        }
    }
}

static const kw_tensor *with_batch(kw_scope *s, const kw_tensor *t, int rank) {
    if (t->dim == rank + 2) return t;
    int64_t sizes[2 + WINDOW_RANK] = {1}, strides[2 + WINDOW_RANK] = {0};
    memcpy(sizes + 1, t->sizes, t->dim * sizeof *sizes);
    memcpy(strides + 1, t->strides, t->dim * sizeof *strides);
    return kw_tensor_view(s, t, t->dtype, (kw_ints){sizes, rank + 2}, strides, t->offset);
}

/* The call starts with (self, kernel_size, stride, padding), and its data is the rank. */
static void pool(kw_call *c, pooling p, kw_ints dilation) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    if (!cpu_accept(c, cpu_is_fusable(kw_arg_tensor(c, 0)))) return;
    const kw_tensor *x = with_batch(s, kw_arg_tensor(c, 0), rank), *out = with_batch(s, kw_result(c, 0), rank);
    if (!kw_ok(s)) return;
    int64_t strides[KW_MAX_DIMS];
    cpu_strides_around(kw_sizes(out), 1, strides);
    const kw_tensor *target = cpu_target_with(s, out, strides);
    x = cpu_channels_last(s, x, false);
    if (!kw_ok(s)) return;
    kw_ints kernel = kw_arg_ints(c, 1), stride = kw_arg_ints(c, 2);
    read_window(p.axes, rank, x, kw_sizes(out),
                (window_lists){kernel, stride.n > 0 ? stride : kernel, kw_arg_ints(c, 3), dilation});
    p.image = kw_data(x);
    p.out = kw_data(target);
    p.n_channels = x->sizes[1];
    p.sample_step = x->strides[0];
    int64_t cost = cpu_max(p.n_channels, LANES);
    for (int i = 0; i < WINDOW_RANK; i++) cost *= cpu_min(p.axes[i].kernel, p.axes[i].image);
    cpu_parallel_for(out->numel / p.n_channels, cpu_grain_for(cost), pool_windows, &p);
    cpu_assign(s, out, target);
}

static void max_pool(kw_call *c) {
    pool(c, (pooling){0}, kw_arg_ints(c, 4));
}

static void average_pool(kw_call *c) {
    pool(c, (pooling){.averages = true, .counts_padding = kw_arg_bool(c, 5), .divisor = kw_arg_int(c, 6)}, KW_INTS(1));
}

CPU_KERNELS({"aten::max_pool2d", max_pool, &window_ranks[2]}, {"aten::max_pool3d", max_pool, &window_ranks[3]},
            {"aten::avg_pool2d", average_pool, &window_ranks[2]}, {"aten::avg_pool3d", average_pool, &window_ranks[3]});
