/* The softmax of one row, for the softmax operators and for attention. */
#pragma once

#include "map/float32_math.h"
#include "simd.h"

/* NaN is passed over; it shows in the sum of the exponentials. */
ALWAYS_INLINE float row_peak(const float *x, int64_t n) {
    vec peak = vec_splat(-INFINITY);
    for (int64_t i = 0; i < n; i += LANES) peak = vec_max(vec_load_first(x + i, n - i, -INFINITY), peak);
    return vec_max_lanes(peak)[0];
}

/* For x <= 0. What would be subnormal, and slow to multiply by, is 0. */
ALWAYS_INLINE vec vec_decay(vec x) {
    float lanes[LANES];
    vec_store(lanes, x);
#pragma omp simd
    for (int i = 0; i < LANES; i++) lanes[i] = lanes[i] < -87 ? 0 : moderate_exp(lanes[i]);
    return vec_load(lanes);
}

/* y = exp(x - peak), where `y` may be `x`. Returns the sum, which is taken in blocks to keep a long one accurate. */
ALWAYS_INLINE float exponentiate_row(float *y, const float *x, int64_t n, float peak) {
    enum { BLOCK = 2048 };
    vec total = vec_splat(0);
    for (int64_t start = 0; start < n; start += BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < cpu_min(n, start + BLOCK); i += LANES) {
            vec power = vec_decay(vec_load_first(x + i, n - i, -INFINITY) - peak);
            vec_store_first(y + i, n - i, power);
            sum += power;
        }
        total += sum;
    }
    return vec_sum_lanes(total)[0];
}

/* If `is_safe`, a row of -inf gives zeros in place of NaN. */
ALWAYS_INLINE void softmax_row(float *y, const float *x, int64_t n, bool is_safe) {
    float peak = row_peak(x, n);
    float sum = exponentiate_row(y, x, n, is_safe && peak == -INFINITY ? 0 : peak);
    float scale = sum == 0 ? 0 : 1 / sum;
    for (int64_t i = 0; i < n; i += LANES) vec_store_first(y + i, n - i, vec_load_first(y + i, n - i, 0) * scale);
}
