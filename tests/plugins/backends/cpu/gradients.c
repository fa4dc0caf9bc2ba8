/* The CPU's kernels for ATen's backward operators, with the forward ones that share their code. */
#include "decomposed.h"

#define ALL(n) kw_ints_value((kw_ints){(const int64_t[]){1, 1, 1}, n})

static kw_value positive(kw_value x) {
    return kw_tensor_value(kw_add_scalar(s, kw_abs(s, x.tensor), kw_float(0.5)));
}

TEST_EACH_ISA(gradients, of_norms) {
    EXPECT_AS_DECOMPOSED("native_layer_norm_backward", NOISE(70, 5, 99), NOISE(70, 5, 99), INTS(5, 99), NOISE(70, 1, 1),
                         positive(NOISE(70, 1, 1)), NOISE(5, 99), NOISE(5, 99), ALL(3));
    EXPECT_AS_DECOMPOSED("native_layer_norm_backward", NOISE(3, 7), NOISE(3, 7), INTS(7), NOISE(3, 1),
                         positive(NOISE(3, 1)), kw_none(), kw_none(), INTS(1, 0, 0));
    EXPECT_AS_DECOMPOSED("native_group_norm_backward", NOISE(2, 6, 37), NOISE(2, 6, 37), NOISE(2, 3),
                         positive(NOISE(2, 3)), NOISE(6), kw_int(2), kw_int(6), kw_int(37), kw_int(3), ALL(3));
    const kw_value inputs[] = {NOISE(9, 3), NOISE(2, 3, 5, 19), channels_last(NOISE(2, 3, 5, 7))};
    for (int i = 0; i < 2 * KW_COUNT(inputs); i++) {
        kw_value x = inputs[i / 2], grad = kw_tensor_value(noise(KW_FLOAT32, kw_sizes(x.tensor)));
        EXPECT_AS_DECOMPOSED("native_batch_norm_backward", grad, x, NOISE(3), NOISE(3), positive(NOISE(3)), NOISE(3),
                             positive(NOISE(3)), kw_bool(i % 2), kw_float(1e-5), ALL(3));
    }
}

TEST_EACH_ISA(gradients, of_padding) {
    EXPECT_AS_DECOMPOSED("reflection_pad1d_backward", NOISE(3, 77), NOISE(3, 40), INTS(39, -2));
    EXPECT_AS_DECOMPOSED("reflection_pad2d_backward", NOISE(2, 5, 20, 35), NOISE(2, 5, 9, 33), INTS(2, 0, 8, 3));
    EXPECT_AS_DECOMPOSED("replication_pad3d_backward", NOISE(2, 6, 11, 8), NOISE(2, 3, 4, 5), INTS(1, 2, 3, 4, -1, 4));
}

/* Odd multiples of 1/32, some outside the image. Each is exact in every dtype, and none is halfway between pixels. */
static kw_value grid_of(kw_ints sizes) {
    kw_tensor *steps = kw_floor(s, kw_mul_scalar(s, noise(KW_FLOAT32, sizes), kw_int(24)));
    return kw_tensor_value(kw_div_scalar(s, kw_add_scalar(s, steps, kw_float(0.5)), kw_int(16)));
}

TEST_EACH_ISA(gradients, of_grid_sampling) {
    kw_value image = NOISE(2, 3, 5, 9), grid = grid_of(KW_INTS(2, 7, 11, 2));
    kw_value volume = NOISE(2, 2, 3, 5, 6), points = grid_of(KW_INTS(2, 3, 4, 5, 3));
    for (int i = 0; i < 18; i++) {
        kw_value mode = kw_int(i / 6), padding = kw_int(i / 2 % 3), aligns = kw_bool(i % 2);
        EXPECT_AS_DECOMPOSED("grid_sampler_2d", image, grid, mode, padding, aligns);
        EXPECT_AS_DECOMPOSED("grid_sampler_2d_backward", NOISE(2, 3, 7, 11), image, grid, mode, padding, aligns,
                             ALL(2));
        if (mode.i == 2) continue;
        EXPECT_AS_DECOMPOSED("grid_sampler_3d", volume, points, mode, padding, aligns);
        EXPECT_AS_DECOMPOSED("grid_sampler_3d_backward", NOISE(2, 2, 3, 4, 5), volume, points, mode, padding, aligns,
                             ALL(2));
    }
}

TEST_EACH_ISA(gradients, of_distances) {
    for (int p = 1; p <= 3; p++) {
        EXPECT_AS_DECOMPOSED("_cdist_backward", NOISE(2, 19, 21), NOISE(2, 19, 37), NOISE(2, 21, 37), kw_float(p),
                             positive(NOISE(2, 19, 21)));
    }
}

/* The second target repeats a label, and the third is longer than its input. */
TEST_EACH_ISA(gradients, of_the_ctc_loss) {
    kw_tensor *narrow = kw_log_softmax(s, noise(KW_FLOAT32, KW_INTS(12, 3, 5)), 2), *grad = VECTOR(1, -2, 3);
    kw_tensor *targets = TENSOR(KW_INT64, KW_INTS(3, 4), 1, 2, 3, 4, 2, 2, 1, 0, 1, 2, 3, 4), *results[2][2];
    kw_ints n_inputs = KW_INTS(12, 7, 3), n_targets = KW_INTS(4, 3, 4);
    for (int i = 0; i < 2; i++) {
        kw_dtype dtype = i ? KW_FLOAT64 : KW_FLOAT32;
        kw_tensor *x = kw_to(s, narrow, dtype);
        kw_tuple sums = kw__ctc_loss_ex(s, x, targets, n_inputs, n_targets, 0, true);
        results[i][0] = kw_to(s, sums.at[0], KW_FLOAT32);
        results[i][1] = kw_to(s,
                              kw__ctc_loss_backward_ex(s, kw_to(s, grad, dtype), x, targets, n_inputs, n_targets,
                                                       sums.at[0], sums.at[1], 0, true),
                              KW_FLOAT32);
    }
    for (int i = 0; i < 2; i++) EXPECT_TENSOR(results[0][i], results[1][i], 2e-5);
}
