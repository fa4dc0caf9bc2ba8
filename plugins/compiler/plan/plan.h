/* Binding a segment to the shapes of its inputs. */
#pragma once

#include "compiled.h"
#include "passes/passes.h"

#include <keyway/private/fusing.h>
#include <keyway/private/services.h>

/* A flat list of the kernels that the target calls for these inputs, with a place for every temporary. `*bytes` is
 * about what the list takes. Unless `reads_offsets`, the plan serves inputs at any storage offsets. NULL on failure. */
compiled *plan_new(kw_scope *s, workspace *w, const kw_graph *original, const optimized *graph, kw_values inputs,
                   bool reads_offsets, size_t *bytes);

/* run_fused of keyway/private/fusing.h. */
bool plan_and_run(kw_scope *s, const kw_fusing *job);

/* The graph, with each stretch of the nodes that the backend claims compiled by it. NULL on failure. */
compiled *compile_on_backend(kw_scope *s, const target *on, const kw_graph *graph, kw_values inputs);
void observe_subgraphs(kw_subgraph_observer observer);
