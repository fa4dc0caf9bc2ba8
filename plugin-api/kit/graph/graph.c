/* Building and running graphs. */
#include "array.h"

#include <keyway/graph.h>
#include <keyway/private/interrupts.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <string.h>

typedef struct node {
    kw_node shared;
    uint64_t open_args; /* Those that refer to values. */
    int64_t first_dead; /* Heads the list of the values that no later node uses; -1 if it is empty. */
} node;

typedef struct graph_value {
    kw_value name, example;
    int64_t last_use; /* A node; -1 for an input that none uses; INT64_MAX for an output. */
    int64_t next_dead;
} graph_value;

struct kw_graph {
    kw_object object;
    ARRAY(node) nodes;
    ARRAY(graph_value) values;
    ARRAY(int64_t) inputs;
    kw_value outputs; /* None until it is finished. */
};

static void destroy_graph(kw_object *object) {
    kw_graph *g = (kw_graph *)object;
    for (int64_t i = 0; i < g->nodes.n; i++) kw_value_release(kw_list_value(g->nodes.at[i].shared.args));
    for (int64_t i = 0; i < g->values.n; i++) {
        kw_value_release(g->values.at[i].name);
        kw_value_release(g->values.at[i].example);
    }
    kw_value_release(g->outputs);
    free(g->nodes.at);
    free(g->values.at);
    free(g->inputs.at);
}

kw_graph *kw_graph_new(kw_scope *s) {
    static const kw_type type = {"Graph", destroy_graph};
    return kw_object_new(s, &type, sizeof(kw_graph));
}

static bool check_open(kw_scope *s, const kw_graph *g) {
    return KW_CHECK(s, g->outputs.tag == KW_TAG_NONE, "the graph is finished, so it cannot change");
}

static bool check_value(kw_scope *s, const kw_graph *g, int64_t value) {
    return KW_CHECK(s, value >= 0 && value < g->values.n, "the graph has no value %" PRId64 " yet", value);
}

/* Notes that `user` reads the values that `v` refers to. False if there are none. */
static bool note_uses(kw_scope *s, kw_graph *g, kw_value v, int64_t user) {
    bool refers = v.tag == KW_TAG_REF;
    if (refers && check_value(s, g, v.i)) g->values.at[v.i].last_use = user;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) refers |= note_uses(s, g, v.list[i], user);
    return refers;
}

int64_t kw_graph_add_input(kw_scope *s, kw_graph *g) {
    if (!check_open(s, g) || !RESERVE(s, g->values, 1) || !RESERVE(s, g->inputs, 1)) return 0;
    g->values.at[g->values.n] = (graph_value){.last_use = -1};
    return g->inputs.at[g->inputs.n++] = g->values.n++;
}

int64_t kw_graph_add_node(kw_scope *s, kw_graph *g, const kw_op *op, kw_values args, const char *const *names,
                          int64_t n_results) {
    if (!check_open(s, g) ||
        !KW_CHECK(s, (uint64_t)n_results < INT32_MAX, "%" PRId64 " is no count of results", n_results) ||
        !RESERVE(s, g->nodes, 1) || !RESERVE(s, g->values, n_results)) {
        return 0;
    }
    kw_scope binding = kw_scope_within(s);
    args = kw_bind(&binding, op, args, names);
    node added = {{op, .first_result = g->values.n, .n_results = n_results}, .first_dead = -1};
    for (int64_t i = 0; i < args.n; i++)
        added.open_args |= (uint64_t)note_uses(&binding, g, args.at[i], g->nodes.n) << i;
    added.shared.args = (kw_values){kw_value_own(&binding, kw_list_value(args)).list, args.n};
    kw_scope_close(&binding);
    if (!kw_ok(s)) return 0;
    for (int64_t i = 0; i < n_results; i++) g->values.at[g->values.n++] = (graph_value){.last_use = g->nodes.n};
    g->nodes.at[g->nodes.n++] = added;
    return added.shared.first_result;
}

void kw_graph_label(kw_scope *s, kw_graph *g, int64_t value, const char *name, kw_value example) {
    if (!check_open(s, g) || !check_value(s, g, value)) return;
    graph_value before = g->values.at[value];
    g->values.at[value].name = kw_value_own(s, kw_string_value(name));
    g->values.at[value].example = kw_value_own(s, example);
    kw_value_release(before.name);
    kw_value_release(before.example);
}

void kw_graph_finish(kw_scope *s, kw_graph *g, kw_values outputs) {
    if (!check_open(s, g)) return;
    note_uses(s, g, kw_list_value(outputs), INT64_MAX);
    g->outputs = kw_value_own(s, kw_list_value(outputs));
    for (int64_t i = 0; kw_ok(s) && i < g->values.n; i++) {
        graph_value *value = &g->values.at[i];
        if (value->last_use < 0 || value->last_use >= g->nodes.n) continue;
        value->next_dead = g->nodes.at[value->last_use].first_dead;
        g->nodes.at[value->last_use].first_dead = i;
    }
}

