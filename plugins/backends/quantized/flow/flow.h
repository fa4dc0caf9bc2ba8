/* The passes of keyway/quantize.h. Each reads one graph and writes another. */
#pragma once

#include "quantized.h"

#include <keyway/quantize.h>
#include <string.h>

#define QUANTIZE "quantized_decomposed::quantize_per_tensor"
#define DEQUANTIZE "quantized_decomposed::dequantize_per_tensor"
#define DEQUANTIZE_ROWS "quantized_decomposed::dequantize_per_channel"

/* How a value of the graph being read is made and used. */
typedef struct value_facts {
    const kw_node *producer; /* NULL for an input. */
    int64_t n_uses;          /* Being an output is one. */
    int64_t last_user;       /* A node's position, or -1. */
    kw_value replacement;    /* In the graph being written: a reference or a constant. */
} value_facts;

typedef struct rewrite {
    const kw_graph *from;
    kw_graph *to;
    value_facts *values;
    int64_t n_nodes; /* 0 after a failure. */
} rewrite;

/* The first inputs become the constants `bound`, and the rest stay inputs. */
rewrite begin_rewrite(kw_scope *s, const kw_graph *from, kw_values bound);

/* Leaves out the nodes that neither write nor lead to an output. */
kw_graph *end_rewrite(kw_scope *s, rewrite *r);

/* A value, or a node's arguments, in terms of the new graph. The caller may change the arguments. */
kw_value translated(kw_scope *s, const rewrite *r, kw_value v);
void translate_args(kw_scope *s, const rewrite *r, const kw_node *node, kw_value args[KW_MAX_ARGS]);

/* Adds a call that stands for `node`; or a copy of it; or a new call with one result. */
void replace_node(kw_scope *s, rewrite *r, const kw_node *node, const kw_op *op, kw_values args);
void copy_node(kw_scope *s, rewrite *r, const kw_node *node);
kw_value add_call(kw_scope *s, rewrite *r, const char *op, kw_values args);

static inline bool calls(const kw_node *node, const char *op) {
    return node && strcmp(kw_op_name(node->op), op) == 0;
}

static inline const kw_node *producer_of(const rewrite *r, kw_value v) {
    return v.tag == KW_TAG_REF ? r->values[v.i].producer : NULL;
}

/* The position of the one node that reads the first result of `node`, or -1. */
static inline int64_t sole_user(const rewrite *r, const kw_node *node) {
    const value_facts *result = &r->values[node->first_result];
    return result->n_uses == 1 ? result->last_user : -1;
}

/* An operator whose weight can be int8, with a scale for each row. */
typedef struct annotation {
    const char *op;
    int weight;                /* Its position among the arguments. */
    kw_activations int8_input; /* The least choice under which argument 0 is quantized too. 0 is never. */
} annotation;

/* What a mode saw in one run of a graph. */
typedef struct survey {
    kw_value *examples;             /* For each value: a number as it is, or a tensor on Meta. */
    const annotation **annotations; /* For each node, or NULL. */
} survey;

survey survey_graph(kw_scope *s, const kw_graph *graph, kw_values inputs);

/* The model's graph with its state as constants, and in the form that the later passes match. */
kw_graph *freeze_model(kw_scope *s, const kw_model *model, kw_values sample);

kw_graph *prepare_model(kw_scope *s, const kw_model *model, kw_values sample, kw_activations activations);
kw_graph *convert_graph(kw_scope *s, const kw_graph *prepared);
kw_graph *fuse_graph(kw_scope *s, const kw_graph *graph);
kw_graph *describe_graph(kw_scope *s, const kw_graph *graph, kw_values sample);
