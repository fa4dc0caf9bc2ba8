/* Which nodes may be computed once for all runs. Nothing is assumed of another plugin's operators. */
#include "plan.h"

static bool starts_with_any(const char *name, kw_names prefixes) {
    for (int64_t i = 0; i < prefixes.n; i++) {
        if (strncmp(name, prefixes.at[i], strlen(prefixes.at[i])) == 0) return true;
    }
    return false;
}

static bool is_pure_graph(const kw_graph *graph) {
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        if (!is_pure(kw_graph_node(graph, i))) return false;
    }
    return true;
}

static bool is_pure_argument(kw_value v) {
    if (v.tag != KW_TAG_OBJECT) return true;
    return strcmp(v.object->type->name, "Graph") == 0 && is_pure_graph((const kw_graph *)v.object);
}

/* Attention is not tagged as random, though it is with dropout. */
static bool is_random(const kw_op *op) {
    return kw_op_has_tag(op, "random") || kw_op_arg_index(op, "dropout_p") >= 0;
}

bool is_pure(const kw_node *node) {
    if (!starts_with_any(kw_op_name(node->op), KW_NAMES("aten::", "higher_order::", "sym::"))) return false;
    for (int64_t i = 0; i < node->args.n; i++) {
        if (!is_pure_argument(node->args.at[i])) return false;
    }
    return !kw_op_schema(node->op)->writes && !is_random(node->op);
}

bool is_shape_query(const kw_node *node) {
    return starts_with_any(kw_op_name(node->op), KW_NAMES("aten::sym_size", "aten::sym_numel", "aten::sym_stride"));
}
