/* A convolution is a product whose rows are windows of the image. Its ways all work with the channels innermost. */
#pragma once

#include "epilogue.h"
#include "weights.h"
#include "window.h"

typedef struct cpu_convolution {
    window_axis axes[WINDOW_RANK];
    const float *image; /* Its channels are adjacent. */
    bool is_rounded;    /* The image is dense bfloat16 instead, for codes that take it so. */
    int64_t batch, sample_step;
    cpu_matrices matrices;   /* Of a depthwise one, a single matrix with the features of all groups. */
    const kw_tensor *packed; /* Or NULL, for a plain one of a single group that has: */
    cpu_codes codes;
    cpu_result result;
} cpu_convolution;

static inline int64_t cpu_count_outputs(const cpu_convolution *v) {
    return v->batch * v->axes[0].count * v->axes[1].count * v->axes[2].count;
}

/* Each fills the result and runs its epilogue. */
typedef void cpu_convolution_way(kw_scope *s, const cpu_convolution *v);
CPU_DECLARE_VARIANTS(cpu_convolution_way, cpu_convolve_windows);
CPU_DECLARE_VARIANTS(cpu_convolution_way, cpu_convolve_depthwise);
CPU_DECLARE_VARIANTS(cpu_convolution_way, cpu_convolve_transposed);

/* False if it would not pay, or if it met a number that is not finite. */
typedef bool cpu_convolution_attempt(kw_scope *s, const cpu_convolution *v);
CPU_DECLARE_VARIANTS(cpu_convolution_attempt, cpu_convolve_by_winograd);
