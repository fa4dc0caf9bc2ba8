/* The operators of PyTorch's quantized_decomposed namespace, and the observer, on tensors of ordinary dtypes. */
#include "quantized.h"

#include <float.h>

/* The arguments quant_min, quant_max and dtype, which start at `first`. */
static interval limits_at(kw_call *c, int first) {
    kw_scope *s = kw_call_scope(c);
    interval limits = {kw_arg_int(c, first), kw_arg_int(c, first + 1)};
    kw_dtype dtype = kw_arg_dtype(c, kw_op_arg_index(c->op, "dtype"));
    interval held = interval_of(s, dtype);
    (void)KW_CHECK(s,
                   kw_dtype_kind(dtype) == KW_KIND_INTEGER && held.min <= limits.min && limits.min <= limits.max &&
                       limits.max <= held.max,
                   "%" PRId64 " to %" PRId64 " is not a range of plain integers that %s holds", limits.min, limits.max,
                   kw_dtype_name(dtype));
    return limits;
}

static kw_tensor *quantized_by(kw_call *c, kw_tensor *x, affine map, int limits_position) {
    kw_scope *s = kw_call_scope(c);
    (void)KW_CHECK(s, kw_compute_dtype(x->dtype) == KW_FLOAT32,
                   "the input must be float32, float16 or bfloat16, not %s", kw_tensor_text(s, x));
    return to_integers(s, x, map, limits_at(c, limits_position), kw_arg_dtype(c, limits_position + 2));
}

/* The last argument is the result's dtype. */
static kw_tensor *dequantized_by(kw_call *c, kw_tensor *integers, affine map) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype wanted = kw_arg_dtype(c, c->n_args - 1);
    return kw_to(s, to_floats(s, integers, map), wanted == KW_NO_DTYPE ? KW_FLOAT32 : wanted);
}

static kw_tensor *integer_input(kw_call *c, int dtype_position) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *integers = kw_arg_tensor(c, 0);
    kw_dtype dtype = kw_arg_dtype(c, dtype_position);
    (void)KW_CHECK(s, integers->dtype == dtype, "the input is %s, not %s as the argument dtype says",
                   kw_tensor_text(s, integers), kw_dtype_name(dtype));
    return integers;
}

/* Arguments 1 and 2 as `n` pairs with these sizes. */
static affine reshaped_map(kw_call *c, kw_ints sizes, int64_t n) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *pair[2] = {kw_arg_tensor(c, 1), kw_arg_tensor(c, 2)};
    for (int i = 0; i < 2 && pair[i]; i++) {
        (void)KW_CHECK(s, pair[i]->numel == n, "there must be %" PRId64 " scales and zero points, not %s", n,
                       kw_tensor_text(s, pair[i]));
        pair[i] = kw_reshape(s, pair[i], sizes);
    }
    return (affine){pair[0], pair[1]};
}

static affine tensor_map(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (c->args[1].tag == KW_TAG_TENSOR) return reshaped_map(c, (kw_ints){kw_arg_tensor(c, 0)->sizes, 0}, 1);
    check_scale(s, kw_arg_float(c, 1));
    return uniform_map(s, kw_arg_float(c, 1), kw_arg_int(c, 2));
}

static void quantize_per_tensor(kw_call *c) {
    kw_return(c, quantized_by(c, kw_arg_tensor(c, 0), tensor_map(c), 3));
}

static void dequantize_per_tensor(kw_call *c) {
    kw_tensor *integers = integer_input(c, 5);
    kw_return(c, dequantized_by(c, integers, tensor_map(c)));
}

static affine channel_map(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    int64_t axis = kw_wrap_dim(s, kw_arg_int(c, 3), t->dim);
    kw_tensor *scales = along_axis(s, kw_arg_tensor(c, 1), t, axis);
    return (affine){scales, along_axis(s, kw_arg_tensor(c, 2), t, axis)};
}

static void quantize_per_channel(kw_call *c) {
    kw_return(c, quantized_by(c, kw_arg_tensor(c, 0), channel_map(c), 4));
}

static void dequantize_per_channel(kw_call *c) {
    kw_tensor *integers = integer_input(c, 6);
    kw_return(c, dequantized_by(c, integers, channel_map(c)));
}

/* A pair serves each run of `length` elements along the last dimension. Zero points are added before rounding. */
static void return_by_runs(kw_call *c, int64_t length, bool quantizes) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, length > 0 && kw_size(s, t, -1) % length == 0,
                  "the last dimension of %s does not divide into groups of %" PRId64, kw_tensor_text(s, t), length)) {
        return;
    }
    int64_t n = t->numel / length;
    affine map = reshaped_map(c, KW_INTS(n, 1), n);
    if (map.zero_points) map.zero_points = kw_to(s, map.zero_points, KW_FLOAT32);
    kw_tensor *runs = kw_reshape(s, t, KW_INTS(n, length));
    runs = quantizes ? quantized_by(c, runs, map, 3) : dequantized_by(c, runs, map);
    kw_return(c, kw_reshape(s, runs, kw_sizes(t)));
}

/* A token is one group, and so is a row that is shorter than the group size. */
static int64_t run_length(kw_call *c) {
    int64_t row = kw_size(kw_call_scope(c), kw_arg_tensor(c, 0), -1);
    int32_t position = kw_op_arg_index(c->op, "group_size");
    return position >= 0 && kw_arg_int(c, position) < row ? kw_arg_int(c, position) : row;
}

