/* Integer products against float ones on the same values. Scales are powers of two, so both are exact. */
#include <keyway/random.h>
#include <support.h>

TestSuite(products, .fini = close_scope);

static kw_tensor *random_bytes(kw_ints sizes, kw_dtype dtype) {
    kw_tensor *numbers = kw_floor(s, kw_mul_scalar(s, kw_rand(s, sizes), kw_int(256)));
    return kw_to(s, dtype == KW_INT8 ? kw_sub_scalar(s, numbers, kw_int(128)) : numbers, dtype);
}

static const struct window {
    int64_t channels, size, filters, kernel, stride, padding, dilation, groups;
} windows[] = {
    {8, 9, 7, 1, 1, 0, 1, 1},  {3, 13, 13, 3, 1, 1, 1, 1}, {3, 20, 4, 7, 2, 3, 1, 1},
    {6, 11, 9, 3, 1, 2, 2, 3}, {4, 8, 4, 2, 3, 0, 1, 4},   {1, 12, 2, 9, 1, 4, 1, 1},
};

static void check_convolution(struct window w, kw_dtype dtype, int64_t weight_zero_point) {
    kw_tensor *x = random_bytes(KW_INTS(2, w.channels, w.size, w.size + 1), dtype);
    kw_tensor *weight = random_bytes(KW_INTS(w.filters, w.channels / w.groups, w.kernel, w.kernel), KW_INT8);
    x = kw_make_per_tensor_quantized_tensor(s, x, 0.25, 9);
    weight = kw_make_per_tensor_quantized_tensor(s, weight, 0.125, weight_zero_point);
    kw_tensor *bias = kw_to(s, random_bytes(KW_INTS(w.filters), KW_INT8), KW_FLOAT32);
    kw_ints stride = KW_INTS(w.stride, w.stride), padding = KW_INTS(w.padding, w.padding);
    kw_ints dilation = KW_INTS(w.dilation, w.dilation);
    kw_tensor *got = kw_quantized_conv2d_ex(s, x, weight, bias, 32, 40, stride, padding, dilation, w.groups);
    kw_tensor *float_weight = kw_dequantize(s, weight);
    kw_tensor *want = kw_conv2d_ex(s, kw_dequantize(s, x), float_weight, bias, stride, padding, dilation, w.groups);
    want = kw_int_repr(s, kw_quantize_per_tensor(s, want, 32, 40, x->dtype));
    EXPECT_TENSOR(kw_int_repr(s, got), want, 0);
}

/* 255 * 127 twice over is past 16 bits, and the longer row is past 32. */
static void check_nothing_saturates(int64_t depth) {
    kw_tensor *x = kw_to(s, kw_full(s, KW_INTS(1, depth), kw_int(255)), KW_UINT8);
    kw_tensor *weight = kw_to(s, kw_full(s, KW_INTS(1, depth), kw_int(-128)), KW_INT8);
    kw_tensor *y = kw_int8_linear(s, x, 1, 0, weight, VECTOR(1), NULL, NULL, NULL, 1, 0, false, kw_none(), 0);
    EXPECT_NUMBERS(y, -255.0 * 128 * (double)depth);
}

static void check_products(const char *isa) {
    start_with_config(isa);
    kw_generator_seed(s, NULL, 2);
    for (int i = 0; i < KW_COUNT(windows); i++) {
        check_convolution(windows[i], KW_UINT8, 0);
        check_convolution(windows[i], KW_INT8, 0);
        check_convolution(windows[i], KW_UINT8, -3);
    }
    check_nothing_saturates(65536);
    check_nothing_saturates(131072);
}

Test(products, are_exact_on_the_baseline) {
    check_products("[cpu]\nisa = baseline\n");
}

Test(products, are_exact_up_to_avx2) {
    check_products("[cpu]\nisa = avx2\n");
}

Test(products, are_exact_up_to_avx512) {
    check_products("[cpu]\nisa = avx512\n");
}

Test(products, weight_only_is_the_float_product, .init = start_runtime) {
    kw_generator_seed(s, NULL, 3);
    kw_tensor *weight = random_bytes(KW_INTS(1100, 1001), KW_INT8);
    kw_tensor *scales = kw_div_scalar(s, kw_rand(s, KW_INTS(1100)), kw_int(1000));
    kw_tensor *float_weight = kw_mul(s, weight, kw_unsqueeze(s, scales, 1));
    for (int64_t rows = 0; rows < 9; rows += 3) {
        kw_tensor *x = kw_randn(s, KW_INTS(rows, 1001));
        EXPECT_TENSOR(kw__weight_int8pack_mm(s, x, weight, scales), kw_linear(s, x, float_weight), 1e-4);
    }
}
