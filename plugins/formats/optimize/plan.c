/* A plan's lifetime, and running it. */
#include "plan.h"

#include <stdlib.h>

kw_value map_refs(kw_scope *s, kw_value v, kw_value (*map)(kw_scope *s, int64_t number, void *data), void *data) {
    if (v.tag == KW_TAG_REF) return map(s, v.i, data);
    if (v.tag != KW_TAG_LIST) return v;
    kw_value *items = kw_alloc(s, v.n, sizeof *items);
    for (uint32_t i = 0; items && i < v.n; i++) items[i] = map_refs(s, v.list[i], map, data);
    return kw_list_value((kw_values){items, items ? v.n : 0});
}

static void destroy_plan(kw_object *object) {
    plan *p = (plan *)object;
    for (step *each = p->steps; each < p->steps + p->n_steps; each++) {
        kw_object_release(each->program);
        kw_object_release((kw_graph *)each->graph);
        kw_value_release(each->inputs);
        kw_value_release(each->outputs);
    }
    for (int64_t i = 0; p->examples && i < p->n_values; i++) kw_value_release(p->examples[i]);
    free(p->examples);
    free(p->steps);
    free(p->last_uses);
}

static void note_uses(plan *p, kw_value v, int64_t user) {
    if (v.tag == KW_TAG_REF) p->last_uses[v.i] = user;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) note_uses(p, v.list[i], user);
}

plan *plan_new(kw_scope *s, const kw_graph *graph, target on) {
    static const kw_type type = {"Plan", destroy_plan};
    plan *p = kw_object_new(s, &type, sizeof *p);
    if (!p) return NULL;
    int64_t n_nodes = kw_graph_node_count(graph);
    p->target = on;
    p->graph = graph;
    p->n_values = kw_graph_value_count(graph);
    p->examples = calloc(p->n_values + 1, sizeof *p->examples);
    p->last_uses = calloc(p->n_values + 1, sizeof *p->last_uses);
    p->steps = calloc(n_nodes + 1, sizeof *p->steps);
    if (!p->examples || !p->last_uses || !p->steps) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the plan of %" PRId64 " nodes", n_nodes);
        return NULL;
    }
    for (int64_t i = 0; i < n_nodes; i++) note_uses(p, kw_list_value(kw_graph_node(graph, i)->args), i);
    note_uses(p, kw_list_value(kw_graph_outputs(graph)), INT64_MAX);
    return p;
}

kw_value *start_run(kw_scope *s, const plan *p, kw_values args) {
    kw_value *values = kw_alloc(s, p->n_values, sizeof *values);
    kw_ints inputs = kw_graph_inputs(p->graph);
    for (int64_t i = 0; values && i < inputs.n; i++) values[inputs.at[i]] = kw_value_own(s, args.at[i]);
    return values;
}

static bool is_like(const target *on, kw_value v, const kw_tensor *example) {
    const kw_tensor *t = kw_tensor_at(v, 0);
    return t && is_plain(on, t) && kw_same_device(t->device, on->device) && have_same_geometry(t, example);
}

static bool suits_program(plan *p, const step *next, kw_values inputs) {
    kw_ints numbers = kw_graph_inputs(next->graph);
    for (int64_t i = 0; i < inputs.n; i++) {
        if (is_like(&p->target, inputs.at[i], kw_graph_value_example(next->graph, numbers.at[i]).tensor)) continue;
        __atomic_store_n(&p->has_misfit, true, __ATOMIC_RELAXED);
        return false;
    }
    return true;
}

static kw_values step_outputs(kw_scope *s, plan *p, const step *next, kw_values inputs) {
    if (!next->program || !suits_program(p, next, inputs)) return kw_graph_run(s, next->graph, inputs);
    const kw_backend *backend = p->target.backend;
    kw_values outputs = backend->run(s, next->program, inputs);
    if (outputs.n != next->outputs.n) {
        kw_fail(s, KW_INTERNAL, "a program of \"%s\" gave %" PRId64 " outputs, but its graph has %" PRIu32,
                backend->name, outputs.n, next->outputs.n);
    }
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        const kw_tensor *t = kw_tensor_at(outputs.at[i], 0);
        const kw_tensor *example = kw_graph_value_example(next->graph, kw_graph_outputs(next->graph).at[i].i).tensor;
        if (t && t->dtype == example->dtype && kw_same_ints(kw_sizes(t), kw_sizes(example))) continue;
        kw_fail(s, KW_INTERNAL, "a program of \"%s\" gave %s in place of %s", backend->name,
                kw_value_text(s, outputs.at[i]), kw_tensor_text(s, example));
    }
    return outputs;
}

void run_step(kw_scope *s, plan *p, const step *next, kw_value *values) {
    kw_scope run = kw_scope_within(s);
    const int64_t *numbers = next->inputs.ints;
    kw_value *inputs = kw_alloc(&run, next->inputs.n, sizeof *inputs);
    for (uint32_t i = 0; inputs && i < next->inputs.n; i++) inputs[i] = values[numbers[i]];
    kw_values outputs = kw_ok(&run) ? step_outputs(&run, p, next, (kw_values){inputs, next->inputs.n}) : (kw_values){0};
    for (int64_t i = 0; i < outputs.n && kw_ok(&run); i++) {
        values[next->outputs.ints[i]] = kw_value_own(&run, outputs.at[i]);
    }
    kw_scope_close(&run);
    for (uint32_t i = 0; i < next->inputs.n; i++) {
        if (p->last_uses[numbers[i]] >= next->end) continue;
        kw_value_release(values[numbers[i]]);
        values[numbers[i]] = kw_none();
    }
}

static kw_value value_at(kw_scope *s, int64_t number, void *values) {
    (void)s;
    return ((const kw_value *)values)[number];
}

kw_values finish_run(kw_scope *s, const plan *p, kw_value *values) {
    kw_value outputs = kw_hold(s, map_refs(s, kw_list_value(kw_graph_outputs(p->graph)), value_at, values));
    for (int64_t i = 0; values && i < p->n_values; i++) kw_value_release(values[i]);
    return items_of(outputs);
}

kw_values plan_run(kw_scope *s, plan *p, kw_values args) {
    kw_value *values = start_run(s, p, args);
    for (int64_t i = 0; i < p->n_steps && kw_ok(s); i++) run_step(s, p, &p->steps[i], values);
    return finish_run(s, p, values);
}
