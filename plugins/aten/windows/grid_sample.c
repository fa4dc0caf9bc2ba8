/* An image or a volume read at arbitrary points. Each corner around the points takes one gather. */
#include "brief.h"
#include "shared/cubic.h"
#include "window.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };

/* A pixel that each point reads along one axis, or along all. Each tensor is [batch, 1, points]. */
typedef struct tap {
    kw_tensor *index, *is_inside, *weight;
    kw_tensor *slope; /* Of the weight, as the grid's coordinate grows. */
} tap;

typedef struct sampler {
    int64_t interpolation, padding;
    bool align_corners, finds_slopes;
    int rank, n_taps;
    kw_tensor *pixels; /* [batch, channels, pixels] */
    int64_t n_points;
    tap taps[MAX_WINDOW_RANK][CUBIC_TAPS]; /* The first axis is the innermost, as in the grid. */
} sampler;

/* A position along an axis, and how fast it moves with the grid's coordinate. */
typedef struct position {
    kw_tensor *at, *rate;
} position;

/* From [-1, 1], which spans the centres of the corner pixels or their outer edges, to pixels. */
static position to_pixels(kw_scope *s, const sampler *m, kw_tensor *x, double size) {
    double rate = (m->align_corners ? size - 1 : size) / 2;
    kw_tensor *at = kw_mul_scalar(s, plus(s, x, 1), kw_float(rate));
    return (position){m->align_corners ? at : plus(s, at, -0.5),
                      m->finds_slopes ? kw_full_like(s, x, kw_float(rate)) : NULL};
}

static position reflect(kw_scope *s, const sampler *m, position x, double size) {
    double low = m->align_corners ? 0 : -0.5, period = 2 * (m->align_corners ? size - 1 : size);
    kw_tensor *offset = plus(s, x.at, -low), *phase = kw_fmod_scalar(s, kw_abs(s, offset), kw_float(period));
    if (x.rate)
        x.rate =
            kw_where(s, kw_eq(s, is_below(s, offset, 0), is_below(s, phase, period / 2)), kw_neg(s, x.rate), x.rate);
    return (position){plus(s, kw_minimum(s, phase, kw_rsub(s, phase, kw_float(period))), low), x.rate};
}

/* Brings positions into the image, unless it is padded with zeros. NaN goes to the first pixel. */
static position confine(kw_scope *s, const sampler *m, position x, double size) {
    if (m->padding == ZEROS) return x;
    if (m->padding == REFLECTION && size > 1) x = reflect(s, m, x, size);
    if (x.rate) x.rate = only_where(s, kw_logical_and(s, is_above(s, x.at, 0), is_below(s, x.at, size - 1)), x.rate);
    return (position){kw_hardtanh_ex(s, kw_nan_to_num(s, x.at), kw_int(0), kw_float(size - 1)), x.rate};
}

/* Horner's rule, with the highest power first. */
static kw_tensor *polynomial(kw_scope *s, kw_tensor *t, const double *factors, int degree) {
    kw_tensor *sum = plus(s, scaled(s, t, factors[0]), factors[1]);
    for (int i = 2; i <= degree; i++) sum = plus(s, kw_mul(s, sum, t), factors[i]);
    return sum;
}

static void find_taps(kw_scope *s, sampler *m, int axis, kw_tensor *coordinates, double size, int64_t stride) {
    position x = to_pixels(s, m, coordinates, size);
    bool is_cubic = m->interpolation == BICUBIC;
    if (!is_cubic) x = confine(s, m, x, size);
    kw_tensor *whole = m->interpolation == NEAREST ? kw_round(s, x.at) : kw_floor(s, x.at), *t = kw_sub(s, x.at, whole);
    for (int i = 0; i < m->n_taps; i++) {
        tap *own = &m->taps[axis][i];
        const double *k = cubic_weights[i];
        kw_tensor *pixel = plus(s, whole, i - is_cubic);
        if (is_cubic) pixel = confine(s, m, (position){pixel}, size).at;
        own->is_inside = kw_logical_and(s, kw_ge_scalar(s, pixel, kw_int(0)), is_below(s, pixel, size));
        own->index = kw_mul_scalar(s, aten_cast(s, only_where(s, own->is_inside, pixel), KW_INT64), kw_int(stride));
        if (m->interpolation == NEAREST) continue;
        own->weight = is_cubic ? polynomial(s, t, k, 3) : i ? t : one_minus(s, t);
        if (x.rate && is_cubic)
            own->slope = kw_mul(s, x.rate, polynomial(s, t, (double[]){3 * k[0], 2 * k[1], k[2]}, 2));
        if (x.rate && !is_cubic) own->slope = i ? x.rate : kw_neg(s, x.rate);
    }
}

