/* Splitting a joint graph in two. Whatever the backward half reads of the forward half is saved. */
#include "tracer.h"

static void mark_used(kw_values values, bool *used) {
    for (const kw_value *v = values.at; v < values.at + values.n; v++) {
        if (v->tag == KW_TAG_REF) used[v->i] = true;
        if (v->tag == KW_TAG_LIST) mark_used((kw_values){v->list, v->n}, used);
    }
}

/* Even with no use for its results. A random call moves its generator on, and an indexing call may be there only to
 * check its indices. */
static bool has_effect(const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    bool checks_indices = !schema->is_view && kw_op_arg_index(op, "index") >= 0;
    return schema->writes || schema->n_results == 0 || checks_indices || kw_op_has_tag(op, "random");
}

/* Walks the nodes from `end` back to `start`, and marks those that are needed and the values that they read. */
static void mark_live(const kw_graph *graph, int64_t start, int64_t end, bool *used, bool *live) {
    for (int64_t i = end - 1; i >= start; i--) {
        const kw_node *node = kw_graph_node(graph, i);
        for (int64_t j = 0; j < node->n_results; j++) live[i] |= used[node->first_result + j];
        live[i] = live[i] || has_effect(node->op);
        if (live[i]) mark_used(node->args, used);
    }
}

static kw_graph *extract(kw_scope *s, const kw_graph *graph, kw_ints inputs, const bool *live, kw_values outputs) {
    copier copy = copier_new(s, graph);
    for (int64_t i = 0; i < inputs.n; i++) copy_as_input(s, &copy, inputs.at[i]);
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        if (live[i]) copy_node(s, &copy, kw_graph_node(graph, i));
    }
    copy_outputs(s, &copy, outputs);
    return kw_ok(s) ? kw_object_retain(copy.to) : NULL;
}

void partition(kw_scope *s, const joint *whole, kw_aot *pair) {
    const kw_graph *graph = whole->graph;
    kw_ints inputs = kw_graph_inputs(graph);
    kw_values outputs = kw_graph_outputs(graph);
    kw_values gradients = {outputs.at + whole->n_outputs, outputs.n - whole->n_outputs};
    int64_t n_nodes = kw_graph_node_count(graph);
    bool *used = kw_alloc(s, kw_graph_value_count(graph), sizeof *used);
    bool *in_forward = kw_alloc(s, n_nodes, sizeof *in_forward);
    bool *in_backward = kw_alloc(s, n_nodes, sizeof *in_backward);
    kw_value *handed_on = kw_alloc(s, whole->n_outputs + whole->n_values, sizeof *handed_on);
    int64_t *taken = kw_alloc(s, whole->n_values + inputs.n, sizeof *taken);
    if (!kw_ok(s)) return;

    mark_used(gradients, used);
    mark_live(graph, whole->n_nodes, n_nodes, used, in_backward);
    memcpy(handed_on, outputs.at, whole->n_outputs * sizeof *handed_on);
    int64_t n = 0;
    for (int64_t value = 0; value < whole->n_values; value++) {
        if (!used[value]) continue;
        handed_on[whole->n_outputs + n] = kw_ref(value);
        taken[n++] = value;
    }
    pair->n_outputs = whole->n_outputs;
    pair->n_saved = n;
    for (int64_t i = whole->n_inputs; i < inputs.n; i++) taken[n++] = inputs.at[i];
    pair->backward = extract(s, graph, (kw_ints){taken, n}, in_backward, gradients);

    kw_values forward_outputs = {handed_on, pair->n_outputs + pair->n_saved};
    mark_used(forward_outputs, used);
    mark_live(graph, 0, whole->n_nodes, used, in_forward);
    pair->forward = extract(s, graph, (kw_ints){inputs.at, whole->n_inputs}, in_forward, forward_outputs);
}
