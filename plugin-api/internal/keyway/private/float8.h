/* The floats of one byte. All but float8_e8m0fnu, which is a bare exponent, have a sign and subnormal numbers. */
#pragma once

#include <keyway/dtype.h>

static inline bool is_float8(kw_dtype dtype) {
    return (dtype >= KW_FLOAT8_E5M2 && dtype <= KW_FLOAT8_E4M3FNUZ) || dtype == KW_FLOAT8_E8M0FNU;
}

typedef struct float8_format {
    int fraction_bits, bias;
    uint8_t largest;  /* The code of the largest finite number. */
    uint8_t overflow; /* What a larger one becomes. 0x80 is NaN in the formats that have no negative zero. */
} float8_format;

static inline float8_format float8_format_of(kw_dtype dtype) {
    switch (dtype) {
    case KW_FLOAT8_E5M2: return (float8_format){2, 15, 0x7b, 0x7c};
    case KW_FLOAT8_E4M3FN: return (float8_format){3, 7, 0x7e, 0x7e};
    case KW_FLOAT8_E5M2FNUZ: return (float8_format){2, 16, 0x7f, 0x80};
    default: return (float8_format){3, 8, 0x7f, 0x80};
    }
}

static inline float float8_to_float(kw_dtype dtype, uint8_t code) {
    if (dtype == KW_FLOAT8_E8M0FNU)
        return code == 0xff ? __builtin_nanf("") : code == 0 ? 0x1p-127F : kw_bits_to_float((uint32_t)code << 23);
    float8_format f = float8_format_of(dtype);
    uint32_t size = code & 0x7f, sign = (uint32_t)(code & 0x80) << 24;
    if (size > f.largest && size == f.overflow) return kw_bits_to_float(sign | 0x7f800000);
    if (size > f.largest || (code == 0x80 && f.overflow == 0x80)) return __builtin_nanf("");
    /* The product moves the exponent's bias, and normalizes a subnormal. */
    return kw_bits_to_float(sign | size << (23 - f.fraction_bits)) * kw_bits_to_float((uint32_t)(254 - f.bias) << 23);
}

/* It rounds to nearest even, but a bare exponent rounds a tie up. */
static inline uint8_t float_to_float8(kw_dtype dtype, float x) {
    uint32_t bits = kw_float_to_bits(x) & 0x7fffffff, sign = kw_float_to_bits(x) >> 24 & 0x80;
    if (dtype == KW_FLOAT8_E8M0FNU) return bits >= 0x7f800000 ? 0xff : (bits + 0x3fffff + (bits >= 1 << 23)) >> 23;
    float8_format f = float8_format_of(dtype);
    bool has_one_zero = f.overflow == 0x80;
    if (bits > 0x7f800000) return has_one_zero ? 0x80 : sign | 0x7f;
    int dropped = 23 - f.fraction_bits;
    uint32_t code =
        (bits - ((uint32_t)(127 - f.bias) << 23) + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    if (bits < (uint32_t)(128 - f.bias) << 23) {
        /* Floats next to this one are as far apart as the subnormals are, so the sum does the rounding. */
        float aligner = kw_bits_to_float((uint32_t)(128 - f.bias + dropped) << 23);
        code = kw_float_to_bits(kw_bits_to_float(bits) + aligner) - kw_float_to_bits(aligner);
    }
    if (code > f.largest) return sign | f.overflow;
    return code == 0 && has_one_zero ? 0 : sign | code;
}
