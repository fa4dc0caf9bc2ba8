/* A convolution is the product of the weights, [features, taps], with the image's windows, [taps, places], where a tap
 * is a channel at one place in the kernel. That second matrix is never made whole: the product asks for its rows. */
#include "products/sgemm.h"
#include "simd.h"
#include "window.h"

typedef struct convolution {
    window_axis axes[WINDOW_RANK];
    const kw_tensor *out; /* Contiguous or channels-last. */
    const kw_tensor *image;
    const float *weight, *bias;
    int64_t groups, n_features, n_taps, n_places; /* Of one group of one sample. */
    bool is_pointwise;                            /* The image is its own windows. */
    int64_t *tap_offsets;                         /* Where in a group's channels each tap's first window has it. */
} convolution;

/* The stride of the image along an axis. */
static int64_t image_stride(const convolution *v, int axis) {
    int back = WINDOW_RANK - axis;
    return back <= v->image->dim - 2 ? cpu_stride_back(v->image, back) : 0;
}

ALWAYS_INLINE void copy_run(float *to, const float *from, int64_t step, int64_t n) {
    if (step == 1) {
        for (int64_t i = 0; i < n; i += LANES) vec_store_first(to + i, n - i, vec_load_first(from + i, n - i, 0));
    } else if (step == 2) {
        for (int64_t i = 0; i < n; i++) to[i] = from[2 * i];
    } else {
        for (int64_t i = 0; i < n; i++) to[i] = from[step * i];
    }
}

static void read_tap(const cpu_product *product, int64_t tap, int64_t place, int64_t n, float *to) {
    const convolution *v = product->b_context;
    const float *first = product->b.at + v->tap_offsets[tap];
    int64_t steps[WINDOW_RANK], width = v->axes[2].count, height = v->axes[1].count;
    for (int i = 0; i < WINDOW_RANK; i++) steps[i] = v->axes[i].stride * image_stride(v, i);
    int64_t x = place % width, y = place / width % height, z = place / width / height;
    for (; n > 0; x = 0) {
        int64_t run = cpu_min(n, width - x);
        copy_run(to, first + z * steps[0] + y * steps[1] + x * steps[2], steps[2], run);
        to += run;
        n -= run;
        if (++y < height) continue;
        y = 0;
        z++;
    }
}

/* A contiguous or channels-last tensor as [channels, places], from one channel of one sample on. */
static cpu_matrix channels_of(const kw_tensor *t, int64_t sample, int64_t channel) {
    int64_t sample_size = t->numel / t->sizes[0];
    cpu_matrix m = {(float *)kw_data(t) + sample * sample_size, sample_size / t->sizes[1], 1};
    if (!kw_is_contiguous(t)) m = (cpu_matrix){m.at, 1, t->sizes[1]};
    return cpu_submatrix(m, channel, 0);
}

static cpu_product describe_group(const void *context, int64_t index) {
    const convolution *v = context;
    int64_t sample = index / v->groups, group = index % v->groups, feature = group * v->n_features;
    return (cpu_product){.m = v->n_features,
                         .n = v->n_places,
                         .k = v->n_taps,
                         .out = channels_of(v->out, sample, feature),
                         .a = {(float *)v->weight + feature * v->n_taps, v->n_taps, 1},
                         .b = channels_of(v->image, sample, group * (v->image->sizes[1] / v->groups)),
                         .addend = cpu_submatrix((cpu_matrix){(float *)v->bias, 1, 0}, feature, 0),
                         .read_b = v->is_pointwise ? NULL : read_tap,
                         .b_context = v};
}

/* A contiguous float32 copy with the padding in place, so that reading a window needs no tests. */
static const kw_tensor *padded(kw_scope *s, const convolution *v, const kw_tensor *x) {
    int64_t sizes[2 + WINDOW_RANK] = {x->sizes[0], x->sizes[1]}, offset = 0;
    for (int d = 2; d < x->dim; d++) {
        int64_t padding = v->axes[WINDOW_RANK - x->dim + d].padding;
        sizes[d] = x->sizes[d] + 2 * padding;
        offset = offset * sizes[d] + padding;
    }
    if (offset == 0) return cpu_contiguous(s, x, KW_FLOAT32);
    kw_tensor *image = kw_tensor_new(s, x->device, KW_FLOAT32, (kw_ints){sizes, x->dim}, NULL);
    if (!kw_ok(s)) return image;
    memset(kw_data(image), 0, image->numel * sizeof(float));
    cpu_assign(s, kw_tensor_view(s, image, KW_FLOAT32, kw_sizes(x), image->strides, offset), x);
    return image;
}

static void find_taps(kw_scope *s, convolution *v) {
    v->tap_offsets = kw_alloc(s, v->n_taps, sizeof(int64_t));
    if (!kw_ok(s)) return;
    int64_t n = 1;
    for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        int64_t step = v->axes[i].dilation * image_stride(v, i), inner = n;
        for (; n < inner * v->axes[i].kernel; n++) v->tap_offsets[n] = v->tap_offsets[n - inner] + step;
    }
    for (int64_t kernel = n; n < v->n_taps; n++) v->tap_offsets[n] = v->tap_offsets[n - kernel] + v->image->strides[1];
}

static bool is_pointwise(const convolution *v, const kw_tensor *x) {
    for (int i = 0; i < WINDOW_RANK; i++) {
        if (v->axes[i].kernel != 1 || v->axes[i].stride != 1 || v->axes[i].padding != 0) return false;
    }
    return x->dtype == KW_FLOAT32 && (kw_is_contiguous(x) || kw_is_contiguous_in(x, KW_CHANNELS_LAST));
}

static void convolve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1);
    bool is_transposed = kw_arg_bool(c, 6);
    if (!cpu_accept(c, cpu_is_fusable(x) && cpu_is_fusable(weight) && !is_transposed)) return;
    const kw_tensor *out = kw_result(c, 0);
    convolution v = {.out = cpu_target(s, out, KW_FLOAT32, true), .groups = kw_arg_int(c, 8)};
    window_lists lists = {kw_sizes(weight), kw_arg_ints(c, 3), kw_arg_ints(c, 4), kw_arg_ints(c, 5)};
    read_window(v.axes, x->dim - 2, x, out, lists);
    v.n_features = weight->sizes[0] / v.groups;
    v.n_taps = weight->numel / weight->sizes[0];
    v.n_places = out->numel / (out->sizes[0] * out->sizes[1]);
    v.weight = cpu_floats(s, weight);
    v.bias = cpu_floats(s, kw_arg_tensor(c, 2));
    v.is_pointwise = is_pointwise(&v, x);
    v.image = v.is_pointwise ? x : padded(s, &v, x);
    if (!v.is_pointwise) find_taps(s, &v);
    if (kw_ok(s)) cpu_sgemm_batch(s, x->sizes[0] * v.groups, describe_group, &v);
    cpu_assign(s, out, v.out);
}

CPU_KERNELS({"aten::convolution", convolve});
