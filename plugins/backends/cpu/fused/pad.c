/* Reflection and replication padding and their gradients, a row at a time. */
#include "simd.h"
#include "window.h"

#include <stdlib.h>

typedef struct padding {
    bool reflects;
    int64_t image[WINDOW_RANK], padded[WINDOW_RANK], before[WINDOW_RANK];
    float *small, *large;
} padding;

static int64_t source_of(const padding *p, int axis, int64_t place) {
    int64_t at = place - p->before[axis], last = p->image[axis] - 1;
    if (p->reflects) at = last - llabs(last - llabs(at));
    return cpu_max(0, cpu_min(at, last));
}

ALWAYS_INLINE void serve_edge(const padding *p, float *small, float *large, int64_t begin, int64_t end,
                              bool is_backward) {
    for (int64_t x = begin; x < end; x++) {
        if (is_backward) small[source_of(p, 2, x)] += large[x];
        if (!is_backward) large[x] = small[source_of(p, 2, x)];
    }
}

/* An item is a plane. */
ALWAYS_INLINE void serve_planes(padding p, int64_t begin, int64_t end, bool is_backward) {
    int64_t first = cpu_min(cpu_max(p.before[2], 0), p.padded[2]), n_pixels = p.image[0] * p.image[1] * p.image[2];
    int64_t last = cpu_max(first, cpu_min(p.padded[2], p.before[2] + p.image[2]));
    float *large = p.large + begin * p.padded[0] * p.padded[1] * p.padded[2];
    for (float *plane = p.small + begin * n_pixels; plane < p.small + end * n_pixels; plane += n_pixels) {
        if (is_backward) memset(plane, 0, n_pixels * sizeof *plane);
        for (int64_t z = 0; z < p.padded[0]; z++) {
            for (int64_t y = 0; y < p.padded[1]; y++, large += p.padded[2]) {
                float *small = plane + (source_of(&p, 0, z) * p.image[1] + source_of(&p, 1, y)) * p.image[2];
                float *own = small - p.before[2];
                for (int64_t x = first; x < last; x += LANES) {
                    int64_t n = last - x;
                    if (is_backward)
                        vec_store_first(own + x, n, vec_load_first(own + x, n, 0) + vec_load_first(large + x, n, 0));
                    if (!is_backward) vec_store_first(large + x, n, vec_load_first(own + x, n, 0));
                }
                serve_edge(&p, small, large, 0, first, is_backward);
                serve_edge(&p, small, large, last, p.padded[2], is_backward);
            }
        }
    }
}

static void pad_planes(void *context, int64_t begin, int64_t end) {
    serve_planes(*(const padding *)context, begin, end, false);
}

static void unpad_planes(void *context, int64_t begin, int64_t end) {
    serve_planes(*(const padding *)context, begin, end, true);
}

/* (self, padding), or (grad_output, self, padding). There is data for a reflection. */
static void pad(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *given = kw_arg_tensor(c, 0);
    bool is_backward = c->n_args == 3;
    if (!cpu_accept(c, cpu_is_fusable(given)) || kw_result(c, 0)->numel == 0) return;
    const kw_tensor *out = cpu_target(s, kw_result(c, 0), KW_FLOAT32, kw_is_contiguous(kw_result(c, 0)));
    given = cpu_contiguous(s, given, KW_FLOAT32);
    if (!kw_ok(s)) return;
    const kw_tensor *small = is_backward ? out : given, *large = is_backward ? given : out;
    kw_ints amounts = kw_arg_ints(c, c->n_args - 1);
    padding p = {c->data != NULL, .small = kw_data(small), kw_data(large)};
    int64_t n_pixels = 1;
    for (int axis = 0, back = WINDOW_RANK; back > 0; axis++, back--) {
        bool is_padded = 2 * back <= amounts.n;
        p.image[axis] = is_padded ? cpu_size_back(small, back) : 1;
        n_pixels *= p.padded[axis] = is_padded ? cpu_size_back(large, back) : 1;
        p.before[axis] = is_padded ? amounts.at[2 * back - 2] : 0;
    }
    cpu_parallel_for(large->numel / n_pixels, cpu_grain_for(n_pixels), is_backward ? unpad_planes : pad_planes, &p);
    cpu_assign(s, kw_result(c, 0), out);
}

#define PADS(rank)                                                                                                     \
    {"aten::reflection_pad" rank, pad, ""}, {"aten::reflection_pad" rank "_backward", pad, ""},                        \
        {"aten::replication_pad" rank, pad}, {                                                                         \
        "aten::replication_pad" rank "_backward", pad                                                                  \
    }

CPU_KERNELS(PADS("1d"), PADS("2d"), PADS("3d"));
