/* The one rule that serves every operator named in expressions.def. */
#pragma once

#include "aten.h"

/* The `dtypes` column. */
enum { COMMON = 0, INEXACT = 1 << 0, TRUTH = 1 << 1, MAGNITUDE = 1 << 2, BOOLS = 1 << 3, ROUNDED = 1 << 4 };

typedef struct pointwise_row {
    const char *operators;
    uint8_t dtypes;
    uint8_t n_inputs;
    uint8_t n_operands;
    uint8_t kinds; /* A bit for each kw_kind that it computes in. */
} pointwise_row;

extern const pointwise_row pointwise_rows[] __attribute__((visibility("hidden")));
extern const int n_pointwise_rows;

/* What a call will compute. It starts as the row says, with the leading arguments for operands. */
typedef struct pointwise_plan {
    kw_expression expression;
    const kw_value *operands; /* The arguments themselves, until one is replaced. */
    kw_values inputs;         /* The tensors among these give the result its sizes and strides. */
    kw_dtype common;
    bool contiguous; /* The result is, whatever the inputs' strides. */
    kw_value replaced[KW_MAX_OPERANDS];
} pointwise_plan;

void pointwise_replace(const kw_call *c, pointwise_plan *plan, int i, kw_value operand);

/* Makes the checks that are an operator's own, and changes the plan where its arguments call for that. */
typedef void pointwise_refinement(kw_call *c, pointwise_plan *plan);

/* The rule's c->data. */
typedef struct pointwise_operator {
    kw_expression expression;
    int32_t target;               /* The argument that it writes, or -1. */
    pointwise_refinement *refine; /* Or NULL. */

    /* What it computes, with no checks, for floats of one dtype and an alpha of 1. -1 if it is not so simple. */
    int32_t on_floats;
} pointwise_operator;

void pointwise_rule(kw_call *c);

/* The rules of `op`, whose data is `found`. They are all NULL unless a row names it. */
kw_rules aten_pointwise_rules(const kw_op *op, pointwise_operator *found);

/* `name` has no overload or trailing underscore. NULL if the operator needs none. */
pointwise_refinement *pointwise_refinement_of(const char *name);

/* The expression that a refinement chooses if it has nothing to check but an alpha, and that is 1; or -1. */
int32_t pointwise_without_alpha(pointwise_refinement *refine);
