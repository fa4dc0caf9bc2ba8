/* Arithmetic on quantized values. Products of integers are summed in 64 bits, which 8-bit operands cannot overflow. */
#include "quantized.h"

/* A block of a weight that is widened at a time has about this many elements. */
enum { BLOCK_ELEMENTS = 1 << 20 };

static bool is_byte(const kw_tensor *t) {
    return t->dtype == KW_INT8 || t->dtype == KW_UINT8;
}

static bool check_per_row(kw_scope *s, const kw_tensor *vector, const kw_tensor *weight, const char *what) {
    return KW_CHECK(s, !vector || (vector->dim == 1 && vector->numel == weight->sizes[0]),
                    "%s must have an item for each row of the weight %s, but is %s", what, kw_tensor_text(s, weight),
                    kw_tensor_text(s, vector));
}

bool check_product(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, ARG_INPUT), *weight = kw_arg_tensor(c, ARG_WEIGHT);
    int rank = c->n_args == N_CONV_ARGS ? 4 : 2;
    if (!KW_CHECK(s, is_byte(x) && is_byte(weight) && weight->dim == rank,
                  "it takes 8-bit integers and a weight of %d dimensions, not %s and %s", rank, kw_tensor_text(s, x),
                  kw_tensor_text(s, weight))) {
        return false;
    }
    check_scale(s, kw_arg_float(c, ARG_INPUT_SCALE));
    check_zero_point(s, kw_arg_float(c, ARG_INPUT_ZERO_POINT), x->dtype);
    if (kw_arg_given(c, ARG_OUTPUT_SCALE)) check_scale(s, kw_arg_float(c, ARG_OUTPUT_SCALE));
    check_zero_point(s, kw_arg_float(c, ARG_OUTPUT_ZERO_POINT), x->dtype);
    check_per_row(s, kw_arg_tensor(c, ARG_WEIGHT_SCALES), weight, "weight_scales");
    check_per_row(s, kw_arg_tensor(c, ARG_WEIGHT_ZERO_POINTS), weight, "weight_zero_points");
    return check_per_row(s, kw_arg_tensor(c, ARG_BIAS), weight, "the bias");
}

static kw_tensor *exact_sums(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_sub_scalar(s, kw_to(s, kw_arg_tensor(c, ARG_INPUT), KW_INT64), c->args[ARG_INPUT_ZERO_POINT]);
    kw_tensor *weight = kw_to(s, kw_arg_tensor(c, ARG_WEIGHT), KW_INT64);
    kw_tensor *zero_points = along_axis(s, kw_arg_tensor(c, ARG_WEIGHT_ZERO_POINTS), weight, 0);
    if (zero_points) weight = kw_sub(s, weight, kw_to(s, zero_points, KW_INT64));
    if (c->n_args < N_CONV_ARGS) return kw_linear(s, x, weight);
    return kw_conv2d_ex(s, x, weight, NULL, kw_arg_ints(c, ARG_STRIDE), kw_arg_ints(c, ARG_PADDING),
                        kw_arg_ints(c, ARG_DILATION), kw_arg_int(c, ARG_GROUPS));
}

/* int8::conv2d and int8::linear. */
static void integer_product(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_product(c)) return;
    kw_tensor *y = kw_to(s, exact_sums(c), KW_FLOAT32);
    int64_t axis = y->dim - (c->n_args == N_CONV_ARGS ? 3 : 1);
    kw_tensor *scales = kw_to(s, kw_arg_tensor(c, ARG_WEIGHT_SCALES), KW_FLOAT32);
    scales = kw_mul_scalar(s, scales, c->args[ARG_INPUT_SCALE]);
    y = kw_mul(s, y, along_axis(s, scales, y, axis));
    kw_tensor *bias = kw_arg_tensor(c, ARG_BIAS), *addend = kw_arg_tensor(c, ARG_ADDEND);
    if (bias) y = kw_add(s, y, along_axis(s, kw_to(s, bias, KW_FLOAT32), y, axis));
    if (addend) {
        affine map = uniform_map(s, kw_arg_float(c, ARG_ADDEND_SCALE), kw_arg_int(c, ARG_ADDEND_ZERO_POINT));
        y = kw_add(s, y, to_floats(s, addend, map));
    }
    if (kw_arg_bool(c, ARG_RELU)) y = kw_relu(s, y);
    if (kw_arg_given(c, ARG_OUTPUT_SCALE)) {
        kw_dtype dtype = kw_arg_tensor(c, ARG_INPUT)->dtype;
        affine map = uniform_map(s, kw_arg_float(c, ARG_OUTPUT_SCALE), kw_arg_int(c, ARG_OUTPUT_ZERO_POINT));
        y = to_integers(s, y, map, interval_of(s, dtype), dtype);
    }
    kw_return(c, kw_contiguous(s, y));
}

static kw_tensor *per_row(kw_scope *s, const kw_tensor *weight, kw_value number, kw_dtype dtype) {
    return kw_full_ex(s, KW_INTS(kw_size(s, weight, 0)), number, dtype, KW_NO_LAYOUT, weight->device, kw_none());
}

