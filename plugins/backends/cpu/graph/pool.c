/* max_pool2d between convolutions: with the channels innermost, and with no indices. */
#include "steps.h"

#include <math.h>

typedef struct pool_step {
    cpu_step step;
    window_axis down, across;
} pool_step;

typedef struct pooling {
    const pool_step *step;
    int64_t n_channels;
    const float *image;
    float *out;
} pooling;

static void keep_larger(float *restrict best, const float *restrict x, int64_t n) {
#pragma omp simd
    for (int64_t i = 0; i < n; i++) best[i] = (x[i] > best[i]) | __builtin_isunordered(x[i], x[i]) ? x[i] : best[i];
}

/* Offers a line of the image to a line of windows. */
static void pool_line(const pooling *p, float *out, const float *line) {
    window_axis across = p->step->across;
    for (int64_t i = 0; i < across.count; i++, out += p->n_channels) {
        for (int64_t tap = 0; tap < across.kernel; tap++) {
            int64_t x = i * across.stride - across.padding + tap * across.dilation;
            if (x >= 0 && x < across.image) keep_larger(out, line + x * p->n_channels, p->n_channels);
        }
    }
}

static void pool_lines(void *context, int64_t begin, int64_t end) {
    const pooling *p = context;
    window_axis down = p->step->down;
    int64_t out_line = p->step->across.count * p->n_channels, image_line = p->step->across.image * p->n_channels;
    for (int64_t line = begin; line < end; line++) {
        float *out = p->out + line * out_line;
        for (int64_t i = 0; i < out_line; i++) out[i] = -INFINITY;
        for (int64_t tap = 0; tap < down.kernel; tap++) {
            int64_t y = line % down.count * down.stride - down.padding + tap * down.dilation;
            if (y >= 0 && y < down.image)
                pool_line(p, out, p->image + (line / down.count * down.image + y) * image_line);
        }
    }
}

static kw_tensor *run_pool(kw_scope *s, const cpu_step *step, kw_tensor *x, kw_tensor *unused) {
    (void)unused;
    const pool_step *pool = (const pool_step *)step;
    kw_ints sizes = KW_INTS(x->sizes[0], x->sizes[1], pool->down.count, pool->across.count);
    int64_t strides[4];
    cpu_channels_last(kw_sizes(x), 1, strides);
    x = cpu_with_strides(s, x, strides);
    cpu_channels_last(sizes, 1, strides);
    kw_tensor *out = kw_tensor_new(s, x->device, KW_FLOAT32, sizes, strides);
    if (!kw_ok(s)) return out;
    pooling p = {pool, sizes.at[1], kw_data(x), kw_data(out)};
    int64_t line_cost = strides[2] * pool->down.kernel * pool->across.kernel;
    cpu_parallel_for(sizes.at[0] * sizes.at[2], cpu_grain_for(line_cost), pool_lines, &p);
    return out;
}

cpu_step *cpu_pool_step(kw_scope *s, const kw_tensor *x, const kw_tensor *out, window_lists window) {
    static const kw_type type = {CPU_STEP_TYPE};
    pool_step *pool = kw_object_new(s, &type, sizeof *pool);
    if (!pool) return NULL;
    window_axis axes[WINDOW_RANK];
    read_window(axes, 2, x, out, window);
    pool->step.run = run_pool;
    pool->down = axes[1];
    pool->across = axes[2];
    return &pool->step;
}
