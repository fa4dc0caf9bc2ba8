/* Small programs of views, writes and operators. Their numbers are small integers, so every way to run one is exact. */
#pragma once

#include "support.h"

#include <keyway/func.h>
#include <keyway/shapes.h>

enum { N_INPUTS = 4, MAX_STEPS = 12, MAX_ARGUMENTS = 5, MAX_RANK = 5 };

typedef enum argument_kind { A_TENSOR, A_TENSOR_LIST, AN_INT, AN_INT_LIST, A_BOOL, A_DTYPE } argument_kind;

/* A tensor is a place among the program's values: its inputs, and then one for each step. */
typedef struct argument {
    argument_kind kind;
    int64_t n, at[MAX_RANK + 1];
} argument;

typedef struct step {
    const char *op;
    int n_args;
    argument args[MAX_ARGUMENTS];
    bool is_dropped; /* It gives the first input, and does nothing. */
} step;

typedef struct program {
    bool is_differentiable;
    int n_steps;
    step steps[MAX_STEPS];
} program;

/* New host tensors, the same each time. */
kw_tensors program_inputs(void);

/* As a closure over a program. The outputs are all its values, as they are at its end. */
kw_tensors run_program(kw_scope *scope, kw_tensors inputs, void *data);

const char *program_text(const program *p);

/* Whether it runs on the CPU, stays exact, and has no write whose outcome depends on the order of the elements. */
bool is_well_defined(const program *p);

void seed_draws(uint64_t seed);
int64_t draw_below(int64_t n);
program draw_program(bool is_differentiable);
