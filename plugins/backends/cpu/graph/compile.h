/* The CPU's side of the graph entry. A program is the graph again, with some nodes replaced by steps of its own. */
#pragma once

#include <keyway/graph.h>

void cpu_compile_init(kw_scope *s, kw_key key);
kw_object *cpu_compile(kw_scope *s, const kw_graph *graph, kw_device device);
kw_values cpu_run_program(kw_scope *s, kw_object *program, kw_values inputs);
