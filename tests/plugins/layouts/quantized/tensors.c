/* Quantized tensors: their rounding, their views and their checks. */
#include <keyway/random.h>
#include <support.h>

TestSuite(tensors, .init = start_runtime, .fini = close_scope);

static kw_tensor *by_channel(kw_tensor *x, kw_tensor *scales, int64_t axis) {
    kw_tensor *zero_points = kw_to(s, kw_zeros_like(s, scales), KW_INT64);
    return kw_quantize_per_channel(s, x, scales, zero_points, axis, KW_QINT8);
}

Test(tensors, ties_round_to_even_and_the_ends_saturate) {
    kw_tensor *x = VECTOR(0.25, 0.75, -0.25, 1000, -1000);
    EXPECT_NUMBERS(kw_int_repr(s, kw_quantize_per_tensor(s, x, 0.5, 3, KW_QUINT8)), 3, 5, 3, 255, 0);
    EXPECT_NUMBERS(kw_int_repr(s, kw_quantize_per_tensor(s, x, 0.5, 3, KW_QINT8)), 3, 5, 3, 127, -128);
    kw_tensor *wide = kw_quantize_per_tensor(s, VECTOR(1, 1e20, -1e20), 1, 16777217, KW_QINT32);
    EXPECT_NUMBERS(kw_int_repr(s, wide), 16777218, INT32_MAX, INT32_MIN);
}

Test(tensors, scales_follow_their_axis_through_views) {
    kw_tensor *q = by_channel(TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 10, 20), VECTOR(1, 10), 0);
    EXPECT_NUMBERS(kw_dequantize(s, kw_select(s, q, 0, 1)), 10, 20);
    EXPECT_NUMBERS(kw_dequantize(s, kw_t(s, q)), 1, 10, 2, 20);
    kw_view(s, q, KW_INTS(4));
    EXPECT_ERROR(KW_UNSUPPORTED, "axis", "dequantize");
    EXPECT_NUMBERS(kw_dequantize(s, kw_t_(s, q)), 1, 10, 2, 20);
}

static kw_tensor *viewed(kw_tensor *t, int64_t dim) {
    t = kw_slice_ex(s, t, dim, kw_int(1), kw_none(), 2);
    t = kw_permute(s, kw_unsqueeze(s, t, dim), KW_INTS(3, 1, 0, 2));
    return kw_select(s, t, dim, -1);
}

Test(tensors, views_commute_with_dequantizing) {
    kw_generator_seed(s, NULL, 1);
    for (int64_t axis = 0; axis < 3; axis++) {
        kw_tensor *x = kw_randn(s, KW_INTS(5, 6, 7));
        kw_tensor *q = by_channel(x, kw_add_scalar(s, kw_rand(s, KW_INTS(5 + axis)), kw_float(0.01)), axis);
        for (int64_t dim = 0; dim < 3; dim++) {
            EXPECT_TENSOR(kw_dequantize(s, viewed(q, dim)), viewed(kw_dequantize(s, q), dim), 0);
        }
    }
}

Test(tensors, a_write_through_a_view_reaches_its_base) {
    kw_tensor *q = kw_quantize_per_tensor(s, VECTOR(-1, -2, 3), 0.5, 10, KW_QUINT8);
    kw_relu_(s, kw_narrow(s, q, 0, 1, 2));
    EXPECT_NUMBERS(kw_dequantize(s, q), -1, 0, 3);
    EXPECT_NUMBERS(kw_dequantize(s, kw_quantized_add(s, q, q, 2, 1)), -2, 0, 6);
}

Test(tensors, pooling_keeps_the_scale) {
    kw_tensor *q = kw_quantize_per_tensor(s, TENSOR(KW_FLOAT32, KW_INTS(1, 2, 2), -1, 2, 3, 0.5), 0.5, 7, KW_QINT8);
    EXPECT_NUMBERS(kw_dequantize(s, kw_max_pool2d(s, q, KW_INTS(2, 2))), 3);
    EXPECT_NUMBERS(kw_dequantize(s, kw_avg_pool2d(s, q, KW_INTS(2, 2))), 1);
    EXPECT_NUMBERS(kw_dequantize(s, kw_fill_(s, q, kw_float(1.4))), 1.5, 1.5, 1.5, 1.5);
}

Test(tensors, bad_parameters_are_refused) {
    kw_tensor *x = VECTOR(1, 2);
    kw_quantize_per_tensor(s, x, 0, 0, KW_QINT8);
    EXPECT_ERROR(KW_INVALID, "scale", "0");
    kw_quantize_per_tensor(s, x, 1, 128, KW_QINT8);
    EXPECT_ERROR(KW_INVALID, "zero point 128", "127");
    kw_quantize_per_tensor(s, x, 1, 0, KW_INT8);
    EXPECT_ERROR(KW_INVALID, "qint8");
    by_channel(x, VECTOR(1, -2), 0);
    EXPECT_ERROR(KW_INVALID, "scale", "-2");
    by_channel(x, VECTOR(1, 2, 3), 0);
    EXPECT_ERROR(KW_INVALID, "2 items");
    by_channel(x, VECTOR(1, 2), 1);
    EXPECT_ERROR(KW_INVALID, "axis 1");
    kw_sin(s, by_channel(x, VECTOR(1, 2), 0));
    EXPECT_ERROR(KW_UNSUPPORTED, "QuantizedCPU", "dequantize");
}

Test(tensors, meta_has_the_real_shapes) {
    kw_device meta = kw_parse_device(s, "meta");
    kw_tensor *x = kw_tensor_new(s, meta, KW_FLOAT32, KW_INTS(2, 3, 9, 8), NULL);
    kw_tensor *w = by_channel(kw_tensor_new(s, meta, KW_FLOAT32, KW_INTS(2, 3, 3, 3), NULL), VECTOR(1, 2), 0);
    kw_tensor *y = kw_quantized_conv2d(s, kw_quantize_per_tensor(s, x, 1, 0, KW_QUINT8), w, NULL, 1, 0);
    EXPECT_OK();
    cr_expect_str_eq(kw_tensor_text(s, kw_select(s, kw_relu(s, y), 0, 1)), "quint8[2, 7, 6]");
    cr_expect_str_eq(kw_tensor_text(s, kw_dequantize(s, kw_select(s, w, 0, 1))), "float32[3, 3, 3]");
    cr_expect(kw_keyset_has(y->keys, kw_find_key(s, "QuantizedMeta")));
}
