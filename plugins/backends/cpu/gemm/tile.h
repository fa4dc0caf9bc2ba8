/* What the inner loops of the engine share. */
#pragma once

#include "gemm.h"
#include "simd.h"

/* The sums, a row of a panel and an element of a must all fit in registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8, PANEL = TILE_VECTORS * LANES };

/* NaN stays. */
ALWAYS_INLINE vec clamped(vec y, const cpu_ending *e) {
    return vec_min(vec_splat(e->high), vec_max(vec_splat(e->low), y));
}

/* Ends and stores `count` vectors of sums, of which `n` lanes are wanted. Vector i belongs to the row i * `row_step` of
 * the ending and of `out`, and all belong to one column. */
ALWAYS_INLINE void end_vectors(vec *y, int count, int64_t n, const cpu_ending *e, int64_t row, int64_t row_step,
                               int64_t column, cpu_matrix out) {
    if (e->scale) {
        vec scale = vec_load_first(e->scale + column, n, 0);
        UNROLLED for (int i = 0; i < count; i++) y[i] *= scale;
    }
    if (e->shift) {
        vec shift = vec_load_first(e->shift + column, n, 0);
        UNROLLED for (int i = 0; i < count; i++) y[i] += shift;
    }
    if (e->addend.at) {
        const float *addend = e->addend.at + row * e->addend.row + column;
        UNROLLED for (int i = 0; i < count; i++) y[i] += vec_load_first(addend + i * row_step * e->addend.row, n, 0);
    }
    if (e->clamps) {
        UNROLLED for (int i = 0; i < count; i++) y[i] = clamped(y[i], e);
    }
    float *to = out.at + row * out.row + column;
    UNROLLED for (int i = 0; i < count; i++) vec_store_first(to + i * row_step * out.row, n, y[i]);
}

/* Those that the instruction set cannot have do nothing. */
cpu_strip_product CPU_VARIANT(cpu_multiply_strip), CPU_VARIANT(cpu_multiply_bfloat_pairs);
cpu_strip_product CPU_VARIANT(cpu_multiply_pairs), CPU_VARIANT(cpu_multiply_vnni_pairs);
cpu_strip_product CPU_VARIANT(cpu_multiply_quads), CPU_VARIANT(cpu_multiply_vnni_quads);

void CPU_VARIANT(cpu_pack_block)(float *to, const cpu_factor *from, int64_t depth, int64_t columns);
void CPU_VARIANT(cpu_multiply_by_dots)(const cpu_product *p, cpu_span columns);
void CPU_VARIANT(cpu_multiply_by_weighing)(const cpu_product *p, cpu_span columns);
