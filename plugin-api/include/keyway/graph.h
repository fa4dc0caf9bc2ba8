/* Graphs of operator calls. Running one is dispatching node by node, so every layer and backend applies. */
#pragma once

#include <keyway/op.h>

/* An object of the type "Graph". Its values are numbered from 0 in the order that they were added, and
 * an argument or output names one by a KW_TAG_REF, alone or in a list. */
typedef struct kw_graph kw_graph;

typedef struct kw_node {
    const kw_op *op;
    kw_values args;       /* One for each of the schema's. */
    int64_t first_result; /* Its results, lists flattened, are consecutive values. */
    int64_t n_results;
} kw_node;

/* An argument or output that stands for the value of this number. */
static inline kw_value kw_ref(int64_t value) {
    return kw_tagged(KW_TAG_REF, value);
}

/* Building. The scope owns the graph, which copies or retains whatever it is given. */
KW_API kw_graph *kw_graph_new(kw_scope *s);

/* Returns the number of the new value. kw_graph_run takes the inputs in this order. */
KW_API int64_t kw_graph_add_input(kw_scope *s, kw_graph *graph);

/* `args` and `names` are as for kw_bind. Returns the number of the first result. */
KW_API int64_t kw_graph_add_node(kw_scope *s, kw_graph *graph, const kw_op *op, kw_values args,
                                 const char *const *names, int64_t n_results);

/* Notes a value's name, and an example of it such as a tensor with no memory. Running needs neither. */
KW_API void kw_graph_label(kw_scope *s, kw_graph *graph, int64_t value, const char *name, kw_value example);

/* Ends the building. From then on any number of threads may run the graph at once. */
KW_API void kw_graph_finish(kw_scope *s, kw_graph *graph, kw_values outputs);

/* Releases each value after its last use. The scope owns the outputs; there are none after a failure. */
KW_API kw_values kw_graph_run(kw_scope *s, const kw_graph *graph, kw_values inputs);

/* Reading: the numbers of its inputs, its outputs, and its nodes and labels by position. The graph owns the results. */
KW_API kw_ints kw_graph_inputs(const kw_graph *graph);
KW_API kw_values kw_graph_outputs(const kw_graph *graph);
KW_API int64_t kw_graph_value_count(const kw_graph *graph);
KW_API int64_t kw_graph_node_count(const kw_graph *graph);
KW_API const kw_node *kw_graph_node(const kw_graph *graph, int64_t i);
KW_API const char *kw_graph_value_name(const kw_graph *graph, int64_t value); /* NULL without a label. */
KW_API kw_value kw_graph_value_example(const kw_graph *graph, int64_t value);
