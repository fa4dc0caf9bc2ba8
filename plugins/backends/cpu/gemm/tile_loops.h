/* The innermost step of a product: a tile of the result that is summed in registers. Elements of a are broadcast one at
 * a time, and b is loaded in vectors. A file that includes this defines ARITHMETIC and BY_VNNI first. */
#pragma once

/* NOLINTBEGIN(misc-redundant-expression): ARITHMETIC is a constant of the file that includes this one. */
#include "dots.h"
#include "tile.h"

/* So many steps along the depth go between two looks ahead. */
enum { BURST = 8 };

typedef vec tile_sums[TILE_VECTORS][TILE_ROWS];

/* How far the prefetching has come. It takes a line of each run in turn, as memory is fastest for several streams. */
typedef struct pace {
    const char *next;
    int32_t runs_left; /* In this turn. */
    int32_t lines_left, lines_a_burst;
} pace;

/* Into the second-level cache: rows that are a multiple of a page apart would push each other out of the first. */
ALWAYS_INLINE void look_ahead(const cpu_lookahead *ahead, pace *p) {
    for (int32_t end = p->lines_left - p->lines_a_burst; p->lines_left > end; p->lines_left--) {
        __builtin_prefetch(p->next, 0, 2);
        p->next += ahead->gap;
        if (--p->runs_left > 0) continue;
        p->runs_left = (int32_t)ahead->n_runs;
        p->next += CPU_CACHE_LINE - ahead->n_runs * ahead->gap;
    }
}

/* x86 addresses a row as a pointer plus 0, 1 or 2 times the stride, so two pointers reach all six. */
ALWAYS_INLINE vec word_of_row(const float *upper, const float *lower, int64_t a_row, int i) {
    const char *at = (const char *)(i < 3 ? upper : lower) + i % 3 * a_row;
    return ARITHMETIC == CPU_FLOATS ? vec_splat(*(const float *)at) : (vec)splat_word(at);
}

ALWAYS_INLINE vec add_word(vec sum, vec a, vec b) {
    switch (ARITHMETIC) {
    case CPU_BFLOAT_PAIRS: return add_bfloat_pairs(sum, (vec_mask)a, (vec_mask)b);
    case CPU_PAIRS: return (vec)add_pairs((vec_mask)sum, (vec_mask)a, (vec_mask)b, BY_VNNI);
    case CPU_QUADS: return (vec)add_quads((vec_mask)sum, (vec_mask)b, (vec_mask)a, BY_VNNI);
    default: return vec_add_product(sum, a, b);
    }
}

ALWAYS_INLINE void add_step(tile_sums sums, int rows, int vectors, const float *upper, const float *lower,
                            int64_t a_row, const float *b) {
    vec line[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) line[j] = vec_load(b + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
        vec a = word_of_row(upper, lower, a_row, i);
        UNROLLED for (int j = 0; j < vectors; j++) sums[j][i] = add_word(sums[j][i], a, line[j]);
    }
}

/* total += the integer sums, times the scales that `upper`, `lower` and `b` have come to. */
ALWAYS_INLINE void add_scaled(tile_sums totals, tile_sums sums, int rows, int vectors, const float *upper,
                              const float *lower, int64_t a_row, const float *b) {
    UNROLLED for (int i = 0; i < rows; i++) {
        vec a = word_of_row(upper, lower, a_row, i);
        UNROLLED for (int j = 0; j < vectors; j++) {
            vec_mask sum = (vec_mask)sums[j][i];
            vec scaled =
                (ARITHMETIC == CPU_QUADS ? quads_total(sum, BY_VNNI) : vec_of_ints(sum)) * vec_load(b + j * LANES);
            totals[j][i] = ARITHMETIC == CPU_QUADS ? vec_in_order(totals[j][i] + scaled * a) : scaled * a;
        }
    }
}

/* The totals stay in memory, as the sums of a group take all the registers. */
ALWAYS_INLINE void add_groups(const cpu_strip *t, int64_t row, int rows, int vectors, tile_sums totals, pace *p) {
    const float *upper = t->a.at + row * t->a.row, *lower = upper + 3 * t->a.row, *b = t->b.at;
    int64_t a_row = t->a.row * (int64_t)sizeof(float);
    for (int64_t left = t->depth; left > 0;
         left -= QUADS_IN_GROUP, upper += A_WORDS_IN_GROUP, lower += A_WORDS_IN_GROUP) {
        if (p->lines_left > 0) look_ahead(&t->ahead, p);
        __asm__("" : "+r"(upper), "+r"(lower), "+r"(b), "+r"(a_row), "+r"(totals) : : "memory");
        tile_sums sums;
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) sums[j][i] =
                word_of_row(upper + QUADS_IN_GROUP + 1, lower + QUADS_IN_GROUP + 1, a_row, i);
        }
        UNROLLED for (int k = 0; k < QUADS_IN_GROUP; k++, b += PANEL)
            add_step(sums, rows, vectors, upper + k, lower + k, a_row, b);
        add_scaled(totals, sums, rows, vectors, upper + QUADS_IN_GROUP, lower + QUADS_IN_GROUP, a_row, b);
        b += PANEL;
    }
    __asm__("" : : "r"(totals) : "memory");
}

