/* Factories whose numbers the host works out from the sizes alone. */
#include "brief.h"

/* An empty tensor by the last four arguments, which are the usual options. It checks them, and holds what they mean. */
static kw_tensor *example(kw_call *c, kw_dtype usual) {
    int at = c->n_args - 4;
    return kw_empty_ex(kw_call_scope(c), KW_INTS(0), kw_arg_given(c, at) ? kw_arg_dtype(c, at) : usual,
                       kw_arg_layout(c, at + 1), kw_call_device(c), c->args[at + 3], KW_NO_FORMAT);
}

/* A window's height at each `place`, which runs from 0 to 1. */
typedef kw_tensor *window_shape(kw_call *c, kw_tensor *place);

static double number_or(const kw_call *c, const char *name, double otherwise) {
    return aten_arg(c, name).tag ? kw_as_float(aten_arg(c, name)) : otherwise;
}

/* The sum of weights[k] cos(2 pi k place), for three of them. */
static kw_tensor *cosine_sum(kw_scope *s, kw_tensor *place, const double *weights) {
    kw_tensor *first = kw_cos(s, scaled(s, place, 2 * M_PI)), *second = kw_cos(s, scaled(s, place, 4 * M_PI));
    return plus(s, kw_add_ex(s, scaled(s, first, weights[1]), second, kw_float(weights[2])), weights[0]);
}

static kw_tensor *hann(kw_call *c, kw_tensor *place) {
    return cosine_sum(kw_call_scope(c), place, (double[]){0.5, -0.5, 0});
}

static kw_tensor *hamming(kw_call *c, kw_tensor *place) {
    return cosine_sum(kw_call_scope(c), place, (double[]){number_or(c, "alpha", 0.54), -number_or(c, "beta", 0.46), 0});
}

static kw_tensor *blackman(kw_call *c, kw_tensor *place) {
    return cosine_sum(kw_call_scope(c), place, (double[]){0.42, -0.5, 0.08});
}

static kw_tensor *from_centre(kw_scope *s, kw_tensor *place) {
    return plus(s, scaled(s, place, 2), -1);
}

static kw_tensor *bartlett(kw_call *c, kw_tensor *place) {
    kw_scope *s = kw_call_scope(c);
    return one_minus(s, kw_abs(s, from_centre(s, place)));
}

static kw_tensor *kaiser(kw_call *c, kw_tensor *place) {
    kw_scope *s = kw_call_scope(c);
    double beta = number_or(c, "beta", 12);
    kw_tensor *heights = kw_i0(s, scaled(s, kw_sqrt(s, one_minus(s, squared(s, from_centre(s, place)))), beta));
    return kw_div(s, heights, kw_i0(s, kw_new_full(s, place, KW_NO_INTS, kw_float(beta))));
}

/* `n` numbers in float64 on the host: first, first + step, and so on. */
static kw_tensor *host_steps(kw_scope *s, int64_t n, double first, double step) {
    kw_tensor *counting = kw_arange_ex(s, kw_int(n), KW_FLOAT64, KW_NO_LAYOUT, kw_host_device(), kw_none());
    return plus(s, scaled(s, counting, step), first);
}

static void return_table(kw_call *c, kw_tensor *table, const kw_tensor *like) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, aten_moved(s, aten_cast(s, table, like->dtype), like, like->dtype));
}

/* The overloads without `periodic` are periodic. */
static void window(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 0);
    kw_tensor *like = example(c, KW_NO_DTYPE);
    (void)KW_CHECK(s, n >= 0, "window_length must not be negative, but is %" PRId64, n);
    if (!aten_expect_float(s, like, "a window") || !kw_ok(s)) return;
    if (n <= 1) return kw_return(c, kw_new_ones(s, like, KW_INTS(n)));
    bool is_periodic = c->args[1].tag != KW_TAG_BOOL || kw_arg_bool(c, 1);
    kw_tensor *places = kw_div_scalar(s, host_steps(s, n, 0, 1), kw_int(is_periodic ? n : n - 1));
    return_table(c, (*(window_shape *const *)c->data)(c, places), like);
}

/* (n, d). The bins from n / 2 up are the negative frequencies, which a real signal does without. */
static void frequencies(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 0), n_negative = n / 2;
    bool is_real = c->data;
    kw_tensor *bins = is_real ? host_steps(s, n / 2 + 1, 0, 1)
                              : kw_roll(s, host_steps(s, n, (double)-n_negative, 1), KW_INTS(-n_negative));
    return_table(c, scaled(s, bins, 1 / ((double)n * kw_arg_float(c, 1))), example(c, KW_NO_DTYPE));
}

/* Unlike arange, it has its end. */
static void closed_range(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double start = kw_arg_float(c, 0), step = number_or(c, "step", 1),
           n = floor((kw_arg_float(c, 1) - start) / step) + 1;
    if (KW_CHECK(s, n >= 1 && n < 0x1p62, "steps of %g do not lead from %g to %g", step, start, kw_arg_float(c, 1)))
        return_table(c, host_steps(s, (int64_t)n, start, step), example(c, KW_NO_DTYPE));
}

