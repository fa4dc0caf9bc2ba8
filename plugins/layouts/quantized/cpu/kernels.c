/* The CPU's fused integer operators. They decline what they have no loop for, and what is wrong with its sizes, which
 * the decomposition then reports. */
#include "quantized.h"
#include "tiles.h"

#include <keyway/cpu.h>
#include <math.h>

/* 32 bits hold the sum of this many products of bytes. */
enum { MAX_DEPTH = INT32_MAX / (UINT8_MAX * -INT8_MIN), GRAIN_BYTES = 1 << 15 };

static const void *data_as(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    return t ? kw_data(kw_to_host(s, kw_to(s, t, dtype))) : NULL;
}

static bool is_all_zero(kw_scope *s, kw_tensor *t) {
    return !t || !kw_item(s, kw_any(s, t)).i;
}

static bool read_window(const kw_call *c, convolution *v) {
    const kw_tensor *x = kw_arg_tensor(c, ARG_INPUT), *weight = kw_arg_tensor(c, ARG_WEIGHT);
    kw_ints stride = kw_arg_ints(c, ARG_STRIDE), padding = kw_arg_ints(c, ARG_PADDING);
    kw_ints dilation = kw_arg_ints(c, ARG_DILATION);
    v->groups = kw_arg_int(c, ARG_GROUPS);
    v->channels = weight->sizes[1];
    if (x->dim != 4 || x->numel == 0 || weight->numel == 0 || stride.n != 2 || padding.n != 2 || dilation.n != 2 ||
        v->groups < 1 || v->groups > x->sizes[1] || weight->sizes[0] % v->groups != 0 ||
        x->sizes[1] != v->channels * v->groups) {
        return false;
    }
    for (int d = 0; d < 2; d++) {
        v->size[d] = x->sizes[d + 2];
        v->kernel[d] = weight->sizes[d + 2];
        v->stride[d] = stride.at[d];
        v->padding[d] = padding.at[d];
        v->dilation[d] = dilation.at[d];
        bool is_small = (uint64_t)(v->stride[d] | v->padding[d] | v->dilation[d]) <= INT16_MAX;
        if (!is_small || v->stride[d] == 0 || v->dilation[d] == 0) return false;
        int64_t room = v->size[d] + 2 * v->padding[d] - v->dilation[d] * (v->kernel[d] - 1) - 1;
        if (room < 0) return false;
        v->out_size[d] = room / v->stride[d] + 1;
    }
    int64_t depth = weight->numel / weight->sizes[0];
    v->filters = weight->sizes[0] / v->groups;
    v->quads = (depth + QUAD - 1) / QUAD;
    v->pixels = v->out_size[0] * v->out_size[1];
    v->n_panels = (v->pixels + LANES - 1) / LANES;
    return depth <= MAX_DEPTH && v->size[0] * v->size[1] <= INT32_MAX;
}

static void read_numbers(kw_call *c, convolution *v) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_flatten_ex(s, kw_arg_tensor(c, ARG_WEIGHT), 1, -1), *addend = kw_arg_tensor(c, ARG_ADDEND);
    int64_t missing = v->quads * QUAD - weight->sizes[1];
    if (missing > 0) weight = kw_constant_pad_nd(s, weight, KW_INTS(0, missing));
    v->weight = data_as(s, weight, KW_INT8);
    v->weight_scales = data_as(s, kw_arg_tensor(c, ARG_WEIGHT_SCALES), KW_FLOAT32);
    v->bias = data_as(s, kw_arg_tensor(c, ARG_BIAS), KW_FLOAT32);
    v->flip = kw_arg_tensor(c, ARG_INPUT)->dtype == KW_INT8 ? 0x80 : 0;
    v->zero_point = (int32_t)kw_arg_int(c, ARG_INPUT_ZERO_POINT) + v->flip;
    v->input_scale = (float)kw_arg_float(c, ARG_INPUT_SCALE);
    v->addend_is_float = addend && addend->dtype != kw_arg_tensor(c, ARG_INPUT)->dtype;
    v->addend = addend ? data_as(s, addend, v->addend_is_float ? KW_FLOAT32 : addend->dtype) : NULL;
    v->addend_scale = (float)kw_arg_float(c, ARG_ADDEND_SCALE);
    v->addend_zero_point = (float)(kw_arg_int(c, ARG_ADDEND_ZERO_POINT) + (v->addend_is_float ? 0 : v->flip));
    v->floor = kw_arg_bool(c, ARG_RELU) ? 0 : -INFINITY;
    v->inverse_scale = kw_arg_given(c, ARG_OUTPUT_SCALE) ? 1 / (float)kw_arg_float(c, ARG_OUTPUT_SCALE) : 0;
    v->out_zero_point = (float)(kw_arg_int(c, ARG_OUTPUT_ZERO_POINT) + v->flip);
}

static void convolve_images(kw_scope *s, convolution *v, kw_tensor *x, kw_tensor *out) {
    int64_t n_filters = out->sizes[1], n_panels = v->groups * v->n_panels, panel_bytes = v->quads * QUAD * LANES;
    v->input = data_as(s, x, x->dtype);
    v->weight_sums = kw_alloc(s, n_filters, sizeof *v->weight_sums);
    v->panels = kw_data(kw_tensor_new(s, x->device, KW_UINT8, KW_INTS(n_panels, panel_bytes), NULL));
    v->out = kw_data(out);
    const tile_tasks *tasks = choose_tile_tasks(s);
    if (v->zero_point) kw_parallel_for(s, n_filters, GRAIN_BYTES / (v->quads * QUAD) + 1, tasks->sum_weights, v);
    int64_t grain = GRAIN_BYTES / panel_bytes + 1, image_elements = n_filters * v->pixels;
    for (int64_t image = 0; image < x->sizes[0] && kw_ok(s); image++) {
        kw_parallel_for(s, n_panels, grain, tasks->pack, v);
        kw_parallel_for(s, n_panels * filter_blocks(v), grain, tasks->multiply, v);
        v->input += x->numel / x->sizes[0];
        v->out = (char *)v->out + image_elements * kw_dtype_size(out->dtype);
        if (v->addend) v->addend = (const char *)v->addend + image_elements * (v->addend_is_float ? sizeof(float) : 1);
    }
}

