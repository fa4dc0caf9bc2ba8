/* Reading codes, a vector of columns at a time. */
#pragma once

#include "dots.h"
#include "tile.h"

enum { PANEL_VECTORS = LOWBIT_PANEL / LANES };

ALWAYS_INLINE vec_mask load_word(const char *group, int word) {
    return (vec_mask)vec_load((const float *)(group + word * LOWBIT_WORD_BYTES));
}

/* Quad `q` of a group, as bytes that are too large by zero_of the format. */
ALWAYS_INLINE vec_mask unsigned_quad(const char *group, kw_dtype format, int q) {
    if (format == KW_INT8) return (vec_mask)((vec_bits)load_word(group, q) ^ 0x80808080);
    return (vec_mask)((vec_bits)load_word(group, q / 2) >> q % 2 * 4 & 0x0f0f0f0f);
}

ALWAYS_INLINE int zero_of(kw_dtype format) {
    return format == KW_INT8 ? 128 : LOWBIT_INT4_ZERO;
}

/* The same as signed bytes, which for 4 bits are 16 times too large. */
ALWAYS_INLINE vec_mask signed_quad(const char *group, kw_dtype format, int q) {
    if (format == KW_INT8) return load_word(group, q);
    return (vec_mask)(((vec_bits)load_word(group, q / 2) << (q % 2 ? 0 : 4) & 0xf0f0f0f0) ^ 0x80808080);
}

/* Column `k` of a group, before its scale and times what signed_quad leaves. */
ALWAYS_INLINE vec code_as_float(const char *group, kw_dtype format, int k) {
    if (format == KW_BFLOAT16) return bfloat_half(load_word(group, k / 2), k % 2);
    return vec_of_ints(signed_part(signed_quad(group, format, k / 4), k % 4, 4));
}

/* Where a vector of columns has its codes and its scales. */
typedef struct column_codes {
    const char *codes, *scales;
} column_codes;

ALWAYS_INLINE column_codes codes_of_columns(const cpu_codes *b, int64_t column, int64_t group) {
    int64_t lane = column % LOWBIT_PANEL, scale = column / LOWBIT_PANEL * b->scale_panel + group * b->scale_group;
    return (column_codes){cpu_codes_at(b, column, group) + lane * sizeof(float),
                          b->scales ? b->scales + scale + lane * vec_element_size(b->scale_dtype) : NULL};
}

ALWAYS_INLINE vec scales_at(const cpu_codes *b, column_codes from, int64_t group) {
    return vec_read(from.scales + group * b->scale_group, b->scale_dtype, 0, LANES, 0);
}

/* Those for signed_quad and code_as_float. */
ALWAYS_INLINE vec signed_scales_at(const cpu_codes *b, kw_dtype format, column_codes from, int64_t group) {
    return format == KW_BFLOAT16 ? vec_splat(1) : scales_at(b, from, group) * (format == KW_UINT8 ? 1.0F / 16 : 1);
}

/* The nearest integers, of magnitude under 2^22. */
ALWAYS_INLINE vec_mask nearest_ints(vec x) {
    const vec shift = vec_splat(0x1.8p23F);
    return (vec_mask)((vec_bits)(x + shift) - (vec_bits)shift);
}

/* Calls `function` with the format as a constant. */
#define FOR_FORMAT(format, function, ...)                                                                              \
    ((format) == KW_UINT8  ? function(KW_UINT8, __VA_ARGS__)                                                           \
     : (format) == KW_INT8 ? function(KW_INT8, __VA_ARGS__)                                                            \
                           : function(KW_BFLOAT16, __VA_ARGS__))

/* In CPU_PAIRS, the magnitudes in b are at most this, so those in a row of a may add up to 2^31 over it. */
enum { LARGEST_SHORT_WEIGHT = 1 << 12 };

void CPU_VARIANT(cpu_round_rows)(cpu_arithmetic how, const cpu_codes *b, cpu_matrix steps, cpu_matrix to, cpu_matrix a,
                                 int64_t rows, int64_t depth, bool streams);
void CPU_VARIANT(cpu_stream_codes)(cpu_arithmetic how, const cpu_product *p, cpu_matrix rounded, cpu_span columns);
