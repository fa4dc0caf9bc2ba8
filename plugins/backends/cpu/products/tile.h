/* The innermost step of a float32 product: a tile of the result that is summed in registers. Elements of `a` are
 * broadcast one at a time, so it may have any strides; `b` is loaded in vectors. */
#pragma once

#include "sgemm.h"
#include "simd.h"

/* The sums, a row of b and an element of a must all fit in registers. */
enum { TILE_VECTORS = 3, TILE_ROWS = VECTOR_REGISTERS / 4, TILE_COLUMNS = TILE_VECTORS * LANES };
enum { LINE_FLOATS = 16 };

typedef struct tile {
    int64_t depth, columns;
    cpu_matrix out, a, addend;
    const float *b; /* Its rows can be read to the end of their last vector. */
    int64_t b_row;
    int64_t b_ahead; /* How far ahead of each element of b to prefetch. */
    int64_t a_ahead; /* The same for a. */
} tile;

/* Into the second-level cache: rows that are a multiple of a page apart would push each other out of the first. */
ALWAYS_INLINE void prefetch(const float *at) {
    __builtin_prefetch(at, 0, 2);
}

/* The first `n` floats of a row of the addend. */
ALWAYS_INLINE vec load_addend(const float *from, int64_t stride, int64_t n) {
    return stride == 0 ? vec_splat(*from) : vec_load_first(from, n, 0);
}

ALWAYS_INLINE void store_sums(const tile *t, int rows, int vectors, vec sums[TILE_ROWS][TILE_VECTORS]) {
    cpu_matrix out = t->out, addend = t->addend;
    int64_t n_last = t->columns - (vectors - 1) * LANES;
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            int64_t n = j < vectors - 1 ? LANES : n_last;
            vec sum = sums[i][j];
            if (addend.at) sum += load_addend(&addend.at[i * addend.row + j * LANES * addend.column], addend.column, n);
            vec_store_first(&out.at[i * out.row + j * LANES], n, sum);
        }
    }
}

ALWAYS_INLINE void multiply_tile(const tile *t, int rows, int vectors) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
    }
    const float *a = t->a.at, *b = t->b;
    for (int64_t left = t->depth; left > 0; left -= LINE_FLOATS) {
        UNROLLED for (int i = 0; i < rows; i++) prefetch(a + t->a_ahead + i * t->a.row);
        for (int64_t steps = cpu_min(left, LINE_FLOATS); steps > 0; steps--, a += t->a.column, b += t->b_row) {
            vec row[TILE_VECTORS];
            UNROLLED for (int j = 0; j < vectors; j++) {
                row[j] = vec_load(b + j * LANES);
                if (j * LANES % LINE_FLOATS == 0) prefetch(b + t->b_ahead + j * LANES);
            }
            UNROLLED for (int i = 0; i < rows; i++) {
                UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a[i * t->a.row] * row[j];
            }
        }
    }
    store_sums(t, rows, vectors, sums);
}

/* A function for each shape of tile, as only constant bounds put the sums in registers. */
#define TILE_KERNEL(name, rows)                                                                                        \
    __attribute__((noinline)) static void name(const tile *t) {                                                        \
        if (t->columns > (int64_t)2 * LANES) {                                                                         \
            multiply_tile(t, rows, 3);                                                                                 \
        } else if (t->columns > LANES) {                                                                               \
            multiply_tile(t, rows, 2);                                                                                 \
        } else {                                                                                                       \
            multiply_tile(t, rows, 1);                                                                                 \
        }                                                                                                              \
    }
TILE_KERNEL(multiply_full_tile, TILE_ROWS)
TILE_KERNEL(multiply_half_tile, TILE_ROWS / 2)
TILE_KERNEL(multiply_row_tile, 1)

/* Covers any number of rows with tiles like `t`, which it uses up. */
static inline void multiply_rows(tile *t, int64_t rows) {
    while (rows > 0) {
        int64_t done = 1;
        if (rows >= TILE_ROWS) {
            multiply_full_tile(t);
            done = TILE_ROWS;
        } else if (rows >= TILE_ROWS / 2) {
            multiply_half_tile(t);
            done = TILE_ROWS / 2;
        } else {
            multiply_row_tile(t);
        }
        rows -= done;
        t->b_ahead = 0; /* The first tile has asked for it. */
        t->a.at += done * t->a.row;
        t->out.at += done * t->out.row;
        if (t->addend.at) t->addend.at += done * t->addend.row;
    }
}
