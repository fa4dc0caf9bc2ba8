/* Nearest, linear and cubic interpolation of images to a new size. */
#include "brief.h"
#include "shared/cubic.h"
#include "taps.h"
#include "window.h"

typedef enum interpolation {
    NEAREST,
    NEAREST_EXACT,
    LINEAR,
    CUBIC,
    ANTIALIASED_LINEAR,
    ANTIALIASED_CUBIC,
    LANCZOS
} interpolation;

typedef struct upsampler {
    const char *name; /* Of the overload that takes an output size and a scale for each axis. */
    interpolation mode;
    int rank;
} upsampler;

typedef struct axis {
    int64_t n_inputs, n_outputs;
    double given_scale; /* Outputs per input, or 0. */
    bool align_corners;
    bool in_float64;
} axis;

/* PyTorch finds positions in float32 unless the image is float64, and the rounding decides which input is nearest. */
static double rounded(const axis *a, double x) {
    return a->in_float64 ? x : (float)x;
}

static double inputs_per_output(const axis *a) {
    if (a->align_corners)
        return a->n_outputs > 1 ? rounded(a, (double)(a->n_inputs - 1) / (double)(a->n_outputs - 1)) : 0;
    return rounded(a, a->given_scale > 0 ? 1 / a->given_scale : (double)a->n_inputs / (double)a->n_outputs);
}

/* Where the centre of an output lies, with input j at j. */
static double source_position(const axis *a, int64_t output) {
    double step = inputs_per_output(a);
    return rounded(a, a->align_corners ? step * (double)output : step * ((double)output + 0.5) - 0.5);
}

static void set_taps(aten_taps *taps, const axis *a, interpolation mode, int64_t i) {
    if (mode == NEAREST || mode == NEAREST_EXACT) {
        double centre = (double)i + (mode == NEAREST_EXACT ? 0.5 : 0);
        aten_add_tap(taps, i, (int64_t)fmin((float)(centre * inputs_per_output(a)), (double)a->n_inputs), 1);
        return;
    }
    double position = source_position(a, i);
    if (mode == LINEAR) position = fmax(position, 0);
    double below = fmin(floor(position), (double)(a->n_inputs - 1));
    double t = fmin(position - below, 1);
    if (mode == LINEAR) {
        aten_add_tap(taps, i, (int64_t)below, 1 - t);
        aten_add_tap(taps, i, (int64_t)below + 1, t);
        return;
    }
    for (int tap = 0; tap < CUBIC_TAPS; tap++) {
        const double *k = cubic_weights[tap];
        aten_add_tap(taps, i, (int64_t)below - 1 + tap, ((k[0] * t + k[1]) * t + k[2]) * t + k[3]);
    }
}

/* The triangle, Keys' cubic with a = -1/2, or Lanczos' window of three lobes, as Pillow has them. */
static double filter_at(interpolation mode, double distance) {
    double d = fabs(distance);
    if (mode == ANTIALIASED_LINEAR) return fmax(1 - d, 0);
    if (mode == LANCZOS) return d == 0 ? 1 : d < 3 ? 3 * sin(M_PI * d) * sin(M_PI * d / 3) / (M_PI * M_PI * d * d) : 0;
    if (d < 1) return (1.5 * d - 2.5) * d * d + 1;
    return d < 2 ? ((2.5 - 0.5 * d) * d - 4) * d + 2 : 0;
}

/* In shrinking, the filter is stretched to an output's width. The weights that fall inside the image sum to 1. */
static aten_taps antialiased_taps(kw_scope *s, const axis *a, interpolation mode) {
    double step = inputs_per_output(a), stretch = fmax(step, 1);
    double reach = (1 + mode - ANTIALIASED_LINEAR) * stretch;
    double n = (double)a->n_inputs;
    int64_t most = aten_checked_product(s, a->n_outputs, (int64_t)fmin(2 * ceil(reach) + 2, n));
    aten_taps taps = aten_taps_new(s, a->n_inputs, a->n_outputs, most);
    for (int64_t i = 0; i < a->n_outputs && kw_ok(s); i++) {
        double centre = rounded(a, step * ((double)i + 0.5)), total = 0;
        int64_t first = (int64_t)fmin(fmax(centre - reach + 0.5, 0), n - 1), before = taps.n_taps;
        int64_t end = (int64_t)fmin(fmax(centre + reach + 0.5, (double)first + 1), n);
        for (int64_t source = first; source < end; source++) {
            double weight = filter_at(mode, ((double)source + 0.5 - centre) / stretch);
            aten_add_tap(&taps, i, source, weight);
            total += weight;
        }
        for (int64_t t = before; t < taps.n_taps && total != 0; t++) taps.weights[t] /= total;
    }
    return taps;
}

