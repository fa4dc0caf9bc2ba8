/* The kernels of keyway/fused.h, on sizes that reach each of their paths. */
#include "decomposed.h"

#include <keyway/fused.h>
#include <math.h>

#define EXPECT_FUSED(name, ...) expect_as_decomposed("fused::" name, KW_VALUES(__VA_ARGS__))

/* tanh(the first tensor + the second) */
#define SQUASHED_SUM NO_NUMBERS, INTS(KW_EXPR_ADD, KW_FLOAT32, 0, 1, -1, -1, KW_EXPR_TANH, KW_FLOAT32, 2, -1, -1, -1)
#define AND_THEN(operand) kw_list_value(KW_VALUES(operand)), SQUASHED_SUM

/* Scaled as a trained layer's are, so that its sums are about 1. */
static kw_value weight_of(kw_ints sizes) {
    kw_tensor *t = noise(KW_FLOAT32, sizes);
    return kw_tensor_value(kw_mul(s, t, kw_scalar(s, sqrt((double)sizes.at[0] / (double)t->numel))));
}

TEST_EACH_ISA(compiled, map) {
    EXPECT_FUSED("map", kw_list_value(KW_VALUES(NOISE(3, 1), NOISE(5))), SQUASHED_SUM);
    EXPECT_FUSED("map", kw_list_value(KW_VALUES(NOISE(70, 1001), NOISE(70, 1001))), SQUASHED_SUM);
    EXPECT_FUSED("map", kw_list_value(KW_VALUES(channels_last(NOISE(2, 19, 9, 8)), NOISE(19, 1, 1))), SQUASHED_SUM);
}

TEST_EACH_ISA(compiled, linear) {
    static const int64_t sizes[][3] = {{1, 70, 33}, {5, 600, 50}, {151, 33, 100}};
    for (int i = 0; i < KW_COUNT(sizes); i++) {
        int64_t rows = sizes[i][0], depth = sizes[i][1], columns = sizes[i][2];
        kw_value x = NOISE(rows, depth), weight = weight_of(KW_INTS(columns, depth));
        EXPECT_FUSED("linear", x, weight, kw_none(), NO_FORMULA);
        EXPECT_FUSED("linear", x, weight, NOISE(columns), AND_THEN(NOISE(rows, columns)));
        EXPECT_FUSED("linear", x, weight, kw_none(), AND_THEN(NOISE(rows, 1)));
    }
}

static void expect_convolution(kw_value x, kw_ints weight, int64_t stride, int64_t padding, int64_t groups,
                               kw_value margins) {
    kw_value operand = x.tensor->dim == 3 ? NOISE(weight.at[0], 1) : NOISE(weight.at[0], 1, 1);
    EXPECT_FUSED("convolution", x, weight_of(weight), NOISE(weight.at[0]), INTS(stride), INTS(padding), INTS(1),
                 kw_bool(false), INTS(0), kw_int(groups), margins, AND_THEN(operand));
}

TEST_EACH_ISA(compiled, convolution) {
    kw_value none = kw_ints_value(KW_NO_INTS);
    expect_convolution(NOISE(1, 3, 33, 31), KW_INTS(20, 3, 7, 7), 2, 3, 1, none);
    expect_convolution(NOISE(2, 24, 9, 10), KW_INTS(36, 8, 3, 3), 2, 0, 3, INTS(0, 1, 0, 1));
    for (int64_t size = 2; size <= 16; size *= 2) {
        expect_convolution(NOISE(2, 5 * size, 11, 10), KW_INTS(5 * size, size, 3, 3), 1, 1, 5, none);
        expect_convolution(NOISE(1, 3 * size, 19, 18), KW_INTS(3 * size, size, 3, 3), 2, 1, 3, none);
        expect_convolution(NOISE(1, 3 * size, 40), KW_INTS(3 * size, size, 4), 3, 0, 3, none);
    }
    for (int64_t side = 3; side <= 7; side += 2) {
        expect_convolution(NOISE(2, 37, 15, 14), KW_INTS(37, 1, side, side), 1, side / 2, 37, none);
        expect_convolution(NOISE(1, 40, 15, 14), KW_INTS(40, 1, side, side), 2, 0, 40, INTS(1, 2, 1, 2));
    }
}

/* Many channels, a stride of 1 and a short kernel. */
TEST_EACH_ISA(compiled, winograd) {
    kw_value none = kw_ints_value(KW_NO_INTS);
    expect_convolution(NOISE(1, 64, 30, 29), KW_INTS(70, 64, 3, 3), 1, 1, 1, none);
    expect_convolution(NOISE(2, 130, 13, 14), KW_INTS(96, 130, 3, 3), 1, 0, 1, INTS(2, 0, 1, 1));
    expect_convolution(NOISE(1, 96, 401), KW_INTS(80, 96, 7), 1, 3, 1, none);
}

TEST_EACH_ISA(compiled, winograd_keeps_an_infinity_within_its_windows) {
    kw_value x = NOISE(1, 64, 30, 29);
    ((float *)kw_data(x.tensor))[10 * 29 + 9] = INFINITY;
    expect_convolution(x, KW_INTS(64, 64, 3, 3), 1, 1, 1, kw_ints_value(KW_NO_INTS));
}

TEST_EACH_ISA(compiled, transposed_convolution) {
    kw_value none = kw_ints_value(KW_NO_INTS), yes = kw_bool(true);
    EXPECT_FUSED("convolution", NOISE(2, 12, 7, 6), weight_of(KW_INTS(12, 9, 4, 3)), NOISE(18), INTS(2, 3), INTS(1, 0),
                 INTS(1, 2), yes, INTS(1, 2), kw_int(2), none, AND_THEN(NOISE(18, 1, 1)));
    EXPECT_FUSED("convolution", NOISE(1, 33, 20), weight_of(KW_INTS(33, 17, 8)), kw_none(), INTS(4), INTS(2), INTS(1),
                 yes, INTS(0), kw_int(1), none, NO_FORMULA);
}

TEST_EACH_ISA(compiled, attention) {
    kw_value query = NOISE(2, 3, 100, 9), key = NOISE(2, 3, 300, 9), value = NOISE(2, 3, 300, 20);
    EXPECT_FUSED("attention", query, key, value, kw_bool(false), NO_FORMULA);
    EXPECT_FUSED("attention", query, key, value, kw_bool(true), AND_THEN(NOISE(3, 1, 300)));
}

TEST_EACH_ISA(compiled, rotate) {
    EXPECT_FUSED("rotate", NOISE(2, 3, 50, 40), NOISE(2, 1, 50, 40), NOISE(40), kw_int(20));
    EXPECT_FUSED("rotate", NOISE(7), NOISE(7), NOISE(7), kw_int(3));
}

TEST_EACH_ISA(compiled, group_scales) {
    kw_value x = NOISE(2, 12, 31, 9);
    EXPECT_FUSED("group_scales", x, kw_int(3), NOISE(12), NOISE(12), kw_float(1e-5));
    EXPECT_FUSED("group_scales", channels_last(x), kw_int(12), kw_none(), kw_none(), kw_float(1e-5));
}
