/* Adaptive and fractional max pooling, whose windows are not evenly spaced. */
#include "simd.h"
#include "window.h"

typedef struct stretch {
    int64_t first, end;
} stretch;

typedef struct pooling {
    int rank;
    int64_t image[WINDOW_RANK], count[WINDOW_RANK], kernel[WINDOW_RANK];
    const float *input;
    const float *samples; /* For each plane and axis, or NULL for adaptive pooling. */
    float *values;
    int64_t *indices;
} pooling;

/* As plugins/aten/windows has them. */
static void find_windows(const pooling *p, int64_t plane, int axis, stretch *windows) {
    int64_t n = p->image[axis], m = p->count[axis], room = n - p->kernel[axis], own = axis - (WINDOW_RANK - p->rank);
    float shift = p->samples && own >= 0 ? p->samples[plane * p->rank + (p->rank == 2 ? 1 - own : own)] : 0;
    float step = m > 1 ? (float)((double)room / (double)(m - 1)) : 0;
    shift = shift >= 0 && shift <= 1 ? shift : 0;
    for (int64_t i = 0; i < m; i++) {
        int64_t first =
            i == m - 1 ? room : cpu_min(room, (int64_t)((shift + (float)i) * step) - (int64_t)(shift * step));
        windows[i] =
            p->samples ? (stretch){first, first + p->kernel[axis]} : (stretch){i * n / m, cpu_ceil_div((i + 1) * n, m)};
    }
}

/* The first of the largest, or the last NaN. Each lane keeps its own, so that nothing branches on a value. */
static int32_t find_winner(const pooling *p, const float *image, stretch deep, stretch down, stretch across) {
    int32_t corner = (int32_t)((deep.first * p->image[1] + down.first) * p->image[2] + across.first);
    vec best = vec_splat(-INFINITY);
    vec_mask places = corner + (vec_mask){0}, nans = -1 + (vec_mask){0};
    for (int64_t z = deep.first; z < deep.end; z++) {
        for (int64_t y = down.first; y < down.end; y++) {
            int64_t row = (z * p->image[1] + y) * p->image[2];
            for (int64_t x = across.first; x < across.end; x += LANES) {
                vec next = vec_load_first(image + row + x, across.end - x, -INFINITY);
                vec here = (vec)((int32_t)(row + x) + vec_lane_numbers());
                places = (vec_mask)vec_select(next > best, here, (vec)places);
                nans = (vec_mask)vec_select(vec_is_nan(next), here, (vec)nans);
                best = vec_max(next, best);
            }
        }
    }
    places = (vec_mask)vec_select(best == vec_max_lanes(best), (vec)places, (vec)(INT32_MAX + (vec_mask){0}));
    UNROLLED for (int n = 1; n < LANES; n *= 2) {
        vec_mask other = (vec_mask)vec_swap_lanes((vec)places, n), other_nans = (vec_mask)vec_swap_lanes((vec)nans, n);
        places = (vec_mask)vec_select(other < places, (vec)other, (vec)places);
        nans = (vec_mask)vec_select(other_nans > nans, (vec)other_nans, (vec)nans);
    }
    return nans[0] >= 0 ? nans[0] : places[0];
}

static void pool_planes(void *context, int64_t begin, int64_t end, void *scratch) {
    const pooling *p = context;
    stretch *deep = scratch, *down = deep + p->count[0],
            *across = down + p->count[1], *const axes[] = {deep, down, across};
    for (int64_t plane = begin, at = begin * p->count[0] * p->count[1] * p->count[2]; plane < end; plane++) {
        for (int axis = 0; axis < WINDOW_RANK && (p->samples || plane == begin); axis++)
            find_windows(p, plane, axis, axes[axis]);
        const float *image = p->input + plane * p->image[0] * p->image[1] * p->image[2];
        for (int64_t z = 0; z < p->count[0]; z++) {
            for (int64_t y = 0; y < p->count[1]; y++) {
                for (int64_t x = 0; x < p->count[2]; x++, at++) {
                    p->indices[at] = find_winner(p, image, deep[z], down[y], across[x]);
                    p->values[at] = image[p->indices[at]];
                }
            }
        }
    }
}

/* (self, output_size), or (self, kernel_size, output_size, random_samples) */
static void pool(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    bool is_fractional = c->n_args > 2;
    if (!cpu_accept(c, cpu_is_fusable(x) && x->numel < INT32_MAX / 2) || kw_result(c, 0)->numel == 0) return;
    const kw_tensor *values = cpu_target(s, kw_result(c, 0), KW_FLOAT32, kw_is_contiguous(kw_result(c, 0)));
    const kw_tensor *indices = cpu_target(s, kw_result(c, 1), KW_INT64, kw_is_contiguous(kw_result(c, 1)));
    pooling p = {*(const int *)c->data, .input = cpu_floats(s, x),
                 is_fractional ? cpu_floats(s, kw_arg_tensor(c, 3)) : NULL, kw_data(values), kw_data(indices)};
    int64_t n_pixels = 1, n_windows = 0;
    for (int axis = 0, back = WINDOW_RANK; back > 0; axis++, back--) {
        n_pixels *= p.image[axis] = back <= p.rank ? cpu_size_back(x, back) : 1;
        n_windows += p.count[axis] = back <= p.rank ? cpu_size_back(values, back) : 1;
        p.kernel[axis] = back <= p.rank && is_fractional ? list_entry(kw_arg_ints(c, 1), back) : 1;
    }
    cpu_parallel_with_scratch(s, x->numel / n_pixels, cpu_grain_for(2 * n_pixels), n_windows * sizeof(stretch),
                              pool_planes, &p);
    cpu_assign(s, kw_result(c, 0), values);
    cpu_assign(s, kw_result(c, 1), indices);
}

CPU_KERNELS({"aten::adaptive_max_pool2d", pool, &window_ranks[2]},
            {"aten::adaptive_max_pool3d", pool, &window_ranks[3]},
            {"aten::fractional_max_pool2d", pool, &window_ranks[2]},
            {"aten::fractional_max_pool3d", pool, &window_ranks[3]});
