/* The kernels for weights of 4, 8 and 16 bits, against float64 on weights that are read here, as shared/lowbit.h says.
 */
#include "decomposed.h"

#include <keyway/fused.h>
#include <math.h>
#include <stdlib.h>

static const kw_dtype formats[] = {KW_UINT8, KW_INT8, KW_BFLOAT16};

typedef struct coded {
    kw_value codes, scales;
    kw_tensor *matrix; /* float64 */
} coded;

/* With `is_extreme`, the codes are as far from 0 as they can be, so that a sum which is too narrow overflows. */
static coded draw_codes(kw_dtype format, int64_t rows, int64_t depth, bool is_extreme) {
    int64_t panels = (rows + 15) / 16, groups = (depth + 31) / 32,
            in_word = format == KW_UINT8  ? 8
                      : format == KW_INT8 ? 4
                                          : 2;
    kw_ints sizes = KW_INTS(panels, groups, 32 / in_word, 16, format == KW_BFLOAT16 ? 2 : 4);
    kw_tensor *codes = kw_zero_(s, blank(format, sizes)), *matrix = blank(KW_FLOAT64, KW_INTS(rows, depth));
    kw_tensor *scales = noise(KW_BFLOAT16, KW_INTS(panels, groups, 16));
    if (is_extreme) kw_fill_(s, scales, kw_float(0.5));
    const double *scale = doubles_of(scales);
    for (int64_t i = 0; i < rows * depth; i++) {
        int64_t row = i / depth, k = i % depth, group = row / 16 * groups + k / 32;
        uint8_t *word = (uint8_t *)kw_data(codes) + ((group * 32 + k % 32) / in_word * 16 + row % 16) * 4;
        int code = is_extreme ? (row % 2 ? 127 : -128) : (int)(lrand48() % 256) - 128;
        if (format == KW_UINT8) word[k % 4] |= ((code >>= 4) + 8) << (k & 4);
        if (format == KW_INT8) word[k % 4] = (uint8_t)code;
        if (format == KW_BFLOAT16) ((uint16_t *)word)[k % 2] = kw_float_to_bfloat16((float)code);
        ((double *)kw_data(matrix))[i] = code * (format == KW_BFLOAT16 ? 1 : scale[group * 16 + row % 16]);
    }
    return (coded){kw_tensor_value(codes), format == KW_BFLOAT16 ? kw_none() : kw_tensor_value(scales), matrix};
}

static kw_tensor *call(const char *name, kw_values args) {
    kw_values results = kw_invoke(s, kw_find_op(s, name), args, NULL);
    EXPECT_OK();
    return results.at[0].tensor;
}

static void expect_within(kw_tensor *got, kw_tensor *want, double tolerance, const char *what) {
    kw_tensor *gaps = kw_sub(s, kw_to(s, got, KW_FLOAT64), want);
    double error = kw_item(s, kw_amax(s, kw_abs(s, gaps))).f / kw_item(s, kw_amax(s, kw_abs(s, want))).f;
    EXPECT_OK();
    cr_expect_leq(error, tolerance, "%s gives %s with an error of %g", what, kw_tensor_text(s, got), error);
}

static kw_tensor *linear(kw_tensor *x, coded w, kw_value bias, bool rounds, kw_value steps) {
    return call("lowbit::linear", KW_VALUES(kw_tensor_value(x), w.codes, bias, NO_FORMULA, w.scales,
                                            kw_ints_value(kw_sizes(w.matrix)), kw_bool(rounds), steps));
}

/* Integers with a 127 in each group, which rounding to bytes leaves as they are. */
static kw_tensor *whole_bytes(int64_t rows, int64_t depth) {
    kw_tensor *x = kw_round(s, kw_mul(s, noise(KW_FLOAT32, KW_INTS(rows, depth)), kw_scalar(s, 127)));
    kw_fill_(s, kw_slice_ex(s, x, 1, kw_int(0), kw_none(), 32), kw_int(127));
    return x;
}

/* Int16 arithmetic keeps 12 bits of a weight. Bytes keep 7 of the largest input in each group. */
TEST_EACH_ISA(narrow, linear) {
    static const int64_t sizes[][3] = {{1, 16, 32}, {1, 300, 1100}, {3, 70, 100},
                                       {4, 5, 7},   {13, 130, 600}, {150, 65, 70}};
    for (int i = 0; i < KW_COUNT(sizes) * KW_COUNT(formats); i++) {
        const int64_t *size = sizes[i / KW_COUNT(formats)];
        kw_dtype format = formats[i % KW_COUNT(formats)];
        coded w = draw_codes(format, size[1], size[2], false);
        kw_tensor *x = noise(KW_FLOAT32, KW_INTS(size[0], size[2])), *whole = whole_bytes(size[0], size[2]);
        kw_value bias = NOISE(size[1]);
        kw_tensor *want = kw_linear_ex(s, kw_to(s, x, KW_FLOAT64), w.matrix, kw_to(s, bias.tensor, KW_FLOAT64));
        expect_within(linear(x, w, bias, false, kw_none()), want, 2e-6, kw_dtype_name(format));
        expect_within(linear(reversed_in_memory(x), w, bias, true, kw_none()), want, 1e-2, kw_dtype_name(format));
        expect_within(linear(x, w, bias, true, kw_none()), want, 1e-2, kw_dtype_name(format));
        expect_within(linear(whole, w, kw_none(), true, kw_none()), kw_linear(s, kw_to(s, whole, KW_FLOAT64), w.matrix),
                      5e-4, kw_dtype_name(format));
    }
}

