/* The programs that kernels come in: their text, and the caches of their binaries in memory and on disk. */
#pragma once

#include "driver.h"

#include <keyway/fused.h>

typedef enum gpu_kernel {
    GPU_ARG_REDUCE,
    GPU_ATTENTION,
    GPU_BATCH_NORM,
    GPU_COPY,
    GPU_FEW_ROWS_PRODUCT,
    GPU_FORMULA,
    GPU_MAP,
    GPU_MATMUL,
    GPU_MAX_POOL,
    GPU_NORM,
    GPU_REDUCE,
    GPU_SCAN,
    GPU_SCATTER,
    GPU_SEQUENCE,
    GPU_SOFTMAX,
    GPU_SORT,
    GPU_TRANSPOSE,
    GPU_WIDEN,
    GPU_N_KERNELS
} gpu_kernel;

/* A step of a formula. A source above 0 is that operand of the launch; one below is that many steps back; and 0 is the
 * number beside it. */
typedef struct gpu_step {
    int16_t expression, dtype;
    int8_t sources[KW_MAX_OPERANDS];
    uint32_t numbers[KW_MAX_OPERANDS]; /* The bits of floats. */
} gpu_step;

/* A general program serves every call of a kernel in one type. A specialised one has the rest of these as constants.
 * There is no padding, so variants compare as bytes, up to the last step. */
typedef struct gpu_variant {
    int32_t kernel;
    int32_t type;
    int32_t is_specialised, is_packed;
    int64_t code, via, dtypes, steps, team_size;
    int64_t n_formula_steps;
    gpu_step formula[KW_MAX_FUSED_STEPS];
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