static aten_taps taps_along(kw_scope *s, axis a, interpolation mode) {
    if (mode >= ANTIALIASED_LINEAR && a.n_inputs != a.n_outputs) return antialiased_taps(s, &a, mode);
    if (mode >= ANTIALIASED_LINEAR) a.given_scale = 1, a.align_corners = false, mode = NEAREST;
    static const int n_taps[] = {[NEAREST] = 1, [NEAREST_EXACT] = 1, [LINEAR] = 2, [CUBIC] = CUBIC_TAPS};
    aten_taps taps = aten_taps_new(s, a.n_inputs, a.n_outputs, aten_checked_product(s, a.n_outputs, n_taps[mode]));
    for (int64_t i = 0; i < a.n_outputs && kw_ok(s); i++) set_taps(&taps, &a, mode, i);
    return taps;
}

/* PyTorch disregards a given scale at some sizes. For NEAREST only one of its two CPU kernels does, which takes
 * small images and wide channels-last ones. */
static bool disregards_scale(const upsampler *u, const kw_tensor *x, kw_ints size, const axis *a) {
    if (u->mode == LINEAR) return a->n_outputs == a->n_inputs;
    if (u->mode != NEAREST || (a->n_outputs != a->n_inputs && a->n_outputs != 2 * a->n_inputs)) return false;
    bool is_wide = kw_suggested_format(x) != KW_CONTIGUOUS_FORMAT && x->sizes[1] > 3;
    return is_wide || (u->rank == 2 && size.at[0] + size.at[1] <= 128);
}

static bool check_image(kw_scope *s, const upsampler *u, const kw_tensor *x) {
    (void)KW_CHECK(s, x->dim == u->rank + 2, "the input must be %d-D, but is %s", u->rank + 2, kw_tensor_text(s, x));
    if (x->dtype != KW_UINT8 || (u->mode >= LINEAR && u->rank != 2)) aten_expect_float(s, x, "the input");
    return aten_expect_images(s, x, u->rank, true);
}

/* (self, output_size, align_corners unless nearest, a scale for each axis) */
static void upsample_with(kw_call *c, aten_resampler *resample) {
    kw_scope *s = kw_call_scope(c);
    const upsampler *u = c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_ints size = kw_arg_ints(c, 1);
    bool fits = size.n == u->rank;
    for (int64_t i = 0; i < size.n; i++) fits &= size.at[i] > 0;
    (void)KW_CHECK(s, fits, "output_size must be %d positive sizes, not %s", u->rank, kw_ints_text(s, size));
    if (!check_image(s, u, x)) return;

    bool blends = u->mode >= LINEAR;
    aten_taps taps[MAX_WINDOW_RANK];
    for (int i = 0, dim = -u->rank; dim < 0; i++, dim++) {
        axis a = {kw_size(s, x, dim), size.at[i], kw_arg_float(c, c->n_args + dim),
                  .align_corners = blends && kw_arg_bool(c, 2), .in_float64 = x->dtype == KW_FLOAT64};
        if (disregards_scale(u, x, size, &a)) a.given_scale = 0;
        taps[i] = taps_along(s, a, u->mode);
    }
    kw_tensor *y = blends ? aten_cast(s, x, kw_promote_types(x->dtype, KW_FLOAT32)) : x;
    if (!blends || x->dtype != KW_UINT8)
        return kw_return(c, aten_finish_like(s, aten_resample_image(s, taps, u->rank, y, resample), x));
    /* Bytes are rounded after each dimension, from the last. */
    for (int dim = -1; dim >= -u->rank; dim--) {
        kw_tensor *whole = kw_floor(s, plus(s, resample(s, &taps[u->rank + dim], y, dim), 0.5));
        y = kw_clamp_ex(s, whole, kw_int(0), kw_int(UINT8_MAX));
    }
    kw_return(c, aten_finish_like(s, y, x));
}

