/* Every dtype becomes unsigned keys in the wanted order, so that there is one sort and one search. */
#pragma once

#include "convert.h"
#include "lanes.h"

#include <math.h>
#include <string.h>

enum { KEY_BLOCK = 512 };

/* The key of NaN, which is the largest number. The two zeros have one key. */
static inline uint64_t nan_key(kw_dtype dtype) {
    return dtype == KW_FLOAT64 ? UINT64_MAX : UINT32_MAX;
}

static inline bool is_nan_key(uint64_t key, kw_dtype dtype) {
    return kw_dtype_kind(dtype) == KW_KIND_FLOAT && key == nan_key(dtype);
}

static inline bool has_keys(const kw_tensor *t) {
    return t->dim > 0 && t->numel > 0 && kw_dtype_kind(t->dtype) <= KW_KIND_FLOAT;
}

#define KEY_OF_FLOAT(x, T, sign_bit)                                                                                   \
    ({                                                                                                                 \
        T bits;                                                                                                        \
        memcpy(&bits, &(x), sizeof bits);                                                                              \
        (T)((x) != (x) ? ~(T)0 : (x) < 0 ? -bits : bits | (sign_bit));                                                 \
    })

/* The keys of the `n` elements from `first` on, where n <= KEY_BLOCK. */
static inline void make_keys(uint64_t *keys, cpu_lane input, int64_t first, int64_t n, bool descending) {
    const uint64_t sign_bit = (uint64_t)1 << 63, reversal = descending ? UINT64_MAX : 0;
    const char *at = input.at + first * input.stride;
    double buffer[KEY_BLOCK];
    if (input.dtype == KW_FLOAT64) {
        const double *x = cpu_load(buffer, KW_FLOAT64, at, input.dtype, input.stride, n);
        for (int64_t i = 0; i < n; i++) keys[i] = KEY_OF_FLOAT(x[i], uint64_t, sign_bit) ^ reversal;
    } else if (kw_dtype_kind(input.dtype) == KW_KIND_FLOAT) {
        const float *x = cpu_load(buffer, KW_FLOAT32, at, input.dtype, input.stride, n);
        for (int64_t i = 0; i < n; i++) keys[i] = KEY_OF_FLOAT(x[i], uint32_t, 1U << 31) ^ reversal;
    } else {
        const uint64_t *x = cpu_load(keys, KW_INT64, at, input.dtype, input.stride, n);
        for (int64_t i = 0; i < n; i++) keys[i] = x[i] ^ (input.dtype == KW_UINT64 ? 0 : sign_bit) ^ reversal;
    }
}

/* Element `i` of `input`, and its index, as element `at` of the lanes that follow it. */
static inline void give_element(const cpu_lane lanes[3], int64_t at, int64_t i) {
    size_t size = kw_dtype_size(lanes[0].dtype);
    char *to = lanes[1].at + at * lanes[1].stride;
    const char *from = lanes[0].at + i * lanes[0].stride;
    size == sizeof(float) ? memcpy(to, from, sizeof(float)) : memcpy(to, from, size);
    memcpy(lanes[2].at + at * lanes[2].stride, &i, sizeof i);
}
