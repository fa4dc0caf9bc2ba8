/* Reads a weight a few columns at a time, from floats or from the codes of shared/lowbit.h. */

typedef struct chunk {
    T at[GPU_CHUNK];
} chunk;

/* Past the last column it has zeros. */
static inline chunk read_floats(matrix m, int64_t row, int64_t column) {
    chunk c;
    UNROLLED for (int j = 0; j < GPU_CHUNK; j++)
        c.at[j] = column + j < m.columns ? load(row_of(m, row), column + j) : 0;
    return c;
}

static inline chunk read_codes(line codes, line scales, int64_t depth, int64_t row, int64_t column) {
    const int bits = codes.dtype == KW_UINT8 ? 4 : 8 * DTYPE_SIZE(codes.dtype), per_word = 32 / bits;
    const int64_t group = row / GPU_PANEL * ((depth + LOWBIT_GROUP - 1) / LOWBIT_GROUP) + column / LOWBIT_GROUP;
    const int64_t first_word = (group * LOWBIT_GROUP + column % LOWBIT_GROUP) / per_word * GPU_PANEL + row % GPU_PANEL;
    GLOBAL const uint32_t *words =
        (GLOBAL const uint32_t *)(codes.memory + codes.offset * DTYPE_SIZE(codes.dtype)) + first_word;
    scales.step = 1;
    const T scale = is_given(scales) ? load(scales, group * GPU_PANEL + row % GPU_PANEL) : 1;
    chunk c;
    UNROLLED for (int j = 0; j < GPU_CHUNK; j++) {
        const uint32_t word = words[j / per_word * GPU_PANEL];
        c.at[j] = bits == 4   ? scale * ((int)(word >> (j % 4 * 8 + j / 4 * 4) & 15) - LOWBIT_INT4_ZERO)
                  : bits == 8 ? scale * (int8_t)(word >> j % 4 * 8)
                              : bfloat16_to_float(word >> j % 2 * 16);
    }
    return c;
}
