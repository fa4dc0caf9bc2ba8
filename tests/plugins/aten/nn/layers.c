#include "samples.h"

TestSuite(layers, .init = start_runtime, .fini = close_scope);

Test(layers, softmax_survives_extreme_logits) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1e30, 1e30, -INFINITY, -INFINITY);
    EXPECT_NUMBERS(kw_softmax(s, x, 1), 0.5, 0.5, NAN, NAN);
    EXPECT_NUMBERS(kw__safe_softmax(s, x, 1), 0.5, 0.5, 0, 0);
    EXPECT_NUMBERS(kw_log_softmax(s, VECTOR(0, -1000), 0), 0, -1000);
}

Test(layers, a_large_mean_does_not_spoil_the_variance) {
    EXPECT_NEAR(kw_layer_norm(s, VECTOR(999999, 1000001), KW_INTS(2)), 1e-5, -1, 1);
}

Test(layers, training_updates_the_running_statistics_with_the_unbiased_variance) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 1), 1, 5);
    kw_tensor *mean = VECTOR(1), *variance = VECTOR(2);
    kw_values next = kw__native_batch_norm_legit_functional(s, x, NULL, NULL, mean, variance, true, 0.5, 0);
    EXPECT_OK();
    EXPECT_NUMBERS(mean, 1);
    EXPECT_NUMBERS(kw_batch_norm(s, x, NULL, NULL, mean, variance, true, 0.5, 0, false), -1, 1);
    EXPECT_NUMBERS(mean, 2);
    EXPECT_NUMBERS(variance, 5);
    EXPECT_TENSOR(next.at[3].tensor, mean, 0);
    EXPECT_TENSOR(next.at[4].tensor, variance, 0);
}

static kw_tuple group_norm_of(kw_tensor *x, kw_tensor *weight) {
    return kw_native_group_norm(s, x, weight, NULL, 2, 4, 3, 2, 1e-5);
}

Test(layers, the_normalization_gradient_matches_a_finite_difference) {
    kw_tensor *x = SAMPLE(2, 4, 3), *direction = SAMPLE(2, 4, 3), *g = SAMPLE(2, 4, 3), *weight = SAMPLE(4);
    kw_tuple y = group_norm_of(x, weight);
    kw_tuple d = kw_native_group_norm_backward(s, g, x, y.at[1], y.at[2], weight, 2, 4, 3, 2, KW_INTS(1, 1, 0));
    EXPECT_ADJOINT(g, y.at[0], d.at[1], weight);
    kw_tensor *ahead = group_norm_of(kw_add_ex(s, x, direction, kw_float(1e-5)), weight).at[0];
    kw_tensor *behind = group_norm_of(kw_add_ex(s, x, direction, kw_float(-1e-5)), weight).at[0];
    kw_tensor *slope = kw_div_scalar(s, kw_sub(s, ahead, behind), kw_float(2e-5));
    EXPECT_TENSOR(inner_product(d.at[0], direction), inner_product(g, slope), 1e-7);
}

Test(layers, attention_masks_keys) {
    kw_tensor *flat = TENSOR(KW_FLOAT32, KW_INTS(2, 1), 0, 0);
    kw_tensor *values = TENSOR(KW_FLOAT32, KW_INTS(2, 1), 2, 4);
    kw_tensor *mask = TENSOR(KW_BOOL, KW_INTS(2, 2), 0, 1, 0, 0);
    EXPECT_NUMBERS(kw_scaled_dot_product_attention_ex(s, flat, flat, values, NULL, 0, true, kw_none(), false), 2, 3);
    EXPECT_NUMBERS(kw_scaled_dot_product_attention_ex(s, flat, flat, values, mask, 0, false, kw_none(), false), 4, 0);
}

Test(layers, attention_heads_can_be_merged_again_by_a_view) {
    kw_tensor *heads = kw_transpose(s, SAMPLE(2, 5, 3, 4), 1, 2);
    kw_tensor *y = kw_scaled_dot_product_attention(s, heads, heads, heads);
    cr_expect(kw_is_contiguous(kw_transpose(s, y, 1, 2)));
}

Test(layers, an_ignored_target_adds_neither_weight_nor_nan) {
    kw_tensor *log_p = TENSOR(KW_FLOAT32, KW_INTS(2, 2), -INFINITY, NAN, -1, -3);
    kw_tuple loss = kw_nll_loss_forward(s, log_p, TENSOR(KW_INT64, KW_INTS(2), -100, 1), VECTOR(5, 2), 1, -100);
    EXPECT_NUMBERS(loss.at[0], 3);
    EXPECT_NUMBERS(loss.at[1], 2);
}

Test(layers, robust_losses_turn_linear) {
    EXPECT_NUMBERS(kw_huber_loss_ex(s, VECTOR(1, -5), VECTOR(0, 0), 0, 2), 0.5, 8);
    EXPECT_NUMBERS(kw_smooth_l1_loss_ex(s, VECTOR(1, -5), VECTOR(0, 0), 0, 2), 0.25, 4);
    kw_tensor *logits = VECTOR(1000, -1000);
    EXPECT_NUMBERS(kw_binary_cross_entropy_with_logits(s, logits, VECTOR(1, 1)), 500);
}

Test(layers, prelu_has_a_slope_for_each_channel) {
    EXPECT_NUMBERS(kw_prelu(s, TENSOR(KW_FLOAT32, KW_INTS(1, 2, 2), -1, 1, -1, 1), VECTOR(2, 3)), -2, 1, -3, 1);
}

Test(layers, a_zero_vector_is_similar_to_nothing) {
    kw_tensor *rows = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 0, 0, 3, 4);
    EXPECT_NEAR(kw_cosine_similarity(s, rows, VECTOR(2, 0)), 1e-6, 0, 0.6);
}
