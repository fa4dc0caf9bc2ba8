/* Examples from a real run. */
#include "flow.h"

#include <keyway/meta.h>

typedef struct run {
    draft *d;
    kw_value *values; /* Owned. */
    int64_t position;
} run;

static kw_value value_at(kw_scope *s, int64_t number, void *data) {
    const run *r = data;
    (void)s;
    return r->d->values.at[number].held ? kw_tensor_value(r->d->values.at[number].held) : r->values[number];
}

static kw_value release_if_spent(kw_scope *s, int64_t number, void *data) {
    const run *r = data;
    (void)s;
    if (last_use(r->d, number) > r->position) return kw_none();
    kw_value_release(r->values[number]);
    return r->values[number] = kw_none();
}

static void note(kw_scope *s, run *r, int64_t number, kw_value v) {
    r->values[number] = kw_value_own(s, v);
    draft_set_example(s, r->d, number, v.tag == KW_TAG_TENSOR ? kw_tensor_value(kw_meta_like(s, v.tensor)) : v);
}

void survey(kw_scope *s, draft *d, kw_values sample) {
    run r = {d, kw_ok(s) ? kw_alloc(s, d->values.n, sizeof(kw_value)) : NULL};
    if (!r.values) return;
    kw_scope step = kw_scope_within(s);
    int64_t n = 0;
    for (int64_t i = 0; i < d->inputs.n; i++) {
        if (!d->values.at[d->inputs.at[i]].held && n++ < sample.n) note(&step, &r, d->inputs.at[i], sample.at[n - 1]);
    }
    KW_CHECK(&step, n == sample.n, "the graph takes %" PRId64 " inputs, not %" PRId64, n, sample.n);
    for (const draft_node *node = d->first; node->op && kw_ok(&step); node = node->next) {
        kw_values results = draft_evaluate(&step, node, value_at, &r);
        for (int64_t i = 0; i < results.n; i++) note(&step, &r, node->first_result + i, results.at[i]);
        r.position = node->position;
        map_refs(&step, kw_list_value(args_of(node)), release_if_spent, &r);
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    for (int64_t i = 0; i < d->values.n; i++) kw_value_release(r.values[i]);
}

kw_graph *describe_graph(kw_scope *s, const kw_graph *graph, kw_values sample) {
    draft *d = draft_of(s, graph);
    survey(s, d, sample);
    for (int64_t i = 0; kw_ok(s) && i < d->values.n; i++) {
        if (!d->values.at[i].name) d->values.at[i].name = kw_format(s, "value_%" PRId64, i);
    }
    return draft_finish(s, d);
}
