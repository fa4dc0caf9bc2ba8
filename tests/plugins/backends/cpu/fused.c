/* The CPU's kernels for ATen's operators. */
#include "decomposed.h"

#include <math.h>

TEST_EACH_ISA(fused, softmax) {
    kw_value extremes = kw_tensor_value(TENSOR(KW_FLOAT32, KW_INTS(5, 3), -INFINITY, -INFINITY, -INFINITY, 1, NAN, 2,
                                               INFINITY, 0, 1, -INFINITY, 1000, 999, -INFINITY, NAN, -INFINITY));
    kw_value side_by_side = kw_tensor_value(kw_contiguous(s, kw_t(s, extremes.tensor)));
    const kw_value inputs[] = {NOISE(3, 1),     NOISE(2, 17, 37), NOISE(5, 4099), NOISE(2, 151, 203),
                               NOISE(3, 70, 5), extremes,         side_by_side};
    for (int i = 0; i < KW_COUNT(inputs); i++) {
        for (int dim = -2; dim < 0; dim++) {
            EXPECT_AS_DECOMPOSED("_softmax", inputs[i], kw_int(dim), kw_bool(false));
            EXPECT_AS_DECOMPOSED("_log_softmax", inputs[i], kw_int(dim), kw_bool(false));
            EXPECT_AS_DECOMPOSED("_safe_softmax", inputs[i], kw_int(dim));
        }
    }
}

TEST_EACH_ISA(fused, softmax_gradients) {
    const kw_value grads[] = {NOISE(3, 1), NOISE(2, 17, 37), NOISE(5, 4099)};
    kw_value dtype = kw_dtype_value(KW_FLOAT32);
    for (int i = 0; i < KW_COUNT(grads); i++) {
        for (int dim = -2; dim < 0; dim++) {
            kw_tensor *x = noise(KW_FLOAT32, kw_sizes(grads[i].tensor));
            kw_value y = kw_tensor_value(kw_softmax(s, x, dim)), log_y = kw_tensor_value(kw_log_softmax(s, x, dim));
            EXPECT_AS_DECOMPOSED("_softmax_backward_data", grads[i], y, kw_int(dim), dtype);
            EXPECT_AS_DECOMPOSED("_log_softmax_backward_data", grads[i], log_y, kw_int(dim), dtype);
        }
    }
}

TEST_EACH_ISA(fused, layer_norm) {
    kw_value eps = kw_float(1e-5);
    EXPECT_AS_DECOMPOSED("native_layer_norm", NOISE(3, 5, 7), INTS(5, 7), NOISE(5, 7), NOISE(5, 7), eps);
    EXPECT_AS_DECOMPOSED("native_layer_norm", NOISE(20, 1100), INTS(1100), kw_none(), NOISE(1100), eps);
    EXPECT_AS_DECOMPOSED("native_layer_norm", NOISE(2, 4201), INTS(4201), NOISE(4201), kw_none(), eps);
    EXPECT_AS_DECOMPOSED("native_layer_norm", NOISE(4, 1), INTS(1), kw_none(), kw_none(), eps);
}

TEST_EACH_ISA(fused, layer_norm_keeps_a_small_variance_beside_a_large_mean) {
    kw_tensor *x = VECTOR(100001, 99999, 100001, 99999);
    EXPECT_NUMBERS(kw_native_layer_norm(s, x, KW_INTS(4), NULL, NULL, 0).at[0], 1, -1, 1, -1);
}

TEST_EACH_ISA(fused, batch_norm) {
    kw_value variance = kw_tensor_value(VECTOR(0.5, 1, 2)), momentum = kw_float(0.1), eps = kw_float(1e-5);
    const kw_value inputs[] = {NOISE(4, 3), NOISE(2, 3, 19), NOISE(2, 3, 5, 7), channels_last(NOISE(2, 3, 5, 7))};
    for (int i = 0; i < KW_COUNT(inputs); i++) {
        EXPECT_AS_DECOMPOSED("_native_batch_norm_legit_no_training", inputs[i], NOISE(3), NOISE(3), NOISE(3), variance,
                             momentum, eps);
        EXPECT_AS_DECOMPOSED("native_batch_norm", inputs[i], kw_none(), kw_none(), NOISE(3), variance, kw_bool(false),
                             momentum, eps);
    }
}

static void expect_convolution(kw_value x, kw_value weight, kw_value stride, kw_value padding, kw_value dilation,
                               int groups) {
    kw_value bias = groups == 2 ? kw_none() : NOISE(weight.tensor->sizes[0]);
    EXPECT_AS_DECOMPOSED("convolution", x, weight, bias, stride, padding, dilation, kw_bool(false), INTS(0),
                         kw_int(groups));
}

