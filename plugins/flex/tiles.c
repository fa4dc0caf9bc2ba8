/* Attention on one sequence, a tile of scores at a time, forward and backward. */
#include "flex.h"

#include <math.h>

/* A tile of a few heads stays within the second-level cache. */
enum { TILE_QUERIES = 128, TILE_KEYS = 256 };
enum { QUERY, KEY, VALUE, FIRST_OTHER };

typedef struct span {
    int64_t first, n;
} span;

typedef struct tile {
    const plan *plan;
    kw_tensors inputs;
    span queries, keys;
    kw_tensor *indices[4]; /* Of the batch, and of all the heads, queries and keys, shaped to broadcast. */
} tile;

static kw_tensor *count_up(kw_scope *s, int64_t first, int64_t n, kw_device device, kw_ints shape) {
    return kw_view(
        s, kw_arange_start_ex(s, kw_int(first), kw_int(first + n), KW_INT32, KW_NO_LAYOUT, device, kw_none()), shape);
}

static tile whole_sequence(kw_scope *s, const kw_function_context *context, kw_tensors inputs) {
    tile t = {(const plan *)context->state, inputs};
    const kw_tensor *query = inputs.at[QUERY];
    int64_t heads = query->sizes[0], n_queries = query->sizes[1], n_keys = inputs.at[KEY]->sizes[1];
    t.indices[0] = count_up(s, t.plan->batch, 1, query->device, KW_INTS(1, 1, 1));
    t.indices[1] = count_up(s, 0, heads, query->device, KW_INTS(heads, 1, 1));
    t.indices[2] = count_up(s, 0, n_queries, query->device, KW_INTS(1, n_queries, 1));
    t.indices[3] = count_up(s, 0, n_keys, query->device, KW_INTS(1, 1, n_keys));
    return t;
}

/* Moves on to the next run of at most `longest` rows; false after the last. */
static bool advance(const kw_scope *s, span *run, const kw_tensor *t, int64_t longest) {
    run->first += run->n;
    run->n = t->sizes[1] - run->first < longest ? t->sizes[1] - run->first : longest;
    return run->n > 0 && kw_ok(s);
}

static kw_tensor *rows(kw_scope *s, kw_tensor *t, span run) {
    return kw_narrow(s, t, 1, run.first, run.n);
}

static kw_tensor *run_mod(kw_scope *s, const tile *t, const kw_graph *graph, kw_tensor *scores,
                          kw_tensor *const *others) {
    kw_value inputs[N_POSITION_INPUTS + MAX_CAPTURED] = {kw_tensor_value(scores), kw_tensor_value(t->indices[0]),
                                                         kw_tensor_value(t->indices[1])};
    inputs[3] = kw_tensor_value(rows(s, t->indices[2], t->queries));
    inputs[4] = kw_tensor_value(kw_narrow(s, t->indices[3], 2, t->keys.first, t->keys.n));
    int64_t n = kw_graph_inputs(graph).n;
    for (int64_t i = N_POSITION_INPUTS; i < n; i++) inputs[i] = kw_tensor_value(others[i - N_POSITION_INPUTS]);
    kw_values outputs = kw_graph_run(s, graph, (kw_values){inputs, n});
    return outputs.n ? outputs.at[0].tensor : kw_placeholder();
}

/* False if the mask hides the whole tile. `*hidden` is NULL if it hides nothing. */
static bool is_visible(kw_scope *s, const tile *t, kw_tensor **hidden) {
    *hidden = NULL;
    if (!t->plan->mask_mod) return true;
    kw_tensor *seen = run_mod(s, t, t->plan->mask_mod, NULL, t->inputs.at + FIRST_OTHER + t->plan->n_score_others);
    if (!kw_item(s, kw_any(s, seen)).i) return false;
    if (!kw_item(s, kw_all(s, seen)).i) *hidden = kw_logical_not(s, seen);
    return true;
}

static kw_tensor *raw_scores(kw_scope *s, const tile *t, kw_tensor *scaled_queries) {
    return kw_bmm(s, scaled_queries, kw_mt(s, rows(s, t->inputs.at[KEY], t->keys)));
}

static kw_tensor *modified(kw_scope *s, const tile *t, kw_tensor *scores, kw_tensor *const *others) {
    if (!t->plan->score_mod) return scores;
    return kw_expand(s, kw_to(s, run_mod(s, t, t->plan->score_mod, scores, others), scores->dtype), kw_sizes(scores));
}

static kw_tensor *masked(kw_scope *s, kw_tensor *scores, kw_tensor *hidden) {
    return hidden ? kw_masked_fill(s, scores, hidden, kw_float(-INFINITY)) : scores;
}

