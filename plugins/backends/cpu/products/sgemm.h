/* Products of float32 matrices. Unlike BLAS, these read the larger operand, which in a model is the weights,
 * where it lies, and they can draw an operand from a function. */
#pragma once

#include "cpu.h"

typedef struct cpu_matrix {
    float *at;
    int64_t row, column; /* Strides, in elements. */
} cpu_matrix;

static inline cpu_matrix cpu_submatrix(cpu_matrix m, int64_t row, int64_t column) {
    return (cpu_matrix){m.at ? m.at + row * m.row + column * m.column : NULL, m.row, m.column};
}

static inline cpu_matrix cpu_transposed(cpu_matrix m) {
    return (cpu_matrix){m.at, m.column, m.row};
}

struct cpu_product;

/* Writes `n` elements of a row of b, starting with the one in `column`. */
typedef void cpu_row_reader(const struct cpu_product *product, int64_t row, int64_t column, int64_t n, float *to);

/* out = addend + a b, where a is m x k and b is k x n, and none of these is 0. */
typedef struct cpu_product {
    int64_t m, n, k;
    cpu_matrix out; /* One of its strides is 1. */
    cpu_matrix a, b;
    cpu_matrix addend;      /* May be absent, or be `out`. Its stride is 0 or 1 where out's is 1. */
    cpu_row_reader *read_b; /* If given, nothing else looks at `b`. */
    const void *b_context;
} cpu_product;

/* Computes one of the `n_parts` blocks that `out` is cut into, on the calling thread. An element's value does not
 * depend on how many parts there are. */
typedef void cpu_sgemm_function(const cpu_product *product, int part, int n_parts, void *scratch);
CPU_DECLARE_VARIANTS(cpu_sgemm_function, cpu_sgemm);

enum { CPU_SGEMM_SCRATCH_BYTES = 512 << 10 };

/* About how many multiplications repay waking another thread. */
enum { CPU_PRODUCT_GRAIN = 8 * CPU_GRAIN };

/* Computes `count` products of one shape on all threads. `describe` gives the one with an index. */
typedef cpu_product cpu_product_source(const void *context, int64_t index);
void cpu_sgemm_batch(kw_scope *s, int64_t count, cpu_product_source *describe, const void *context);
