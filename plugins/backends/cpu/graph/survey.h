/* What the rewrites know of a graph, and what they have decided. */
#pragma once

#include "steps.h"

#include <keyway/graph.h>

typedef struct value_use {
    int64_t producer; /* A node, or -1. */
    int64_t n_uses;
    int64_t last_user; /* A node, or the count of nodes for an output. */
} value_use;

/* A node that stays as it is has neither. */
typedef struct verdict {
    bool is_absorbed; /* A fusion does its work. */
    const kw_op *op;  /* The call that replaces it, for the last node of a fusion. */
    kw_value args[3];
    int64_t n_args;
} verdict;

typedef struct survey {
    const kw_graph *graph;
    int64_t n_nodes;
    value_use *uses;
    verdict *verdicts;
    cpu_arena arena;
} survey;

/* The scope owns the arrays. */
survey survey_graph(kw_scope *s, const kw_graph *graph);

/* The example of a reference, or a constant itself. NULL for anything else. */
const kw_tensor *tensor_in(const survey *v, kw_value arg);

/* Whether the node calls one of `names`, which leave out "aten::". */
bool calls_one_of(const kw_node *node, kw_names names);

/* The argument called `name`; None if there is none. */
kw_value named_argument(const kw_node *node, const char *name);

/* Whether a node after `first` and before `last` may write to a tensor. */
bool has_write_between(const survey *v, int64_t first, int64_t last);

/* Each looks for a pattern that starts or ends at the node `at`, and if it is there sets the verdicts. */
void fuse_layer(kw_scope *s, survey *v, int64_t at);
void fuse_pool(kw_scope *s, survey *v, int64_t at);
void fuse_gelu(kw_scope *s, survey *v, int64_t at);

/* A call of a step. */
verdict step_call(kw_scope *s, const cpu_step *step, kw_value x, kw_value other);