/* A row that has seen nothing has minus infinity here, and subtracting that would give NaN. */
static kw_tensor *zero_if_unseen(kw_scope *s, kw_tensor *shift) {
    return kw_masked_fill(s, shift, kw_eq_scalar(s, shift, kw_float(-INFINITY)), kw_int(0));
}

/* For each query so far: the largest score m, the sum of exp(score - m), and the sum of the values by those weights. */
typedef struct running {
    kw_tensor *largest, *total, *sum;
} running;

static void absorb(kw_scope *s, const tile *t, kw_tensor *scores, running r) {
    kw_tensor *largest = kw_maximum(s, r.largest, kw_amax_ex(s, scores, KW_INTS(2), true));
    kw_tensor *shift = zero_if_unseen(s, largest);
    kw_tensor *weights = kw_exp_(s, kw_sub(s, scores, shift));
    kw_tensor *decay = kw_exp_(s, kw_sub(s, r.largest, shift));
    kw_mul_(s, r.total, decay);
    kw_add_(s, r.total, kw_sum_dim_intlist_ex(s, weights, KW_INTS(2), true, KW_NO_DTYPE));
    kw_mul_(s, r.sum, decay);
    kw_add_(s, r.sum, kw_bmm(s, weights, rows(s, t->inputs.at[VALUE], t->keys)));
    kw_copy_(s, r.largest, largest);
}

static void forward_queries(kw_scope *s, tile *t, kw_tensor *out, kw_tensor *log_total) {
    running r = {kw_full_like(s, log_total, kw_float(-INFINITY)), .sum = out};
    r.total = kw_zeros_like(s, log_total);
    kw_tensor *queries = kw_mul_scalar(s, rows(s, t->inputs.at[QUERY], t->queries), kw_float(t->plan->scale));
    kw_scope step = kw_scope_within(s);
    for (t->keys = (span){0}; advance(&step, &t->keys, t->inputs.at[KEY], TILE_KEYS); kw_scope_reset(&step)) {
        kw_tensor *hidden;
        if (!is_visible(&step, t, &hidden)) continue;
        kw_tensor *scores = modified(&step, t, raw_scores(&step, t, queries), t->inputs.at + FIRST_OTHER);
        absorb(&step, t, masked(&step, scores, hidden), r);
    }
    kw_scope_close(&step);
    kw_masked_fill_(s, r.total, kw_eq_scalar(s, r.total, kw_int(0)), kw_int(1));
    kw_div_(s, out, r.total);
    kw_copy_(s, log_total, zero_if_unseen(s, r.largest));
    kw_add_(s, log_total, kw_log(s, r.total));
}

/* Saves the inputs, the result, and each query's log-sum-exp, from which backward makes any tile's weights again. */
static kw_tensors forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    kw_tensor *query = inputs.at[QUERY];
    kw_tensor **saved = kw_alloc(s, inputs.n + 2, sizeof *saved);
    if (!saved) return (kw_tensors){0};
    for (int64_t i = 0; i < inputs.n; i++) saved[i] = inputs.at[i];
    kw_tensor *out = saved[inputs.n] =
        kw_new_zeros(s, query, KW_INTS(query->sizes[0], query->sizes[1], inputs.at[VALUE]->sizes[2]));
    kw_tensor *log_total = saved[inputs.n + 1] = kw_new_empty(s, query, KW_INTS(query->sizes[0], query->sizes[1], 1));
    tile t = whole_sequence(s, context, inputs);
    kw_scope step = kw_scope_within(s);
    for (; advance(&step, &t.queries, query, TILE_QUERIES); kw_scope_reset(&step)) {
        kw_tensor *own_out = rows(&step, out, t.queries);
        forward_queries(&step, &t, own_out, rows(&step, log_total, t.queries));
    }
    kw_scope_close(&step);
    context->saved = (kw_tensors){saved, inputs.n + 2};
    return (kw_tensors){&saved[inputs.n], 1};
}

/* What backward has for one run of queries. D is the sum over features of dO O. */
typedef struct query_run {
    kw_tensor *scaled_queries, *grad_out, *log_total, *d;
} query_run;

