/* Reductions in float32 that read float32 or bfloat16 where it lies, many rows to a call. */
#pragma once

#include "cpu.h"

/* A reduction beyond those of kw_reduction. */
enum { CPU_SUM_OF_SQUARES = KW_REDUCE_REPLACE + 1 };

/* Folds `n` more elements into each of the totals. */
typedef void cpu_float_fold(float *totals, int64_t n_totals, const char *x, int64_t n, int64_t stride);

enum { CPU_MOST_EXTREMES = 1024 };

typedef struct cpu_extremes {
    _Alignas(CPU_ALIGNMENT) float values[CPU_MOST_EXTREMES];
    int32_t places[CPU_MOST_EXTREMES];
} cpu_extremes;

typedef struct cpu_float_folds {
    cpu_float_fold *along;  /* A total's elements are adjacent, and the next total's are `stride` bytes on. */
    cpu_float_fold *across; /* Neighbouring totals' elements are adjacent, and a total's own are `stride` apart. */

    /* For MAX and MIN: the totals of elements that lie as for `across`, and where among them each is. */
    void (*find_across)(cpu_extremes *found, int64_t n_totals, const char *x, int32_t n, int64_t stride);
} cpu_float_folds;

/* The most elements that a total takes accurately, along and across. */
enum { CPU_MOST_ALONG = 16384, CPU_MOST_ACROSS = 128 };

typedef cpu_float_folds cpu_float_fold_table[2][CPU_SUM_OF_SQUARES + 1];
CPU_DECLARE_VARIANTS(const cpu_float_fold_table, cpu_all_float_folds);

/* NULL for other dtypes. */
static inline const cpu_float_folds *cpu_float_folds_for(kw_dtype dtype, int64_t reduction) {
    if (dtype != KW_FLOAT32 && dtype != KW_BFLOAT16) return NULL;
    return &(*CPU_CHOOSE(cpu_all_float_folds))[dtype == KW_BFLOAT16][reduction];
}

/* prim::reduce, which also takes CPU_SUM_OF_SQUARES into float32 from an input that is dense and has such folds. */
void cpu_reduce(kw_scope *s, kw_tensor *out, int64_t kind, kw_tensor *input);
