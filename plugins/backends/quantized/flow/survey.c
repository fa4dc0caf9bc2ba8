/* A mode that watches a graph run: it annotates the operators that can be quantized, and notes every value's shape. */
#include "flow.h"

#include <keyway/hooks.h>
#include <keyway/meta.h>
#include <keyway/private/values.h>

static const annotation annotations[] = {
    {"aten::conv2d", 1, KW_INT8_CONVOLUTIONS},
    {"aten::convolution", 1, KW_INT8_CONVOLUTIONS},
    {"aten::linear", 1, KW_INT8_PRODUCTS},
    {"aten::embedding", 0},
};

typedef struct watcher {
    kw_object object;
    const kw_graph *graph;
    int64_t next; /* A function mode sees only outermost calls, which are the nodes, in order. */
    survey seen;  /* The examples are owned until the run ends. */
} watcher;

static const annotation *annotate(const kw_call *c, const kw_node *node) {
    for (const annotation *a = annotations; a < annotations + KW_COUNT(annotations); a++) {
        if (!calls(node, a->op) || node->args.at[a->weight].tag != KW_TAG_TENSOR) continue;
        const kw_tensor *weight = kw_arg_tensor(c, a->weight);
        if (weight->dtype == KW_FLOAT32 && weight->dim >= 2 && weight->numel > 0) return a;
    }
    return NULL;
}

static kw_value example_of(kw_scope *s, kw_value v) {
    return kw_value_own(s, v.tag == KW_TAG_TENSOR ? kw_tensor_value(kw_meta_like(s, v.tensor)) : v);
}

static void watch(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    watcher *w = kw_this_hook(c)->state;
    bool is_node = w->next < kw_graph_node_count(w->graph) && kw_graph_node(w->graph, w->next)->op == c->op;
    int64_t position = is_node ? w->next++ : -1;
    kw_hook_forward(c);
    if (!is_node || !kw_ok(s)) return;
    const kw_node *node = kw_graph_node(w->graph, position);
    w->seen.annotations[position] = annotate(c, node);
    kw_value *example = w->seen.examples + node->first_result, *end = example + node->n_results;
    for (int i = 0; i < c->n_results; i++) {
        kw_value result = c->results[i];
        bool is_list = can_list_tensors(result);
        for (uint32_t j = 0; j < (is_list ? result.n : 1) && example < end; j++) {
            *example++ = example_of(s, is_list ? kw_tensor_value(kw_tensor_at(result, j)) : result);
        }
    }
}

survey survey_graph(kw_scope *s, const kw_graph *graph, kw_values inputs) {
    static const kw_type type = {"Watcher"};
    static const kw_mode mode = {sizeof mode, "annotate", .function = watch};
    watcher *w = kw_object_new(s, &type, sizeof *w);
    if (!w) return (survey){0};
    int64_t n_values = kw_graph_value_count(graph);
    w->graph = graph;
    w->seen.examples = kw_alloc(s, n_values + 1, sizeof *w->seen.examples);
    w->seen.annotations = kw_alloc(s, kw_graph_node_count(graph) + 1, sizeof(annotation *));
    if (!kw_ok(s)) return (survey){0};

    kw_scope run = kw_scope_within(s);
    kw_push_mode(&run, &mode, w);
    kw_graph_run(&run, graph, inputs);
    for (int64_t i = 0; i < inputs.n && kw_ok(&run); i++) {
        w->seen.examples[kw_graph_inputs(graph).at[i]] = example_of(&run, inputs.at[i]);
    }
    kw_scope_close(&run);
    for (int64_t i = 0; i < n_values; i++) {
        kw_value owned = w->seen.examples[i];
        w->seen.examples[i] = kw_hold(s, owned);
        kw_value_release(owned);
    }
    return w->seen;
}
