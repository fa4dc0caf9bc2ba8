/* The programs that kernels come in: their text, and the caches of their binaries in memory and on disk. */
#pragma once

#include "driver.h"

#include <keyway/primitives.h>

typedef enum gpu_kernel {
    GPU_ARG_REDUCE,
    GPU_ATTENTION,
    GPU_BATCH_NORM,
    GPU_COPY,
    GPU_MAP,
    GPU_MATMUL,
    GPU_NORM,
    GPU_REDUCE,
    GPU_SCAN,
    GPU_SCATTER,
    GPU_SEQUENCE,
    GPU_SOFTMAX,
    GPU_SORT,
    GPU_N_KERNELS
} gpu_kernel;

/* A general program serves every call of a kernel in one type. A specialised one has the rest of these as constants.
 * There is no padding, so variants compare as bytes. */
typedef struct gpu_variant {
    int32_t kernel;
    int32_t type;
    int64_t is_specialised;
    int64_t code, via, dtypes, steps, team_size;
} gpu_variant;

const char *gpu_kernel_name(gpu_kernel kernel);

/* Whether there is a program of `kernel` that computes in `type`. */
bool gpu_kernel_has_type(gpu_kernel kernel, kw_dtype type);

/* The scope owns the text. */
const char *gpu_source(kw_scope *s, const gpu_device *device, const gpu_variant *variant);

/* The arithmetic of an expression in `type`, or NULL if there is none. */
const char *gpu_expression_text(int64_t expression, kw_dtype type);
int gpu_expression_operands(kw_expression expression);
extern const int gpu_n_expressions;

void gpu_programs_init(const char *backend);

/* The driver's kernel, built or loaded at first use. NULL on failure. */
void *gpu_program(kw_scope *s, const gpu_device *device, const gpu_variant *variant);
