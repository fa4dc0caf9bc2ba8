/* Compiling graphs. The plugin "compiler" serves these calls, and models use it unasked. */
#pragma once

#include <keyway/graph.h>

/* An object. Any number of threads may run it at once. */
typedef struct kw_program kw_program;

/* A faster way to run a finished graph, which it retains. The work is done by the first run, for the device of the
 * inputs. The graph's first `n_weights` inputs, like the tensors among its arguments, are expected to be the same from
 * run to run: what is computed from them alone is kept until one changes. The scope owns the program, which is NULL on
 * failure. */
KW_API kw_program *kw_compile(kw_scope *s, const kw_graph *graph, int64_t n_weights);

/* Gives what kw_graph_run would, but for rounding. It does go node by node where a layer, a mode or autograd must see
 * the calls, and while kw_set_optimize is off. */
KW_API kw_values kw_program_run(kw_scope *s, kw_program *program, kw_values inputs);