static void conv2d(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_product(c)) return;
    kw_tensor *x = kw_arg_tensor(c, ARG_INPUT), *weight = kw_arg_tensor(c, ARG_WEIGHT);
    convolution v = {0};
    if (weight->dtype != KW_INT8 || !read_window(c, &v) || !is_all_zero(s, kw_arg_tensor(c, ARG_WEIGHT_ZERO_POINTS))) {
        return kw_decline(c);
    }
    kw_ints sizes = KW_INTS(x->sizes[0], weight->sizes[0], v.out_size[0], v.out_size[1]);
    const kw_tensor *addend = kw_arg_tensor(c, ARG_ADDEND);
    if (addend && !kw_same_ints(kw_sizes(addend), sizes)) return kw_decline(c);
    read_numbers(c, &v);
    kw_tensor *out = kw_tensor_new(s, x->device, v.inverse_scale == 0 ? KW_FLOAT32 : x->dtype, sizes, NULL);
    if (kw_ok(s)) convolve_images(s, &v, x, out);
    kw_return(c, out);
}

/* A linear layer is a 1 by 1 convolution over an image with a pixel for each row. */
static void linear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_product(c)) return;
    kw_tensor *x = kw_arg_tensor(c, ARG_INPUT), *weight = kw_arg_tensor(c, ARG_WEIGHT);
    int64_t filters = weight->sizes[0], depth = weight->sizes[1];
    if (x->dim == 0 || x->numel == 0 || filters == 0 || x->sizes[x->dim - 1] != depth || kw_arg_given(c, ARG_ADDEND)) {
        return kw_decline(c);
    }
    kw_tensor *columns = kw_t(s, kw_reshape(s, x, KW_INTS(-1, depth)));
    kw_tensor *image = kw_reshape(s, columns, KW_INTS(1, depth, 1, -1));
    kw_tensor *kernels = kw_reshape(s, weight, KW_INTS(filters, depth, 1, 1));
    kw_tensor *y = kw_int8_conv2d(
        s, image, kw_arg_float(c, ARG_INPUT_SCALE), kw_arg_int(c, ARG_INPUT_ZERO_POINT), kernels,
        kw_arg_tensor(c, ARG_WEIGHT_SCALES), kw_arg_tensor(c, ARG_WEIGHT_ZERO_POINTS), kw_arg_tensor(c, ARG_BIAS), NULL,
        1, 0, kw_arg_bool(c, ARG_RELU), c->args[ARG_OUTPUT_SCALE], kw_arg_int(c, ARG_OUTPUT_ZERO_POINT));
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < x->dim; d++) sizes[d] = d < x->dim - 1 ? x->sizes[d] : filters;
    kw_tensor *rows = kw_t(s, kw_view(s, y, KW_INTS(filters, -1)));
    kw_return(c, kw_view(s, kw_contiguous(s, rows), (kw_ints){sizes, x->dim}));
}

/* With more rows than this, widening blocks of the weight for the float product is faster. */
enum { MAX_DIRECT_ROWS = 4 };

typedef struct scaled_product {
    const float *x, *scales;
    const int8_t *weight;
    float *out;
    int64_t rows, depth, filters;
} scaled_product;

#if defined __x86_64__ && !defined __SANITIZE_THREAD__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
multiply_filters(void *context, int64_t begin, int64_t end) {
    scaled_product p = *(scaled_product *)context;
    for (int64_t filter = begin; filter < end; filter++) {
        for (int64_t row = 0; row < p.rows; row++) {
            const int8_t *weight = p.weight + filter * p.depth;
            const float *x = p.x + row * p.depth;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t k = 0; k < p.depth; k++) sum += x[k] * (float)weight[k];
            p.out[row * p.filters + filter] = sum * p.scales[filter];
        }
    }
}

static void weight_int8pack_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1);
    if (!check_row_scaled(s, weight, kw_arg_tensor(c, 2))) return;
    if (x->dtype != KW_FLOAT32 || x->dim != 2 || x->sizes[0] > MAX_DIRECT_ROWS || x->sizes[1] != weight->sizes[1]) {
        return kw_decline(c);
    }
    scaled_product p = {.rows = x->sizes[0], .depth = x->sizes[1], .filters = weight->sizes[0]};
    kw_tensor *out = kw_tensor_new(s, x->device, KW_FLOAT32, KW_INTS(p.rows, p.filters), NULL);
    p.out = kw_data(out);
    p.x = data_as(s, x, KW_FLOAT32);
    p.weight = data_as(s, weight, KW_INT8);
    p.scales = data_as(s, kw_arg_tensor(c, 2), KW_FLOAT32);
    kw_parallel_for(s, p.filters, GRAIN_BYTES / (x->numel + 1) + 1, multiply_filters, &p);
    kw_return(c, out);
}

const quantized_row cpu_rows[] = {
    {"int8::conv2d", conv2d, "CPU"},
    {"int8::linear", linear, "CPU"},
    {"aten::_weight_int8pack_mm", weight_int8pack_mm, "CPU"},
    {NULL},
};
