#include "samples.h"
#include <keyway/shapes.h>

TestSuite(windows, .init = start_runtime, .fini = close_scope);

Test(windows, convolution_strides_pads_and_dilates) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 5), 1, 2, 3, 4, 5);
    kw_tensor *w = TENSOR(KW_FLOAT32, KW_INTS(1, 1, 2), 10, 1);
    EXPECT_NUMBERS(kw_conv1d_ex(s, x, w, VECTOR(100), KW_INTS(2), KW_INTS(1), KW_INTS(2), 1), 102, 124, 140);
    EXPECT_NUMBERS(kw_conv1d_padding_ex(s, x, w, NULL, KW_INTS(1), "same", KW_INTS(1), 1), 12, 23, 34, 45, 50);
    EXPECT_NUMBERS(kw_conv_transpose1d(s, x, w), 10, 21, 32, 43, 54, 5);
}

Test(windows, complex_convolution_does_not_conjugate) {
    kw_tensor *x = TENSOR(KW_COMPLEX64, KW_INTS(1, 1), 1, 2);
    kw_tensor *w = TENSOR(KW_COMPLEX64, KW_INTS(1, 1, 1), 3, 4);
    EXPECT_NUMBERS(kw_conv1d(s, x, w), -5, 10);
}

Test(windows, convolution_backward_is_its_adjoint) {
    static const int64_t image[] = {2, 4, 5, 4, 3}, kernel[] = {4, 2, 2, 3, 2};
    for (int rank = 1; rank <= 3; rank++) {
        for (int transposed = 0; transposed < 2; transposed++) {
            kw_tensor *x = sample((kw_ints){image, 2 + rank});
            kw_tensor *w = sample((kw_ints){kernel, 2 + rank});
            kw_ints stride = KW_INTS(2), padding = KW_INTS(1), dilation = KW_INTS(2), extra = KW_INTS(transposed);
            kw_tensor *y = kw_convolution(s, x, w, NULL, stride, padding, dilation, transposed, extra, 2);
            kw_tensor *g = sample(kw_sizes(y));
            kw_tuple d = kw_convolution_backward(s, g, x, w, KW_NONE_INTS, stride, padding, dilation, transposed, extra,
                                                 2, KW_INTS(1, 1, 0));
            EXPECT_ADJOINT(g, y, d.at[0], x);
            EXPECT_ADJOINT(g, y, d.at[1], w);
            cr_expect_null(d.at[2]);
        }
    }
}

Test(windows, pooling_backward_is_its_adjoint) {
    kw_tensor *x = SAMPLE(2, 5, 6, 7);
    kw_ints kernel = KW_INTS(3), stride = KW_INTS(2), padding = KW_INTS(1);
    kw_tensor *y = kw_avg_pool3d_ex(s, x, kernel, stride, padding, true, false, kw_none());
    kw_tensor *g = sample(kw_sizes(y));
    EXPECT_ADJOINT(g, y, kw_avg_pool3d_backward(s, g, x, kernel, stride, padding, true, false, kw_none()), x);
    y = kw_adaptive_avg_pool3d(s, x, KW_INTS(3, 4, 4));
    EXPECT_ADJOINT(g, y, kw__adaptive_avg_pool3d_backward(s, g, x), x);
    kw_tuple best = kw_max_pool3d_with_indices_ex(s, x, kernel, stride, padding, KW_INTS(1), true);
    kw_tensor *dx = kw_max_pool3d_with_indices_backward(s, g, x, kernel, stride, padding, KW_INTS(1), true, best.at[1]);
    EXPECT_ADJOINT(g, best.at[0], dx, x);
}

Test(windows, padding_never_wins_a_maximum) {
    kw_tensor *const lowest[] = {TENSOR(KW_UINT8, KW_INTS(1, 3), 0, 0, 0),
                                 TENSOR(KW_INT8, KW_INTS(1, 3), -128, -128, -128),
                                 TENSOR(KW_FLOAT32, KW_INTS(1, 3), -INFINITY, -INFINITY, -INFINITY)};
    for (int i = 0; i < KW_COUNT(lowest); i++) {
        kw_tuple best =
            kw_max_pool1d_with_indices_ex(s, lowest[i], KW_INTS(3), KW_INTS(1), KW_INTS(1), KW_INTS(1), false);
        EXPECT_TENSOR(best.at[0], lowest[i], 0);
        EXPECT_NUMBERS(best.at[1], 0, 0, 1);
    }
}

Test(windows, the_first_maximum_wins_but_the_last_nan) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 4), 1, 7, 7, 2, NAN, 9, NAN, 1);
    kw_tuple best = kw_max_pool1d_with_indices(s, x, KW_INTS(4));
    EXPECT_NUMBERS(best.at[0], 7, NAN);
    EXPECT_NUMBERS(best.at[1], 1, 2);
}

