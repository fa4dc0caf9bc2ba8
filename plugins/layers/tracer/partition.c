/* Splitting a joint graph in two. Whatever the backward half reads of the forward half is saved. */
#include "graph/draft.h"
#include "tracer.h"

static bool is_read_backward(kw_scope *s, const draft *d, const joint *whole, int64_t value) {
    for (draft_node **user = users_of(s, d, value); *user; user++) {
        if ((*user)->op && (*user)->position >= whole->n_nodes) return true;
    }
    return false;
}

void partition(kw_scope *s, const joint *whole, kw_aot *pair) {
    kw_ints inputs = kw_graph_inputs(whole->graph);
    draft *d = draft_of(s, whole->graph);
    bool *is_gradient = kw_alloc(s, d ? d->values.n : 0, sizeof *is_gradient);
    kw_value *handed_on = kw_alloc(s, whole->n_outputs + whole->n_values, sizeof *handed_on);
    int64_t *taken = kw_alloc(s, whole->n_values + inputs.n, sizeof *taken);
    if (!d || !kw_ok(s)) return;

    draft_prune(d);
    kw_values gradients = {d->outputs->args + whole->n_outputs, d->outputs->n_args - whole->n_outputs};
    for (int64_t i = 0; i < gradients.n; i++) {
        if (gradients.at[i].tag == KW_TAG_REF) is_gradient[gradients.at[i].i] = true;
    }
    memcpy(handed_on, d->outputs->args, whole->n_outputs * sizeof *handed_on);
    int64_t n = 0;
    for (int64_t value = 0; value < whole->n_values; value++) {
        if (!is_gradient[value] && !is_read_backward(s, d, whole, value)) continue;
        handed_on[whole->n_outputs + n] = kw_ref(value);
        taken[n++] = value;
    }
    pair->n_outputs = whole->n_outputs;
    pair->n_saved = n;
    for (int64_t i = whole->n_inputs; i < inputs.n; i++) taken[n++] = inputs.at[i];

    draft_node *middle = d->first;
    while (middle->op && middle->position < whole->n_nodes) middle = middle->next;
    kw_values forward_outputs = {handed_on, pair->n_outputs + pair->n_saved};
    pair->forward =
        kw_object_retain(draft_extract(s, d, d->first, middle, (kw_ints){inputs.at, whole->n_inputs}, forward_outputs));
    pair->backward = kw_object_retain(draft_extract(s, d, middle, d->outputs, (kw_ints){taken, n}, gradients));
}
