/* Vectors of floats, as wide as the instruction set that the including file is compiled for. */
#pragma once

#include "cpu.h"

#include <math.h>
#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

/* ZIP_LOW and ZIP_HIGH are the lanes that interleave the first, and the second, halves of two vectors. The tests
 * define CPU_EMULATED_LANES, to run the plain C of a width that their processor lacks. */
#if defined(__AVX512F__) || CPU_EMULATED_LANES == 16
enum { LANES = 16, VECTOR_REGISTERS = 32 };
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__) || CPU_EMULATED_LANES == 8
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
typedef uint32_t vec_bits __attribute__((vector_size(LANES * sizeof(float))));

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

ALWAYS_INLINE vec vec_select(vec_mask condition, vec a, vec b) {
    return (vec)((condition & (vec_mask)a) | (~condition & (vec_mask)b));
}

ALWAYS_INLINE vec_mask vec_lane_numbers(void) {
    vec_mask lanes;
    UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes;
}

ALWAYS_INLINE vec_mask vec_first_lanes(int64_t n) {
    return vec_lane_numbers() < (int32_t)cpu_min(n, LANES);
}

/* Lane i is lane `from[i]` of `v`. */
ALWAYS_INLINE vec vec_permute(vec v, vec_mask from) {
#ifdef __clang__
    vec permuted;
    UNROLLED for (int i = 0; i < LANES; i++) permuted[i] = v[from[i]];
    return permuted;
#else
    return __builtin_shuffle(v, from);
#endif
}

/* These touch only the first `n` floats, where n >= 0. A load has `fill` in the other lanes. */
ALWAYS_INLINE vec vec_load_first(const float *from, int64_t n, float fill) {
    if (n >= LANES) return vec_load(from);
    vec v = vec_splat(fill);
#ifdef __AVX512F__
    v = _mm512_mask_loadu_ps(v, (1U << n) - 1, from);
#elif defined(__AVX2__)
    v = vec_select(vec_first_lanes(n), _mm256_maskload_ps(from, (__m256i)vec_first_lanes(n)), v);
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

ALWAYS_INLINE vec_mask vec_is_nan(vec v) {
    return v != v; /* NOLINT(misc-redundant-expression) */
}

/* `v` with 0 in all but the first `n` lanes. */
ALWAYS_INLINE vec vec_first(vec v, int64_t n) {
    return (vec)((vec_mask)v & vec_first_lanes(n));
}

#if defined(__AVX512F__)
#define NATIVE(operation, otherwise) _mm512_##operation
#elif defined(__AVX2__)
#define NATIVE(operation, otherwise) _mm256_##operation
#elif defined(__SSE2__)
#define NATIVE(operation, otherwise) _mm_##operation
#else
#define NATIVE(operation, otherwise) otherwise
#endif

/* sum + a b, in the register of `sum`. Left to itself, GCC moves the sums of an unrolled loop from register to
 * register. */
ALWAYS_INLINE vec vec_add_product(vec sum, vec a, vec b) {
#ifdef __FMA__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

/* `v` itself, but computed before whatever passes through here next. */
ALWAYS_INLINE vec vec_in_order(vec v) {
#ifdef __SSE2__
    __asm__ volatile("" : "+v"(v));
#endif
    return v;
}

/* Hides where a pointer came from, so that a loop keeps it in one register and not one for each of its uses. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

/* Both give `b` where either is NaN. */
ALWAYS_INLINE vec vec_max(vec a, vec b) {
    return NATIVE(max_ps(a, b), vec_select(a > b, a, b));
}

ALWAYS_INLINE vec vec_min(vec a, vec b) {
    return NATIVE(min_ps(a, b), vec_select(a < b, a, b));
}

/* Exchanges the lanes that are `distance` apart, which is a power of two. */
ALWAYS_INLINE vec vec_swap_lanes(vec v, int distance) {
    vec swapped = v;
    UNROLLED for (int i = 0; i < LANES; i++) swapped[i] = v[i ^ distance];
    return swapped;
}

/* Both of these leave their answer in every lane. */
ALWAYS_INLINE vec vec_sum_lanes(vec v) {
    UNROLLED for (int n = 1; n < LANES; n *= 2) v += vec_swap_lanes(v, n);
    return v;
}

ALWAYS_INLINE vec vec_max_lanes(vec v) {
    UNROLLED for (int n = 1; n < LANES; n *= 2) v = vec_max(v, vec_swap_lanes(v, n));
    return v;
}

/* The two dtypes that vectors are read from and written to. */
ALWAYS_INLINE int64_t vec_element_size(kw_dtype dtype) {
    return dtype == KW_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

/* As vec_load_first, from element `i` on of an array of float32 or bfloat16. `fill` must fit the dtype. */
ALWAYS_INLINE vec vec_read(const void *array, kw_dtype dtype, int64_t i, int64_t n, float fill) {
    if (dtype == KW_FLOAT32) return vec_load_first((const float *)array + i, n, fill);
    const uint16_t *from = (const uint16_t *)array + i;
    uint16_t padding = (uint16_t)(kw_float_to_bits(fill) >> 16);
#ifdef __AVX512F__
    __m256i halves = n >= LANES ? _mm256_loadu_si256((const void *)from)
                                : _mm256_mask_loadu_epi16(_mm256_set1_epi16((short)padding), (1U << n) - 1, from);
    return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
#else
#ifdef __AVX2__
    if (n >= LANES) return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)), 16);
#endif
    vec_bits bits;
    for (int k = 0; k < LANES; k++) bits[k] = k < n ? from[k] : padding;
    return (vec)(bits << 16);
#endif
}

