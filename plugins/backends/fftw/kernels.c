/* The CPU's Fourier transforms by FFTW, one dimension at a time. Each thread copies a few signals to a buffer, so one
 * plan serves any strides, and the results do not depend on the threads. Without the libraries, the calls are declined.
 */
#include "plans.h"

#include <keyway/cpu.h>
#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <math.h>
#include <string.h>

enum { MOST_SIGNALS = 16, BUFFER_POINTS = 4096, POINTS_A_THREAD = 8192 };

typedef struct pass {
    fft_shape shape;
    const fft_plan *plan;
    const kw_tensor *sides[2]; /* The input and the output, which may be one. */
    int64_t dim, n_signals, n_groups, n_threads;
    double scale;
    char *buffers;
    int64_t buffer_bytes;
} pass;

static char *signal_at(const pass *p, bool is_output, int64_t number) {
    const kw_tensor *t = p->sides[is_output];
    int64_t offset = 0;
    for (int64_t d = t->dim - 1; d >= 0 && number > 0; d--) {
        if (d == p->dim) continue;
        offset += number % t->sizes[d] * t->strides[d];
        number /= t->sizes[d];
    }
    return (char *)kw_data(t) + offset * fft_element_size(p->shape, is_output);
}

static inline __attribute__((always_inline)) void copy_spaced(char *to, int64_t to_step, const char *from,
                                                              int64_t from_step, int64_t n, size_t size) {
    for (int64_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, size);
}

static void copy_signal(const pass *p, bool is_output, int64_t number, char *buffered) {
    int64_t size = fft_element_size(p->shape, is_output), n = fft_length(p->shape, is_output);
    int64_t step = p->sides[is_output]->strides[p->dim] * size, to_step = is_output ? step : size,
            from_step = is_output ? size : step;
    char *own = signal_at(p, is_output, number), *to = is_output ? own : buffered, *from = is_output ? buffered : own;
    if (step == size) return (void)memcpy(to, from, n * size);
    if (size == 4) copy_spaced(to, to_step, from, from_step, n, 4);
    if (size == 8) copy_spaced(to, to_step, from, from_step, n, 8);
    if (size == 16) copy_spaced(to, to_step, from, from_step, n, 16);
}

/* The buffer is a whole number of lines. */
static void scale_buffer(const pass *p, void *buffer) {
    typedef float floats __attribute__((vector_size(16)));
    typedef double doubles __attribute__((vector_size(16)));
    int64_t n = (p->shape.n_signals * fft_length(p->shape, true) * fft_element_size(p->shape, true) + 15) / 16;
    double scale = p->scale;
    for (int64_t i = 0; i < n && !p->shape.is_double; i++) ((floats *)buffer)[i] *= (float)scale;
    for (int64_t i = 0; i < n && p->shape.is_double; i++) ((doubles *)buffer)[i] *= scale;
}

/* An item is a thread's share of the groups. The last group may be short, and is then filled with zeros. */
static void transform_shares(void *context, int64_t begin, int64_t end) {
    const pass *p = context;
    char *input = p->buffers + 2 * begin * p->buffer_bytes, *output = input + p->buffer_bytes;
    int64_t in_bytes = fft_length(p->shape, false) * fft_element_size(p->shape, false);
    int64_t out_bytes = fft_length(p->shape, true) * fft_element_size(p->shape, true);
    for (int64_t group = p->n_groups * begin / p->n_threads; group < p->n_groups * end / p->n_threads; group++) {
        int64_t first = group * p->shape.n_signals,
                n = p->n_signals - first < p->shape.n_signals ? p->n_signals - first : p->shape.n_signals;
        for (int64_t i = 0; i < n; i++) copy_signal(p, false, first + i, input + i * in_bytes);
        memset(input + n * in_bytes, 0, (p->shape.n_signals - n) * in_bytes);
        fft_execute(p->plan, input, output);
        if (p->scale != 1) scale_buffer(p, output);
        for (int64_t i = 0; i < n; i++) copy_signal(p, true, first + i, output + i * out_bytes);
    }
}

