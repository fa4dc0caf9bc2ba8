/* Models made of code, and the comparison of their optimized runs with plain ones. */
#pragma once

#include "support.h"

#include <keyway/compiler.h>
#include <keyway/formats.h>
#include <keyway/tracing.h>

/* A stream of numbers that calls no operator, so that what is made of it is a constant of a traced model. */
void seed_draws(uint64_t seed);
int64_t draw_below(int64_t n);
kw_tensor *draw_tensor(kw_scope *scope, kw_ints sizes); /* float32, between -1 and 1. */

/* Traces `f` on copies of the inputs, and saves it. Returns the path. */
const char *save_model(kw_procedure f, kw_tensors inputs);

/* The outputs of a run on one input. */
kw_dict run_on(const kw_model *model, kw_tensor *x);

/* What differs between a plain run and each of several optimized ones, in values, strides, aliasing, or what is
 * written to the input; or NULL. */
const char *optimized_runs_differ(const kw_model *model, kw_tensor *x);

/* The same for one run of a program. */
const char *program_run_differs(kw_program *program, kw_tensor *x);

/* A procedure's outputs. */
kw_values outputs_of(kw_scope *scope, kw_tensors tensors);

/* Building a graph by hand. A call has one result. */
kw_value add_input(kw_graph *graph);
kw_value add_call(kw_graph *graph, const char *op, kw_values args);

/* The first output of a run on one input. */
kw_tensor *run_program(kw_program *program, kw_tensor *x);
