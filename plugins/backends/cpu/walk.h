/* Visits the elements of several strided tensors together, in as few dimensions as their strides allow. */
#pragma once

#include "convert.h"

#include <keyway/fused.h>

enum { CPU_MAX_WALKED = KW_MAX_FUSED_TENSORS + 1 };

/* Dimension 0 is the innermost, and strides count bytes. */
typedef struct cpu_walk {
    int32_t n_tensors;
    int32_t dim; /* At least 2: missing dimensions have size 1 and stride 0. */
    char *data[CPU_MAX_WALKED];
    int64_t sizes[KW_MAX_DIMS];
    int64_t strides[KW_MAX_DIMS][CPU_MAX_WALKED];
} cpu_walk;

/* Plans a walk over `sizes`, none of them 0, to which the tensors broadcast. Dimensions are ordered by the
 * first tensor's strides, and where those are equal by the next one's. A NULL tensor gets strides of 0, and the
 * caller sets its data. */
void cpu_walk_init(cpu_walk *walk, kw_ints sizes, kw_tensors tensors);

/* The same over planes, by rows. */
void cpu_walk_planes(cpu_walk *walk, const cpu_plane *planes, int32_t n, int64_t rows, int64_t columns);

void cpu_walk_swap(cpu_walk *walk, int32_t a, int32_t b);

/* A position among the dimensions from `first` up. With first = 1, each is the start of a row. */
typedef struct cpu_cursor {
    char *at[CPU_MAX_WALKED];
    int64_t index[KW_MAX_DIMS];
} cpu_cursor;

static inline int64_t cpu_walk_count(const cpu_walk *walk, int32_t first) {
    int64_t count = 1;
    for (int32_t d = first; d < walk->dim; d++) count *= walk->sizes[d];
    return count;
}

static inline void cpu_walk_seek(const cpu_walk *walk, int32_t first, cpu_cursor *cursor, int64_t position) {
    for (int32_t k = 0; k < walk->n_tensors; k++) cursor->at[k] = walk->data[k];
    for (int32_t d = first; d < walk->dim; d++) {
        cursor->index[d] = 0;
        if (position == 0) continue;
        cursor->index[d] = position % walk->sizes[d];
        position /= walk->sizes[d];
        for (int32_t k = 0; k < walk->n_tensors; k++) cursor->at[k] += cursor->index[d] * walk->strides[d][k];
    }
}

static inline void cpu_walk_next(const cpu_walk *walk, int32_t first, cpu_cursor *cursor) {
    for (int32_t d = first; d < walk->dim; d++) {
        int64_t steps = cursor->index[d] + 1 < walk->sizes[d] ? 1 : -cursor->index[d];
        cursor->index[d] += steps;
        for (int32_t k = 0; k < walk->n_tensors; k++) cursor->at[k] += steps * walk->strides[d][k];
        if (steps == 1) return;
    }
}