/* Reads (input, grid, interpolation_mode, padding_mode, align_corners) from the argument `at`. */
static bool read_sampler(kw_call *c, int at, bool finds_slopes, sampler *m) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(at), *grid = ARG(at + 1);
    *m = (sampler){kw_arg_int(c, at + 2), kw_arg_int(c, at + 3), kw_arg_bool(c, at + 4), finds_slopes,
                   *(const int *)c->data};
    bool fits = x->dim == m->rank + 2 && grid->dim == x->dim && x->sizes[0] == grid->sizes[0] &&
                grid->sizes[m->rank + 1] == m->rank;
    (void)KW_CHECK(s, fits, "the input must be [N, C, %d sizes] and the grid [N, %d sizes, %d], but they are %s and %s",
                   m->rank, m->rank, m->rank, kw_tensor_text(s, x), kw_tensor_text(s, grid));
    (void)KW_CHECK(s, aten_volume(aten_last_sizes(x, m->rank)) > 0, "the input %s has no pixels", kw_tensor_text(s, x));
    (void)KW_CHECK(s,
                   m->interpolation >= BILINEAR && m->interpolation <= (m->rank == 2 ? BICUBIC : NEAREST) &&
                       m->padding >= ZEROS && m->padding <= REFLECTION,
                   "interpolation_mode %" PRId64 " and padding_mode %" PRId64
                   " must each be 0, 1 or 2, and a volume has no bicubic mode",
                   m->interpolation, m->padding);
    if (!aten_expect_float(s, x, "the input") || !aten_expect_dtype(s, grid, "the grid", x->dtype) || !kw_ok(s))
        return false;
    m->n_taps = m->interpolation == NEAREST ? 1 : m->interpolation == BILINEAR ? 2 : CUBIC_TAPS;
    if (c->shape_only) return true;
    m->pixels = kw_flatten_ex(s, aten_widen(s, x), 2, -1);
    m->n_points = aten_volume((kw_ints){grid->sizes + 1, m->rank});
    kw_tensor *points = kw_reshape(s, aten_widen(s, grid), KW_INTS(x->sizes[0], 1, m->n_points, m->rank));
    for (int64_t axis = 0, stride = 1; axis < m->rank; stride *= x->sizes[x->dim - ++axis])
        find_taps(s, m, (int)axis, kw_select(s, points, 3, axis), (double)x->sizes[x->dim - 1 - axis], stride);
    return kw_ok(s);
}

static int count_corners(const sampler *m) {
    return m->n_taps * m->n_taps * (m->rank == 3 ? m->n_taps : 1);
}

/* Along `sloped_axis`, the slope stands in for the weight. The index has every channel. */
static tap corner_of(kw_scope *s, const sampler *m, int number, int sloped_axis) {
    tap all = {0};
    for (int axis = 0; axis < m->rank; axis++, number /= m->n_taps) {
        const tap *own = &m->taps[axis][number % m->n_taps];
        kw_tensor *factor = axis == sloped_axis ? own->slope : own->weight;
        all.index = axis ? kw_add(s, all.index, own->index) : own->index;
        all.is_inside = axis ? kw_logical_and(s, all.is_inside, own->is_inside) : own->is_inside;
        all.weight = all.weight ? kw_mul(s, all.weight, factor) : factor;
    }
    all.index = kw_expand(s, all.index, KW_INTS(-1, m->pixels->sizes[1], -1));
    return all;
}

static kw_tensor *read_corner(kw_scope *s, const sampler *m, const tap *corner) {
    return only_where(s, corner->is_inside, kw_gather(s, m->pixels, 2, corner->index));
}

