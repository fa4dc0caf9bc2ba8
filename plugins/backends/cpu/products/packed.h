/* Float32 products with weights that were packed beforehand, which serve linear layers and convolutions alike. */
#pragma once

#include "cpu.h"

/* Packed weights are a series of panels. Each has this many features side by side, for every element of a row. */
static inline int64_t cpu_panel_width(int isa) {
    return isa == CPU_AVX512 ? 64 : 16;
}

/* A row is gathered from runs of consecutive floats, such as the lines of a window in a channels-last image. */
typedef struct cpu_run {
    int64_t offset, length;
} cpu_run;

/* No run is longer. So much of a panel stays in the second-level cache while the rows pass by. */
enum { CPU_MAX_RUN = 512 };

/* out = clamp((rows x weights) * scale + shift + residual, low, high), where NaN stays. */
typedef struct cpu_packed_product {
    int64_t n_rows, n_features, depth;
    const float *input;
    const int64_t *row_offsets;
    const cpu_run *runs; /* Their lengths add up to `depth`. */
    int64_t n_runs;
    const void *weights;
    kw_dtype weight_dtype;      /* float32, or int8, which is widened a stretch at a time. */
    const float *scale, *shift; /* For each feature, up to the end of the last panel. */
    const float *residual;      /* Like `out`; or NULL. */
    float low, high;
    float *out; /* Contiguous. */
} cpu_packed_product;

/* On all threads. An element's value does not depend on how many there are. */
typedef void cpu_packed_function(kw_scope *s, const cpu_packed_product *product);
CPU_DECLARE_VARIANTS(cpu_packed_function, cpu_multiply_packed);
