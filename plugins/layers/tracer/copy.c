/* Building a graph of the nodes of another. */
#include "tracer.h"

#include <keyway/private/values.h>

copier copier_new(kw_scope *s, const kw_graph *from) {
    kw_graph *to = kw_graph_new(s);
    return (copier){from, to, kw_alloc(s, kw_graph_value_count(from), sizeof(int64_t))};
}

static void carry_over(kw_scope *s, copier *copy, int64_t value, int64_t number) {
    if (!kw_ok(s)) return;
    copy->numbers[value] = number;
    kw_graph_label(s, copy->to, number, kw_graph_value_name(copy->from, value),
                   kw_graph_value_example(copy->from, value));
}

void copy_as_input(kw_scope *s, copier *copy, int64_t value) {
    carry_over(s, copy, value, kw_graph_add_input(s, copy->to));
}

static kw_values translate_all(kw_scope *s, const copier *copy, kw_values values);

static kw_value translate(kw_scope *s, const copier *copy, kw_value v) {
    if (v.tag == KW_TAG_REF) return kw_ref(copy->numbers[v.i]);
    if (v.tag == KW_TAG_LIST) return kw_list_value(translate_all(s, copy, as_values(v)));
    if (!copy->device.key) return v;
    if (subgraph_in(v)) return kw_object_value(graph_to_device(s, subgraph_in(v), copy->device));
    return v.tag == KW_TAG_DEVICE ? kw_device_value(copy->device) : v;
}

static kw_values translate_all(kw_scope *s, const copier *copy, kw_values values) {
    kw_value *items = kw_alloc(s, values.n, sizeof *items);
    for (int64_t i = 0; i < values.n && kw_ok(s); i++) items[i] = translate(s, copy, values.at[i]);
    return (kw_values){items, kw_ok(s) ? values.n : 0};
}

void copy_node(kw_scope *s, copier *copy, const kw_node *node) {
    kw_scope step = kw_scope_within(s);
    kw_values args = translate_all(&step, copy, node->args);
    int64_t first = kw_graph_add_node(&step, copy->to, node->op, args, NULL, node->n_results);
    for (int64_t i = 0; i < node->n_results; i++) carry_over(&step, copy, node->first_result + i, first + i);
    kw_scope_close(&step);
}

void copy_outputs(kw_scope *s, copier *copy, kw_values outputs) {
    kw_graph_finish(s, copy->to, translate_all(s, copy, outputs));
}

kw_graph *graph_to_device(kw_scope *s, const kw_graph *graph, kw_device device) {
    if (!KW_CHECK(s, graph, "no graph was given")) return NULL;
    copier copy = copier_new(s, graph);
    copy.device = kw_resolve_device(s, device);
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; i < inputs.n; i++) copy_as_input(s, &copy, inputs.at[i]);
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) copy_node(s, &copy, kw_graph_node(graph, i));
    copy_outputs(s, &copy, kw_graph_outputs(graph));
    return kw_ok(s) ? copy.to : NULL;
}
