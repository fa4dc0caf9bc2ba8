/* A case's steps under functionalization, make_fx, the compiler and AOT autograd. Tracing is on fake tensors, so only
 * the run of the graph writes to the case's storages. */
#include "case.h"

#include <keyway/compiler.h>
#include <keyway/plugin.h>
#include <keyway/tracing.h>

static kw_values call_inner(kw_scope *s, kw_tensors inputs, void *inner) {
    return call_case(s, inner, inputs);
}

static kw_procedure as_procedure(const case_function *inner) {
    return (kw_procedure){call_inner, (void *)inner};
}

kw_values run_functionalized(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    return kw_functionalize(s, as_procedure(inner), inputs, KW_REPLAY_VIEWS);
}

kw_values run_traced(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_graph *graph = kw_make_fx(s, as_procedure(inner), inputs, &(kw_trace_options){.fake = true});
    return kw_call_graph(s, inputs, graph);
}

/* The backend gets the graph once it has run `plain_runs` times, so those runs are on copies. */
kw_values run_compiled(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    kw_program *program =
        kw_compile(s, kw_jit_trace(s, as_procedure(inner), inputs, &(kw_trace_options){.fake = true}), 0);
    kw_value *given = kw_alloc(s, inputs.n, sizeof *given);
    kw_values results = {0};
    for (int64_t n_left = kw_backend_of(inner->c->device.key)->plain_runs; n_left >= 0 && kw_ok(s); n_left--) {
        for (int64_t i = 0; i < inputs.n; i++)
            given[i] = kw_tensor_value(n_left > 0 ? kw_clone(s, inputs.at[i]) : inputs.at[i]);
        results = kw_program_run(s, program, (kw_values){given, inputs.n});
    }
    return results;
}

kw_values run_under_aot(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    return kw_aot_run(s, kw_aot_new(s, as_procedure(inner), inputs, NULL), inputs);
}
