/* grid_sampler_2d: an image read at arbitrary points, by one gather of all the pixels around them. */
#include "aten.h"
#include "cubic.h"
#include "formula.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct sampler {
    int64_t interpolation, padding;
    bool align_corners;
} sampler;

/* The pixels that each point reads along one axis. All are [batch, taps, points]; nearest has no weights. */
typedef struct axis_taps {
    kw_tensor *index, *inside, *weight;
} axis_taps;

/* From [-1, 1], which spans the centres of the corner pixels or their outer edges, to pixels. */
static kw_tensor *to_pixels(kw_scope *s, const sampler *m, kw_tensor *x, double size) {
    kw_tensor *shifted = kw_add_scalar(s, x, kw_int(1));
    kw_tensor *scaled = kw_mul_scalar(s, shifted, kw_float((m->align_corners ? size - 1 : size) / 2));
    return m->align_corners ? scaled : kw_sub_scalar(s, scaled, kw_float(0.5));
}

static kw_tensor *reflect(kw_scope *s, const sampler *m, kw_tensor *x, double size) {
    kw_value low = kw_float(m->align_corners ? 0 : -0.5);
    kw_value period = kw_float(2 * (m->align_corners ? size - 1 : size));
    kw_tensor *distance = kw_abs(s, kw_sub_scalar(s, x, low));
    kw_tensor *phase = kw_fmod_scalar(s, distance, period);
    kw_tensor *folded = kw_minimum(s, phase, kw_rsub(s, phase, period));
    return kw_add_scalar(s, folded, low);
}

/* Brings coordinates into the image, unless it is padded with zeros. NaN goes to the first pixel. */
static kw_tensor *confine(kw_scope *s, const sampler *m, kw_tensor *x, double size) {
    if (m->padding == ZEROS) return x;
    if (m->padding == REFLECTION && size > 1) x = reflect(s, m, x, size);
    return kw_hardtanh_ex(s, kw_nan_to_num(s, x), kw_int(0), kw_float(size - 1));
}

static kw_tensor *per_tap(kw_scope *s, const kw_tensor *like, const double *numbers, int64_t n_taps) {
    return aten_table(s, like, numbers, KW_FLOAT64, like->dtype, KW_INTS(n_taps, 1));
}

/* Horner's rule, for all four taps at once. */
static kw_tensor *cubic_weights_at(kw_scope *s, kw_tensor *t) {
    kw_tensor *table = aten_table(s, t, cubic_weights, KW_FLOAT64, t->dtype, KW_INTS(CUBIC_TAPS, 4));
    kw_tensor *weights = kw_narrow(s, table, 1, 0, 1);
    for (int power = 1; power < 4; power++) weights = kw_addcmul(s, kw_narrow(s, table, 1, power, 1), weights, t);
    return weights;
}

/* `points` is [batch, 1, points]. */
static axis_taps find_taps(kw_scope *s, const sampler *m, kw_tensor *points, double size) {
    static const double offsets[CUBIC_TAPS] = {-1, 0, 1, 2};
    axis_taps taps = {0};
    kw_tensor *x = to_pixels(s, m, points, size);
    if (m->interpolation != BICUBIC) x = confine(s, m, x, size);
    kw_tensor *pixels = m->interpolation == NEAREST ? kw_round(s, x) : kw_floor(s, x);
    if (m->interpolation == BILINEAR) {
        kw_tensor *t = kw_sub(s, x, pixels);
        taps.weight = kw_cat_ex(s, KW_TENSORS(kw_rsub(s, t, kw_int(1)), t), 1);
        pixels = kw_add(s, pixels, per_tap(s, x, offsets + 1, 2));
    } else if (m->interpolation == BICUBIC) {
        taps.weight = cubic_weights_at(s, kw_sub(s, x, pixels));
        pixels = confine(s, m, kw_add(s, pixels, per_tap(s, x, offsets, CUBIC_TAPS)), size);
    }
    kw_tensor *not_before = kw_ge_scalar(s, pixels, kw_int(0));
    taps.inside = kw_logical_and(s, not_before, kw_lt_scalar(s, pixels, kw_float(size)));
    taps.index = aten_cast(s, kw_where_scalarother(s, taps.inside, pixels, kw_int(0)), KW_INT64);
    return taps;
}

