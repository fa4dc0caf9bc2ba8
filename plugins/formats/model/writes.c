/* Finds what a graph writes to from the schemas' alias annotations. Nodes are visited last to first, so that a write
 * to a view is known by the time that the node which made the view passes it on to its base. */
#include "model.h"

static void mark(kw_value v, bool *written) {
    if (v.tag == KW_TAG_REF) written[v.i] = true;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) mark(v.list[i], written);
}

static bool *written_values(kw_scope *s, const kw_graph *graph, const bool *outputs_written, int64_t n_outputs);

/* The lists among a higher-order operator's arguments, joined, are the inputs of each of its graphs. */
static void mark_through_subgraph(kw_scope *s, const kw_node *node, const kw_graph *subgraph, bool *written) {
    const bool *inner = written_values(s, subgraph, written + node->first_result, node->n_results);
    kw_ints inputs = kw_graph_inputs(subgraph);
    int64_t position = 0;
    for (int64_t i = 0; inner && i < node->args.n; i++) {
        kw_value arg = node->args.at[i];
        for (uint32_t j = 0; arg.tag == KW_TAG_LIST && j < arg.n && position < inputs.n; j++) {
            if (inner[inputs.at[position++]]) mark(arg.list[j], written);
        }
    }
}

/* Batch and instance normalization write to their running statistics, though their schemas do not say so. */
static bool updates_statistics(const kw_node *node, const kw_param *param) {
    if (strncmp(param->name, "running_", strlen("running_")) != 0) return false;
    int32_t flag = kw_op_arg_index(node->op, "training");
    if (flag < 0) flag = kw_op_arg_index(node->op, "use_input_stats");
    return flag >= 0 && (node->args.at[flag].tag == KW_TAG_REF || node->args.at[flag].i != 0);
}

static bool has_marked_result(const kw_node *node, const bool *marks) {
    return memchr(marks + node->first_result, true, node->n_results) != NULL;
}

static void mark_arguments(kw_scope *s, const kw_node *node, bool *written) {
    bool result_written = has_marked_result(node, written);
    for (int64_t i = 0; i < node->args.n; i++) {
        const kw_param *param = &kw_op_schema(node->op)->args[i];
        kw_value arg = node->args.at[i];
        if (param->written || (param->alias && result_written) || updates_statistics(node, param)) mark(arg, written);
        if (arg.tag == KW_TAG_OBJECT && strcmp(arg.object->type->name, "Graph") == 0) {
            mark_through_subgraph(s, node, (const kw_graph *)arg.object, written);
        }
    }
}

/* A flag for each value, given which of the outputs the graph's caller writes to. NULL on failure. */
static bool *written_values(kw_scope *s, const kw_graph *graph, const bool *outputs_written, int64_t n_outputs) {
    bool *written = kw_alloc(s, kw_graph_value_count(graph), sizeof *written);
    if (!written) return NULL;
    kw_values outputs = kw_graph_outputs(graph);
    for (int64_t i = 0; i < n_outputs && i < outputs.n; i++) {
        if (outputs_written[i]) mark(outputs.at[i], written);
    }
    for (int64_t i = kw_graph_node_count(graph) - 1; i >= 0; i--) mark_arguments(s, kw_graph_node(graph, i), written);
    return written;
}

void find_written_inputs(kw_scope *s, const kw_graph *graph, bool *written) {
    const bool *values = written_values(s, graph, NULL, 0);
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; values && i < inputs.n; i++) written[i] = values[inputs.at[i]];
}

/* A composite, such as dropout, may return its argument though its schema does not say so. */
const bool *find_exposed_values(kw_scope *s, const kw_graph *graph) {
    bool *exposed = kw_alloc(s, kw_graph_value_count(graph), sizeof *exposed);
    if (!exposed) return NULL;
    mark(kw_list_value(kw_graph_outputs(graph)), exposed);
    for (int64_t i = kw_graph_node_count(graph) - 1; i >= 0; i--) {
        const kw_node *node = kw_graph_node(graph, i);
        mark_arguments(s, node, exposed);
        if (has_marked_result(node, exposed) && kw_op_has_tag(node->op, "implicit")) {
            mark(kw_list_value(node->args), exposed);
        }
    }
    return exposed;
}
