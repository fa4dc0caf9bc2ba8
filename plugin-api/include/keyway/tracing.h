/* Making graphs of code, from the `tracer` plugin. Every value of a traced graph has a name, and as its example a
 * tensor with no memory. The scope owns every result; a graph is NULL after a failure.
 *
 * A trace of real tensors keeps every intermediate until it ends. cond and while_loop are recorded whole. A wrapper
 * subclass that is an input stays whole; one that is made inside is taken apart by make_fx, and cannot be an
 * output.
 *
 * Start a trace outside vmap, grad and jvp, and one of real tensors by make_fx outside functionalization too.
 * Inside, it is refused. */
#pragma once

#include <keyway/functionalize.h>
#include <keyway/graph.h>

/* All zeros are the defaults, as is NULL in its place. */
typedef struct kw_trace_options {
    size_t struct_size;
    bool fake;            /* Trace fake counterparts of the inputs: nothing is computed, and no input is written. */
    kw_device device;     /* With `fake`, where all inputs claim to be. It may be absent. */
    kw_names decompose;   /* Operators to record as their decompositions: "aten::native_layer_norm". */
    kw_names input_names; /* For as many inputs as it has. */
} kw_trace_options;

/* A function as a pair of graphs. Read-only, and any number of threads may run it at once. */
typedef struct kw_aot {
    kw_object object;

    /* Takes the inputs. Gives `n_outputs` tensors, and then the `n_saved` values that `backward` needs. It writes to
     * nothing but inputs, and only at its end. A wrapper subclass counts as its leaves, in both graphs. */
    const kw_graph *forward;

    /* Takes the saved values, and then a contiguous gradient for each output that is differentiable. Gives a gradient
     * or None for each input. It writes to nothing. */
    const kw_graph *backward;

    int64_t n_outputs;
    int64_t n_saved;
} kw_aot;

/* The functions below wrap this table. */
typedef struct kw_tracing_service {
    size_t struct_size;
    kw_graph *(*trace)(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options);
    kw_graph *(*make_fx)(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options);
    kw_aot *(*aot_new)(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options);
    kw_values (*aot_run)(kw_scope *s, const kw_aot *aot, kw_tensors inputs);
    kw_graph *(*to_device)(kw_scope *s, const kw_graph *graph, kw_device device);
    const char *(*text)(kw_scope *s, const kw_graph *graph);
    const char *(*dot)(kw_scope *s, const kw_graph *graph, const char *title);
} kw_tracing_service;

KW_SERVICE(tracing, "tracer")

/* Runs `f` once, and records its calls at the Tracer key, so that composite operators such as `linear` stay whole. The
 * graph takes `inputs`; any other tensor that `f` reads is a constant in it. */
static inline kw_graph *kw_jit_trace(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->trace(s, f, inputs, options) : NULL;
}

/* The same in a dispatch mode, below every layer: the graph has what a backend would be asked for, including the calls
 * that autograd, vmap, autocast and functionalization make. */
static inline kw_graph *kw_make_fx(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->make_fx(s, f, inputs, options) : NULL;
}

/* AOT autograd: traces `f` and its gradient with respect to the inputs that require one, always on fake tensors. A
 * wrapper subclass is taken apart, so the graphs have its inner tensors, and a gradient must be of its output's
 * subclass. An input may be written to, and gets its new history, unless another input shares its storage. It needs
 * Autograd above Functionalize, so it fails under `priority = reference`. */
static inline kw_aot *kw_aot_new(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *options) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->aot_new(s, f, inputs, options) : NULL;
}

/* Gives what `f` would, with a history that runs the backward graph. Inputs that differ from the traced ones in
 * type, layout, aliasing or the need for a gradient are refused, and so is create_graph. */
static inline kw_values kw_aot_run(kw_scope *s, const kw_aot *aot, kw_tensors inputs) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    kw_values none = {NULL, 0};
    return tracing ? tracing->aot_run(s, aot, inputs) : none;
}

/* kw_graph_run on tensors. As the `call` of a kw_procedure whose `data` is a graph, it traces that graph again. */
static inline kw_values kw_call_graph(kw_scope *s, kw_tensors inputs, void *graph) {
    kw_value *values = (kw_value *)kw_alloc(s, inputs.n, sizeof *values);
    for (int64_t i = 0; values && i < inputs.n; i++) values[i] = kw_tensor_value(inputs.at[i]);
    kw_values list = {values, inputs.n};
    return kw_graph_run(s, (const kw_graph *)graph, list);
}

/* A copy of any graph, with `device` for every Device argument. */
static inline kw_graph *kw_graph_to_device(kw_scope *s, const kw_graph *graph, kw_device device) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->to_device(s, graph, device) : NULL;
}

/* Any graph for people, a line for each call; and for Graphviz. "" after a failure. */
static inline const char *kw_graph_text(kw_scope *s, const kw_graph *graph) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->text(s, graph) : "";
}

static inline const char *kw_graph_dot(kw_scope *s, const kw_graph *graph, const char *title) {
    const kw_tracing_service *tracing = kw_tracing_table(s);
    return tracing ? tracing->dot(s, graph, title) : "";
}
