/* The parts of the .pt2 writer. */
#pragma once

#include "pt2.h"

/* A graph as PyTorch's JSON, but for its inputs, which the signature orders. The scope owns all of it. */
typedef struct graph_writer {
    const kw_graph *graph;
    const char **names;    /* Of its values: distinct identifiers. */
    json_t *tensor_values; /* The description of each. */
    json_t *nodes;
    json_t *outputs;
    struct lifted *constants; /* The tensors that its nodes hold, which a file must take as inputs. */
    struct lifted *last_constant;
    json_t *constant_names; /* By the address of a tensor. */
} graph_writer;

typedef struct lifted {
    const char *name;
    kw_tensor *tensor;
    struct lifted *next;
} lifted;

graph_writer write_graph(kw_scope *s, const kw_graph *graph);

/* json_pack, whose result the scope owns. Give it members with "O". */
json_t *pack(kw_scope *s, const char *format, ...);
const char *json_text(kw_scope *s, const json_t *json);
void append(kw_scope *s, json_t *array, json_t *item);

json_t *tensor_meta(kw_scope *s, const kw_tensor *t, bool requires_grad);
json_t *tensor_argument(kw_scope *s, const char *name);
