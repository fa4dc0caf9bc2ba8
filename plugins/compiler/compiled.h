/* What the compiler makes of a graph or of a part of one. A node of the operator compiler::run calls it, so that the
 * parts of a compiled graph are again a graph. */
#pragma once

#include "graph/draft.h"

#include <stdio.h>

typedef struct compiled {
    kw_object object; /* Its type is called "Compiled". */

    /* As kw_graph_run. */
    kw_values (*run)(kw_scope *s, struct compiled *self, kw_values inputs);

    /* Writes a line for each call that its last run made. */
    void (*print)(kw_scope *s, struct compiled *self, FILE *out, int indent);
} compiled;

void define_run_operator(kw_scope *s);

/* A graph that runs node by node. NULL on failure. */
compiled *interpreted(kw_scope *s, const kw_graph *graph);

/* A graph of one node, which runs `body` on the inputs whose flags are set, and ignores the others. */
kw_graph *graph_that_runs(kw_scope *s, compiled *body, const bool *is_passed, int64_t n_inputs, int64_t n_outputs);

/* Puts one node in place of those from `first` up to `end`. It runs what `compile` makes of their graph; if that is
 * NULL, they stay. */
void compile_stretch(kw_scope *s, draft *d, draft_node *first, draft_node *end,
                     compiled *(*compile)(kw_scope *s, const kw_graph *graph, void *data), void *data);

/* A line such as "float32[2, 3] = aten::add.Tensor(float32[2, 3], 1)". Arguments that have their defaults are left out.
 */
void print_call(kw_scope *s, FILE *out, int indent, const kw_op *op, kw_values args, kw_values results);
