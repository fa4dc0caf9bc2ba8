/* grid_sampler and its gradients. The corners of a block of points are found with vectors, and then serve each channel.
 * plugins/aten/windows/grid_sample.c has the same steps as operators. */
#include "shared/cubic.h"
#include "simd.h"
#include "window.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { POINTS = 64, MOST_CORNERS = CUBIC_TAPS * CUBIC_TAPS };

#define EACH_POINT(p) _Pragma("omp simd") for (int p = 0; p < POINTS; p++) /* NOLINT(bugprone-macro-parentheses) */

typedef struct sampler {
    int rank, interpolation, padding, n_taps, n_corners;
    bool align_corners;
    int32_t sizes[WINDOW_RANK], strides[WINDOW_RANK]; /* The first axis is the innermost, as in the grid. */
    int64_t n_channels, n_pixels, n_points, n_blocks;
    const float *image, *grid, *grad;
    float *out, *of_image, *of_grid;
} sampler;

/* A pixel that each point reads along one axis, or along all. One that is outside has the index 0. */
typedef struct tap {
    int32_t index[POINTS], is_inside[POINTS];
    float weight[POINTS], slope[POINTS];
} tap;

static void confine(const sampler *m, float size, float *at, float *rate) {
    float low = m->align_corners ? 0 : -0.5F, period = 2 * (m->align_corners ? size - 1 : size);
    if (m->padding == REFLECTION && size > 1) EACH_POINT(p) {
            float offset = at[p] - low, phase = fabsf(offset) - floorf(fabsf(offset) / period) * period;
            rate[p] = (offset < 0) == (phase < period / 2) ? -rate[p] : rate[p];
            at[p] = low + (phase < period - phase ? phase : period - phase);
        }
    if (m->padding != ZEROS) EACH_POINT(p) {
            rate[p] = (at[p] > 0) & (at[p] < size - 1) ? rate[p] : 0;
            at[p] = at[p] > 0 ? (at[p] < size - 1 ? at[p] : size - 1) : 0;
        }
}

static void find_taps(const sampler *m, int axis, const float *grid, int64_t n, tap *taps) {
    float size = (float)m->sizes[axis], scale = (m->align_corners ? size - 1 : size) / 2,
          shift = m->align_corners ? 0 : -0.5F;
    float at[POINTS] = {0}, rate[POINTS], whole[POINTS], pixel[POINTS], unused[POINTS] = {0};
    bool is_cubic = m->interpolation == BICUBIC, is_nearest = m->interpolation == NEAREST;
    for (int64_t p = 0; p < n; p++) at[p] = grid[p * m->rank + axis];
    EACH_POINT(p) at[p] = (at[p] + 1) * scale, rate[p] = scale;
    EACH_POINT(p) at[p] += shift;
    if (!is_cubic) confine(m, size, at, rate);
    EACH_POINT(p) whole[p] = is_nearest ? rintf(at[p]) : floorf(at[p]);
    for (int i = 0; i < m->n_taps; i++) {
        tap *own = &taps[i];
        const float line[2][4] = {{0, 0, -1, 1}, {0, 0, 1, 0}}, *k = line[i % 2];
        float curve[4] = {0, 0, 0, 1};
        for (int j = 0; j < 4 && is_cubic; j++) curve[j] = (float)cubic_weights[i][j];
        if (is_cubic || is_nearest) k = curve;
        EACH_POINT(p) pixel[p] = whole[p] + (float)(i - is_cubic);
        if (is_cubic) confine(m, size, pixel, unused);
        EACH_POINT(p) {
            float t = is_nearest ? 0 : at[p] - whole[p];
            own->is_inside[p] = -((pixel[p] >= 0) & (pixel[p] < size));
            own->index[p] = (int32_t)(own->is_inside[p] ? pixel[p] : 0) * m->strides[axis];
            own->weight[p] = ((k[0] * t + k[1]) * t + k[2]) * t + k[3];
            own->slope[p] = rate[p] * (is_cubic ? (3 * k[0] * t + 2 * k[1]) * t + k[2] : k[2]);
        }
    }
}