Test(windows, an_average_counts_padding_but_not_overhang) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 4), 6, 6, 6, 6);
    EXPECT_NUMBERS(kw_avg_pool1d_ex(s, x, KW_INTS(3), KW_INTS(2), KW_INTS(1), true, true), 4, 6, 3);
    EXPECT_NUMBERS(kw_avg_pool1d_ex(s, x, KW_INTS(3), KW_INTS(2), KW_INTS(1), true, false), 6, 6, 6);
}

Test(windows, an_infinity_stays_in_its_adaptive_bins) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 5), 1, INFINITY, 3, 4, 6);
    EXPECT_NUMBERS(kw_adaptive_avg_pool1d(s, x, KW_INTS(3)), INFINITY, INFINITY, 5);
}

Test(windows, interpolation_places_its_samples) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 1, 2), 0, 12);
    EXPECT_NEAR(kw_upsample_linear1d(s, x, KW_INTS(4), false), 1e-6, 0, 3, 9, 12);
    EXPECT_NEAR(kw_upsample_linear1d(s, x, KW_INTS(4), true), 1e-6, 0, 4, 8, 12);
    EXPECT_NUMBERS(kw_upsample_nearest1d_vec(s, x, KW_NONE_INTS, NUMBERS(1.5)), 0, 0, 12);
    EXPECT_NUMBERS(kw__upsample_nearest_exact1d(s, x, KW_INTS(3)), 0, 12, 12);
}

Test(windows, a_grid_of_pixel_centres_is_an_upsampling) {
    kw_tensor *x = SAMPLE(1, 2, 1, 3);
    kw_tensor *grid = TENSOR(KW_FLOAT64, KW_INTS(1, 1, 4, 2), -0.75, 0, -0.25, 0, 0.25, 0, 0.75, 0);
    EXPECT_TENSOR(kw_grid_sampler(s, x, grid, 0, 1, false), kw_upsample_bilinear2d(s, x, KW_INTS(1, 4), false), 1e-14);
    EXPECT_TENSOR(kw_grid_sampler(s, x, grid, 2, 1, false), kw_upsample_bicubic2d(s, x, KW_INTS(1, 4), false), 1e-14);
}

Test(windows, channels_last_is_kept) {
    kw_tensor *x = kw_contiguous_ex(s, SAMPLE(2, 3, 4, 4), KW_CHANNELS_LAST);
    kw_tensor *const results[] = {kw_conv2d(s, x, SAMPLE(2, 3, 2, 2)),
                                  kw_max_pool2d(s, x, KW_INTS(2)),
                                  kw_avg_pool2d(s, x, KW_INTS(2)),
                                  kw_adaptive_avg_pool2d(s, x, KW_INTS(3, 3)),
                                  kw_upsample_nearest2d(s, x, KW_INTS(5, 5)),
                                  kw_group_norm(s, x, 3),
                                  kw_batch_norm(s, x, NULL, NULL, NULL, NULL, true, 0.1, 1e-5, false)};
    for (int i = 0; i < KW_COUNT(results); i++)
        cr_expect(kw_is_contiguous_in(results[i], KW_CHANNELS_LAST), "result %d", i);
}

Test(windows, adaptive_bins_overlap_and_the_first_maximum_wins) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 2, 3), 1, 2, 5, 5, 0, 5);
    kw_tuple pooled = kw_adaptive_max_pool2d(s, x, KW_INTS(1, 2));
    EXPECT_NUMBERS(pooled.at[0], 5, 5);
    EXPECT_NUMBERS(pooled.at[1], 3, 2);
    EXPECT_NUMBERS(kw_adaptive_max_pool1d(s, x, KW_INTS(2)).at[1], 1, 2, 0, 2);
}

Test(windows, antialiasing_stretches_the_filter) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 1, 1, 4), 7, 0, 0, 14);
    EXPECT_NEAR(kw__upsample_bilinear2d_aa(s, x, KW_INTS(1, 2), false), 1e-6, 3, 6);
    /* The cubic is 111, 29 and -9 in 128ths at 1/4, 3/4 and 5/4. */
    EXPECT_NEAR(kw__upsample_bicubic2d_aa(s, x, KW_INTS(1, 2), false), 1e-6, 651.0 / 242, 1491.0 / 242);
}

Test(windows, an_affine_grid_maps_the_centres_of_pixels) {
    kw_tensor *theta = TENSOR(KW_FLOAT32, KW_INTS(1, 2, 3), 2, 0, 1, 0, 1, 5);
    EXPECT_NUMBERS(kw_affine_grid_generator(s, theta, KW_INTS(1, 1, 1, 2), false), 0, 5, 2, 5);
    EXPECT_NUMBERS(kw_affine_grid_generator(s, theta, KW_INTS(1, 1, 1, 2), true), -1, 5, 3, 5);
}
