/* A plan runs a model's graph, for inputs of certain shapes, as a series of smaller graphs. */
#pragma once

#include "model/model.h"

#include <keyway/plugin.h>
#include <keyway/shapes.h>

/* Where a model runs. */
typedef struct target {
    const kw_backend *backend;
    kw_device device;
    kw_keyset plain_keys; /* Those of a tensor that no layer has a hand in. */
} target;

typedef struct step {
    const kw_graph *graph;
    kw_object *program;       /* NULL if the graph runs node by node. */
    kw_value inputs, outputs; /* Lists of the numbers that these have in the model's graph. */
    int64_t end;              /* The first of the model's nodes that comes after it. */
} step;

/* An object, which owns all that it points to. Once it is made, threads may share it. */
typedef struct plan {
    kw_object object;
    target target;
    const kw_graph *graph; /* The model's, which outlives it. */
    int64_t n_values;
    int64_t *last_uses; /* For each value: a node, or INT64_MAX for an output. */
    step *steps;        /* At most one for each node. */
    int64_t n_steps;

    /* Shapes may depend on the data or on an integer input. A program that meets others than it was compiled for is
     * passed over, and the next plan compares its examples with these to leave out the values that vary. */
    kw_value *examples; /* For each value: a tensor, true if it is known to vary, or None. */
    bool has_misfit;    /* Atomic. */
} plan;

/* `v` with each reference in it replaced by map(s, its number, data). The scope owns any new list. */
kw_value map_refs(kw_scope *s, kw_value v, kw_value (*map)(kw_scope *s, int64_t number, void *data), void *data);

static inline kw_values items_of(kw_value list) {
    return (kw_values){list.list, list.n};
}

static inline bool is_plain(const target *on, const kw_tensor *t) {
    return !(t->keys & ~on->plain_keys);
}

static inline bool have_same_geometry(const kw_tensor *a, const kw_tensor *b) {
    return a->dtype == b->dtype && kw_same_ints(kw_sizes(a), kw_sizes(b)) && kw_same_ints(kw_strides(a), kw_strides(b));
}

/* A plan with no steps yet. NULL on failure. */
plan *plan_new(kw_scope *s, const kw_graph *graph, target on);

/* A run holds what each value of the graph is, from when it is made until its last use. The scope owns the array. */
kw_value *start_run(kw_scope *s, const plan *p, kw_values args);
void run_step(kw_scope *s, plan *p, const step *next, kw_value *values);
kw_values finish_run(kw_scope *s, const plan *p, kw_value *values);

kw_values plan_run(kw_scope *s, plan *p, kw_values args);

/* Runs the graph once, and gives the plan its steps on the way. `is_constant` has a flag for each of `args`.
 * `before` is the plan that it replaces, or NULL. */
kw_values plan_while_running(kw_scope *s, plan *made, const plan *before, kw_values args, const bool *is_constant);

/* Whether a node gives the same results whenever it gets the same arguments, and does nothing else. */
bool is_pure(const kw_node *node);

/* Whether it reads nothing of its tensor but the sizes or strides. */
bool is_shape_query(const kw_node *node);
