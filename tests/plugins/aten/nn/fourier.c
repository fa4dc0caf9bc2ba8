#include "samples.h"

TestSuite(fourier, .init = start_runtime, .fini = close_scope);

/* One matrix, two and three radices, a prime, and a radix times a prime. */
static const int64_t lengths[] = {1, 2, 7, 64, 195, 8192, 521, 134};

static kw_tensor *bin_by_definition(kw_tensor *x, int64_t k) {
    double parts[2] = {0, 0};
    for (int64_t j = 0; j < x->numel; j++) {
        double angle = -2 * M_PI * (double)(j * k % x->numel) / (double)x->numel;
        parts[0] += ((double *)kw_data(x))[j] * cos(angle);
        parts[1] += ((double *)kw_data(x))[j] * sin(angle);
    }
    return kw_tensor_from(s, parts, KW_COMPLEX128, KW_NO_INTS);
}

Test(fourier, matches_the_definition) {
    for (int i = 0; i < KW_COUNT(lengths); i++) {
        kw_tensor *x = SAMPLE(lengths[i]);
        kw_tensor *spectrum = kw_fft_r2c(s, x, KW_INTS(0), 0, false);
        for (int64_t k = lengths[i] - 1; k >= 0; k -= 1 + lengths[i] / 16) {
            EXPECT_TENSOR(kw_select(s, spectrum, 0, k), bin_by_definition(x, k), 1e-11);
        }
    }
}

Test(fourier, half_a_spectrum_restores_the_signal) {
    for (int i = 0; i < KW_COUNT(lengths); i++) {
        kw_tensor *x = SAMPLE(lengths[i], 3);
        kw_tensor *half = kw_fft_r2c(s, x, KW_INTS(1, 0), 1, true);
        cr_expect_eq(half->sizes[0], lengths[i] / 2 + 1);
        EXPECT_TENSOR(kw_fft_c2r(s, half, KW_INTS(1, 0), 1, lengths[i]), x, 1e-13);
    }
}

Test(fourier, a_signal_is_cut_or_padded_to_the_length_asked_for) {
    kw_tensor *x = VECTOR(1, 2, 3);
    EXPECT_NEAR(kw_fft_fft_ex(s, x, kw_int(2), -1, NULL), 1e-6, 3, 0, -1, 0);
    EXPECT_NEAR(kw_fft_rfft_ex(s, x, kw_int(4), -1, "ortho"), 1e-6, 3, 0, -1, -1, 1, 0);
    EXPECT_NEAR(kw_fft_ifft_ex(s, x, kw_int(2), -1, "forward"), 1e-6, 3, 0, -1, 0);
    kw_fft_fft_ex(s, x, kw_int(0), -1, NULL);
    EXPECT_ERROR(KW_INVALID, "0 points");
    kw_fft_fft_ex(s, x, kw_none(), -1, "unit");
    EXPECT_ERROR(KW_INVALID, "\"unit\"");
}

Test(fourier, the_inverse_of_a_real_transform_has_an_even_length) {
    kw_tensor *x = SAMPLE(2, 3, 4);
    EXPECT_TENSOR(kw_fft_irfft2(s, kw_fft_rfft2(s, x)), x, 1e-12);
    EXPECT_TENSOR(kw_fft_irfftn(s, kw_fft_rfftn(s, x)), x, 1e-12);
    EXPECT_TENSOR(kw_fft_fftn(s, x), kw_fft_fft2(s, kw_fft_fft_ex(s, x, kw_none(), 0, NULL)), 1e-12);
}

Test(fourier, a_spectrogram_has_a_column_for_each_windowed_frame) {
    kw_tensor *window = kw_hann_window(s, 4), *x = VECTOR(1, 2, 3, 4, 5, 6);
    EXPECT_NEAR(window, 1e-7, 0, 0.5, 1, 0.5);
    EXPECT_NEAR(kw_hann_window_periodic(s, 3, false), 1e-7, 0, 1, 0);
    kw_tensor *spectra = kw_stft_ex(s, x, 4, kw_int(2), kw_none(), window, false, kw_none(), kw_bool(true), kw_none());
    EXPECT_NEAR(spectra, 1e-6, 6, 0, 10, 0, -3, 1, -5, 1, 0, 0, 0, 0);
    EXPECT_NEAR(kw_polar(s, VECTOR(2), VECTOR(0, M_PI / 2)), 1e-6, 2, 0, 0, 2);
}