TEST_EACH_ISA(narrow, an_input_of_bfloat16) {
    coded w = draw_codes(KW_BFLOAT16, 20, 9L * 64, false);
    kw_tensor *rows = noise(KW_BFLOAT16, KW_INTS(9, 9L * 64));
    expect_within(linear(rows, w, kw_none(), true, kw_none()), kw_linear(s, kw_to(s, rows, KW_FLOAT64), w.matrix),
                  0x1p-8, "linear");
    kw_tensor *image = kw_contiguous_ex(s, noise(KW_BFLOAT16, KW_INTS(2, 64, 7, 5)), KW_CHANNELS_LAST);
    kw_tensor *filter = kw_permute(s, kw_view(s, w.matrix, KW_INTS(20, 3, 3, 64)), KW_INTS(0, 3, 1, 2));
    kw_value ones = kw_ints_value(KW_INTS(1, 1));
    kw_tensor *got = call("lowbit::convolution",
                          KW_VALUES(kw_tensor_value(image), w.codes, kw_none(), ones, ones, ones, kw_bool(false),
                                    kw_ints_value(KW_INTS(0, 0)), kw_int(1), kw_ints_value(KW_NO_INTS), NO_FORMULA,
                                    kw_none(), kw_ints_value(kw_sizes(filter)), kw_bool(true), kw_none()));
    kw_tensor *want = kw_convolution(s, kw_to(s, image, KW_FLOAT64), filter, NULL, KW_INTS(1), KW_INTS(1), KW_INTS(1),
                                     false, KW_INTS(0), 1);
    expect_within(got, want, 0x1p-8, "convolution");
}

/* Widening this weight would take 4 TiB. */
TEST_EACH_ISA(narrow, an_expert_with_no_rows_reads_no_weight) {
    kw_tensor *codes = kw_expand(s, blank(KW_BFLOAT16, KW_INTS(1)), KW_INTS(1 << 16, 1 << 15, 16, 16, 2));
    kw_values args =
        KW_VALUES(kw_tensor_value(blank(KW_FLOAT32, KW_INTS(0, 1 << 20))), kw_tensor_value(codes), kw_none(),
                  NO_FORMULA, kw_none(), kw_ints_value(KW_INTS(1 << 20, 1 << 20)), kw_bool(true), kw_none());
    cr_expect(kw_same_ints(kw_sizes(call("lowbit::linear", args)), KW_INTS(0, 1 << 20)));
}

TEST_EACH_ISA(narrow, no_sum_overflows_and_no_nan_is_lost) {
    for (int i = 0; i < 2 * KW_COUNT(formats); i++) {
        int64_t rows = i % 2 ? 2 : 8;
        coded w = draw_codes(formats[i / 2], 20, 2048, true);
        kw_tensor *x = kw_full(s, KW_INTS(rows, 2048), kw_float(3));
        kw_neg_(s, kw_select(s, x, 0, 1));
        expect_within(linear(x, w, kw_none(), true, kw_none()), kw_linear(s, kw_to(s, x, KW_FLOAT64), w.matrix), 1e-3,
                      "the largest codes");
        ((float *)kw_data(x))[777] = NAN;
        kw_tensor *lost = kw_isnan(s, linear(x, w, kw_none(), true, kw_none()));
        cr_expect(kw_item(s, kw_all(s, kw_select(s, lost, 0, 0))).i);
        cr_expect_eq(kw_item(s, kw_sum(s, lost)).i, 20);
    }
}

TEST_EACH_ISA(narrow, inputs_of_known_steps_give_the_exact_product) {
    for (int64_t rows = 1; rows < 20; rows += 9) {
        coded w = draw_codes(KW_INT8, 40, 32, false);
        kw_tensor *x = kw_mul(s, kw_add(s, whole_bytes(rows, 32), kw_scalar(s, 127)), kw_scalar(s, 0.25));
        expect_within(linear(x, w, kw_none(), false, kw_tensor_value(VECTOR(0.25))),
                      kw_linear(s, kw_to(s, x, KW_FLOAT64), w.matrix), 2e-6, "int8");
    }
}

