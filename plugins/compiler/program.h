/* The program of keyway/compiler.h. It watches the weights, and has the graph compiled while they stay the same.
 *
 *     program.c  compiles once: folds what comes from weights (passes/simplify.c), and cuts the graph into segments at
 *                the nodes that a plan cannot hold (passes/split.c)
 *     segment.c  optimizes a segment (passes/), and binds it for each set of input shapes
 *     plan/      binds: turns a segment into a flat list of kernels on one arena; and runs that list */
#pragma once

#include "compiled.h"

#include <keyway/compiler.h>

void init_programs(kw_scope *s);
void set_optimize(kw_scope *s, bool on);

kw_program *program_new(kw_scope *s, const kw_graph *graph, int64_t n_weights);
kw_values program_run(kw_scope *s, kw_program *p, kw_values inputs);
const char *program_text(kw_scope *s, kw_program *p);

/* Whether the graph may write to the input at this position. */
bool program_writes(const kw_program *p, int64_t position);

/* See kw_models_service. It counts only before the first run. */
void program_give_up_weights(kw_program *p);

static inline compiled *as_compiled(kw_program *p) {
    return (compiled *)p;
}
