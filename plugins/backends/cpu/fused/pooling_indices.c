/* Max pooling with indices, a row of the result at a time, with vectors along the row. */
#include "simd.h"
#include "window.h"

typedef struct pooling {
    window_axis deep, down, across;
    const float *input;
    float *values;
    int64_t *indices;
} pooling;

/* Offers each of `n` windows one more element. An index of `none` marks a window that has had none yet. */
ALWAYS_INLINE void offer(float *values, int64_t *indices, int64_t n, const float *image, int64_t first, int64_t step,
                         int64_t none) {
#pragma omp simd
    for (int64_t i = 0; i < n; i++) {
        float x = image[first + i * step];
        bool wins = (indices[i] == none) | (x > values[i]) | __builtin_isunordered(x, x); /* The last NaN wins. */
        values[i] = wins ? x : values[i];
        indices[i] = wins ? first + i * step : indices[i];
    }
}

/* Offers a row of the image, which starts at `start`, to a row of windows. */
static void offer_row(const pooling *p, float *values, int64_t *indices, const float *image, int64_t start) {
    window_axis across = p->across;
    int64_t none = p->deep.image * p->down.image * across.image;
    for (int64_t tap = 0; tap < across.kernel; tap++) {
        int64_t shift = tap * across.dilation - across.padding;
        int64_t begin = shift < 0 ? cpu_ceil_div(-shift, across.stride) : 0;
        int64_t n = cpu_min(across.count, cpu_ceil_div(across.image - shift, across.stride)) - begin;
        int64_t first = start + begin * across.stride + shift;
        if (across.stride == 2) {
            offer(values + begin, indices + begin, n, image, first, 2, none);
        } else {
            offer(values + begin, indices + begin, n, image, first, across.stride, none);
        }
    }
}

static void pool_rows(void *context, int64_t begin, int64_t end) {
    const pooling *p = context;
    int64_t width = p->across.count, image_size = p->deep.image * p->down.image * p->across.image;
    for (int64_t row = begin; row < end; row++) {
        float *values = p->values + row * width;
        int64_t *indices = p->indices + row * width;
        for (int64_t i = 0; i < width; i++) {
            values[i] = -INFINITY;
            indices[i] = image_size;
        }
        int64_t layer = row / p->down.count;
        const float *image = p->input + layer / p->deep.count * image_size;
        for (int64_t i = 0; i < p->deep.kernel; i++) {
            int64_t z = tap_position(&p->deep, layer % p->deep.count, i);
            for (int64_t j = 0; j < p->down.kernel && is_in_image(&p->deep, z); j++) {
                int64_t y = tap_position(&p->down, row % p->down.count, j);
                if (is_in_image(&p->down, y))
                    offer_row(p, values, indices, image, (z * p->down.image + y) * p->across.image);
            }
        }
    }
}

static void max_pool_with_indices(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    const kw_tensor *values = cpu_target(s, kw_result(c, 0), KW_FLOAT32, kw_is_contiguous(kw_result(c, 0)));
    const kw_tensor *indices = cpu_target(s, kw_result(c, 1), KW_INT64, kw_is_contiguous(kw_result(c, 1)));
    const float *input = cpu_floats(s, x);
    if (!kw_ok(s)) return;
    kw_ints kernel = kw_arg_ints(c, 1), stride = kw_arg_ints(c, 2);
    window_axis axes[WINDOW_RANK];
    window_lists lists = {kernel, stride.n > 0 ? stride : kernel, kw_arg_ints(c, 3), kw_arg_ints(c, 4)};
    read_window(axes, *(const int *)c->data, x, kw_sizes(values), lists);
    pooling p = {axes[0], axes[1], axes[2], input, kw_data(values), kw_data(indices)};
    int64_t row_cost = p.across.count * p.across.kernel * p.down.kernel * p.deep.kernel;
    cpu_parallel_for(values->numel / p.across.count, cpu_grain_for(row_cost), pool_rows, &p);
    cpu_assign(s, kw_result(c, 0), values);
    cpu_assign(s, kw_result(c, 1), indices);
}

CPU_KERNELS({"aten::max_pool2d_with_indices", max_pool_with_indices, &window_ranks[2]},
            {"aten::max_pool3d_with_indices", max_pool_with_indices, &window_ranks[3]});
