/* How a weight is stored in 4, 8 or 16 bits. Files have it so, and kernels read it as it lies.
 *
 * The weight is a matrix with a row for each feature. It is padded with zeros to whole panels of 16 rows, and whole
 * groups of 32 columns. Its codes have the sizes [panels, groups, words, 16, codes in 32 bits], and their dtype is the
 * format:
 *
 *     uint8      Byte b of word j has column 8 j + b in its low half and 8 j + 4 + b in its high half. 8 stands for 0.
 *     int8       Byte b of word j is column 4 j + b.
 *     bfloat16   Half h of word j is column 2 j + h.
 *
 * An integer is multiplied by the scale of its row and group. The scales have the sizes [panels, groups, 16], and are
 * bfloat16 or float32. */
#pragma once

#include <keyway/dtype.h>

enum { LOWBIT_PANEL = 16, LOWBIT_GROUP = 32, LOWBIT_WORD_BYTES = 4 * LOWBIT_PANEL, LOWBIT_INT4_ZERO = 8 };

/* The last arguments of the lowbit products, counted from the end. */
enum { LOWBIT_SCALES = 4, LOWBIT_SIZES = 3, LOWBIT_ROUNDS_INPUT = 2, LOWBIT_INPUT_STEPS = 1 };

static inline int64_t lowbit_panels(int64_t rows) {
    return (rows + LOWBIT_PANEL - 1) / LOWBIT_PANEL;
}

static inline int64_t lowbit_groups(int64_t depth) {
    return (depth + LOWBIT_GROUP - 1) / LOWBIT_GROUP;
}

/* In a group. It is also the number of bits in a code. */
static inline int lowbit_words(kw_dtype format) {
    return format == KW_UINT8 ? 4 : format == KW_INT8 ? 8 : 16;
}

typedef struct lowbit_sizes {
    int64_t at[5]; /* Of the codes. */
    int64_t scales[3];
} lowbit_sizes;

static inline lowbit_sizes lowbit_sizes_of(kw_dtype format, int64_t rows, int64_t depth) {
    int64_t panels = lowbit_panels(rows), groups = lowbit_groups(depth);
    return (lowbit_sizes){{panels, groups, lowbit_words(format), LOWBIT_PANEL, format == KW_BFLOAT16 ? 2 : 4},
                          {panels, groups, LOWBIT_PANEL}};
}
