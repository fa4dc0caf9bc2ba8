/* Instructions that multiply the parts of each 32-bit lane, and add the products to that lane. Assembly keeps a sum in
 * one register, and lets a file use an extension that it was not compiled for. */
#pragma once

#include "simd.h"

typedef int16_t vec_shorts __attribute__((vector_size(sizeof(vec))));

#ifdef __AVX2__
#define HAS_DOTS
#ifdef __AVX512F__
#define VNNI(instruction) instruction
#else
#define VNNI(instruction) "%{vex%} " instruction
#endif
#define ADD_BY(instruction, sum, a, b) __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define ADD_AFTER(multiply, add, sum, a, b)                                                                            \
    __asm__(multiply " %3, %2, %1\n\t" add " %1, %0, %0" : "+v"(sum), "=v"((vec_mask){0}) : "v"(a), "v"(b))
#endif

/* Part `i` of each lane's `n`. */
ALWAYS_INLINE vec_mask signed_part(vec_mask v, int i, int n) {
    return (vec_mask)((vec_bits)v << 32 / n * (n - 1 - i)) >> 32 / n * (n - 1);
}

ALWAYS_INLINE vec_mask unsigned_byte(vec_mask v, int i) {
    return (vec_mask)((vec_bits)v >> 8 * i & 0xff);
}

ALWAYS_INLINE vec bfloat_half(vec_mask v, int i) {
    return (vec)(i ? (vec_bits)v & 0xffff0000 : (vec_bits)v << 16);
}

/* Of int16. */
ALWAYS_INLINE vec_mask add_pairs(vec_mask sum, vec_mask a, vec_mask b, bool by_vnni) {
#ifdef HAS_DOTS
    if (by_vnni) ADD_BY(VNNI("vpdpwssd"), sum, a, b);
    if (!by_vnni) ADD_AFTER("vpmaddwd", "vpaddd", sum, a, b);
    return sum;
#elif defined(__SSE2__)
    (void)by_vnni;
    return (vec_mask)((vec_bits)sum + (vec_bits)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
    (void)by_vnni;
    UNROLLED for (int i = 0; i < 2; i++) sum =
        (vec_mask)((vec_bits)sum + (vec_bits)(signed_part(a, i, 2) * signed_part(b, i, 2)));
    return sum;
#endif
}

/* Of bytes. Without VNNI, a lane has two sums of 16 bits, which wrap around, and `unsigned_bytes` are under 128. */
ALWAYS_INLINE vec_mask add_quads(vec_mask sum, vec_mask unsigned_bytes, vec_mask signed_bytes, bool by_vnni) {
#ifdef HAS_DOTS
    if (by_vnni) ADD_BY(VNNI("vpdpbusd"), sum, unsigned_bytes, signed_bytes);
    if (!by_vnni) ADD_AFTER("vpmaddubsw", "vpaddw", sum, unsigned_bytes, signed_bytes);
    return sum;
#else
    vec_bits halves[2] = {(vec_bits)sum, by_vnni ? (vec_bits){0} : (vec_bits)sum >> 16};
    UNROLLED for (int i = 0; i < 4; i++) halves[i / 2] +=
        (vec_bits)(unsigned_byte(unsigned_bytes, i) * signed_part(signed_bytes, i, 4));
    return (vec_mask)(by_vnni ? halves[0] + halves[1] : (halves[0] & 0xffff) | halves[1] << 16);
#endif
}

ALWAYS_INLINE vec vec_of_ints(vec_mask v) {
    return __builtin_convertvector(v, vec);
}

/* What add_quads has summed. */
ALWAYS_INLINE vec quads_total(vec_mask sum, bool by_vnni) {
#ifdef HAS_DOTS
    static const union {
        int32_t lanes[16];
        vec_mask all;
    } ones = {{[0 ... 15] = 0x10001}};
    if (!by_vnni) __asm__("vpmaddwd %1, %0, %0" : "+v"(sum) : "m"(ones.all));
    return vec_of_ints(sum);
#else
    return vec_of_ints(by_vnni ? sum : signed_part(sum, 0, 2) + signed_part(sum, 1, 2));
#endif
}

ALWAYS_INLINE vec add_bfloat_pairs(vec sum, vec_mask a, vec_mask b) {
#if defined(HAS_DOTS) && defined(__AVX512F__)
    ADD_BY("vdpbf16ps", sum, a, b);
    return sum;
#else
    return sum + bfloat_half(a, 1) * bfloat_half(b, 1) + bfloat_half(a, 0) * bfloat_half(b, 0);
#endif
}

/* a b / 2^15, rounded, of each int16. */
ALWAYS_INLINE vec_mask scaled_shorts(vec_mask a, vec_mask b) {
#ifdef HAS_DOTS
    __asm__("vpmulhrsw %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
#else
    vec_bits halves[2];
    UNROLLED for (int i = 0; i < 2; i++) halves[i] =
        (vec_bits)((signed_part(a, i, 2) * signed_part(b, i, 2) + 0x4000) >> 15);
    return (vec_mask)((halves[0] & 0xffff) | halves[1] << 16);
#endif
}

/* The 32 bits at `at`, in every lane. */
ALWAYS_INLINE vec_mask splat_word(const void *at) {
    int32_t word;
    memcpy(&word, at, sizeof word);
    return (vec_mask){0} + word;
}
