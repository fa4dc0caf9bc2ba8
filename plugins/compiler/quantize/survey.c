/* Real runs of a draft, a node at a time, and the examples that one gives. */
#include "flow.h"

#include <keyway/meta.h>

struct stepper {
    kw_object object;
    const draft *d;
    int64_t position, n_values;
    kw_value values[]; /* Owned. */
};

static void destroy_stepper(kw_object *object) {
    stepper *r = (stepper *)object;
    for (int64_t i = 0; i < r->n_values; i++) kw_value_release(r->values[i]);
}

stepper *stepper_new(kw_scope *s, const draft *d) {
    static const kw_type type = {"Stepper", destroy_stepper};
    stepper *r = kw_ok(s) ? kw_object_new(s, &type, sizeof *r + d->values.n * sizeof *r->values) : NULL;
    if (r) r->d = d, r->n_values = d->values.n;
    return r;
}

kw_value stepper_value(kw_scope *s, int64_t number, void *data) {
    const stepper *r = data;
    (void)s;
    return r->d->values.at[number].held ? kw_tensor_value(r->d->values.at[number].held) : r->values[number];
}

void stepper_set(kw_scope *s, stepper *r, int64_t number, kw_value v) {
    kw_value before = r->values[number];
    r->values[number] = kw_value_own(s, v);
    kw_value_release(before);
}

static kw_value release_if_spent(kw_scope *s, int64_t number, void *data) {
    stepper *r = data;
    if (last_use(r->d, number) <= r->position) stepper_set(s, r, number, kw_none());
    return kw_none();
}

kw_values stepper_step(kw_scope *s, stepper *r, const draft_node *node) {
    kw_values results = draft_evaluate(s, node, stepper_value, r);
    for (int64_t i = 0; i < results.n; i++) stepper_set(s, r, node->first_result + i, results.at[i]);
    r->position = node->position;
    if (node->next->position > node->position) map_refs(s, kw_list_value(args_of(node)), release_if_spent, r);
    return results;
}

static void note(kw_scope *s, draft *d, int64_t number, kw_value v) {
    draft_set_example(s, d, number, v.tag == KW_TAG_TENSOR ? kw_tensor_value(kw_meta_like(s, v.tensor)) : v);
}

void survey(kw_scope *s, draft *d, kw_values sample) {
    kw_scope work = kw_scope_within(s);
    stepper *r = stepper_new(&work, d);
    kw_scope step = kw_scope_within(&work);
    int64_t n = 0;
    for (int64_t i = 0; r && i < d->inputs.n; i++) {
        if (d->values.at[d->inputs.at[i]].held || n++ >= sample.n) continue;
        stepper_set(&step, r, d->inputs.at[i], sample.at[n - 1]);
        note(&step, d, d->inputs.at[i], sample.at[n - 1]);
    }
    KW_CHECK(&step, n == sample.n, "the graph takes %" PRId64 " inputs, not %" PRId64, n, sample.n);
    for (const draft_node *node = r ? d->first : NULL; node && node->op && kw_ok(&step); node = node->next) {
        kw_values results = stepper_step(&step, r, node);
        for (int64_t i = 0; i < results.n; i++) note(&step, d, node->first_result + i, results.at[i]);
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    kw_scope_close(&work);
}

kw_graph *describe_graph(kw_scope *s, const kw_graph *graph, kw_values sample) {
    draft *d = draft_of(s, graph);
    survey(s, d, sample);
    for (int64_t i = 0; kw_ok(s) && i < d->values.n; i++) {
        if (!d->values.at[i].name) d->values.at[i].name = kw_format(s, "value_%" PRId64, i);
    }
    return draft_finish(s, d);
}
