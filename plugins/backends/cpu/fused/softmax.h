/* The passes of a softmax over one row, for the softmax operators and for attention. */
#pragma once

#include "map/abreast.h"

/* NaN is passed over; it shows in the sum of the exponentials. */
ALWAYS_INLINE float row_peak(const float *x, int64_t n) {
    vec peak = vec_splat(-INFINITY), other = peak;
    int64_t i = 0;
    for (; i + LANES + LANES <= n; i += LANES + LANES) {
        peak = vec_max(vec_load(x + i), peak);
        other = vec_max(vec_load(x + i + LANES), other);
    }
    for (; i < n; i += LANES) peak = vec_max(vec_load_first(x + i, n - i, -INFINITY), peak);
    return vec_max_lanes(vec_max(peak, other))[0];
}

/* moderate_exp, in place, of `count` vectors that are at most 0. From about -87.7 down, the scale is 0. */
ALWAYS_INLINE void decay(vec *x, int count) {
    vec scales[ABREAST];
    EACH(x, count, vec_max(vec_splat(-88), x[v]));
    exp_abreast(x, scales, count);
    EACH(x, count, x[v] * scales[v]);
}

/* y = exp(x - peak) for `count` vectors, which hold `n` floats, and adds them to `sum`. */
ALWAYS_INLINE void exponentiate_vectors(float *y, const float *x, int count, int64_t n, float peak, vec *sum) {
    vec powers[ABREAST];
    UNROLLED for (int v = 0; v < count; v++) powers[v] = vec_load_first(x + v * LANES, n - v * LANES, -INFINITY) - peak;
    decay(powers, count);
    UNROLLED for (int v = 0; v < count; v++) {
        vec_store_first(y + v * LANES, n - v * LANES, powers[v]);
        *sum += powers[v];
    }
}

/* y = exp(x - peak), where `y` may be `x`. Returns the sum, which is taken in blocks to keep a long one accurate. */
ALWAYS_INLINE float exponentiate_row(float *y, const float *x, int64_t n, float peak) {
    enum { BLOCK = 2048, STEP = ABREAST * LANES };
    vec total = vec_splat(0);
    for (int64_t i = 0; i < n;) {
        vec sum = vec_splat(0);
        int64_t end = cpu_min(n, i + BLOCK);
        for (; i + STEP <= end; i += STEP) exponentiate_vectors(y + i, x + i, ABREAST, STEP, peak, &sum);
        for (; i < end; i += LANES) exponentiate_vectors(y + i, x + i, 1, n - i, peak, &sum);
        total += sum;
    }
    return vec_sum_lanes(total)[0];
}