typedef struct block {
    int64_t sample, first, n;
    tap taps[WINDOW_RANK][CUBIC_TAPS], corners[MOST_CORNERS];
} block;

static void find_corners(const sampler *m, int64_t number, block *b) {
    b->sample = number / m->n_blocks;
    b->first = number % m->n_blocks * POINTS;
    b->n = cpu_min(POINTS, m->n_points - b->first);
    for (int axis = 0; axis < m->rank; axis++)
        find_taps(m, axis, m->grid + (b->sample * m->n_points + b->first) * m->rank, b->n, b->taps[axis]);
    for (int i = 0; i < m->n_corners; i++) {
        tap *all = &b->corners[i];
        const tap *so_far = &b->taps[0][i % m->n_taps];
        for (int axis = 1, rest = i / m->n_taps; axis < m->rank; axis++, rest /= m->n_taps, so_far = all) {
            const tap *own = &b->taps[axis][rest % m->n_taps];
            EACH_POINT(p) {
                all->index[p] = so_far->index[p] + own->index[p];
                all->is_inside[p] = so_far->is_inside[p] & own->is_inside[p];
                all->weight[p] = so_far->weight[p] * own->weight[p];
            }
        }
    }
}

ALWAYS_INLINE float pixel_at(const float *image, const tap *corner, int p) {
    return kw_bits_to_float(kw_float_to_bits(image[corner->index[p]]) & corner->is_inside[p]);
}

static void sample_blocks(void *context, int64_t begin, int64_t end) {
    const sampler *m = context;
    block b;
    for (int64_t number = begin; number < end; number++) {
        find_corners(m, number, &b);
        for (int64_t plane = b.sample * m->n_channels; plane < (b.sample + 1) * m->n_channels; plane++) {
            const float *image = m->image + plane * m->n_pixels;
            float sums[POINTS] = {0};
            for (const tap *corner = b.corners; corner < b.corners + m->n_corners; corner++)
                EACH_POINT(p) sums[p] += pixel_at(image, corner, p) * corner->weight[p];
            memcpy(m->out + plane * m->n_points + b.first, sums, b.n * sizeof *sums);
        }
    }
}

/* `along` has, for each corner, the sum over the channels of its pixel times the gradient. */
static void write_grid_gradient(const sampler *m, const block *b, float (*along)[POINTS]) {
    for (int sloped = 0; sloped < m->rank; sloped++) {
        float sums[POINTS] = {0};
        for (int i = 0; i < m->n_corners && m->interpolation != NEAREST; i++) {
            const float *factors[WINDOW_RANK];
            for (int axis = 0, rest = i; axis < m->rank; axis++, rest /= m->n_taps)
                factors[axis] =
                    axis == sloped ? b->taps[axis][rest % m->n_taps].slope : b->taps[axis][rest % m->n_taps].weight;
            if (m->rank == 2) EACH_POINT(p) sums[p] += along[i][p] * factors[0][p] * factors[1][p];
            if (m->rank == 3) EACH_POINT(p) sums[p] += along[i][p] * factors[0][p] * factors[1][p] * factors[2][p];
        }
        for (int64_t p = 0; p < b->n; p++)
            m->of_grid[(b->sample * m->n_points + b->first + p) * m->rank + sloped] = sums[p];
    }
}