/* Combines each row's taps with each column's, into [batch, 1, taps, points]. */
static kw_tensor *cross(kw_scope *s, kw_tensor *(*combine)(kw_scope *, kw_tensor *, kw_tensor *), kw_tensor *rows,
                        kw_tensor *columns) {
    kw_tensor *down = kw_unsqueeze(s, rows, 2);
    kw_tensor *pairs = combine(s, down, kw_unsqueeze(s, columns, 1));
    return kw_unsqueeze(s, kw_flatten_ex(s, pairs, 1, 2), 1);
}

static bool check_arguments(kw_scope *s, const kw_tensor *x, const kw_tensor *grid, const sampler *m) {
    bool fits = x->dim == 4 && grid->dim == 4 && x->sizes[0] == grid->sizes[0] && grid->sizes[3] == 2;
    if (!KW_CHECK(s, fits, "the input must be [N, C, H, W] and the grid [N, rows, columns, 2], but they are %s and %s",
                  kw_tensor_text(s, x), kw_tensor_text(s, grid))) {
        return false;
    }
    (void)KW_CHECK(s, x->sizes[2] > 0 && x->sizes[3] > 0, "the input %s has no pixels", kw_tensor_text(s, x));
    (void)KW_CHECK(s,
                   m->interpolation >= BILINEAR && m->interpolation <= BICUBIC && m->padding >= ZEROS &&
                       m->padding <= REFLECTION,
                   "interpolation_mode %" PRId64 " and padding_mode %" PRId64 " must each be 0, 1 or 2",
                   m->interpolation, m->padding);
    return aten_expect_float(s, x, "the input") && aten_expect_dtype(s, grid, "the grid", x->dtype);
}

static void grid_sampler_2d(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *grid = kw_arg_tensor(c, 1);
    sampler m = {kw_arg_int(c, 2), kw_arg_int(c, 3), kw_arg_bool(c, 4)};
    if (!check_arguments(s, x, grid, &m)) return;
    int64_t batch = x->sizes[0], channels = x->sizes[1], height = x->sizes[2], width = x->sizes[3];
    int64_t n_points = grid->sizes[1] * grid->sizes[2];
    kw_tensor *points = kw_reshape(s, aten_widen(s, grid), KW_INTS(batch, 1, n_points, 2));
    axis_taps columns = find_taps(s, &m, kw_select(s, points, 3, 0), (double)width);
    axis_taps rows = find_taps(s, &m, kw_select(s, points, 3, 1), (double)height);

    kw_tensor *index = cross(s, kw_add, kw_mul_scalar(s, rows.index, kw_int(width)), columns.index);
    int64_t n_taps = kw_size(s, index, 2);
    kw_tensor *flat = kw_reshape(s, aten_widen(s, x), KW_INTS(batch, channels, height * width));
    index = kw_expand(s, kw_flatten_ex(s, index, 2, 3), KW_INTS(batch, channels, n_taps * n_points));
    kw_tensor *pixels = kw_view(s, kw_gather(s, flat, 2, index), KW_INTS(batch, channels, n_taps, n_points));
    pixels = kw_where_scalarother(s, cross(s, kw_logical_and, rows.inside, columns.inside), pixels, kw_int(0));
    if (m.interpolation != NEAREST) {
        kw_tensor *terms = kw_mul(s, pixels, cross(s, kw_mul, rows.weight, columns.weight));
        pixels = kw_sum_dim_intlist(s, terms, KW_INTS(2));
    }
    kw_tensor *y = kw_reshape(s, pixels, KW_INTS(batch, channels, grid->sizes[1], grid->sizes[2]));
    kw_return(c, aten_finish(s, y, x->dtype, KW_CONTIGUOUS_FORMAT));
}

static void grid_sampler(kw_call *c) {
    kw_return(c, kw_grid_sampler_2d(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_int(c, 2),
                                    kw_arg_int(c, 3), kw_arg_bool(c, 4)));
}

ATEN_RULES(DECOMPOSED("grid_sampler_2d", grid_sampler_2d), DECOMPOSED("grid_sampler", grid_sampler));
