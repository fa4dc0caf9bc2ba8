/* The parts of the `tracer` plugin. */
#pragma once

#include "graph/effects.h"
#include "hash_map.h"

#include <keyway/tracing.h>
#include <string.h>

extern struct tracer_keys {
    kw_key tracer, autocast, functionalize, python, meta, conjugate, negative, batched, grad_wrapper;
} tracer_keys;

static inline bool has_same_bits(const kw_tensor *a, const kw_tensor *b) {
    return !((a->keys ^ b->keys) & (kw_keyset_of(tracer_keys.conjugate) | kw_keyset_of(tracer_keys.negative)));
}

static inline bool is_wrapper_subclass(kw_scope *s, kw_tensor *t) {
    return t && kw_keyset_has(t->keys, tracer_keys.python) && kw_flatten_subclass(s, t).inner.n > 0;
}

/* recorder.c */

/* A graph in the making, and which of its values each tensor is. It keeps those tensors alive. */
typedef struct recorder {
    kw_object object;
    kw_graph *graph;
    struct recorder *outer; /* At the Tracer key: a trace that was under way already. */
    kw_value decompose;     /* A list of operators' names. */
    bool is_for_aot;        /* So a constant must not require a gradient. */
    hash_map by_tensor, by_storage;
} recorder;

/* NULL on failure. */
recorder *recorder_new(kw_scope *s, kw_names decompose);

bool recorder_knows(const recorder *r, const kw_tensor *t);
bool recorder_decomposes(const recorder *r, const kw_op *op);

/* `name` may be NULL. */
void record_input(kw_scope *s, recorder *r, kw_tensor *t, const char *name);

/* Runs the call with `proceed`, and adds it to the graph, and to those of the outer recorders. */
void record_call(kw_call *c, recorder *r, kw_kernel proceed);

void record_outputs(kw_scope *s, recorder *r, kw_values outputs);

/* trace.c */

/* With every field, whatever version of the struct the caller has. */
kw_trace_options read_options(const kw_trace_options *given);

/* A guard: a new fake mode, and no other mode or trace. Returns the counterparts of `inputs`. */
kw_tensors enter_fake(kw_scope *s, kw_tensors inputs, kw_device device);

/* A guard. */
void push_recorder(kw_scope *s, recorder *r);

/* copy.c */

kw_graph *graph_to_device(kw_scope *s, const kw_graph *graph, kw_device device);

/* partition.c */

/* A function and its gradient in one graph. The forward half has the first of its nodes, inputs and outputs. */
typedef struct joint {
    const kw_graph *graph;
    int64_t n_nodes, n_values, n_inputs, n_outputs;
} joint;

/* Sets the graphs and the counts of `pair`, which retains the graphs. */
void partition(kw_scope *s, const joint *whole, kw_aot *pair);

/* print.c */

const char *graph_text(kw_scope *s, const kw_graph *graph);
const char *graph_dot(kw_scope *s, const kw_graph *graph, const char *title);

/* aot_trace.c and aot_run.c */

kw_aot *aot_new(kw_scope *s, kw_procedure f, kw_tensors inputs, const kw_trace_options *given);
kw_values aot_run(kw_scope *s, const kw_aot *pair, kw_tensors inputs);
