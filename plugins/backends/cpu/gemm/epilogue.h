/* Where a fused product is computed, and how it is ended. */
#pragma once

#include "gemm.h"

/* The result of a call whose arguments start with (input, weight, bias). */
typedef struct cpu_result {
    kw_call *call;
    int formula_at;        /* The position of its `operands`, or 0 if it has none. */
    const kw_tensor *sums; /* Float32, with the features innermost. It is the result itself if that suits. */
    cpu_matrix matrix;     /* The same, with a column for each feature. */
    cpu_epilogue epilogue;
    bool delivers; /* The epilogue leaves the result in its place. */
} cpu_result;

/* The call's result is allocated. The product has these sizes, and its features along `feature_dim`. */
void cpu_result_init(cpu_result *r, kw_call *c, int formula_at, kw_ints sizes, int32_t feature_dim);

/* For kernels that do only the ending: runs the rest of the epilogue on all threads. */
void cpu_finish_all(const cpu_result *r);

/* Does what the epilogue could not, because the result has another layout or size than the sums. */
void cpu_result_deliver(const cpu_result *r);
