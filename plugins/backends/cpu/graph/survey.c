/* Reading a graph for the rewrites. */
#include "survey.h"

#include <string.h>

static void note_uses(survey *v, kw_value arg, int64_t user) {
    for (uint32_t i = 0; arg.tag == KW_TAG_LIST && i < arg.n; i++) note_uses(v, arg.list[i], user);
    if (arg.tag != KW_TAG_REF) return;
    v->uses[arg.i].n_uses++;
    v->uses[arg.i].last_user = user;
}

survey survey_graph(kw_scope *s, const kw_graph *graph) {
    survey v = {graph, kw_graph_node_count(graph)};
    v.uses = kw_alloc(s, kw_graph_value_count(graph), sizeof *v.uses);
    v.verdicts = kw_alloc(s, v.n_nodes, sizeof *v.verdicts);
    if (!kw_ok(s)) return v;
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; i < inputs.n; i++) v.uses[inputs.at[i]].producer = -1;
    for (int64_t i = 0; i < v.n_nodes; i++) {
        const kw_node *node = kw_graph_node(graph, i);
        note_uses(&v, kw_list_value(node->args), i);
        for (int64_t r = 0; r < node->n_results; r++) v.uses[node->first_result + r].producer = i;
    }
    note_uses(&v, kw_list_value(kw_graph_outputs(graph)), v.n_nodes);
    return v;
}

const kw_tensor *tensor_in(const survey *v, kw_value arg) {
    if (arg.tag == KW_TAG_REF) arg = kw_graph_value_example(v->graph, arg.i);
    return arg.tag == KW_TAG_TENSOR ? arg.tensor : NULL;
}

bool calls_one_of(const kw_node *node, kw_names names) {
    static const char prefix[] = "aten::";
    const char *name = kw_op_name(node->op);
    if (strncmp(name, prefix, strlen(prefix)) != 0) return false;
    for (int64_t i = 0; i < names.n; i++) {
        if (strcmp(name + strlen(prefix), names.at[i]) == 0) return true;
    }
    return false;
}

kw_value named_argument(const kw_node *node, const char *name) {
    int32_t at = kw_op_arg_index(node->op, name);
    return at < 0 ? kw_none() : node->args.at[at];
}

bool has_write_between(const survey *v, int64_t first, int64_t last) {
    for (int64_t i = first + 1; i < last; i++) {
        if (kw_op_schema(kw_graph_node(v->graph, i)->op)->writes) return true;
    }
    return false;
}