ALWAYS_INLINE void add_products(const cpu_strip *t, int64_t row, int rows, int vectors, tile_sums sums, pace *p) {
    const float *upper = t->a.at + row * t->a.row, *lower = upper + 3 * t->a.row, *b = t->b.at;
    int64_t a_row = t->a.row * (int64_t)sizeof(float), b_row = t->b.row, left = t->depth;
    for (; left >= BURST; left -= BURST, upper += BURST, lower += BURST) {
        if (p->lines_left > 0) look_ahead(&t->ahead, p);
        OPAQUE(upper);
        OPAQUE(lower);
        UNROLLED for (int k = 0; k < BURST; k++, b += b_row) {
            OPAQUE(b);
            add_step(sums, rows, vectors, upper + k, lower + k, a_row, b);
        }
    }
    for (; ARITHMETIC == CPU_FLOATS && left > 0; left--, upper++, lower++, b += b_row) {
        OPAQUE(upper);
        OPAQUE(lower);
        add_step(sums, rows, vectors, upper, lower, a_row, b);
    }
    if (ARITHMETIC == CPU_PAIRS) add_scaled(sums, sums, rows, vectors, upper, lower, a_row, b);
}

/* The lines that the tile will end with arrive while it sums. */
ALWAYS_INLINE void prefetch_ends(const cpu_strip *t, int64_t row, int rows, int vectors) {
    cpu_matrix addend = t->ending ? t->ending->addend : (cpu_matrix){0};
    UNROLLED for (int j = 0; j < vectors * LANES; j += CPU_CACHE_LINE / sizeof(float)) {
        UNROLLED for (int i = 0; i < rows; i++) __builtin_prefetch(&t->out.at[(row + i) * t->out.row + j], 1);
        if (!addend.at) continue;
        UNROLLED for (int i = 0; i < rows; i++) __builtin_prefetch(&addend.at[(row + i) * addend.row + j]);
    }
}

/* `n_last` lanes of the last vector are wanted. */
ALWAYS_INLINE void store_sums(const cpu_strip *t, int64_t row, int rows, int vectors, int64_t n_last, tile_sums sums) {
    static const cpu_ending none;
    UNROLLED for (int j = 0; j < vectors; j++) {
        int64_t n = j < vectors - 1 ? LANES : n_last;
        if (t->accumulates) {
            const float *before = t->out.at + row * t->out.row + j * LANES;
            UNROLLED for (int i = 0; i < rows; i++) sums[j][i] += vec_load_first(before + i * t->out.row, n, 0);
        }
        end_vectors(sums[j], rows, n, t->ending ?: &none, row, 1, j * LANES, t->out);
    }
}

ALWAYS_INLINE void multiply_tiles(const cpu_strip *t, cpu_span span, int rows, int vectors, pace *shared) {
    pace p = *shared;
    int64_t n_last = t->columns - (vectors - 1) * LANES;
    for (int64_t row = span.first; row < span.first + span.n; row += rows) {
        tile_sums sums;
        UNROLLED for (int j = 0; j < vectors; j++) {
            UNROLLED for (int i = 0; i < rows; i++) sums[j][i] = vec_splat(0);
        }
        prefetch_ends(t, row, rows, vectors);
        if (ARITHMETIC == CPU_QUADS) add_groups(t, row, rows, vectors, sums, &p);
        if (ARITHMETIC != CPU_QUADS) add_products(t, row, rows, vectors, sums, &p);
        if (n_last == LANES) {
            store_sums(t, row, rows, vectors, LANES, sums);
        } else {
            store_sums(t, row, rows, vectors, n_last, sums);
        }
    }
    *shared = p;
}

/* A function for each height of tile, as only constant bounds put the sums in registers. */
#define TILE_KERNEL(rows)                                                                                              \
    static void tiles_of_##rows(const cpu_strip *t, cpu_span span, pace *p) {                                          \
        int64_t vectors = cpu_ceil_div(t->columns, LANES);                                                             \
        if (vectors >= TILE_VECTORS) return multiply_tiles(t, span, rows, TILE_VECTORS, p);                            \
        if (TILE_VECTORS > 3 && vectors == 3) return multiply_tiles(t, span, rows, 3, p);                              \
        if (TILE_VECTORS > 2 && vectors == 2) return multiply_tiles(t, span, rows, 2, p);                              \
        multiply_tiles(t, span, rows, 1, p);                                                                           \
    }
TILE_KERNEL(1)
TILE_KERNEL(2)
TILE_KERNEL(3)
TILE_KERNEL(4)
TILE_KERNEL(5)
TILE_KERNEL(6)

static void (*const tiles_of[TILE_ROWS + 1])(const cpu_strip *t, cpu_span span, pace *p) = {
    NULL, tiles_of_1, tiles_of_2, tiles_of_3, tiles_of_4, tiles_of_5, tiles_of_6};

/* The tiles are of nearly equal height, as a low one has too few sums to keep the processor busy. */
static void multiply_strip(const cpu_strip *t) {
    uint32_t rows = (uint32_t)t->rows, n_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, height = rows / n_tiles;
    uint32_t n_bursts = n_tiles * (uint32_t)(t->depth / BURST);
    uint32_t n_lines = (uint32_t)(t->ahead.n_runs * cpu_ceil_div(t->ahead.run_bytes, CPU_CACHE_LINE));
    pace p = {t->ahead.at, (int32_t)t->ahead.n_runs, (int32_t)n_lines,
              n_lines <= n_bursts ? 1 : (int32_t)((n_lines - 1) / (n_bursts ?: 1) + 1)};
    int64_t in_taller = (int64_t)(rows - height * n_tiles) * (height + 1);
    if (in_taller > 0) tiles_of[height + 1](t, (cpu_span){0, in_taller}, &p);
    tiles_of[height](t, (cpu_span){in_taller, rows - in_taller}, &p);
}
/* NOLINTEND(misc-redundant-expression) */