/* An item is a sample, as its points add to the same pixels. */
static void differentiate_samples(void *context, int64_t begin, int64_t end) {
    const sampler *m = context;
    block b;
    if (m->of_image)
        memset(m->of_image + begin * m->n_channels * m->n_pixels, 0,
               (end - begin) * m->n_channels * m->n_pixels * sizeof(float));
    for (int64_t number = begin * m->n_blocks; number < end * m->n_blocks; number++) {
        find_corners(m, number, &b);
        float along[MOST_CORNERS][POINTS], grad[POINTS] = {0};
        memset(along, 0, m->n_corners * sizeof *along);
        for (int64_t plane = b.sample * m->n_channels; plane < (b.sample + 1) * m->n_channels; plane++) {
            const float *image = m->image + plane * m->n_pixels;
            memcpy(grad, m->grad + plane * m->n_points + b.first, b.n * sizeof *grad);
            for (int i = 0; i < m->n_corners; i++) {
                const tap *corner = &b.corners[i];
                float shares[POINTS];
                EACH_POINT(p) {
                    along[i][p] += pixel_at(image, corner, p) * grad[p];
                    shares[p] = corner->is_inside[p] ? grad[p] * corner->weight[p] : 0;
                }
                for (int64_t p = 0; m->of_image && p < b.n; p++)
                    m->of_image[plane * m->n_pixels + corner->index[p]] += shares[p];
            }
        }
        write_grid_gradient(m, &b, along);
    }
}

/* Reads (input, grid, interpolation_mode, padding_mode, align_corners) from the argument `at`. */
static bool read_sampler(kw_call *c, int at, sampler *m) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, at), *grid = kw_arg_tensor(c, at + 1);
    if (!cpu_accept(c, cpu_is_fusable(x) && grid->numel > 0 && x->dim > 2 &&
                           x->numel / x->sizes[0] / x->sizes[1] < 1 << 24))
        return false;
    *m = (sampler){x->dim - 2,
                   (int)kw_arg_int(c, at + 2),
                   (int)kw_arg_int(c, at + 3),
                   .align_corners = kw_arg_bool(c, at + 4),
                   .n_channels = x->sizes[1],
                   1,
                   grid->numel / x->sizes[0] / (x->dim - 2),
                   .image = cpu_floats(s, x),
                   cpu_floats(s, grid)};
    m->n_taps = m->interpolation == NEAREST ? 1 : m->interpolation == BILINEAR ? 2 : CUBIC_TAPS;
    m->n_corners = m->n_taps * m->n_taps * (m->rank == 3 ? m->n_taps : 1);
    m->n_blocks = cpu_ceil_div(m->n_points, POINTS);
    for (int axis = 0; axis < m->rank; axis++) {
        m->strides[axis] = (int32_t)m->n_pixels;
        m->n_pixels *= m->sizes[axis] = (int32_t)cpu_size_back(x, axis + 1);
    }
    return kw_ok(s);
}

static void sample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    sampler m;
    if (!read_sampler(c, 0, &m)) return;
    const kw_tensor *out = cpu_target(s, kw_result(c, 0), KW_FLOAT32, true);
    m.out = kw_data(out);
    if (kw_ok(s))
        cpu_parallel_for(out->sizes[0] * m.n_blocks, cpu_grain_for((m.n_channels + 4) * m.n_corners * POINTS),
                         sample_blocks, &m);
    cpu_assign(s, kw_result(c, 0), out);
}

static void sample_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    sampler m;
    if (!read_sampler(c, 1, &m)) return;
    const kw_tensor *of_image = kw_result(c, 0) ? cpu_target(s, kw_result(c, 0), KW_FLOAT32, true) : NULL;
    const kw_tensor *of_grid = cpu_target(s, kw_result(c, 1), KW_FLOAT32, true);
    m.grad = cpu_floats(s, kw_arg_tensor(c, 0));
    m.of_image = of_image ? kw_data(of_image) : NULL;
    m.of_grid = kw_data(of_grid);
    if (kw_ok(s))
        cpu_parallel_for(of_grid->sizes[0], cpu_grain_for(m.n_channels * (m.n_pixels + m.n_corners * m.n_points)),
                         differentiate_samples, &m);
    if (of_image) cpu_assign(s, kw_result(c, 0), of_image);
    cpu_assign(s, kw_result(c, 1), of_grid);
}

CPU_KERNELS({"aten::grid_sampler_2d", sample}, {"aten::grid_sampler_3d", sample},
            {"aten::grid_sampler_2d_backward", sample_backward}, {"aten::grid_sampler_3d_backward", sample_backward});