static kw_value resolve(kw_scope *s, kw_value v, const kw_value *values) {
    if (v.tag == KW_TAG_REF) return values[v.i];
    kw_value *items = v.tag == KW_TAG_LIST ? kw_alloc(s, v.n, sizeof *items) : NULL;
    if (!items) return v;
    for (uint32_t i = 0; i < v.n; i++) items[i] = resolve(s, v.list[i], values);
    return kw_list_value((kw_values){items, v.n});
}

static void store_results(kw_scope *s, const kw_node *n, kw_values results, kw_value *values) {
    int64_t count = 0;
    for (int64_t r = 0; r < results.n; r++) {
        for (int64_t i = 0; i < flat_count(results.at[r]); i++, count++) {
            if (count < n->n_results) values[n->first_result + count] = kw_value_own(s, flat_item(results.at[r], i));
        }
    }
    if (count == n->n_results) return;
    kw_fail(s, KW_INVALID, "%s gave %" PRId64 " results, but the graph expects %" PRId64, kw_op_name(n->op), count,
            n->n_results);
}

static void run_node(kw_scope *s, const node *n, kw_value *values) {
    const kw_op *op = n->shared.op;
    const kw_schema *schema = kw_op_schema(op);
    kw_value args[KW_MAX_ARGS];
    kw_value results[KW_MAX_ARGS];
    memcpy(args, n->shared.args.at, n->shared.args.n * sizeof *args);
    FOR_EACH_BIT(i, schema && schema->n_args == n->shared.args.n ? n->open_args : 0) {
        args[i] = resolve(s, args[i], values);
        const kw_param *param = &schema->args[i];
        if (args[i].tag != KW_TAG_TENSOR || param->tag != KW_TAG_TENSOR || param->list_depth > 0)
            kw_fit_argument(s, op, (int)i, &args[i]);
    }
    int64_t n_results = schema ? schema->n_results : 0;
    kw_dispatch(s, op, args, n->shared.args.n, results, n_results);
    store_results(s, &n->shared, (kw_values){results, n_results}, values);
}

static void run_nodes(kw_scope *s, const kw_graph *g, kw_value *values) {
    interrupt_source *interrupts = find_interrupt_source(s);
    kw_scope step = kw_scope_within(s);
    for (int64_t i = 0; i < g->nodes.n && kw_ok(&step); i++) {
        const node *n = &g->nodes.at[i];
        run_node(&step, n, values);
        if (!kw_ok(&step) && n->shared.n_results > 0 && kw_graph_value_name(g, n->shared.first_result)) {
            kw_error_context(&step, "at the node \"%s\"", kw_graph_value_name(g, n->shared.first_result));
        }
        if (interrupts && kw_ok(&step)) interrupts->poll(&step, interrupts);
        kw_scope_reset(&step);
        for (int64_t dead = n->first_dead; dead >= 0; dead = g->values.at[dead].next_dead) {
            kw_value_release(values[dead]);
            values[dead] = kw_none();
        }
    }
    kw_scope_close(&step);
}

kw_values kw_graph_run(kw_scope *s, const kw_graph *g, kw_values inputs) {
    if (!KW_CHECK(s, g && g->outputs.tag, "the graph is not finished") ||
        !KW_CHECK(s, inputs.n == g->inputs.n, "the graph takes %" PRId64 " inputs, not %" PRId64, g->inputs.n,
                  inputs.n)) {
        return (kw_values){NULL, 0};
    }
    kw_scope run = kw_scope_within(s);
    kw_value outputs = kw_none();
    kw_value *values = kw_alloc(&run, g->values.n, sizeof *values);
    if (values) {
        for (int64_t i = 0; i < inputs.n; i++) values[g->inputs.at[i]] = kw_value_own(&run, inputs.at[i]);
        run_nodes(&run, g, values);
        outputs = kw_value_own(&run, resolve(&run, g->outputs, values));
        for (int64_t i = 0; i < g->values.n; i++) kw_value_release(values[i]);
    }
    kw_scope_close(&run);
    return as_values(kw_give(s, outputs));
}

kw_ints kw_graph_inputs(const kw_graph *g) {
    return (kw_ints){g->inputs.at, g->inputs.n};
}

kw_values kw_graph_outputs(const kw_graph *g) {
    return (kw_values){g->outputs.list, g->outputs.n};
}

int64_t kw_graph_value_count(const kw_graph *g) {
    return g->values.n;
}

int64_t kw_graph_node_count(const kw_graph *g) {
    return g->nodes.n;
}

const kw_node *kw_graph_node(const kw_graph *g, int64_t i) {
    return &g->nodes.at[i].shared;
}

const char *kw_graph_value_name(const kw_graph *g, int64_t value) {
    return g->values.at[value].name.string;
}

kw_value kw_graph_value_example(const kw_graph *g, int64_t value) {
    return g->values.at[value].example;
}
