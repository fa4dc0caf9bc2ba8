/* Function transforms and tracing, over Python callables that take a list of tensors and return one. */
#include "binding.h"

#include <keyway/func.h>
#include <keyway/tracing.h>

static kw_values call_procedure(kw_scope *s, kw_tensors inputs, void *box) {
    kw_value outputs = call_python(s, unbox(box), KW_VALUES(kw_tensors_value(inputs)));
    bool is_list = KW_CHECK(s, outputs.tag == KW_TAG_LIST, "a transformed function must return a list");
    return (kw_values){outputs.list, is_list ? outputs.n : 0};
}

static kw_tensors call_closure(kw_scope *s, kw_tensors inputs, void *box) {
    return tensors_of(s, kw_list_value(call_procedure(s, inputs, box)));
}

static kw_closure closure_in(kw_value box) {
    return (kw_closure){call_closure, box.object, box.object};
}

static kw_procedure procedure_in(kw_value box) {
    return (kw_procedure){call_procedure, box.object};
}

/* (f, inputs, in_dims, out_dims, randomness) */
static kw_value vmap(kw_scope *s, const kw_value *args) {
    kw_vmap_options options = {sizeof options, as_ints(args[2]), as_ints(args[3]), (kw_randomness)args[4].i};
    return kw_tensors_value(kw_apply(s, kw_func_vmap(s, closure_in(args[0]), &options), as_tensors(args[1])));
}

typedef struct pullback {
    kw_object object;
    kw_closure closure;
} pullback;

static void destroy_pullback(kw_object *object) {
    kw_object_release(((pullback *)object)->closure.owner);
}

static const kw_type pullback_type = {"PythonPullback", destroy_pullback};

/* (f, primals) -> (outputs, pullback) */
static kw_value vjp(kw_scope *s, const kw_value *args) {
    kw_closure back;
    kw_tensors outputs = kw_func_vjp(s, closure_in(args[0]), as_tensors(args[1]), &back);
    pullback *made = kw_object_new(s, &pullback_type, sizeof *made);
    if (!made) return kw_none();
    made->closure = back;
    kw_object_retain(back.owner);
    return kw_hold(s, kw_list_value(KW_VALUES(kw_tensors_value(outputs), kw_object_value(made))));
}

static kw_value pull_back(kw_scope *s, const kw_value *args) {
    const pullback *back = object_in(s, args[0], pullback_type.name);
    return back ? kw_tensors_value(kw_apply(s, back->closure, as_tensors(args[1]))) : kw_none();
}

/* (f, primals, tangents) -> (outputs, their tangents) */
static kw_value jvp(kw_scope *s, const kw_value *args) {
    kw_tensors tangents;
    kw_tensors outputs = kw_func_jvp(s, closure_in(args[0]), as_tensors(args[1]), as_tensors(args[2]), &tangents);
    return kw_hold(s, kw_list_value(KW_VALUES(kw_tensors_value(outputs), kw_tensors_value(tangents))));
}

/* (f, inputs, argnums, forward, n_aux) */
static kw_value jacobians(kw_scope *s, const kw_value *args) {
    kw_func_options options = {sizeof options, as_ints(args[2]), args[4].i};
    kw_func_kind kind = args[3].i ? KW_FUNC_JACFWD : KW_FUNC_JACREV;
    kw_closure derivative = kw_func_derivative(s, kind, closure_in(args[0]), &options);
    return kw_tensors_value(kw_apply(s, derivative, as_tensors(args[1])));
}

/* (f, inputs, copy_views) */
static kw_value functionalize(kw_scope *s, const kw_value *args) {
    kw_view_policy views = args[2].i ? KW_COPY_VIEWS : KW_REPLAY_VIEWS;
    return kw_list_value(kw_functionalize(s, procedure_in(args[0]), as_tensors(args[1]), views));
}

/* (f, inputs, fake, operators to decompose) */
static kw_value make_fx(kw_scope *s, const kw_value *args) {
    const char **names = kw_alloc(s, args[3].n, sizeof *names);
    for (int64_t i = 0; names && i < args[3].n; i++) names[i] = args[3].list[i].string;
    kw_trace_options options = {sizeof options, args[2].i, .decompose = {names, args[3].n}};
    return kw_object_value(kw_make_fx(s, procedure_in(args[0]), as_tensors(args[1]), &options));
}

static kw_value run_graph(kw_scope *s, const kw_value *args) {
    const kw_graph *graph = object_in(s, args[0], "Graph");
    return kw_list_value(kw_graph_run(s, graph, as_values(args[1])));
}

static kw_value graph_operators(kw_scope *s, const kw_value *args) {
    const kw_graph *graph = object_in(s, args[0], "Graph");
    int64_t n = graph ? kw_graph_node_count(graph) : 0;
    kw_value *names = kw_alloc(s, n, sizeof *names);
    for (int64_t i = 0; names && i < n; i++) names[i] = kw_string_value(kw_op_name(kw_graph_node(graph, i)->op));
    return kw_list_value((kw_values){names, n});
}

static kw_value graph_text(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_graph_text(s, object_in(s, args[0], "Graph")));
}

const service transform_services[] = {
    {"vmap", "pTIIi", vmap},
    {"vjp", "pT", vjp},
    {"pull_back", "vU", pull_back, LONG},
    {"jvp", "pTU", jvp},
    {"jacobians", "pTIbi", jacobians, LONG},
    {"functionalize", "pTb", functionalize},
    {"make_fx", "pTbS", make_fx},
    {"run_graph", "vV", run_graph, LONG},
    {"graph_operators", "v", graph_operators},
    {"graph_text", "v", graph_text},
    {NULL},
};
