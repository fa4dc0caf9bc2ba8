/* Making quantized tensors, and reading them. */
#include "quantized.h"

/* Dense, in the memory format that the input suggests. */
static kw_tensor *float_input(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    (void)KW_CHECK(s, x->dtype == KW_FLOAT32, "only float32 can be quantized, not %s", kw_tensor_text(s, x));
    return kw_contiguous_ex(s, x, kw_suggested_format(x));
}

static void quantize_per_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, quantize_uniformly(s, float_input(c), kw_arg_float(c, 1), kw_arg_int(c, 2), kw_arg_dtype(c, 3)));
}

static void quantize_by_tensors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    double scale = kw_as_float(kw_item(s, kw_arg_tensor(c, 1)));
    kw_value zero_point = kw_item(s, kw_to(s, kw_arg_tensor(c, 2), KW_INT64));
    kw_return(c, quantize_uniformly(s, float_input(c), scale, zero_point.i, kw_arg_dtype(c, 3)));
}

static void check_channel_values(kw_scope *s, kw_tensor *scales, kw_tensor *zero_points, kw_dtype dtype) {
    if (!has_values(scales) || !has_values(zero_points)) return;
    kw_tuple scale_ends = kw_aminmax(s, scales);
    kw_tuple zero_point_ends = kw_aminmax(s, zero_points);
    for (int end = 0; end < 2 && kw_ok(s); end++) {
        check_scale(s, kw_as_float(kw_item(s, scale_ends.at[end])));
        check_zero_point(s, kw_as_float(kw_item(s, zero_point_ends.at[end])), dtype);
    }
}

static kw_tensor *copy_beside(kw_scope *s, kw_tensor *t, const kw_tensor *beside, kw_dtype dtype) {
    return kw__to_copy_ex(s, t, dtype, KW_NO_LAYOUT, beside->device, kw_none(), false, KW_CONTIGUOUS_FORMAT);
}

/* Checked copies of arguments 1 to 3, for integers of `dtype` with the sizes of argument 0. */
static quantized_parts channel_parts(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0), *scales = kw_arg_tensor(c, 1), *zero_points = kw_arg_tensor(c, 2);
    quantized_parts parts = {.integers = t, .scales = scales, .zero_points = zero_points, .axis = kw_arg_int(c, 3)};
    map_of(s, parts);
    if (KW_CHECK(s, kw_dtype_kind(scales->dtype) == KW_KIND_FLOAT, "the scales must be floats, not %s",
                 kw_tensor_text(s, scales))) {
        check_channel_values(s, scales, zero_points, dtype);
    }
    parts.scales = copy_beside(s, scales, t, KW_FLOAT32);
    parts.zero_points = copy_beside(s, zero_points, t, kw_is_inexact(zero_points->dtype) ? KW_FLOAT32 : KW_INT64);
    return parts;
}

static void quantize_per_channel(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype stored = integer_dtype(s, kw_arg_dtype(c, 4));
    kw_tensor *x = float_input(c);
    quantized_parts parts = channel_parts(c, kw_arg_dtype(c, 4));
    parts.integers = to_integers(s, x, map_of(s, parts), interval_of(s, stored), stored);
    kw_return(c, from_parts(s, parts));
}

static void make_per_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *integers = kw_clone(s, kw_arg_tensor(c, 0));
    quantized_parts parts = {.integers = integers, .scale = kw_arg_float(c, 1), .zero_point = kw_arg_int(c, 2)};
    if (check_scale(s, parts.scale) && check_zero_point(s, (double)parts.zero_point, integers->dtype)) {
        kw_return(c, from_parts(s, parts));
    }
}

static void make_per_channel(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = channel_parts(c, kw_arg_tensor(c, 0)->dtype);
    parts.integers = kw_clone(s, parts.integers);
    kw_return(c, from_parts(s, parts));
}

static void dequantize(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (!is_quantized(t)) return kw_return(c, copy_beside(s, t, t, KW_FLOAT32));
    quantized_parts parts = parts_of(s, t);
    kw_tensor *values = to_floats(s, parts.integers, map_of(s, parts));
    kw_return(c, kw_contiguous_ex(s, values, kw_suggested_format(t)));
}

static void int_repr(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *integers = parts_of(s, kw_arg_tensor(c, 0)).integers;
    kw_return(c, kw_clone_ex(s, integers, kw_suggested_format(integers)));
}

static void item(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return_value(c, kw_item(s, kw_dequantize(s, kw_arg_tensor(c, 0))));
}

static void q_scale(kw_call *c) {
    kw_return_value(c, kw_float(per_tensor_parts(kw_call_scope(c), kw_arg_tensor(c, 0)).scale));
}

static void q_zero_point(kw_call *c) {
    kw_return_value(c, kw_int(per_tensor_parts(kw_call_scope(c), kw_arg_tensor(c, 0)).zero_point));
}

static quantized_parts per_channel_parts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    quantized_parts parts = parts_of(s, kw_arg_tensor(c, 0));
    if (!KW_CHECK(s, parts.scales, "the tensor is quantized per tensor; ask for q_scale and q_zero_point")) {
        parts.scales = parts.zero_points = kw_placeholder();
    }
    return parts;
}

static void q_axis(kw_call *c) {
    kw_return_value(c, kw_int(per_channel_parts(c).axis));
}

static void q_scales(kw_call *c) {
    quantized_parts parts = per_channel_parts(c);
    kw_dtype dtype = kw_is_inexact(parts.zero_points->dtype) ? KW_FLOAT32 : KW_FLOAT64;
    kw_return(c, copy_beside(kw_call_scope(c), parts.scales, parts.scales, dtype));
}

static void q_zero_points(kw_call *c) {
    kw_return(c, kw_clone(kw_call_scope(c), per_channel_parts(c).zero_points));
}

const quantized_row construct_rows[] = {
    {"aten::quantize_per_tensor", quantize_per_tensor, ANY_LAYOUT},
    {"aten::quantize_per_tensor.tensor_qparams", quantize_by_tensors, ANY_LAYOUT},
    {"aten::quantize_per_channel", quantize_per_channel, ANY_LAYOUT},
    {"aten::_make_per_tensor_quantized_tensor", make_per_tensor, ANY_LAYOUT},
    {"aten::_make_per_channel_quantized_tensor", make_per_channel, ANY_LAYOUT},
    {"aten::dequantize.self", dequantize, ANY_LAYOUT},
    {"aten::int_repr", int_repr, ANY_LAYOUT},
    {"aten::_local_scalar_dense", item},
    {"aten::q_scale", q_scale, ANY_LAYOUT},
    {"aten::q_zero_point", q_zero_point, ANY_LAYOUT},
    {"aten::q_per_channel_axis", q_axis, ANY_LAYOUT},
    {"aten::q_per_channel_scales", q_scales, ANY_LAYOUT},
    {"aten::q_per_channel_zero_points", q_zero_points, ANY_LAYOUT},
    {NULL},
};