static void sample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    sampler m;
    if (!read_sampler(c, 0, false, &m)) return;
    aten_extents sizes;
    aten_join(&sizes, (kw_ints){ARG(0)->sizes, 2}, (kw_ints){ARG(1)->sizes + 1, m.rank});
    if (c->shape_only)
        return kw_return(c, aten_empty(s, ARG(0), ARG(0)->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
    kw_scope corners = kw_scope_within(s), *t = &corners;
    kw_tensor *sum = NULL;
    for (int i = 0; i < count_corners(&m) && kw_ok(t); i++) {
        tap corner = corner_of(t, &m, i, -1);
        kw_scope reading = kw_scope_within(t);
        kw_tensor *values = aten_leave(t, &reading, read_corner(&reading, &m, &corner));
        sum = sum             ? kw_addcmul(t, sum, values, corner.weight)
              : corner.weight ? kw_mul(t, values, corner.weight)
                              : values;
        kw_scope_reset_keeping(t, KW_TENSORS(sum));
    }
    sum = kw_unflatten(s, aten_leave(s, t, sum), 2, (kw_ints){ARG(1)->sizes + 1, m.rank});
    kw_return(c, aten_finish(s, sum, ARG(0)->dtype, KW_CONTIGUOUS_FORMAT));
}

/* (grad_output, ..., output_mask). The grid's gradient is given even if it was not asked for. */
static void sample_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    sampler m;
    aten_extents sizes;
    if (!read_sampler(c, 1, true, &m) ||
        !aten_expect_sizes(s, ARG(0), "grad_output",
                           aten_join(&sizes, (kw_ints){ARG(1)->sizes, 2}, (kw_ints){ARG(2)->sizes + 1, m.rank})))
        return;
    bool wants_input = c->args[6].n > 0 && c->args[6].ints[0];
    for (int i = 1; i <= 2 && c->shape_only; i++)
        kw_return(c, i == 2 || wants_input
                         ? aten_empty(s, ARG(i), ARG(i)->dtype, kw_sizes(ARG(i)), KW_CONTIGUOUS_FORMAT)
                         : NULL);
    if (c->shape_only) return;
    kw_tensor *grad = kw_flatten_ex(s, aten_widen(s, ARG(0)), 2, -1), *sums[1 + MAX_WINDOW_RANK];
    kw_scope corners = kw_scope_within(s), *t = &corners;
    sums[0] = wants_input ? kw_zeros_like(t, m.pixels) : NULL;
    for (int axis = 0; axis < m.rank; axis++)
        sums[1 + axis] = kw_new_zeros(t, grad, KW_INTS(grad->sizes[0], 1, m.n_points));
    for (int i = 0; i < count_corners(&m) && kw_ok(t); i++) {
        tap corner = corner_of(t, &m, i, -1);
        if (sums[0])
            sums[0] =
                kw_scatter_add(t, sums[0], 2, corner.index,
                               only_where(t, corner.is_inside, corner.weight ? kw_mul(t, grad, corner.weight) : grad));
        kw_tensor *along = corner.weight ? sum_keeping(t, kw_mul(t, grad, read_corner(t, &m, &corner)), 1) : NULL;
        for (int axis = 0; along && axis < m.rank; axis++)
            sums[1 + axis] = kw_addcmul(t, sums[1 + axis], along, corner_of(t, &m, i, axis).weight);
        kw_scope_reset_keeping(t, (kw_tensors){sums, 1 + m.rank});
    }
    kw_scope_close_keeping(t, (kw_tensors){sums, 1 + m.rank});
    if (!kw_ok(s)) return;
    kw_return(c, sums[0] ? aten_finish(s, kw_reshape(s, sums[0], kw_sizes(ARG(1))), ARG(1)->dtype, KW_CONTIGUOUS_FORMAT)
                         : NULL);
    kw_return(c, aten_cast(s, kw_view(s, kw_stack_ex(s, (kw_tensors){sums + 1, m.rank}, -1), kw_sizes(ARG(2))),
                           ARG(2)->dtype));
}

GIVES(grid_sampler, (x->dim == 5 ? kw_grid_sampler_3d : kw_grid_sampler_2d)(s, x, ARG(1), kw_arg_int(c, 2),
                                                                            kw_arg_int(c, 3), kw_arg_bool(c, 4)))

ATEN_RULES(SHAPED("grid_sampler_2d", sample, &aten_window_ranks[2]),
           SHAPED("grid_sampler_3d", sample, &aten_window_ranks[3]),
           SHAPED("grid_sampler_2d_backward", sample_backward, &aten_window_ranks[2]),
           SHAPED("grid_sampler_3d_backward", sample_backward, &aten_window_ranks[3]),
           DECOMPOSED("grid_sampler", grid_sampler));
