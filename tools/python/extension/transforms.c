/* Function transforms and tracing, over Python callables that take a list of tensors and return one. */
#include "binding.h"

#include <keyway/func.h>
#include <keyway/private/transforms.h>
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

/* (f, inputs, in_dims, out_dims, randomness, chunk_size) */
static kw_value vmap(kw_scope *s, const kw_value *args) {
    kw_vmap_options options = {sizeof options, as_ints(args[2]), as_ints(args[3]), (kw_randomness)args[4].i, args[5].i};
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

/* (f, inputs, argnums, forward, chunk_size). The auxiliary outputs of f follow a None. */
static kw_value jacobians(kw_scope *s, const kw_value *args) {
    kw_func_options options = {sizeof options, as_ints(args[2]), AUX_FROM_NULL, .chunk_size = args[4].i};
    kw_func_kind kind = args[3].i ? KW_FUNC_JACFWD : KW_FUNC_JACREV;
    kw_closure derivative = kw_func_derivative(s, kind, closure_in(args[0]), &options);
    return kw_tensors_value(kw_apply(s, derivative, as_tensors(args[1])));
}

static kw_value is_wrapped(kw_scope *s, const kw_value *args) {
    return kw_bool(kw_levels_table(s) && kw_levels_table(s)->is_wrapped(s, args[0].tensor));
}

static kw_value describe_wrapper(kw_scope *s, const kw_value *args) {
    kw_keyset wrappers =
        kw_keyset_of(kw_find_key(s, "FuncTorchBatched")) | kw_keyset_of(kw_find_key(s, "FuncTorchGradWrapper"));
    return args[0].tensor->keys & wrappers ? FORWARD(levels, kw_none(), describe_wrapper, args[0].tensor) : kw_none();
}

static kw_value enter_dual_level(kw_scope *s, const kw_value *args) {
    (void)args;
    if (kw_levels_table(s)) kw_levels_table(s)->enter_dual_level(s);
    return kw_none();
}

static kw_value make_dual(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(FORWARD(levels, NULL, make_dual, args[0].tensor, args[1].tensor));
}

static kw_value unpack_dual(kw_scope *s, const kw_value *args) {
    kw_tuple parts = FORWARD(levels, (kw_tuple){0}, unpack_dual, args[0].tensor);
    return kw_hold(s, kw_tensors_value((kw_tensors){parts.at, 2}));
}

/* (f, inputs, copy_views) */
static kw_value functionalize(kw_scope *s, const kw_value *args) {
    kw_view_policy views = args[2].i ? KW_COPY_VIEWS : KW_REPLAY_VIEWS;
    return kw_list_value(kw_functionalize(s, procedure_in(args[0]), as_tensors(args[1]), views));
}

/* (f, inputs, fake, operators to decompose, whether to record at the Tracer key) */
static kw_value make_fx(kw_scope *s, const kw_value *args) {
    const char **names = kw_alloc(s, args[3].n, sizeof *names);
    for (int64_t i = 0; names && i < args[3].n; i++) names[i] = args[3].list[i].string;
    kw_trace_options options = {sizeof options, args[2].i, .decompose = {names, args[3].n}};
    return kw_object_value(
        (args[4].i ? kw_jit_trace : kw_make_fx)(s, procedure_in(args[0]), as_tensors(args[1]), &options));
}

static kw_value run_graph(kw_scope *s, const kw_value *args) {
    const kw_graph *graph = object_in(s, args[0], "Graph");
    return kw_list_value(kw_graph_run(s, graph, as_values(args[1])));
}

/* A reference becomes ["ref", number], and any other list starts with "list". */
static kw_value spelled_out(kw_scope *s, kw_value v) {
    if (v.tag == KW_TAG_REF) return kw_hold(s, kw_list_value(KW_VALUES(kw_string_value("ref"), kw_int(v.i))));
    if (v.tag < KW_TAG_INTS) return v;
    kw_value *items = kw_alloc(s, v.n + 1, sizeof *items);
    if (!items) return kw_none();
    items[0] = kw_string_value("list");
    for (uint32_t i = 0; i < v.n; i++) items[i + 1] = spelled_out(s, list_item(v, i));
    return kw_list_value((kw_values){items, v.n + 1});
}

/* An example has no memory, and is described: [dtype, sizes, strides, device]. */
static kw_value describe_value(kw_scope *s, const kw_graph *graph, int64_t value) {
    const kw_tensor *t = kw_tensor_at(kw_graph_value_example(graph, value), 0);
    if (!t) return kw_none();
    return kw_hold(s, kw_list_value(KW_VALUES(kw_dtype_value(t->dtype), kw_ints_value(kw_sizes(t)),
                                              kw_ints_value(kw_strides(t)), kw_device_value(t->device))));
}

/* -> (inputs, [operator, arguments, first result, how many] for each node, outputs, examples) */
static kw_value describe_graph(kw_scope *s, const kw_value *args) {
    const kw_graph *graph = object_in(s, args[0], "Graph");
    if (!graph) return kw_none();
    int64_t n_nodes = kw_graph_node_count(graph), n_values = kw_graph_value_count(graph);
    kw_value *rows = kw_alloc(s, n_nodes + n_values, sizeof *rows);
    for (int64_t i = 0; rows && i < n_nodes; i++) {
        const kw_node *node = kw_graph_node(graph, i);
        kw_value operands = spelled_out(s, kw_list_value(node->args));
        rows[i] = kw_hold(s, kw_list_value(KW_VALUES(kw_string_value(kw_op_name(node->op)), operands,
                                                     kw_int(node->first_result), kw_int(node->n_results))));
    }
    for (int64_t i = 0; rows && i < n_values; i++) rows[n_nodes + i] = describe_value(s, graph, i);
    kw_value outputs = spelled_out(s, kw_list_value(kw_graph_outputs(graph)));
    return kw_hold(
        s, kw_list_value(KW_VALUES(kw_ints_value(kw_graph_inputs(graph)), kw_list_value((kw_values){rows, n_nodes}),
                                   outputs, kw_list_value((kw_values){rows + n_nodes, n_values}))));
}

/* (f, inputs) -> (the pair, its forward graph, its backward graph) */
static kw_value new_aot(kw_scope *s, const kw_value *args) {
    kw_aot *pair = kw_aot_new(s, procedure_in(args[0]), as_tensors(args[1]), NULL);
    if (!pair) return kw_none();
    return kw_hold(s, kw_list_value(KW_VALUES(kw_object_value(pair), kw_object_value(pair->forward),
                                              kw_object_value(pair->backward))));
}

static kw_value run_aot(kw_scope *s, const kw_value *args) {
    return kw_list_value(kw_aot_run(s, object_in(s, args[0], "AOTFunction"), as_tensors(args[1])));
}

static kw_value graph_text(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_graph_text(s, object_in(s, args[0], "Graph")));
}

const service transform_services[] = {
    {"vmap", "pTIIii", vmap},
    {"vjp", "pT", vjp},
    {"pull_back", "vU", pull_back, LONG},
    {"jvp", "pTU", jvp},
    {"jacobians", "pTIbi", jacobians, LONG},
    {"functionalize", "pTb", functionalize},
    {"make_fx", "pTbSb", make_fx},
    {"run_graph", "vV", run_graph, LONG},
    {"describe_graph", "v", describe_graph},
    {"new_aot", "pT", new_aot},
    {"run_aot", "vT", run_aot, LONG},
    {"is_wrapped", "t", is_wrapped},
    {"describe_wrapper", "t", describe_wrapper},
    {"enter_dual_level", "", enter_dual_level, GUARD},
    {"make_dual", "tt", make_dual},
    {"unpack_dual", "t", unpack_dual},
    {"graph_text", "v", graph_text},
    {NULL},
};
