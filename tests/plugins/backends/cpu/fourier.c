/* Fourier transforms, by FFTW where it is installed, against the sums that define them. */
#include "samples.h"

#include <math.h>

/* Along the last dimension, in complex128. */
static kw_tensor *by_definition(kw_tensor *x) {
    int64_t n = x->sizes[x->dim - 1];
    kw_tensor *waves = blank(KW_COMPLEX128, KW_INTS(n, n));
    double *parts = kw_data(waves);
    for (int64_t i = 0; i < n * n; i++) {
        double angle = -2 * M_PI * (double)(i / n * (i % n) % n) / (double)n;
        parts[2 * i] = cos(angle);
        parts[2 * i + 1] = sin(angle);
    }
    return kw_matmul(s, kw_to(s, x, KW_COMPLEX128), waves);
}

static void expect_transforms(kw_tensor *x, double tolerance) {
    int64_t n = x->sizes[2];
    kw_tensor *z = kw_complex(s, x, noise(x->dtype, kw_sizes(x)));
    kw_tensor *whole = kw_mt(s, by_definition(kw_mt(s, by_definition(z))));
    kw_tensor *spectrum = kw_fft_c2c(s, with_gaps(z), KW_INTS(1, 2), 0, true);
    EXPECT_TENSOR(spectrum, kw_to(s, whole, z->dtype), tolerance * sqrt((double)x->numel));
    EXPECT_TENSOR(kw_fft_c2c(s, spectrum, KW_INTS(1, 2), 2, false), z, tolerance);

    kw_tensor *half = kw_fft_r2c(s, reversed_in_memory(x), KW_INTS(2), 1, true);
    kw_tensor *want = kw_div_scalar(s, by_definition(x), kw_float(sqrt((double)n)));
    EXPECT_TENSOR(half, kw_to(s, kw_narrow(s, want, 2, 0, n / 2 + 1), z->dtype), tolerance);
    EXPECT_TENSOR(kw_fft_r2c(s, x, KW_INTS(2), 1, false), kw_to(s, want, z->dtype), tolerance);
    EXPECT_TENSOR(kw_fft_c2r(s, half, KW_INTS(2), 1, n), x, tolerance);
}

Test(fourier, transforms_match_their_definition, .fini = close_scope) {
    static const int64_t shapes[][3] = {{1, 1, 1}, {3, 7, 2}, {2, 19, 97}, {5, 37, 128}};
    start_cpu(BEST_ISA, 3);
    for (int i = 0; i < KW_COUNT(shapes); i++) {
        expect_transforms(noise(KW_FLOAT32, (kw_ints){shapes[i], 3}), 2e-6);
        expect_transforms(noise(KW_FLOAT64, (kw_ints){shapes[i], 3}), 1e-13);
    }
}
