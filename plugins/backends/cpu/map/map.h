/* What the files of prim::map share. */
#pragma once

#include "convert.h"

#include <keyway/fused.h>

enum {
#define KW_EXPRESSION(NAME, ...) CPU_COUNT_##NAME,
#include <keyway/expressions.def>
#undef KW_EXPRESSION
    CPU_N_EXPRESSIONS
};

/* Dense arrays of a loop's elements. */
typedef struct cpu_arrays {
    const void *at[KW_MAX_FUSED_TENSORS];
    int32_t n;
    uint32_t constant; /* Bit k is set if at[k] is one number, of the type that the loop computes in. */
} cpu_arrays;

#define CPU_OPERAND(type, arrays, k, i) ((const type *)(arrays)->at[k])[(arrays)->constant >> (k)&1 ? 0 : (i)]

/* The expressions for one type. */
typedef struct cpu_loops {
    void (*run)(kw_expression expression, void *out, const cpu_arrays *operands, int64_t n);
    bool has[CPU_N_EXPRESSIONS];
} cpu_loops;

CPU_DECLARE_VARIANTS(const cpu_loops, cpu_bool_loops);
CPU_DECLARE_VARIANTS(const cpu_loops, cpu_int32_loops);
CPU_DECLARE_VARIANTS(const cpu_loops, cpu_int64_loops);
CPU_DECLARE_VARIANTS(const cpu_loops, cpu_bfloat16_loops);
CPU_DECLARE_VARIANTS(const cpu_loops, cpu_float32_loops);
CPU_DECLARE_VARIANTS(const cpu_loops, cpu_float64_loops);
extern const cpu_loops cpu_complex64_loops, cpu_complex128_loops;

/* The float32 loops leave these to activations.c. */
static inline bool cpu_is_activation(kw_expression e) {
    return e == KW_EXPR_GELU || e == KW_EXPR_GELU_TANH || e == KW_EXPR_SIGMOID || e == KW_EXPR_SILU ||
           e == KW_EXPR_TANH;
}

typedef void cpu_activation_loop(kw_expression expression, float *out, const float *in, int64_t n);
CPU_DECLARE_VARIANTS(cpu_activation_loop, cpu_activate);

/* The float32 loops take these only where the quotients are small. */
static inline bool cpu_takes_remainder(kw_expression e) {
    return e == KW_EXPR_DIV_FLOOR || e == KW_EXPR_FMOD || e == KW_EXPR_REMAINDER;
}

void cpu_run_remainders(kw_expression expression, float *out, const cpu_arrays *operands, int64_t n);

/* The loops whose arrays hold `element`, or NULL. */
static inline const cpu_loops *cpu_loops_for(kw_dtype element) {
    switch (element) {
    case KW_BOOL: return CPU_CHOOSE(cpu_bool_loops);
    case KW_BFLOAT16: return CPU_CHOOSE(cpu_bfloat16_loops);
    case KW_INT32: return CPU_CHOOSE(cpu_int32_loops);
    case KW_INT64: return CPU_CHOOSE(cpu_int64_loops);
    case KW_FLOAT32: return CPU_CHOOSE(cpu_float32_loops);
    case KW_FLOAT64: return CPU_CHOOSE(cpu_float64_loops);
    case KW_COMPLEX64: return &cpu_complex64_loops;
    case KW_COMPLEX128: return &cpu_complex128_loops;
    default: return NULL;
    }
}

/* A checked call of prim::map or of fused::map, with at least one element. */
typedef struct cpu_map {
    kw_tensor *out;
    kw_values operands;
    kw_expression expression;
    kw_dtype compute;
    kw_dtype wide;    /* What the loops compute in. */
    kw_dtype element; /* What their arrays hold. */
    const cpu_loops *loops;
    int64_t grain;                     /* How many elements repay another thread. */
    const struct cpu_formula *formula; /* If there is one, it takes the place of the expression. */
} cpu_map;

void cpu_run_formula(const struct cpu_formula *formula, float *out, const cpu_arrays *tensors, int64_t n);

static inline void cpu_map_run(const cpu_map *map, void *out, const cpu_arrays *operands, int64_t n) {
    if (map->formula) return cpu_run_formula(map->formula, out, operands, n);
    map->loops->run(map->expression, out, operands, n);
}

/* Where an operand's first element is, whether it is a tensor or a number. */
static inline const void *cpu_operand_data(const kw_value *operand) {
    static const uint8_t truth[] = {0, 1};
    switch (operand->tag) {
    case KW_TAG_TENSOR: return kw_data(operand->tensor);
    case KW_TAG_BOOL: return &truth[operand->i != 0];
    case KW_TAG_COMPLEX: return operand->floats;
    default: return &operand->i;
    }
}

static inline kw_dtype cpu_operand_dtype(const kw_value *operand) {
    switch (operand->tag) {
    case KW_TAG_TENSOR: return operand->tensor->dtype;
    case KW_TAG_BOOL: return KW_BOOL;
    case KW_TAG_INT: return KW_INT64;
    case KW_TAG_FLOAT: return KW_FLOAT64;
    default: return KW_COMPLEX128;
    }
}

/* Whether the loops can use an array of `dtype` as it is. */
static inline bool cpu_map_takes(const cpu_map *map, kw_dtype dtype) {
    return dtype == map->element && (dtype == map->compute || dtype != map->wide);
}

/* One element as a constant of the loops: `at` itself, or `room`, filled. */
const void *cpu_map_constant(const cpu_map *map, const void *at, kw_dtype dtype, _Complex double *room);

/* Runs a map over any strides and dtypes. */
void cpu_map_tiles(const cpu_map *map);

/* The same on this thread, for a part of the tensors: `planes` has that of the result, and then those of the operands.
 */
void cpu_map_part(const cpu_map *map, const cpu_plane *planes, int64_t rows, int64_t columns);
