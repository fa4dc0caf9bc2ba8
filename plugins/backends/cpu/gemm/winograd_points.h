/* Winograd's F(4, 3): four outputs of a kernel of three taps take six multiplications, and not twelve. The inputs and
 * the taps are read as polynomials, which are evaluated at 0, +-P, +-Q and infinity, multiplied there, and
 * interpolated. P and Q near each other's inverse keep the rounding error small, and these two have exact squares. */
#pragma once

#include "simd.h"

enum { WINOGRAD_OUTPUTS = 4, WINOGRAD_TAPS = 3, WINOGRAD_POINTS = 6 };

#define P 0.625F
#define Q 1.5F

ALWAYS_INLINE void evaluate_inputs(vec to[WINOGRAD_POINTS], const vec d[WINOGRAD_POINTS]) {
    vec p_even = d[4] - Q * Q * d[2], p_odd = d[3] - Q * Q * d[1];
    vec q_even = d[4] - P * P * d[2], q_odd = d[3] - P * P * d[1];
    to[0] = d[4] - (P * P + Q * Q) * d[2] + P * P * Q * Q * d[0];
    to[1] = p_even + P * p_odd;
    to[2] = p_even - P * p_odd;
    to[3] = q_even + Q * q_odd;
    to[4] = q_even - Q * q_odd;
    to[5] = d[5] - (P * P + Q * Q) * d[3] + P * P * Q * Q * d[1];
}

ALWAYS_INLINE void evaluate_taps(vec to[WINOGRAD_POINTS], const vec g[WINOGRAD_TAPS]) {
    vec p_even = g[0] + P * P * g[2], q_even = g[0] + Q * Q * g[2];
    to[0] = g[0];
    to[1] = p_even + P * g[1];
    to[2] = p_even - P * g[1];
    to[3] = q_even + Q * g[1];
    to[4] = q_even - Q * g[1];
    to[5] = g[2];
}

/* The points' denominators are applied here, where it is cheapest. */
ALWAYS_INLINE void interpolate(vec to[WINOGRAD_OUTPUTS], const vec m[WINOGRAD_POINTS]) {
    const double at_p = 1 / (2.0 * P * P * (P * P - Q * Q)), at_q = 1 / (2.0 * Q * Q * (Q * Q - P * P));
    vec p_sum = m[1] + m[2], p_difference = m[1] - m[2], q_sum = m[3] + m[4], q_difference = m[3] - m[4];
    to[0] = (float)(1.0 / (P * P * Q * Q)) * m[0] + (float)at_p * p_sum + (float)at_q * q_sum;
    to[1] = (float)(at_p * P) * p_difference + (float)(at_q * Q) * q_difference;
    to[2] = (float)(at_p * P * P) * p_sum + (float)(at_q * Q * Q) * q_sum;
    to[3] = m[5] + (float)(at_p * P * P * P) * p_difference + (float)(at_q * Q * Q * Q) * q_difference;
}

#undef P
#undef Q