TEST_EACH_ISA(narrow, convolution) {
    /* Features, channels, window, stride, side. */
    static const int64_t shapes[][5] = {{24, 32, 1, 1, 9}, {20, 6, 3, 2, 11}, {32, 32, 3, 1, 14}};
    for (int i = 0; i < 2 * KW_COUNT(shapes) * KW_COUNT(formats); i++) {
        const int64_t *size = shapes[i / 2 / KW_COUNT(formats)];
        coded w = draw_codes(formats[i / 2 % KW_COUNT(formats)], size[0], size[1] * size[2] * size[2], false);
        kw_tensor *filter =
            kw_permute(s, kw_view(s, w.matrix, KW_INTS(size[0], size[2], size[2], size[1])), KW_INTS(0, 3, 1, 2));
        kw_value x = NOISE(2, size[1], size[4], size[4]);
        kw_tensor *got = call("lowbit::convolution",
                              KW_VALUES(x, w.codes, kw_none(), INTS(size[3]), INTS(size[2] / 2), INTS(1),
                                        kw_bool(false), INTS(0), kw_int(1), kw_ints_value(KW_NO_INTS), NO_FORMULA,
                                        w.scales, kw_ints_value(kw_sizes(filter)), kw_bool(i % 2), kw_none()));
        expect_within(got,
                      kw_conv2d_ex(s, kw_to(s, x.tensor, KW_FLOAT64), filter, NULL, KW_INTS(size[3]),
                                   KW_INTS(size[2] / 2), KW_INTS(1), 1),
                      i % 2 ? 1e-2 : 2e-5, "a convolution");
    }
}

TEST_EACH_ISA(narrow, lookups_and_experts) {
    for (int i = 0; i < KW_COUNT(formats); i++) {
        coded w = draw_codes(formats[i], 96, 50, false);
        kw_tensor *indices = TENSOR(KW_INT64, KW_INTS(7), 2, 0, 2, 2, 1, 2, 2), *x = noise(KW_FLOAT32, KW_INTS(7, 50));
        kw_tensor *rows = kw_mul(s, indices, kw_arange(s, kw_int(7)));
        expect_within(call("lowbit::embedding", KW_VALUES(w.codes, kw_tensor_value(rows), kw_dtype_value(KW_FLOAT32),
                                                          w.scales, INTS(96, 50), kw_bool(true), kw_none())),
                      kw_embedding(s, w.matrix, rows), 0, "a lookup");
        kw_tensor *chosen = kw_index_select(s, kw_view(s, w.matrix, KW_INTS(3, 32, 50)), 0, indices);
        expect_within(
            call("lowbit::experts", KW_VALUES(kw_tensor_value(x), w.codes, kw_tensor_value(indices), kw_bool(false),
                                              w.scales, INTS(3, 32, 50), kw_bool(false), kw_none())),
            kw_squeeze_dim(s, kw_bmm(s, chosen, kw_unsqueeze(s, kw_to(s, x, KW_FLOAT64), 2)), 2), 2e-6, "experts");
    }
}

TEST_EACH_ISA(narrow, weights_of_16_bits_are_read_where_they_lie) {
    for (int i = 0; i < 6; i++) {
        kw_dtype dtype = i % 2 ? KW_FLOAT16 : KW_BFLOAT16;
        kw_tensor *x = noise(dtype, KW_INTS(1 + i / 2 * 3, 150)), *weight = noise(dtype, KW_INTS(270, 150));
        kw_tensor *want = kw_linear(s, kw_to(s, x, KW_FLOAT64), kw_to(s, weight, KW_FLOAT64));
        expect_within(kw_linear(s, x, weight), want, i % 2 ? 0x1p-11 : 0x1p-8, "rows");
        expect_within(kw_linear(s, x, reversed_in_memory(weight)), want, i % 2 ? 0x1p-11 : 0x1p-8, "columns");
    }
}

TEST_EACH_ISA(narrow, attention_of_a_few_queries) {
    for (int i = 0; i < 4; i++) {
        kw_dtype dtype = i == 3 ? KW_BFLOAT16 : KW_FLOAT32;
        int64_t n_keys = 1 + 130L * i;
        kw_tensor *given[] = {noise(dtype, KW_INTS(2, 6, 1 + i, 32)), noise(dtype, KW_INTS(2, 2, n_keys, 32)),
                              noise(dtype, KW_INTS(2, 2, n_keys, 48))};
        kw_tensor *mask = kw_le_scalar(s, kw_arange(s, kw_int(n_keys)), kw_int(200)), *results[2];
        for (int k = 0; k < 2; k++, dtype = KW_FLOAT64)
            results[k] = kw_scaled_dot_product_attention_ex(s, kw_to(s, given[0], dtype), kw_to(s, given[1], dtype),
                                                            kw_to(s, given[2], dtype), kw_unsqueeze(s, mask, 0), 0,
                                                            false, kw_none(), true);
        expect_within(results[0], results[1], i == 3 ? 0x1p-8 : 2e-6, "attention");
    }
}
