/* Vectors of floats, as wide as the instruction set that the including file is compiled for. */
#pragma once

#include "cpu.h"

#include <math.h>
#include <string.h>

/* ZIP_LOW and ZIP_HIGH are the lanes that interleave the first, and the second, halves of two vectors. */
#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, VECTOR_REGISTERS = 32 };
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
enum { LANES = 8, VECTOR_REGISTERS = 16 };
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
enum { LANES = 4, VECTOR_REGISTERS = 16 };
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t vec_mask __attribute__((vector_size(LANES * sizeof(float))));

#ifdef __clang__
#define VEC_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VEC_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vec_mask){__VA_ARGS__})
#endif

/* Arrays of vectors stay in registers only if every loop over them is unrolled. */
#define UNROLLED _Pragma("GCC unroll 16")
#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE vec vec_splat(float x) {
    return x - (vec){0};
}

ALWAYS_INLINE vec vec_load(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

ALWAYS_INLINE void vec_store(float *to, vec v) {
    memcpy(to, &v, sizeof v);
}

/* These touch only the first `n` floats, where n >= 0. A load has `fill` in the other lanes. */
ALWAYS_INLINE vec vec_load_first(const float *from, int64_t n, float fill) {
    if (n >= LANES) return vec_load(from);
    vec v = vec_splat(fill);
#ifdef __AVX512F__
    v = _mm512_mask_loadu_ps(v, (1U << n) - 1, from);
#else
    for (int i = 0; i < n; i++) v[i] = from[i];
#endif
    return v;
}

ALWAYS_INLINE void vec_store_first(float *to, int64_t n, vec v) {
    if (n >= LANES) {
        vec_store(to, v);
        return;
    }
#ifdef __AVX512F__
    _mm512_mask_storeu_ps(to, (1U << n) - 1, v);
#else
    for (int i = 0; i < n; i++) to[i] = v[i];
#endif
}

ALWAYS_INLINE vec vec_select(vec_mask condition, vec a, vec b) {
    return (vec)((condition & (vec_mask)a) | (~condition & (vec_mask)b));
}

/* `b` where either is NaN. */
ALWAYS_INLINE vec vec_max(vec a, vec b) {
    return vec_select(a > b, a, b);
}

/* Both of these leave their answer in every lane. */
ALWAYS_INLINE vec vec_sum_lanes(vec v) {
    UNROLLED for (int n = 1; n < LANES; n *= 2) v = VEC_SHUFFLE(v, v, ZIP_LOW) + VEC_SHUFFLE(v, v, ZIP_HIGH);
    return v;
}

ALWAYS_INLINE vec vec_max_lanes(vec v) {
    UNROLLED for (int n = 1; n < LANES; n *= 2) v = vec_max(VEC_SHUFFLE(v, v, ZIP_LOW), VEC_SHUFFLE(v, v, ZIP_HIGH));
    return v;
}

/* Each round of interleaving rotates the bits of (row, lane) by one, so log2(LANES) rounds swap the two. */
ALWAYS_INLINE void vec_transpose(vec rows[LANES]) {
    UNROLLED for (int n = 1; n < LANES; n *= 2) {
        vec zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = VEC_SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = VEC_SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
