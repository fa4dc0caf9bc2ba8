/* A case's steps under functionalization, make_fx and AOT autograd. Tracing is on fake tensors, so only the run of the
 * graph writes to the case's storages. */
#include "case.h"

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

kw_values run_under_aot(kw_scope *s, const case_function *inner, kw_tensors inputs) {
    return kw_aot_run(s, kw_aot_new(s, as_procedure(inner), inputs, NULL), inputs);
}
