/* exp, tanh and erf in float32, on which the activations of real models rest. They have no branches or calls, so
 * they vectorize in line, at several times the speed of a call to SLEEF. The polynomials are minimax fits, and
 * the results are within 2 units in the last place. */
#pragma once

#include <keyway/base.h>
#include <keyway/dtype.h>

/* The highest power comes first. */
static inline float horner(float x, const float *coefficients, int n) {
    float sum = coefficients[0];
#pragma GCC unroll 8
    for (int i = 1; i < n; i++) sum = sum * x + coefficients[i];
    return sum;
}

static inline float power_of_two(int32_t n) {
    return kw_bits_to_float((uint32_t)(n + 127) << 23);
}

/* e^x = 2^n e^r, where n is the integer nearest x / ln 2. Returns e^r. */
static inline float exp_fraction(float x, int32_t *n) {
    static const float fit[] = {0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};
    /* Floats next to 1.5 * 2^23 are 1 apart, so the sum rounds, and leaves n in the low bits. */
    float shifted = x * 1.44269504F + 0x1.8p23F;
    float whole = shifted - 0x1.8p23F;
    *n = (int32_t)(kw_float_to_bits(shifted) - kw_float_to_bits(0x1.8p23F));
    /* ln 2 is split so that the first product is exact. */
    float r = x - whole * 0.693359375F + whole * 2.12194440e-4F;
    return horner(r, fit, KW_COUNT(fit));
}

/* For |x| under 87. */
static inline float moderate_exp(float x) {
    int32_t n;
    float fraction = exp_fraction(x, &n);
    return fraction * power_of_two(n);
}

/* 2^n is applied in halves, each a normal number, so that the result overflows and underflows where it should. */
static inline float float32_exp(float x) {
    int32_t n;
    x = x > 89 ? 89 : x;
    float fraction = exp_fraction(x < -104 ? -104 : x, &n);
    return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

static inline float float32_tanh(float x) {
    static const float fit[] = {-0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F, -0.333332837F};
    float size = __builtin_fabsf(x);
    float near = size + size * (x * x) * horner(x * x, fit, KW_COUNT(fit));
    float far = 1 - 2 / (moderate_exp(size > 10 ? 20 : 2 * size) + 1);
    return __builtin_copysignf(size < 0.625F ? near : far, x);
}

/* From 1 up, the fit is to log(1 - erf x). From 4 up, the result rounds to 1. */
static inline float float32_erf(float x) {
    static const float near_fit[] = {7.88912294e-05F, -0.000802084222F, 0.00518953567F, -0.0268544443F,
                                     0.112836003F,    -0.37612626F,     0.128379166F};
    static const float far_fit[] = {0.000154234614F, -0.00171362597F, 0.00974934548F, -0.0414245464F,
                                    -0.843135357F,   -2.63896561F,    -1.84960556F};
    float size = __builtin_fabsf(x);
    float near = size + size * horner(x * x, near_fit, KW_COUNT(near_fit));
    float far = 1 - moderate_exp(horner(size > 4 ? 3 : size - 1, far_fit, KW_COUNT(far_fit)));
    return __builtin_copysignf(size < 1 ? near : far, x);
}
