/* The innermost step of a product: a tile of the result that is summed in registers. Elements of a are broadcast one at
 * a time, and b is loaded in vectors. */
#include "tile.h"

/* So many steps along the depth go between two looks ahead. */
enum { BURST = 8 };

typedef vec tile_sums[TILE_VECTORS][TILE_ROWS];

/* How far the prefetching has come, and how many lines each burst asks for. */
typedef struct pace {
    int64_t line, lines_a_burst;
} pace;

/* Into the second-level cache: rows that are a multiple of a page apart would push each other out of the first. */
ALWAYS_INLINE void look_ahead(const cpu_lookahead *ahead, pace *p) {
    for (int64_t end = cpu_min(p->line + p->lines_a_burst, ahead->n_lines); p->line < end; p->line++) {
        int64_t along = p->line >> ahead->log_streams, stream = p->line - (along << ahead->log_streams);
        __builtin_prefetch(ahead->at + stream * ahead->gap + along * CPU_CACHE_LINE, 0, 2);
    }
}

ALWAYS_INLINE void add_step(tile_sums sums, int rows, int vectors, const float *const a[TILE_ROWS], int64_t k,
                            const float *b) {
    vec line[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) line[j] = vec_load(b + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) sums[j][i] += a[i][k] * line[j];
    }
}

ALWAYS_INLINE void add_products(const cpu_strip *t, int64_t row, int rows, int vectors, tile_sums sums, pace *p) {
    const float *a[TILE_ROWS], *b = t->b.at;
    int64_t b_row = t->b.row, depth = t->depth, k = 0;
    UNROLLED for (int i = 0; i < rows; i++) a[i] = t->a.at + (row + i) * t->a.row;
    for (; k + BURST <= depth; k += BURST) {
        if (p->line < t->ahead.n_lines) look_ahead(&t->ahead, p);
        UNROLLED for (int step = 0; step < BURST; step++, b += b_row) add_step(sums, rows, vectors, a, k + step, b);
    }
    for (; k < depth; k++, b += b_row) add_step(sums, rows, vectors, a, k, b);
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
        add_products(t, row, rows, vectors, sums, &p);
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
void CPU_VARIANT(cpu_multiply_strip)(const cpu_strip *t) {
    uint32_t rows = (uint32_t)t->rows, n_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, height = rows / n_tiles;
    uint32_t n_bursts = n_tiles * (uint32_t)(t->depth / BURST);
    pace p = {0, (uint32_t)t->ahead.n_lines <= n_bursts ? 1 : (uint32_t)t->ahead.n_lines / (n_bursts ?: 1) + 1};
    int64_t in_taller = (int64_t)(rows - height * n_tiles) * (height + 1);
    if (in_taller > 0) tiles_of[height + 1](t, (cpu_span){0, in_taller}, &p);
    tiles_of[height](t, (cpu_span){in_taller, rows - in_taller}, &p);
}

const cpu_tiles CPU_VARIANT(cpu_tile_loops) = {LANES,
                                               PANEL,
                                               TILE_ROWS,
                                               CPU_VARIANT(cpu_multiply_strip),
                                               CPU_VARIANT(cpu_pack_block),
                                               CPU_VARIANT(cpu_multiply_by_dots),
                                               CPU_VARIANT(cpu_multiply_by_weighing)};
