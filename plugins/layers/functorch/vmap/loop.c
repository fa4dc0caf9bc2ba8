/* The last resort, for an operator with no rule and no decomposition. */
#include "batch.h"
#include "transforms.h"

#include <stdatomic.h>

static atomic_llong n_loops;

int64_t loop_count(void) {
    return atomic_load_explicit(&n_loops, memory_order_relaxed);
}

typedef struct sample_place {
    const level *level;
    int64_t index;
} sample_place;

static kw_tensor *select_sample(kw_scope *s, kw_tensor *t, void *data) {
    const sample_place *place = data;
    const wrapper *w = wrapper_at(place->level, t);
    return w ? kw_select(s, w->value, 0, place->index) : t;
}

static kw_tensors run_sample(level_call *call, int64_t index) {
    kw_call *c = call->c;
    kw_scope turn = kw_scope_within(call->s);
    kw_value results[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        call->args[i] = kw_map_tensors(&turn, c->args[i], select_sample, &(sample_place){call->level, index});
    }
    kw_dispatch(&turn, c->op, call->args, c->n_args, results, c->n_results);
    return close_keeping(&turn, kw_outputs(&turn, tensors_in(&turn, (kw_values){results, c->n_results})));
}

/* Result `i` of every sample, stacked. */
static kw_tensor *stacked(level_call *call, const kw_tensors *by_sample, int64_t i) {
    kw_scope *s = call->s;
    int64_t n = call->level->batch_size;
    kw_tensor **column = kw_alloc(s, n, sizeof *column);
    for (int64_t k = 0; k < n && kw_ok(s); k++) {
        if (KW_CHECK(s, by_sample[k].n == by_sample[0].n, "samples 0 and %" PRId64 " give different results", k)) {
            column[k] = by_sample[k].at[i];
        }
    }
    return kw_stack(s, (kw_tensors){column, n});
}

static bool check_can_loop(level_call *call) {
    const kw_schema *schema = kw_op_schema(call->c->op);
    bool gives_tensors = !schema->is_view;
    for (int i = 0; i < schema->n_results; i++) {
        gives_tensors &= schema->results[i].tag == KW_TAG_TENSOR && !schema->results[i].optional &&
                         (schema->results[i].list_depth == 0 || schema->n_results == 1);
    }
    if (!gives_tensors) {
        kw_fail(call->s, KW_UNSUPPORTED,
                "it has no batching rule, and vmap can only stack results that are new tensors");
    }
    return KW_CHECK(call->s, call->level->batch_size > 0,
                    "it has no batching rule, and with 0 samples to run it on vmap cannot tell its results' sizes");
}

void loop_over_samples(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    const kw_param *results = kw_op_schema(c->op)->results;
    if (!check_can_loop(call)) return;
    atomic_fetch_add_explicit(&n_loops, 1, memory_order_relaxed);
    kw_tensors *by_sample = kw_alloc(s, call->level->batch_size, sizeof *by_sample);
    for (int64_t k = 0; k < call->level->batch_size && kw_ok(s); k++) by_sample[k] = run_sample(call, k);
    if (!kw_ok(s)) return;
    bool is_list = c->n_results == 1 && results[0].list_depth > 0;
    if (!KW_CHECK(s, is_list || by_sample[0].n == c->n_results, "vmap cannot stack an undefined result")) return;
    kw_tensor **batches = kw_alloc(s, by_sample[0].n, sizeof *batches);
    for (int64_t i = 0; i < by_sample[0].n && kw_ok(s); i++) {
        if (!results[is_list ? 0 : i].written) batches[i] = stacked(call, by_sample, i);
        if (!is_list) kw_return(c, batches[i]);
    }
    if (is_list) kw_return_value(c, kw_tensors_value((kw_tensors){batches, by_sample[0].n}));
}
