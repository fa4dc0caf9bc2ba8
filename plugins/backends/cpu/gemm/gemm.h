/* The one engine for products with float32 results. Matrix products, linear layers, convolutions and attention all
 * describe their work as a cpu_product, which driver.c cuts into blocks and tile.c sums in registers.
 *
 *     a, in place or gathered      b, in panels          out
 *     +------------------+       +----+----+--+      +----+----+--+
 *     | a tile's 6 rows  |   x   | 16 | 16 |  |  =   |tile|    |  |   then the epilogue
 *     |                  |       |    |    |  |      |    |    |  |
 *
 * An element's value depends neither on the number of threads nor on whether b was packed beforehand. */
#pragma once

#include "map/formula.h"
#include "shared/lowbit.h"

/* Strides count elements. */
typedef struct cpu_matrix {
    float *at;
    int64_t row, column;
} cpu_matrix;

static inline cpu_matrix cpu_submatrix(cpu_matrix m, int64_t row, int64_t column) {
    return (cpu_matrix){m.at ? m.at + row * m.row + column * m.column : NULL, m.row, m.column};
}

/* The right factor, which may have any real dtype. Packed, it is a series of panels. Each has some columns side by
 * side, row after row, and only the last may be narrower than cpu_tiles says. */
typedef struct cpu_factor {
    const char *at;
    kw_dtype dtype;
    int64_t row, column;                 /* Its strides, unless it is packed. */
    int64_t packed_rows, packed_columns; /* Its sizes if it is, or else 0. */
} cpu_factor;

/* The part of it from this row and column on, with strides. If it is packed, that is the rest of one panel. */
static inline cpu_factor cpu_subfactor(const cpu_factor *b, int64_t panel_width, int64_t row, int64_t column) {
    int64_t size = (int64_t)kw_dtype_size(b->dtype);
    if (!b->packed_rows)
        return (cpu_factor){b->at + (row * b->row + column * b->column) * size, b->dtype, b->row, b->column};
    int64_t first = column / panel_width * panel_width, width = cpu_min(panel_width, b->packed_columns - first);
    return (cpu_factor){b->at + (first * b->packed_rows + row * width + column - first) * size, b->dtype, width, 1};
}

/* A right factor in the form of shared/lowbit.h, which has a row for each of the product's columns. */
typedef struct cpu_codes {
    const char *at, *scales;
    kw_dtype format, scale_dtype;
    int64_t n_groups;
    int64_t scale_panel, scale_group; /* Strides, in bytes. */
    bool rounds_input;                /* The left factor may be rounded to integers. */
    cpu_matrix steps;                 /* A column, if each row of that is known to be whole steps of its size. */
} cpu_codes;

/* What is done to sums while they are in registers: clamp(sum * scale + shift + addend, low, high). */
typedef struct cpu_ending {
    const float *scale, *shift; /* For each column, or NULL. */
    cpu_matrix addend;          /* It may be absent. Its columns are adjacent. */
    bool clamps;
    float low, high;
} cpu_ending;

static inline cpu_ending cpu_subending(cpu_ending e, int64_t row, int64_t column) {
    if (e.scale) e.scale += column;
    if (e.shift) e.shift += column;
    e.addend = cpu_submatrix(e.addend, row, column);
    return e;
}

/* All that follows a product: an ending, and then a formula of which that is the first tensor. */
typedef struct cpu_epilogue {
    cpu_ending ending;
    cpu_formula rest; /* It may have no steps. */
    cpu_map map;
    kw_value operands[KW_MAX_FUSED_TENSORS];
    cpu_plane planes[KW_MAX_FUSED_TENSORS + 1];
} cpu_epilogue;

/* Runs `rest` on a block of the sums. */
void cpu_finish_block(const cpu_epilogue *e, int64_t row, int64_t column, int64_t rows, int64_t columns);

/* A stretch of rows, of columns, or of the dimension that is summed over. */
typedef struct cpu_span {
    int64_t first, n;
} cpu_span;

/* The i-th of n_parts nearly equal stretches of n, which start at multiples of `unit`. */
static inline cpu_span cpu_part_of(int64_t n, int64_t i, int64_t n_parts, int64_t unit) {
    int64_t units = cpu_ceil_div(n, unit), first = units * i / n_parts * unit;
    return (cpu_span){first, cpu_min(units * (i + 1) / n_parts * unit, n) - first};
}

struct cpu_product;

/* Writes a block of a. Each row of `to` has a vector's room to spare. */
typedef void cpu_row_reader(const struct cpu_product *product, cpu_span rows, cpu_span depth, cpu_matrix to);

/* out = epilogue(a b), where a is m x k and b is k x n, and none of these is 0. */
typedef struct cpu_product {
    int64_t m, n, k;
    cpu_matrix out; /* Its columns are adjacent. */
    cpu_matrix a;
    cpu_factor b;
    bool accumulates;       /* The sums start from what `out` holds. */
    bool is_packed_later;   /* So no way is taken that sums in another order than packed panels are. */
    cpu_row_reader *read_a; /* If there is one, nothing else looks at `a`. */
    const void *a_context;
    const cpu_epilogue *epilogue; /* Or NULL. */
    int64_t row, column;          /* Where `out` is in the epilogue's result. */
    cpu_codes codes;              /* If there are any, they stand for `b`. */
    bool is_a_rounded;            /* It has the form of the codes' arithmetic, and its depth counts words. */
} cpu_product;