static void quantize_runs(kw_call *c) {
    return_by_runs(c, run_length(c), true);
}

static void dequantize_runs(kw_call *c) {
    return_by_runs(c, run_length(c), false);
}

/* scale = (max - min) / steps, with both ends widened to take in 0; the zero point sends min to the lowest integer. */
static void return_covering_map(kw_call *c, kw_tuple ends, interval limits, double smallest_scale) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *min = kw_clamp_max(s, ends.at[0], kw_int(0));
    kw_tensor *width = kw_sub(s, kw_clamp_min(s, ends.at[1], kw_int(0)), min);
    kw_tensor *scale = kw_div_scalar(s, width, kw_int(limits.max - limits.min));
    scale = kw_clamp_min(s, scale, kw_float(smallest_scale));
    kw_tensor *steps_to_zero = kw_round(s, kw_neg(s, kw_div(s, min, scale)));
    kw_tensor *zero_point = kw_clamp_max(s, kw_add_scalar(s, steps_to_zero, kw_int(limits.min)), kw_int(limits.max));
    kw_return(c, kw_to(s, scale, KW_FLOAT64));
    kw_return(c, kw_to(s, zero_point, KW_INT64));
}

static kw_tensor *flat_input(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    return kw_to(s, kw_flatten(s, kw_arg_tensor(c, 0)), KW_FLOAT32);
}

static void choose_for_tensor(kw_call *c) {
    kw_tuple ends = kw_aminmax_ex(kw_call_scope(c), flat_input(c), kw_int(0), true);
    return_covering_map(c, ends, limits_at(c, 1), kw_arg_float(c, 3));
}

static void choose_for_tokens(kw_call *c) {
    kw_tuple ends = kw_aminmax_ex(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(-1), true);
    return_covering_map(c, ends, (interval){INT8_MIN, INT8_MAX}, FLT_EPSILON);
}

static void choose_symmetric_for_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    interval limits = limits_at(c, 1);
    kw_tensor *reach = kw_amax_ex(s, kw_abs(s, flat_input(c)), KW_INTS(0), true);
    kw_tensor *scale = kw_div_scalar(s, reach, kw_float((double)(limits.max - limits.min) / 2));
    scale = kw_clamp_min(s, scale, c->args[3]);
    kw_tensor *zero_point = kw_full_like(s, scale, kw_int(kw_arg_dtype(c, 4) == KW_UINT8 ? 128 : 0));
    kw_return(c, kw_to(s, scale, KW_FLOAT64));
    kw_return(c, kw_to(s, zero_point, KW_INT64));
}

static void choose_symmetric_for_tokens(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = kw_arg_dtype(c, 1);
    if (!KW_CHECK(s, dtype == KW_INT8, "the dtype must be int8, not %s", kw_dtype_name(dtype))) return;
    kw_tensor *reach = kw_amax_ex(s, kw_abs(s, kw_arg_tensor(c, 0)), KW_INTS(-1), true);
    if (reach->dtype == KW_FLOAT16) reach = kw_to(s, reach, KW_FLOAT32);
    kw_tensor *scales = kw_div_scalar(s, kw_clamp_min(s, reach, kw_float(1e-5)), kw_int(INT8_MAX));
    kw_return(c, scales);
    kw_return(c, kw_zeros_like(s, scales));
}

static void observe(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *range = kw_arg_tensor(c, 1);
    if (x->numel == 0) return;
    kw_tuple ends = kw_aminmax(s, x);
    kw_clamp__tensor_ex(s, kw_select(s, range, 0, 0), NULL, ends.at[0]);
    kw_clamp__tensor_ex(s, kw_select(s, range, 0, 1), ends.at[1], NULL);
}

const quantized_row decomposed_rows[] = {
    {"quantized_decomposed::quantize_per_tensor", quantize_per_tensor, AS_RULE},
    {"quantized_decomposed::quantize_per_tensor.tensor", quantize_per_tensor, AS_RULE},
    {"quantized_decomposed::quantize_per_channel", quantize_per_channel, AS_RULE},
    {"quantized_decomposed::quantize_per_channel_group", quantize_runs, AS_RULE},
    {"quantized_decomposed::quantize_per_token", quantize_runs, AS_RULE},
    {"quantized_decomposed::dequantize_per_tensor", dequantize_per_tensor, AS_RULE},
    {"quantized_decomposed::dequantize_per_tensor.tensor", dequantize_per_tensor, AS_RULE},
    {"quantized_decomposed::dequantize_per_channel", dequantize_per_channel, AS_RULE},
    {"quantized_decomposed::dequantize_per_channel_group", dequantize_runs, AS_RULE},
    {"quantized_decomposed::dequantize_per_token", dequantize_runs, AS_RULE},
    {"quantized_decomposed::choose_qparams.tensor", choose_for_tensor, AS_RULE},
    {"quantized_decomposed::choose_qparams_symmetric.tensor", choose_symmetric_for_tensor, AS_RULE},
    {"quantized_decomposed::choose_qparams_per_token", choose_symmetric_for_tokens, AS_RULE},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric", choose_for_tokens, AS_RULE},
    {"int8::observe", observe, ANY_LAYOUT},
    {NULL},
};
