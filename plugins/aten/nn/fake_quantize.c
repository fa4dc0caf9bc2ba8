/* Rounding to a quantized grid and back, for training with quantization. */
#include "brief.h"

/* The rounded values, and where no clamp was needed, which is where the gradient passes. */
static kw_tuple round_to_grid(kw_call *c, kw_tensor *scale, kw_tensor *zero_point) {
    kw_scope *s = kw_call_scope(c);
    kw_value least = aten_arg(c, "quant_min"), most = aten_arg(c, "quant_max");
    aten_expect_float(s, ARG(0), "the input");
    (void)KW_CHECK(s, least.i <= most.i, "quant_min is %" PRId64 ", above quant_max, %" PRId64, least.i, most.i);
    scale = aten_cast(s, scale, KW_FLOAT32);
    kw_tensor *level = kw_add(s, kw_round(s, kw_mul(s, aten_widen(s, ARG(0)), kw_reciprocal(s, scale))), zero_point);
    kw_tensor *held = kw_clamp_ex(s, level, least, most);
    return TUPLE(aten_cast(s, kw_mul(s, kw_sub(s, held, zero_point), scale), ARG(0)->dtype), kw_eq(s, held, level));
}

/* (self, scale, zero_point, quant_min, quant_max), with numbers. */
static void per_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    (void)KW_CHECK(s, kw_arg_int(c, 2) >= kw_arg_int(c, 3) && kw_arg_int(c, 2) <= kw_arg_int(c, 4),
                   "zero_point must be from quant_min to quant_max, but is %" PRId64, kw_arg_int(c, 2));
    kw_tensor *numbers[2];
    for (int i = 0; i < 2; i++)
        numbers[i] = kw_scalar_tensor_ex(s, c->args[1 + i], KW_FLOAT32, KW_NO_LAYOUT, ARG(0)->device, kw_none());
    aten_return_all(c, round_to_grid(c, numbers[0], numbers[1]));
}

/* (self, scale, zero_point, fake_quant_enabled, quant_min, quant_max) */
static void per_tensor_if_enabled(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple rounded = round_to_grid(c, kw_reshape(s, ARG(1), KW_NO_INTS), kw_reshape(s, ARG(2), KW_NO_INTS));
    kw_tensor *is_off = is_zero(s, kw_reshape(s, ARG(3), KW_NO_INTS));
    aten_return_all(c, TUPLE(kw_where(s, is_off, ARG(0), rounded.at[0]), kw_logical_or(s, is_off, rounded.at[1])));
}

/* (self, scale, zero_point, axis, quant_min, quant_max) */
static void per_channel(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t axis = kw_wrap_dim(s, kw_arg_int(c, 3), ARG(0)->dim), n = kw_size(s, ARG(0), axis);
    aten_expect_sizes(s, ARG(1), "scale", KW_INTS(n));
    aten_expect_sizes(s, ARG(2), "zero_point", KW_INTS(n));
    aten_extents sizes = {0};
    for (int d = 0; d < ARG(0)->dim; d++) aten_push(&sizes, d == axis ? n : 1);
    aten_return_all(
        c, round_to_grid(c, kw_reshape(s, ARG(1), aten_ints(&sizes)), kw_reshape(s, ARG(2), aten_ints(&sizes))));
}

GIVES(by_tensors,
      kw__fake_quantize_per_tensor_affine_cachemask_tensor_qparams(s, x, ARG(1), ARG(2), kw_ones_like(s, ARG(2)),
                                                                   kw_arg_int(c, 3), kw_arg_int(c, 4))
          .at[0])

ATEN_RULES(PLANNED("fake_quantize_per_tensor_affine_cachemask", per_tensor),
           PLANNED("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", per_tensor_if_enabled),
           PLANNED("fake_quantize_per_channel_affine_cachemask", per_channel),
           DECOMPOSED("fake_quantize_per_tensor_affine.tensor_qparams", by_tensors));