/* quantized::conv2d and quantized::linear. */
static void quantized_product(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts x = per_tensor_parts(s, kw_arg_tensor(c, 0));
    quantized_parts w = parts_of(s, kw_arg_tensor(c, 1));
    if (w.scales && (w.axis != 0 || kw_is_inexact(w.zero_points->dtype))) {
        return refuse_quantized(c, "a weight's scales must lie along axis 0, with integer zero points");
    }
    if (!w.scales) {
        w.scales = per_row(s, w.integers, kw_float(w.scale), KW_FLOAT32);
        if (w.zero_point) w.zero_points = per_row(s, w.integers, kw_int(w.zero_point), KW_INT64);
    }
    kw_tensor *bias = kw_arg_tensor(c, 2);
    quantized_parts y = {.scale = kw_arg_float(c, 3), .zero_point = kw_arg_int(c, 4)};
    if (c->n_args == 5) {
        y.integers = kw_int8_linear(s, x.integers, x.scale, x.zero_point, w.integers, w.scales, w.zero_points, bias,
                                    NULL, 1, 0, false, c->args[3], y.zero_point);
    } else {
        y.integers = kw_int8_conv2d_ex(s, x.integers, x.scale, x.zero_point, w.integers, w.scales, w.zero_points, bias,
                                       NULL, 1, 0, false, c->args[3], y.zero_point, kw_arg_ints(c, 5),
                                       kw_arg_ints(c, 6), kw_arg_ints(c, 7), kw_arg_int(c, 8));
    }
    kw_return(c, from_parts(s, y));
}

/* As in PyTorch, the two are rescaled in float32, and the result is rounded once. */
static void return_combined(kw_call *c, kw_tensor *(*combine)(kw_scope *, kw_tensor *, kw_tensor *)) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    if (!KW_CHECK(s, a->dtype == b->dtype, "%s and %s differ in dtype", kw_tensor_text(s, a), kw_tensor_text(s, b))) {
        return;
    }
    kw_tensor *values = kw_dequantize(s, a);
    values = combine(s, values, kw_dequantize(s, b));
    kw_return(c, quantize_uniformly(s, values, kw_arg_float(c, 2), kw_arg_int(c, 3), a->dtype));
}

static kw_tensor *rectified_sum(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return kw_relu(s, kw_add(s, a, b));
}

static void add(kw_call *c) {
    return_combined(c, kw_add);
}

static void add_relu(kw_call *c) {
    return_combined(c, rectified_sum);
}

static void mul(kw_call *c) {
    return_combined(c, kw_mul);
}

bool check_row_scaled(kw_scope *s, const kw_tensor *weight, const kw_tensor *scales) {
    return KW_CHECK(s, weight->dtype == KW_INT8 && weight->dim == 2, "the weight must be an int8 matrix, not %s",
                    kw_tensor_text(s, weight)) &&
           check_per_row(s, scales, weight, "scales");
}

static void weight_int8pack_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1), *scales = kw_arg_tensor(c, 2);
    if (!check_row_scaled(s, weight, scales) ||
        !KW_CHECK(s, x->dim == 2 && kw_compute_dtype(x->dtype) == KW_FLOAT32 && x->sizes[1] == weight->sizes[1],
                  "the input must be a float32, float16 or bfloat16 matrix with %" PRId64 " columns, not %s",
                  weight->sizes[1], kw_tensor_text(s, x))) {
        return;
    }
    int64_t rows = BLOCK_ELEMENTS / (weight->sizes[1] + 1) + 1, n = (weight->sizes[0] - 1) / rows + 1;
    kw_tensor **blocks = kw_alloc(s, n + 1, sizeof *blocks);
    kw_tensor *wide = kw_to(s, x, KW_FLOAT32);
    int64_t done = 0;
    for (; kw_ok(s) && (done == 0 || done < n); done++) {
        kw_scope step = kw_scope_within(s);
        kw_tensor *block = kw_slice_ex(&step, weight, 0, kw_int(done * rows), kw_int((done + 1) * rows), 1);
        blocks[done] = kw_linear(&step, wide, kw_to(&step, block, KW_FLOAT32));
        kw_scope_close_keeping(&step, KW_TENSORS(blocks[done]));
    }
    if (!kw_ok(s)) return;
    kw_tensor *sums = done == 1 ? blocks[0] : kw_cat_ex(s, (kw_tensors){blocks, done}, 1);
    kw_return(c, kw_to(s, kw_mul(s, sums, scales), x->dtype));
}

static void weight_only_linear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1), *bias = kw_arg_tensor(c, 3);
    if (!KW_CHECK(s, x->dim > 0, "the input has no dimensions")) return;
    int64_t sizes[KW_MAX_DIMS], rows = 1;
    for (int64_t d = 0; d < x->dim - 1; d++) rows *= sizes[d] = x->sizes[d];
    sizes[x->dim - 1] = kw_size(s, weight, 0);
    kw_tensor *matrix = kw_reshape(s, x, KW_INTS(rows, x->sizes[x->dim - 1]));
    kw_tensor *y = kw__weight_int8pack_mm(s, matrix, weight, kw_arg_tensor(c, 2));
    if (bias) y = kw_add(s, y, bias);
    kw_return(c, kw_reshape(s, y, (kw_ints){sizes, x->dim}));
}

static void weight_only_embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_arg_tensor(c, 0), *scales = kw_arg_tensor(c, 1), *indices = kw_arg_tensor(c, 2);
    if (!check_row_scaled(s, weight, scales)) return;
    kw_tensor *rows = kw_embedding(s, weight, indices);
    kw_tensor *row_scales = kw_embedding(s, kw_unsqueeze(s, scales, 1), indices);
    kw_return(c, to_floats(s, rows, (affine){row_scales, NULL}));
}

const quantized_row product_rows[] = {
    {"int8::conv2d", integer_product, AS_RULE},
    {"int8::linear", integer_product, AS_RULE},
    {"int8::weight_only_linear", weight_only_linear, AS_RULE},
    {"int8::weight_only_embedding", weight_only_embedding, AS_RULE},
    {"aten::_weight_int8pack_mm", weight_int8pack_mm, AS_RULE},
    {"quantized::conv2d.unpacked", quantized_product},
    {"quantized::linear.unpacked", quantized_product},
    {"quantized::add", add},
    {"quantized::add_relu", add_relu},
    {"quantized::mul", mul},
    {NULL},
};