/* `n` is the length of the signal, which for a real one is not that of its spectrum. */
static void transform(kw_scope *s, fft_kind kind, const kw_tensor *out, const kw_tensor *x, int64_t dim, int64_t n,
                      double scale) {
    if (!kw_ok(s)) return;
    pass p = {{kind, kw_real_dtype(x->dtype) == KW_FLOAT64, (int32_t)n, MOST_SIGNALS},
              .sides = {x, out},
              dim,
              x->numel / x->sizes[dim],
              .scale = scale};
    while (p.shape.n_signals > 1 && (p.shape.n_signals * n > BUFFER_POINTS || p.shape.n_signals >= 2 * p.n_signals))
        p.shape.n_signals /= 2;
    p.plan = fft_plan_for(s, p.shape);
    p.n_groups = (p.n_signals + p.shape.n_signals - 1) / p.shape.n_signals;
    p.n_threads = p.n_signals * n < 2L * POINTS_A_THREAD ? 1
                  : kw_cpu_threads(s) < p.n_groups       ? kw_cpu_threads(s)
                                                         : p.n_groups;
    p.buffer_bytes = (p.shape.n_signals * n * (p.shape.is_double ? 16 : 8) / FFT_ALIGNMENT + 1) * FFT_ALIGNMENT;
    kw_storage *memory = kw_storage_new(s, x->device, 2 * p.n_threads * p.buffer_bytes + FFT_ALIGNMENT);
    if (!kw_ok(s)) return;
    p.buffers = (char *)memory->memory + -(uintptr_t)memory->memory % FFT_ALIGNMENT;
    kw_parallel_for(s, p.n_threads, 1, transform_shares, &p);
}

/* The operators start with (self, dim, normalization). Gives the factor for a signal with the sizes of `signal`. */
static double scale_for(const kw_call *c, const kw_tensor *signal) {
    double n = 1;
    for (uint32_t i = 0; i < c->args[1].n; i++) n *= (double)signal->sizes[c->args[1].ints[i]];
    return pow(n, -0.5 * (double)kw_arg_int(c, 2));
}

static bool takes(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (x->numel > 0 && x->numel < INT32_MAX / 2 && fft_is_available()) return kw_allocate_results(c);
    kw_decline(c);
    return false;
}

/* Along the first `n` of the call's dimensions. Gives `out`, or `x` if there are none. */
static const kw_tensor *transform_complex(kw_call *c, fft_kind kind, const kw_tensor *out, const kw_tensor *x,
                                          int64_t n, double scale) {
    for (int64_t i = n - 1; i >= 0; i--, x = out) {
        int64_t dim = c->args[1].ints[i];
        transform(kw_call_scope(c), kind, out, x, dim, x->sizes[dim], i == 0 ? scale : 1);
    }
    return x;
}

static void complex_to_complex(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (takes(c))
        transform_complex(c, kw_arg_bool(c, 3) ? FFT_FORWARD : FFT_INVERSE, kw_result(c, 0), x, c->args[1].n,
                          scale_for(c, x));
}

static void real_to_complex(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (!takes(c)) return;
    const kw_tensor *out = kw_result(c, 0);
    int64_t n_others = c->args[1].n - 1, last = c->args[1].ints[n_others];
    kw_below_layers(s);
    bool is_halved = kw_arg_bool(c, 3);
    transform(s, is_halved ? FFT_FROM_REAL : FFT_FORWARD, out, is_halved ? x : kw_to(s, x, out->dtype), last,
              x->sizes[last], scale_for(c, x));
    transform_complex(c, FFT_FORWARD, out, out, n_others, 1);
}

static void complex_to_real(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!takes(c)) return;
    const kw_tensor *out = kw_result(c, 0);
    int64_t n_others = c->args[1].n - 1, last = c->args[1].ints[n_others];
    if (n_others > 0)
        x = transform_complex(c, FFT_INVERSE, kw_tensor_new(s, x->device, x->dtype, kw_sizes(x), NULL), x, n_others, 1);
    transform(s, FFT_TO_REAL, out, x, last, out->sizes[last], scale_for(c, out));
}

static void init(kw_scope *s) {
    static const struct {
        const char *op;
        kw_kernel kernel;
    } rows[] = {{"aten::_fft_c2c", complex_to_complex},
                {"aten::_fft_r2c", real_to_complex},
                {"aten::_fft_c2r", complex_to_real}};
    for (int64_t i = 0; i < KW_COUNT(rows); i++)
        kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), rows[i].op, kw_host_device().key, rows[i].kernel,
                                         .overrides = ""});
}

KW_PLUGIN(.name = "fftw", .init = init);