static kw_value end_of_range(kw_call *c, int i) {
    kw_scope *s = kw_call_scope(c);
    if (kw_is_number(c->args[i])) return c->args[i];
    return aten_expect_rank(s, ARG(i), "each end", 0, 0) ? kw_item(s, ARG(i)) : kw_int(0);
}

/* (start, end, steps, perhaps base), where an end may be a tensor. */
static void spaced(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value start = end_of_range(c, 0), end = end_of_range(c, 1), base = aten_arg(c, "base");
    kw_dtype least = start.tag == KW_TAG_COMPLEX || end.tag == KW_TAG_COMPLEX ? KW_COMPLEX64 : KW_NO_DTYPE;
    kw_tensor *like = example(c, kw_promote_types(kw_default_dtype(), least));
    int64_t n = kw_arg_int(c, 2);
    if (!base.tag)
        return kw_return(c, kw_linspace_ex(s, start, end, n, like->dtype, KW_NO_LAYOUT, like->device, kw_none()));
    (void)KW_CHECK(s, least == KW_NO_DTYPE || is_complex(like->dtype), "%s cannot hold complex numbers",
                   kw_dtype_name(like->dtype));
    if (!kw_is_inexact(like->dtype))
        start = kw_float(trunc(kw_as_float(start))), end = kw_float(trunc(kw_as_float(end)));
    kw_tensor *exponents = kw_linspace_ex(s, start, end, n, kw_promote_types(KW_FLOAT64, least), KW_NO_LAYOUT,
                                          kw_host_device(), kw_none());
    return_table(c, kw_pow_scalar(s, base, exponents), like);
}

/* Counts the triangle's elements, and lists them if `rows` and `columns` are given. */
static int64_t list_triangle(const kw_call *c, int64_t *rows, int64_t *columns) {
    bool is_lower = *(const bool *)c->data;
    int64_t height = kw_arg_int(c, 0), width = kw_arg_int(c, 1), n = 0;
    for (int64_t row = 0; row < height && width > 0; row++) {
        double edge = (double)row + (double)kw_arg_int(c, 2) + is_lower; /* A double cannot overflow. */
        int64_t split = (int64_t)fmin(fmax(edge, 0), (double)width);
        int64_t first = is_lower ? 0 : split, count = is_lower ? split : width - split;
        for (int64_t i = 0; rows && i < count; i++) {
            rows[n + i] = row;
            columns[n + i] = first + i;
        }
        n += count;
    }
    return n;
}

static void triangle_indices(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t height = kw_arg_int(c, 0), width = kw_arg_int(c, 1);
    kw_tensor *like = example(c, KW_INT64);
    (void)KW_CHECK(s, like->dtype == KW_INT64 || like->dtype == KW_INT32, "indices are int32 or int64, not %s",
                   kw_dtype_name(like->dtype));
    (void)KW_CHECK(s, height >= 0 && width >= 0 && height <= INT32_MAX && width <= INT32_MAX,
                   "row and col must be from 0 to 2^31 - 1, not %" PRId64 " and %" PRId64, height, width);
    if (!kw_ok(s)) return;
    int64_t n = list_triangle(c, NULL, NULL);
    int64_t *indices = kw_alloc(s, n, 2 * sizeof *indices);
    if (indices) list_triangle(c, indices, indices + n);
    kw_return(c, aten_table(s, like, indices, KW_INT64, like->dtype, KW_INTS(2, n)));
}

#define WINDOW(name, shape) DECOMPOSED(name, window, &(window_shape *const){shape})

ATEN_RULES(WINDOW("hann_window", hann), WINDOW("hann_window.periodic", hann), WINDOW("hamming_window", hamming),
           WINDOW("hamming_window.periodic", hamming), WINDOW("hamming_window.periodic_alpha", hamming),
           WINDOW("hamming_window.periodic_alpha_beta", hamming), WINDOW("blackman_window", blackman),
           WINDOW("blackman_window.periodic", blackman), WINDOW("bartlett_window", bartlett),
           WINDOW("bartlett_window.periodic", bartlett), WINDOW("kaiser_window", kaiser),
           WINDOW("kaiser_window.periodic", kaiser), WINDOW("kaiser_window.beta", kaiser),
           DECOMPOSED("fft_fftfreq", frequencies), DECOMPOSED("fft_rfftfreq", frequencies, &(const bool){true}),
           DECOMPOSED("range", closed_range), DECOMPOSED("range.step", closed_range),
           DECOMPOSED("linspace.Tensor_Tensor", spaced), DECOMPOSED("linspace.Tensor_Scalar", spaced),
           DECOMPOSED("linspace.Scalar_Tensor", spaced), DECOMPOSED("logspace", spaced),
           DECOMPOSED("logspace.Tensor_Tensor", spaced), DECOMPOSED("logspace.Tensor_Scalar", spaced),
           DECOMPOSED("logspace.Scalar_Tensor", spaced),
           DECOMPOSED("tril_indices", triangle_indices, &(const bool){true}),
           DECOMPOSED("triu_indices", triangle_indices, &(const bool){false}));
