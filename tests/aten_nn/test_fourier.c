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
