/* What the norms share. */
#pragma once

#include "convert.h"
#include "simd.h"

/* The mean of x - center, or of its square. Blocks are joined in double precision. */
ALWAYS_INLINE double moment_about(float center, bool is_squared, const void *x, kw_dtype dtype, int64_t n) {
    enum { BLOCK = 2048, WAYS = 4 };
    double total = 0;
    for (int64_t i = 0; i < n;) {
        int64_t end = cpu_min(n, i + BLOCK);
        vec sums[WAYS] = {0};
        for (; i + WAYS * LANES <= end; i += WAYS * LANES) {
            UNROLLED for (int j = 0; j < WAYS; j++) {
                vec offset = vec_read(x, dtype, i + j * LANES, LANES, 0) - center;
                sums[j] += is_squared ? offset * offset : offset;
            }
        }
        for (; i < end; i += LANES) {
            vec offset = vec_first(vec_read(x, dtype, i, end - i, 0) - center, end - i);
            sums[0] += is_squared ? offset * offset : offset;
        }
        total += vec_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
    }
    return total / (double)n;
}

/* `t` may be NULL. */
static inline void store_statistic(const kw_tensor *t, int64_t i, float value) {
    if (t && t->dtype == KW_FLOAT32) ((float *)kw_data(t))[i] = value;
    if (t && t->dtype != KW_FLOAT32)
        cpu_convert((char *)kw_data(t) + i * kw_dtype_size(t->dtype), t->dtype, &value, KW_FLOAT32, 1);
}