/* For so few rows, codes are read where they lie. */
enum { CPU_MOST_STREAMED_ROWS = 3 };

/* About how many multiplications repay waking another thread. */
enum { CPU_PRODUCT_GRAIN = 8 * CPU_GRAIN };

/* Computes `count` products of one shape on all threads. `describe` gives the one with an index. */
typedef cpu_product cpu_product_source(const void *context, int64_t index);
void cpu_multiply(kw_scope *s, int64_t count, cpu_product_source *describe, const void *context);

/* The source whose context is the one product. */
cpu_product_source cpu_same_product;

/* Computes one on this thread. */
enum { CPU_PRODUCT_SCRATCH_BYTES = 720 << 10 };
void cpu_multiply_alone(const cpu_product *product, void *scratch);

/* The inner loops, for one instruction set */

/* Memory that is about to be read, as runs of equal length. */
typedef struct cpu_lookahead {
    const char *at;
    int64_t gap; /* From one run to the next. */
    int64_t n_runs, run_bytes;
} cpu_lookahead;

/* What each 32 bits of a tile's factors hold. With integers, scales come among them. */
typedef enum cpu_arithmetic {
    CPU_FLOATS,
    CPU_BFLOAT_PAIRS,
    CPU_PAIRS, /* Of int16. After the whole depth, a has a scale for its row, and b one for its column. */
    CPU_QUADS  /* Of bytes, signed in a and unsigned in b. After each group, both have a scale, and then a has what its
                  sums start from. */
} cpu_arithmetic;

enum { QUADS_IN_GROUP = LOWBIT_GROUP / 4, A_WORDS_IN_GROUP = QUADS_IN_GROUP + 2 };

/* Some rows of a, times one panel. The depth counts words of 32 bits, without the scales. */
typedef struct cpu_strip {
    int64_t rows, columns, depth;
    cpu_matrix out, a, b; /* The columns of each are adjacent, and b's rows can be read to the end of a vector. */
    bool accumulates;
    const cpu_ending *ending; /* Or NULL. */
    cpu_lookahead ahead;      /* It is prefetched at an even pace, so that memory and arithmetic overlap. */
} cpu_strip;

typedef void cpu_strip_product(const cpu_strip *strip);

typedef struct cpu_tiles {
    int64_t lanes, panel_width, tile_rows;
    cpu_strip_product *multiply;

    /* Copies a block of an unpacked factor to float32 panels, all of the full width. The last is filled with zeros. */
    void (*pack)(float *to, const cpu_factor *from, int64_t depth, int64_t columns);

    /* Ways for a row or so, which read b where it lies. They fill these columns of `out` with plain sums. */
    void (*by_dots)(const cpu_product *p, cpu_span columns), (*by_weighing)(const cpu_product *p, cpu_span columns);
} cpu_tiles;
CPU_DECLARE_VARIANTS(const cpu_tiles, cpu_tile_loops);

/* The same for codes. */
typedef struct cpu_code_loops {
    /* For many rows, or else for streaming. */
    cpu_arithmetic (*arithmetic)(const cpu_product *p, bool streams);

    /* Brings a block of a to that form. Each row of `to` has room for cpu_rounded_words. `steps` are those of its rows.
     */
    void (*round)(cpu_arithmetic how, const cpu_codes *b, cpu_matrix steps, cpu_matrix to, cpu_matrix a, int64_t rows,
                  int64_t depth, bool streams);

    /* Makes one full panel, for a depth that starts at a group. */
    void (*unpack)(cpu_arithmetic how, float *to, const cpu_product *p, cpu_span depth, int64_t column);
    void (*multiply)(cpu_arithmetic how, const cpu_strip *strip);

    /* For a row or so: fills these columns of `out` with plain sums, and reads the codes once, where they lie. */
    void (*stream)(cpu_arithmetic how, const cpu_product *p, cpu_matrix rounded, cpu_span columns);
} cpu_code_loops;
CPU_DECLARE_VARIANTS(const cpu_code_loops, cpu_lowbit_loops);

static inline int64_t cpu_group_words(cpu_arithmetic how) {
    return how == CPU_QUADS ? A_WORDS_IN_GROUP : how == CPU_FLOATS ? LOWBIT_GROUP : LOWBIT_GROUP / 2;
}

static inline int64_t cpu_rounded_words(cpu_arithmetic how, int64_t depth) {
    return lowbit_groups(depth) * cpu_group_words(how) + 1;
}

/* The codes of one column's panel, from a group on. */
static inline const char *cpu_codes_at(const cpu_codes *b, int64_t column, int64_t group) {
    return b->at + (column / LOWBIT_PANEL * b->n_groups + group) * lowbit_words(b->format) * LOWBIT_WORD_BYTES;
}
