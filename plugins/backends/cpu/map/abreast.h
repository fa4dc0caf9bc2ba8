/* Polynomials and exponentials of several vectors at once. One vector alone leaves the processor waiting on its own
 * last result, and a compiler does not interleave them unasked. */
#pragma once

#include "float32_math.h"
#include "simd.h"

enum { ABREAST = 4 };

/* Sets y[v] for each of `count` vectors, and in that order. */
#define EACH(y, count, ...) UNROLLED for (int v = 0; v < (count); v++)(y)[v] = vec_in_order(__VA_ARGS__)

/* The highest power comes first. */
ALWAYS_INLINE void horner_abreast(vec *y, const vec *x, int count, const float *coefficients, int n) {
    EACH(y, count, x[v] * coefficients[0] + coefficients[1]);
    UNROLLED for (int i = 2; i < n; i++) EACH(y, count, y[v] * x[v] + coefficients[i]);
}

/* moderate_exp in place, as x[v] * scales[v]. The caller's next step takes in that product. */
ALWAYS_INLINE void exp_abreast(vec *x, vec *scales, int count) {
    const float biased = ROUNDER + 127; /* So the low bits of the sum are those of an exponent. */
    vec rests[ABREAST];
    EACH(scales, count, x[v] * LOG2_E + biased);
    EACH(rests, count, EXP_REST(x[v], scales[v] - biased));
    horner_abreast(x, rests, count, exp_fit, KW_COUNT(exp_fit));
    EACH(scales, count, (vec)((vec_bits)scales[v] << 23));
}
