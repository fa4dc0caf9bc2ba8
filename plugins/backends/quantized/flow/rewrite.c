/* Copying a graph node by node, with changes. */
#include "flow.h"

#include <keyway/private/values.h>

static void count_uses(value_facts *values, kw_value v, int64_t user) {
    if (v.tag == KW_TAG_REF && values[v.i].n_uses++ == 0) values[v.i].last_user = user;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) count_uses(values, v.list[i], user);
}

static bool is_needed(const value_facts *values, const kw_node *node) {
    bool needed = node->n_results == 0 || kw_op_schema(node->op)->writes;
    for (int64_t i = 0; i < node->n_results; i++) needed |= values[node->first_result + i].n_uses > 0;
    return needed;
}

/* Backwards, so that a node that is not needed counts as no use. */
static void gather_facts(const kw_graph *graph, value_facts *values) {
    count_uses(values, kw_list_value(kw_graph_outputs(graph)), -1);
    for (int64_t i = kw_graph_node_count(graph) - 1; i >= 0; i--) {
        const kw_node *node = kw_graph_node(graph, i);
        for (int64_t j = 0; j < node->n_results; j++) values[node->first_result + j].producer = node;
        if (is_needed(values, node)) count_uses(values, kw_list_value(node->args), i);
    }
}

static void copy_label(kw_scope *s, rewrite *r, int64_t from, int64_t to) {
    r->values[from].replacement = kw_ref(to);
    kw_graph_label(s, r->to, to, kw_graph_value_name(r->from, from), kw_none());
}

rewrite begin_rewrite(kw_scope *s, const kw_graph *from, kw_values bound) {
    rewrite r = {from};
    if (!KW_CHECK(s, from, "no graph was given")) return r;
    r.to = kw_graph_new(s);
    r.values = kw_alloc(s, kw_graph_value_count(from) + 1, sizeof *r.values);
    if (!r.values) return r;
    gather_facts(from, r.values);
    kw_ints inputs = kw_graph_inputs(from);
    for (int64_t i = 0; i < inputs.n; i++) {
        if (i < bound.n) r.values[inputs.at[i]].replacement = bound.at[i];
        if (i >= bound.n) copy_label(s, &r, inputs.at[i], kw_graph_add_input(s, r.to));
    }
    r.n_nodes = kw_graph_node_count(from);
    return r;
}

kw_value translated(kw_scope *s, const rewrite *r, kw_value v) {
    if (v.tag == KW_TAG_REF) return r->values[v.i].replacement;
    kw_value *items = v.tag == KW_TAG_LIST ? kw_alloc(s, v.n, sizeof *items) : NULL;
    if (!items) return v;
    for (uint32_t i = 0; i < v.n; i++) items[i] = translated(s, r, v.list[i]);
    return kw_list_value((kw_values){items, v.n});
}

void translate_args(kw_scope *s, const rewrite *r, const kw_node *node, kw_value args[KW_MAX_ARGS]) {
    for (int64_t i = 0; i < node->args.n; i++) args[i] = translated(s, r, node->args.at[i]);
}

void replace_node(kw_scope *s, rewrite *r, const kw_node *node, const kw_op *op, kw_values args) {
    if (!kw_ok(s)) return;
    int64_t first = kw_graph_add_node(s, r->to, op, args, NULL, node->n_results);
    for (int64_t i = 0; i < node->n_results; i++) copy_label(s, r, node->first_result + i, first + i);
}

void copy_node(kw_scope *s, rewrite *r, const kw_node *node) {
    kw_value args[KW_MAX_ARGS];
    translate_args(s, r, node, args);
    replace_node(s, r, node, node->op, (kw_values){args, node->args.n});
}

kw_value add_call(kw_scope *s, rewrite *r, const char *op, kw_values args) {
    const kw_op *found = kw_find_op(s, op);
    return kw_ok(s) ? kw_ref(kw_graph_add_node(s, r->to, found, args, NULL, kw_op_schema(found)->n_results))
                    : kw_none();
}

static kw_graph *finish(kw_scope *s, rewrite *r) {
    if (!kw_ok(s)) return NULL;
    kw_value outputs = translated(s, r, kw_list_value(kw_graph_outputs(r->from)));
    kw_graph_finish(s, r->to, as_values(outputs));
    return kw_ok(s) ? r->to : NULL;
}

kw_graph *end_rewrite(kw_scope *s, rewrite *r) {
    rewrite pruned = begin_rewrite(s, finish(s, r), (kw_values){0});
    for (int64_t i = 0; i < pruned.n_nodes; i++) {
        const kw_node *node = kw_graph_node(pruned.from, i);
        if (is_needed(pruned.values, node)) copy_node(s, &pruned, node);
    }
    return finish(s, &pruned);
}

kw_graph *describe_graph(kw_scope *s, const kw_graph *graph, kw_values sample) {
    rewrite r = begin_rewrite(s, graph, (kw_values){0});
    survey seen = survey_graph(s, graph, sample);
    for (int64_t i = 0; i < r.n_nodes; i++) copy_node(s, &r, kw_graph_node(graph, i));
    for (int64_t i = 0; kw_ok(s) && i < kw_graph_value_count(graph); i++) {
        const char *name = kw_graph_value_name(graph, i) ?: kw_format(s, "value_%" PRId64, i);
        kw_graph_label(s, r.to, r.values[i].replacement.i, name, seen.examples[i]);
    }
    return finish(s, &r);
}