TEST_EACH_ISA(fused, convolution) {
    kw_value one = INTS(1), zero = INTS(0);
    expect_convolution(NOISE(2, 4, 50), NOISE(6, 2, 3), INTS(3), INTS(2), INTS(2), 2);
    expect_convolution(NOISE(1, 33, 13, 9), NOISE(21, 33, 3, 3), one, one, one, 1);
    expect_convolution(NOISE(1, 2, 45, 47), NOISE(3, 2, 3, 3), one, one, one, 1);
    expect_convolution(NOISE(2, 3, 20, 41), NOISE(5, 3, 7, 3), INTS(1, 2), INTS(3, 0), INTS(1, 2), 1);
    expect_convolution(NOISE(2, 6, 8, 8), NOISE(12, 1, 3, 3), INTS(2), one, one, 6);
    expect_convolution(NOISE(2, 40, 7, 7), NOISE(50, 20, 1, 1), one, zero, one, 2);
    expect_convolution(NOISE(3, 5, 3, 3), NOISE(18, 5, 3, 3), one, zero, one, 1);
    expect_convolution(channels_last(NOISE(2, 40, 7, 7)), NOISE(51, 40, 1, 1), one, zero, one, 1);
    expect_convolution(channels_last(NOISE(2, 6, 9, 9)), channels_last(NOISE(51, 2, 3, 3)), one, one, one, 3);
    expect_convolution(NOISE(1, 2, 5, 6, 7), NOISE(3, 2, 2, 3, 2), INTS(2, 1, 1), INTS(1, 0, 1), INTS(1, 2, 1), 1);
}

TEST_EACH_ISA(fused, max_pooling) {
    kw_value ties = kw_tensor_value(kw_to(s, noise(KW_INT8, KW_INTS(2, 3, 11, 45)), KW_FLOAT32));
    kw_value extremes = kw_tensor_value(
        TENSOR(KW_FLOAT32, KW_INTS(1, 2, 4), -INFINITY, -INFINITY, 1, NAN, -INFINITY, -INFINITY, INFINITY, 2));
    EXPECT_AS_DECOMPOSED("max_pool2d_with_indices", ties, INTS(3), INTS(2), INTS(1));
    EXPECT_AS_DECOMPOSED("max_pool2d_with_indices", channels_last(ties), INTS(2, 3));
    EXPECT_AS_DECOMPOSED("max_pool2d_with_indices", ties, INTS(2, 4), INTS(1, 3), INTS(1, 2), INTS(2, 3),
                         kw_bool(true));
    EXPECT_AS_DECOMPOSED("max_pool2d_with_indices", extremes, INTS(2));
    EXPECT_AS_DECOMPOSED("max_pool3d_with_indices", ties, INTS(2, 3, 2), INTS(1, 2, 3), INTS(1, 1, 0));
    EXPECT_AS_DECOMPOSED("adaptive_max_pool2d", ties, INTS(4, 50));
    EXPECT_AS_DECOMPOSED("adaptive_max_pool2d", extremes, INTS(1, 3));
    EXPECT_AS_DECOMPOSED("adaptive_max_pool2d", kw_tensor_value(kw_log(s, kw_randn(s, KW_INTS(2, 7, 9)))), INTS(2, 4));
    EXPECT_AS_DECOMPOSED("adaptive_max_pool3d", ties, INTS(2, 5, 7));
    kw_value samples = kw_tensor_value(kw_full(s, KW_INTS(2, 3, 2), kw_float(0.375)));
    EXPECT_AS_DECOMPOSED("fractional_max_pool2d", ties, INTS(2, 3), INTS(7, 20), samples);
}

TEST_EACH_ISA(fused, pooling) {
    const kw_value inputs[] = {NOISE(2, 19, 11, 13), channels_last(NOISE(2, 37, 11, 13))};
    for (int i = 0; i < KW_COUNT(inputs); i++) {
        EXPECT_AS_DECOMPOSED("max_pool2d", inputs[i], INTS(3), INTS(2), INTS(1), INTS(1, 2), kw_bool(true));
        EXPECT_AS_DECOMPOSED("avg_pool2d", inputs[i], INTS(3, 2), INTS(2), INTS(1), kw_bool(true), kw_bool(i));
        EXPECT_AS_DECOMPOSED("avg_pool2d", inputs[i], INTS(1280), INTS(1280), INTS(0), kw_bool(true));
    }
}

TEST_EACH_ISA(fused, resizing) {
    const kw_value inputs[] = {NOISE(2, 3, 11, 13), channels_last(NOISE(2, 37, 5, 6))};
    for (int i = 0; i < KW_COUNT(inputs); i++) {
        EXPECT_AS_DECOMPOSED("upsample_nearest2d", inputs[i], INTS(22, 7));
        EXPECT_AS_DECOMPOSED("upsample_bilinear2d", inputs[i], INTS(9, 40), kw_bool(i));
        EXPECT_AS_DECOMPOSED("upsample_bicubic2d", inputs[i], INTS(20, 9), kw_bool(false));
        EXPECT_AS_DECOMPOSED("_upsample_bilinear2d_aa", inputs[i], INTS(3, 4), kw_bool(false));
        EXPECT_AS_DECOMPOSED("_adaptive_avg_pool2d", inputs[i], INTS(4, 17));
    }
}

