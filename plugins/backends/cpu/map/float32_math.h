/* The functions in float32 on which real models rest, and those that SLEEF lacks. They have no branches or
 * calls, so they vectorize in line, at several times the speed of a call to SLEEF. The polynomials are minimax fits,
 * and the results are within 2 units in the last place, or 5 for erfc. */
#pragma once

#include <keyway/base.h>
#include <keyway/dtype.h>

/* The highest power comes first. */
static inline float horner(float x, const float *coefficients, int n) {
    float sum = coefficients[0];
#pragma GCC unroll 16
    for (int i = 1; i < n; i++) sum = sum * x + coefficients[i];
    return sum;
}

static inline float power_of_two(int32_t n) {
    return kw_bits_to_float((uint32_t)(n + 127) << 23);
}

static const float exp_fit[] = {0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};

/* Floats next to ROUNDER are 1 apart, so a sum with it rounds to an integer, and leaves that in its low bits. */
#define ROUNDER 0x1.8p23F
#define LOG2_E 1.44269504F

/* x - n ln 2, of floats or of vectors. ln 2 is split so that the first product is exact. */
#define EXP_REST(x, n) ((x) - (n)*0.693359375F + (n)*2.12194440e-4F)

/* e^x = 2^n e^r, where n is the integer nearest x / ln 2. Returns e^r. */
static inline float exp_fraction(float x, int32_t *n) {
    float shifted = x * LOG2_E + ROUNDER;
    *n = (int32_t)(kw_float_to_bits(shifted) - kw_float_to_bits(ROUNDER));
    return horner(EXP_REST(x, shifted - ROUNDER), exp_fit, KW_COUNT(exp_fit));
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

/* (tanh x - x) / x^3, in x^2. */
static const float tanh_fit[] = {-0.0057170447F, 0.0206505861F, -0.0537434965F, 0.133314908F, -0.333332837F};
#define TANH_FIT_END 0.625F

static inline float float32_tanh(float x) {
    float size = __builtin_fabsf(x);
    float near = size + size * (x * x) * horner(x * x, tanh_fit, KW_COUNT(tanh_fit));
    float far = 1 - 2 / (moderate_exp(size > 10 ? 20 : 2 * size) + 1);
    return __builtin_copysignf(size < TANH_FIT_END ? near : far, x);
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

/* e^x / 2 for x >= 0, which is finite a little longer than e^x is. */
static inline float half_exp(float x) {
    int32_t n;
    float fraction = exp_fraction(x > 90 ? 90 : x, &n);
    return fraction * power_of_two(n - 3) * 4;
}

static inline float float32_cosh(float x) {
    float half = half_exp(__builtin_fabsf(x));
    return half + 0.25F / half;
}

static inline float float32_sinh(float x) {
    static const float series[] = {1.0F / 39916800, 1.0F / 362880, 1.0F / 5040, 1.0F / 120, 1.0F / 6};
    float size = __builtin_fabsf(x), half = half_exp(size);
    float near = size + size * (x * x) * horner(x * x, series, KW_COUNT(series));
    return __builtin_copysignf(size < 1 ? near : half - 0.25F / half, x);
}

/* log x = n ln 2 + log(1 + f), where 1 + f is between sqrt(1/2) and sqrt 2. */
static inline float float32_log(float x) {
    static const float fit[] = {-0.0763455778F, 0.127616778F,  -0.131602079F, 0.142017469F, -0.16623354F,
                                0.200012267F,   -0.250008225F, 0.333333313F,  -0.5F};
    bool is_subnormal = x < 0x1p-126F;
    uint32_t bits = kw_float_to_bits(is_subnormal ? x * 0x1p23F : x);
    uint32_t exponent = (bits - kw_float_to_bits(0.707106781F)) & 0xff800000;
    float f = kw_bits_to_float(bits - exponent) - 1;
    float n = (float)((int32_t)exponent >> 23) - (is_subnormal ? 23.0F : 0);
    float result = f * f * horner(f, fit, KW_COUNT(fit)) - n * 2.12194440e-4F + f + n * 0.693359375F;
    result = x < __builtin_inff() ? result : x;
    result = x == 0 ? -__builtin_inff() : result;
    return x < 0 ? __builtin_nanf("") : result;
}

/* With u = 1 + x as it is rounded, the second term makes up for that rounding. */
static inline float float32_log1p(float x) {
    float u = 1 + x, result = float32_log(u);
    return u == 1 ? x : (u > 0) & (u < 0x1p24F) ? result + (x - (u - 1)) / u : result;
}

/* 2^n (e^r - 1) + 2^n - 1, with half of 2^n, which is finite for as long as the result is. */
static inline float float32_expm1(float x) {
    static const float fit[] = {0.000198992851F, 0.00139336504F, 0.00833329847F, 0.0416664649F, 0.166666667F, 0.5F};
    float bounded = x > 89 ? 89 : x < -20 ? -20 : x, shifted = bounded * LOG2_E + ROUNDER;
    float r = EXP_REST(bounded, shifted - ROUNDER), small = r + r * r * horner(r, fit, KW_COUNT(fit));
    float half = power_of_two((int32_t)(kw_float_to_bits(shifted) - kw_float_to_bits(ROUNDER)) - 1);
    return __builtin_fabsf(x) < 0x1p-25F ? x : 2 * (half * small + (half - 0.5F));
}

/* e^(-x^2) t P(t), where t = 1 / (1 + |x| / 2). The square is split so that its first part is exact. */
static inline float float32_erfc(float x) {
    static const float fit[] = {0.0129315484F, -0.0682030128F, 0.0462015018F, 0.0975040656F, -0.102932253F,
                                -0.172033686F, 0.145742166F,   0.558943333F,  0.687160946F,  0.510791356F};
    float size = __builtin_fabsf(x) > 10.2F ? 10.2F : __builtin_fabsf(x), t = 2 / (2 + size);
    float head = kw_bits_to_float(kw_float_to_bits(size) & 0xfffff000);
    float rest = (head - size) * (head + size), shifted = -head * head * LOG2_E + ROUNDER;
    int32_t n = (int32_t)(kw_float_to_bits(shifted) - kw_float_to_bits(ROUNDER));
    float fraction = horner(EXP_REST(-head * head, shifted - ROUNDER) + rest, exp_fit, KW_COUNT(exp_fit));
    float tail =
        fraction * t * horner(t - 0.5F, fit, KW_COUNT(fit)) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return x < 0 ? 2 - tail : tail;
}