/* With the weights P: dV = P^T dO, and dS = P (dO V^T - D), which autograd takes back through the score_mod. */
static void backward_tile(kw_scope *s, const tile *t, query_run run, kw_tensor *hidden, kw_tensor *const *grads) {
    kw_tensor *others[MAX_CAPTURED], *leaves[1 + MAX_CAPTURED] = {raw_scores(s, t, run.scaled_queries)};
    kw_tensor *sums[1 + MAX_CAPTURED] = {NULL};
    int64_t n_leaves = 1;
    for (int64_t i = 0; i < t->plan->n_score_others; i++) {
        others[i] = kw_detach(s, t->inputs.at[FIRST_OTHER + i]);
        if (!grads[FIRST_OTHER + i]) continue;
        sums[n_leaves] = grads[FIRST_OTHER + i];
        leaves[n_leaves++] = others[i];
    }
    for (int64_t i = 0; i < n_leaves && t->plan->score_mod; i++) kw_set_requires_grad(s, leaves[i], true);
    kw_set_grad_enabled(s, true);
    kw_tensor *scores = modified(s, t, leaves[0], others);
    kw_set_grad_enabled(s, false);

    kw_tensor *weights = kw_exp_(s, kw_sub(s, masked(s, scores, hidden), run.log_total));
    kw_tensor *grad_values = kw_bmm(s, kw_mt(s, weights), run.grad_out);
    kw_add_(s, rows(s, grads[VALUE], t->keys), grad_values);
    kw_tensor *grad_scores = kw_bmm(s, run.grad_out, kw_mt(s, rows(s, t->inputs.at[VALUE], t->keys)));
    kw_mul_(s, kw_sub_(s, grad_scores, run.d), weights);
    if (t->plan->score_mod) {
        if (!kw_requires_grad(s, scores)) return;
        kw_backward_options options = {.grad_outputs = KW_TENSORS(grad_scores), .allow_unused = true};
        kw_tensors found = kw_gradients(s, KW_TENSORS(scores), (kw_tensors){leaves, n_leaves}, &options);
        for (int64_t i = 1; i < found.n; i++) {
            if (found.at[i]) kw_add_(s, sums[i], found.at[i]);
        }
        if (!found.n || !found.at[0]) return;
        grad_scores = hidden ? kw_masked_fill(s, found.at[0], hidden, kw_int(0)) : found.at[0];
    }
    kw_tensor *grad_queries = kw_bmm(s, grad_scores, rows(s, t->inputs.at[KEY], t->keys));
    kw_add__ex(s, rows(s, grads[QUERY], t->queries), grad_queries, kw_float(t->plan->scale));
    kw_tensor *grad_keys = kw_bmm(s, kw_mt(s, grad_scores), run.scaled_queries);
    kw_add_(s, rows(s, grads[KEY], t->keys), grad_keys);
}

static void backward_queries(kw_scope *s, tile *t, kw_tensor *grad_out, kw_tensor *const *grads) {
    kw_tensor *out = t->inputs.at[t->inputs.n], *log_total = t->inputs.at[t->inputs.n + 1];
    query_run run = {.grad_out = rows(s, grad_out, t->queries)};
    run.scaled_queries = kw_mul_scalar(s, rows(s, t->inputs.at[QUERY], t->queries), kw_float(t->plan->scale));
    run.log_total = rows(s, log_total, t->queries);
    run.d = kw_sum_dim_intlist_ex(s, kw_mul(s, run.grad_out, rows(s, out, t->queries)), KW_INTS(2), true, KW_NO_DTYPE);
    kw_scope step = kw_scope_within(s);
    for (t->keys = (span){0}; advance(&step, &t->keys, t->inputs.at[KEY], TILE_KEYS); kw_scope_reset(&step)) {
        kw_tensor *hidden;
        if (is_visible(&step, t, &hidden)) backward_tile(&step, t, run, hidden, grads);
    }
    kw_scope_close(&step);
}

static kw_tensors backward(kw_scope *s, kw_function_context *context, kw_tensors grad_outputs) {
    if (kw_grad_enabled(s))
        kw_fail(s, KW_UNSUPPORTED, "FlexAttention has no second derivative; leave create_graph off");
    kw_tensors inputs = {context->saved.at, context->saved.n - 2};
    kw_tensor **grads = kw_alloc(s, inputs.n, sizeof *grads);
    if (!grads) return (kw_tensors){0};
    for (int64_t i = 0; i < inputs.n; i++) {
        if (i < FIRST_OTHER || context->needs_grad[i]) grads[i] = kw_zeros_like(s, inputs.at[i]);
    }
    tile t = whole_sequence(s, context, inputs);
    kw_scope step = kw_scope_within(s);
    for (; advance(&step, &t.queries, inputs.at[QUERY], TILE_QUERIES); kw_scope_reset(&step)) {
        backward_queries(&step, &t, grad_outputs.at[0], grads);
    }
    kw_scope_close(&step);
    return (kw_tensors){grads, inputs.n};
}

const kw_function tiled_attention = {sizeof(kw_function), "FlexAttention", forward, backward};
