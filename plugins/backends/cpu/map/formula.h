/* Running the formulas of keyway/fused.h. Each step is a loop of prim::map, over a piece that stays in the cache. */
#pragma once

#include "map.h"

typedef struct cpu_step {
    kw_expression expression;
    kw_dtype dtype;
    int8_t n_sources;
    int8_t room; /* The buffer of its result. It takes over that of a source which nothing later reads. */
    int16_t sources[KW_MAX_OPERANDS];
} cpu_step;

/* Sources count the tensors, then the steps, then the numbers. */
enum { CPU_FIRST_STEP = KW_MAX_FUSED_TENSORS, CPU_FIRST_NUMBER = CPU_FIRST_STEP + KW_MAX_FUSED_STEPS };

typedef struct cpu_formula {
    const cpu_loops *loops;
    int32_t n_steps;
    uint32_t read; /* A bit for each tensor that a step reads. */
    cpu_step steps[KW_MAX_FUSED_STEPS];
    float numbers[KW_MAX_FUSED_STEPS * KW_MAX_OPERANDS];
} cpu_formula;

/* The steps from `first` on. The first tensor then stands for the result of the step before. */
void cpu_formula_init(cpu_formula *made, const kw_formula *given, int64_t first);

/* A map that runs it. The caller gives `out` and the operands. */
cpu_map cpu_formula_map(const cpu_formula *formula, const kw_tensor *out, kw_values operands);

/* out = the formula of the call, whose `operands` are the argument `at`, and whose product may be NULL. */
void cpu_apply_formula(const kw_call *c, int at, const kw_tensor *product, const kw_tensor *out);