/* (grad_output, output_size, input_size, align_corners unless nearest, a scale for each axis) */
static void upsample_backward_with(kw_call *c, aten_resampler *resample) {
    kw_scope *s = kw_call_scope(c);
    const upsampler *u = c->data;
    kw_tensor *grad = ARG(0);
    kw_ints size = kw_arg_ints(c, 1), input = kw_arg_ints(c, 2);
    bool fits = input.n == u->rank + 2;
    for (int64_t i = 1; i < input.n; i++) fits &= input.at[i] > 0;
    aten_extents sizes;
    if (!KW_CHECK(s, fits, "input_size cannot be %s", kw_ints_text(s, input)) || !check_image(s, u, grad) ||
        !aten_expect_sizes(s, grad, "grad_output", aten_join(&sizes, (kw_ints){input.at, 2}, size)))
        return;
    aten_taps taps[MAX_WINDOW_RANK];
    for (int i = 0, dim = -u->rank; dim < 0; i++, dim++) {
        axis a = {input.at[input.n + dim], size.at[i], kw_arg_float(c, c->n_args + dim),
                  .align_corners = u->mode >= LINEAR && kw_arg_bool(c, 3), .in_float64 = grad->dtype == KW_FLOAT64};
        if (disregards_scale(u, grad, size, &a)) a.given_scale = 0;
        taps[i] = taps_along(s, a, u->mode);
        taps[i] = aten_transposed_taps(s, &taps[i]);
    }
    kw_return(c, aten_finish_like(s, aten_resample_image(s, taps, u->rank, aten_widen(s, grad), resample), grad));
}

RESAMPLING_RULES(upsample)
RESAMPLING_RULES(upsample_backward)

/* (input, output_size, align_corners unless nearest, scale_factors) */
static void upsample_by_size_or_scale(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const upsampler *u = c->data;
    kw_tensor *x = kw_arg_tensor(c, 0);
    int scales_at = c->n_args - 1;
    kw_floats scales = kw_arg_floats(c, scales_at);
    bool scaled = kw_arg_given(c, scales_at);
    (void)KW_CHECK(s, kw_arg_given(c, 1) != scaled, "give either output_size or scale_factors");
    (void)KW_CHECK(s, !scaled || scales.n == u->rank, "scale_factors must be %d numbers, not %s", u->rank,
                   kw_value_text(s, c->args[scales_at]));
    if (!check_image(s, u, x)) return;

    kw_value args[3 + MAX_WINDOW_RANK] = {c->args[0], c->args[1], c->args[2]};
    int64_t size[MAX_WINDOW_RANK];
    for (int i = 0; i < u->rank; i++) {
        args[scales_at + i] = scaled ? kw_float(scales.at[i]) : kw_none();
        if (scaled) kw_store_element(KW_INT64, &size[i], kw_float((double)x->sizes[2 + i] * scales.at[i]));
    }
    if (scaled) args[1] = kw_ints_value((kw_ints){size, u->rank});
    kw_value result;
    kw_dispatch(s, kw_op_named(s, u->name), args, scales_at + u->rank, &result, 1);
    kw_return(c, result.tensor);
}

#define UPSAMPLER(name, mode, rank)                                                                                    \
    RESAMPLING(name, upsample, &(const upsampler){"aten::" name, mode, rank}),                                         \
        RESAMPLING(name "_backward", upsample_backward, &(const upsampler){"aten::" name, mode, rank}),                \
        DECOMPOSED(name ".vec", upsample_by_size_or_scale, (&(const upsampler){"aten::" name, mode, rank}))

ATEN_RULES(UPSAMPLER("upsample_nearest1d", NEAREST, 1), UPSAMPLER("upsample_nearest2d", NEAREST, 2),
           UPSAMPLER("upsample_nearest3d", NEAREST, 3), UPSAMPLER("_upsample_nearest_exact1d", NEAREST_EXACT, 1),
           UPSAMPLER("_upsample_nearest_exact2d", NEAREST_EXACT, 2),
           UPSAMPLER("_upsample_nearest_exact3d", NEAREST_EXACT, 3), UPSAMPLER("upsample_linear1d", LINEAR, 1),
           UPSAMPLER("upsample_bilinear2d", LINEAR, 2), UPSAMPLER("upsample_trilinear3d", LINEAR, 3),
           UPSAMPLER("upsample_bicubic2d", CUBIC, 2), UPSAMPLER("_upsample_bilinear2d_aa", ANTIALIASED_LINEAR, 2),
           UPSAMPLER("_upsample_bicubic2d_aa", ANTIALIASED_CUBIC, 2), UPSAMPLER("_upsample_lanczos2d_aa", LANCZOS, 2));