/* The same with a fill of 0, for float16 and int8 too. */
ALWAYS_INLINE vec vec_widen(const void *array, kw_dtype dtype, int64_t i, int64_t n) {
    if (dtype == KW_FLOAT32 || dtype == KW_BFLOAT16) return vec_read(array, dtype, i, n, 0);
    const uint16_t *halves = (const uint16_t *)array + i;
    const int8_t *bytes = (const int8_t *)array + i;
#ifdef __AVX512F__
    if (n >= LANES && dtype == KW_FLOAT16) return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves));
    if (n >= LANES) return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)bytes)));
#elif defined(__AVX2__)
    if (n >= LANES && dtype == KW_FLOAT16) return _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves));
    if (n >= LANES) return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)bytes)));
#endif
    float wide[LANES] = {0};
    for (int k = 0; k < n && k < LANES; k++)
        wide[k] = dtype == KW_FLOAT16 ? kw_float16_to_float(halves[k]) : (float)bytes[k];
    return vec_load(wide);
}

/* The reverse of vec_read, which rounds as kw_float_to_bfloat16 does. */
ALWAYS_INLINE void vec_write(void *array, kw_dtype dtype, int64_t i, int64_t n, vec v) {
    if (dtype == KW_FLOAT32) return vec_store_first((float *)array + i, n, v);
    uint16_t *to = (uint16_t *)array + i;
    vec_bits bits = (vec_bits)v, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#ifdef __AVX512F__
    __m512i words = _mm512_mask_mov_epi32((__m512i)rounded, _mm512_cmpunord_ps_mask(v, v), _mm512_set1_epi32(0x7fc0));
    _mm256_mask_storeu_epi16(to, n >= LANES ? 0xffff : (1U << n) - 1, _mm512_cvtepi32_epi16(words));
#else
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec) / 2)));
    vec_bits is_nan = (vec_bits)vec_is_nan(v);
    halves narrow = __builtin_convertvector((rounded & ~is_nan) | (0x7fc0 & is_nan), halves);
    memcpy(to, &narrow, n >= LANES ? sizeof narrow : n * sizeof *to);
#endif
}

/* The square that starts at element `at` of these rows, transposed. */
ALWAYS_INLINE void vec_load_transposed(vec square[LANES], const float *const rows[LANES], int64_t at) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    /* Shuffles across the halves of a vector are slow, so the loads put each half in its place. */
    UNROLLED for (int half = 0; half < LANES; half += 4) {
        vec pairs[4];
        UNROLLED for (int i = 0; i < 4; i++) pairs[i] =
            _mm256_loadu2_m128(rows[i + 4] + at + half, rows[i] + at + half);
        vec low[] = {_mm256_unpacklo_ps(pairs[0], pairs[1]), _mm256_unpacklo_ps(pairs[2], pairs[3])};
        vec high[] = {_mm256_unpackhi_ps(pairs[0], pairs[1]), _mm256_unpackhi_ps(pairs[2], pairs[3])};
        square[half] = _mm256_shuffle_ps(low[0], low[1], 0x44);
        square[half + 1] = _mm256_shuffle_ps(low[0], low[1], 0xee);
        square[half + 2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
        square[half + 3] = _mm256_shuffle_ps(high[0], high[1], 0xee);
    }
#else
    /* Each round of interleaving rotates the bits of (row, lane) by one, so log2(LANES) rounds swap the two. */
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load(rows[i] + at);
    UNROLLED for (int n = 1; n < LANES; n *= 2) {
        vec zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = VEC_SHUFFLE(square[i], square[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = VEC_SHUFFLE(square[i], square[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
#endif
}