TEST_EACH_ISA(fused, padding) {
    EXPECT_AS_DECOMPOSED("reflection_pad1d", NOISE(3, 40), INTS(39, -2));
    EXPECT_AS_DECOMPOSED("reflection_pad2d", channels_last(NOISE(2, 5, 9, 33)), INTS(2, 0, 8, 3));
    EXPECT_AS_DECOMPOSED("replication_pad2d", NOISE(2, 3, 90, 70), INTS(-1, 80, 3, -4));
    EXPECT_AS_DECOMPOSED("replication_pad3d", NOISE(2, 3, 4, 5), INTS(1, 2, 3, 4, 5, 6));
}

TEST_EACH_ISA(fused, distances) {
    static const double orders[] = {0, 1, 2, 3, INFINITY};
    for (int i = 0; i < KW_COUNT(orders); i++) {
        EXPECT_AS_DECOMPOSED("_cdist_forward", NOISE(2, 19, 37), NOISE(1, 21, 37), kw_float(orders[i]), kw_int(2));
        EXPECT_AS_DECOMPOSED("_pdist_forward", NOISE(23, 5), kw_float(orders[i]));
    }
}

TEST_EACH_ISA(fused, weighted_rows) {
    kw_value sources = kw_tensor_value(kw_abs(s, noise(KW_INT64, KW_INTS(300))));
    kw_value targets = kw_tensor_value(kw_abs(s, noise(KW_INT64, KW_INTS(300))));
    expect_as_decomposed("fused::weighted_rows", KW_VALUES(NOISE(5, 37), sources, targets, NOISE(300), kw_int(4)));
    expect_as_decomposed("fused::weighted_rows", KW_VALUES(NOISE(5, 900), sources, targets, kw_none(), kw_int(7)));
}

/* Two layers, in both directions. */
static kw_value recurrent_weights(int64_t n_gates, int64_t n_inputs, int64_t n_units) {
    kw_value *all = kw_alloc(s, 16, sizeof *all);
    for (int64_t i = 0; i < 16; i++) {
        int64_t depth = i % 4 == 1 ? n_units : i < 8 ? n_inputs : 2 * n_units;
        kw_value weight = i % 4 < 2 ? NOISE(n_gates * n_units, depth) : NOISE(n_gates * n_units);
        all[i] = kw_tensor_value(kw_mul(s, weight.tensor, kw_scalar(s, 0.125)));
    }
    return kw_list_value((kw_values){all, 16});
}

TEST_EACH_ISA(fused, recurrent_layers) {
    kw_value yes = kw_bool(true), no = kw_bool(false), state = NOISE(4, 7, 21);
    EXPECT_AS_DECOMPOSED("lstm.input", NOISE(7, 5, 10), kw_list_value(KW_VALUES(state, NOISE(4, 7, 21))),
                         recurrent_weights(4, 10, 21), yes, kw_int(2), kw_float(0), no, yes, yes);
    EXPECT_AS_DECOMPOSED("gru.input", NOISE(5, 7, 10), state, recurrent_weights(3, 10, 21), yes, kw_int(2), kw_float(0),
                         no, yes, no);
}

static void expect_attention(kw_value query, kw_value key, kw_value value, kw_value mask, bool is_causal) {
    bool is_grouped = query.tensor->dim == 4 && key.tensor->dim == 4;
    EXPECT_AS_DECOMPOSED("scaled_dot_product_attention", query, key, value, mask, kw_float(0), kw_bool(is_causal),
                         is_causal ? kw_float(0.7) : kw_none(), kw_bool(is_grouped));
}

TEST_EACH_ISA(fused, attention) {
    kw_value some_rows_hidden = kw_tensor_value(noise(KW_BOOL, KW_INTS(100, 1)));
    kw_value some_keys_hidden = kw_tensor_value(noise(KW_BOOL, KW_INTS(2, 1, 1, 70)));
    kw_value query = NOISE(2, 4, 100, 9), key = NOISE(2, 2, 70, 9), value = NOISE(2, 2, 70, 20);
    const kw_value masks[] = {kw_none(), some_rows_hidden, some_keys_hidden, NOISE(4, 100, 70)};
    for (int i = 0; i < KW_COUNT(masks); i++) expect_attention(query, key, value, masks[i], false);
    expect_attention(query, key, value, kw_none(), true);
    expect_attention(NOISE(5, 8), NOISE(9, 8), NOISE(9, 1), kw_none(), true);
    expect_attention(NOISE(3, 1, 32), NOISE(300, 32), NOISE(2, 1, 300, 32), kw_none(), false);
}

TEST_EACH_ISA(fused, addmm) {
    const kw_value addends[] = {NOISE(1), NOISE(50), NOISE(17, 1), NOISE(17, 50)};
    for (int i = 0; i < KW_COUNT(addends); i++) {
        kw_value a = NOISE(17, 40), b = NOISE(40, 50);
        EXPECT_AS_DECOMPOSED("addmm", addends[i], a, b);
        kw_tensor *want = kw_add(s, kw_mm(s, a.tensor, b.tensor), addends[i].tensor);
        EXPECT_TENSOR(kw_addmm(s, addends[i].tensor, a.tensor, reversed_in_memory(b.tensor)), want, 1e-5);
    }
}
