/* Attention within each component. It is one operator on the buffers, so that a trace does not fix the lengths. */
#include "nested.h"

#include <keyway/autograd.h>
#include <math.h>

/* The arguments of nested::attention and its backward. */
enum { QUERY, KEY, VALUE, QUERY_OFFSETS, KEY_OFFSETS, IS_CAUSAL, SCALE, GRAD };

static bool are_offsets(const kw_tensor *t) {
    return t->dim == 1 && t->dtype == KW_INT64;
}

static bool check_buffers(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *q = kw_arg_tensor(c, QUERY), *k = kw_arg_tensor(c, KEY), *v = kw_arg_tensor(c, VALUE);
    kw_tensor *of_queries = kw_arg_tensor(c, QUERY_OFFSETS), *of_keys = kw_arg_tensor(c, KEY_OFFSETS);
    if (!KW_CHECK(s, are_offsets(of_queries) && are_offsets(of_keys),
                  "the offsets must be int64 vectors, not %s and %s", kw_tensor_text(s, of_queries),
                  kw_tensor_text(s, of_keys))) {
        return false;
    }
    bool fits = q->dim == 3 && k->dim == 3 && v->dim == 3 && q->sizes[0] == k->sizes[0] && q->sizes[2] == k->sizes[2] &&
                kw_same_ints((kw_ints){k->sizes, 2}, (kw_ints){v->sizes, 2}) && of_queries->numel == of_keys->numel;
    if (fits && of_queries->numel <= 1) fits = q->sizes[1] == 0 && k->sizes[1] == 0;
    return KW_CHECK(s, fits, "the buffers %s, %s and %s do not fit each other, or their batches differ",
                    kw_tensor_text(s, q), kw_tensor_text(s, k), kw_tensor_text(s, v));
}

static bool has_work(const kw_call *c) {
    return !c->shape_only && kw_arg_tensor(c, QUERY_OFFSETS)->numel > 1;
}

/* Views of the components of an argument, each with a batch dimension of 1. */
static kw_tensors components(kw_call *c, int argument) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *offsets = kw_arg_tensor(c, argument == KEY || argument == VALUE ? KEY_OFFSETS : QUERY_OFFSETS);
    kw_ints lengths = {read_offsets(s, kw_diff(s, offsets)), offsets->numel - 1};
    return kw_split_with_sizes_ex(s, kw_unsqueeze(s, kw_arg_tensor(c, argument), 0), lengths, 2);
}

/* A result lies in memory with the heads inside the rows, as a model's next step wants it. */
static void return_empty(kw_call *c, int rows_of, int features_of) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *like = kw_arg_tensor(c, rows_of);
    kw_ints sizes = KW_INTS(like->sizes[1], like->sizes[0], kw_arg_tensor(c, features_of)->sizes[2]);
    kw_return(c, kw_transpose(s, kw_new_empty(s, like, sizes), 0, 1));
}

static void return_joined(kw_call *c, kw_tensor **parts, int64_t n) {
    kw_scope *s = kw_call_scope(c);
    for (int64_t i = 0; parts && i < n; i++) parts[i] = kw_transpose(s, kw_squeeze_dim(s, parts[i], 0), 0, 1);
    kw_return(c, kw_transpose(s, kw_contiguous(s, kw_cat(s, (kw_tensors){parts, n})), 0, 1));
}

static void forward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_buffers(c)) return;
    if (!has_work(c)) return return_empty(c, QUERY, VALUE);
    kw_tensors q = components(c, QUERY), k = components(c, KEY), v = components(c, VALUE);
    kw_tensor **results = kw_alloc(s, q.n, sizeof *results);
    for (int64_t i = 0; results && i < q.n; i++) {
        results[i] = kw_scaled_dot_product_attention_ex(s, q.at[i], k.at[i], v.at[i], NULL, 0,
                                                        kw_arg_bool(c, IS_CAUSAL), c->args[SCALE], false);
    }
    return_joined(c, results, q.n);
}

/* With the weights P: dV = P^T G and dS = P (G V^T - sum(P G V^T)), which gives dQ = dS K and dK = dS^T Q. */
static kw_tuple component_gradients(kw_call *c, kw_tensor *q, kw_tensor *k, kw_tensor *v, kw_tensor *g) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *scores = kw_mul_scalar(s, kw_matmul(s, q, kw_mt(s, k)), c->args[SCALE]);
    if (kw_arg_bool(c, IS_CAUSAL)) {
        scores = kw_add(s, scores, kw_triu_ex(s, kw_full_like(s, scores, kw_float(-INFINITY)), 1));
    }
    kw_tensor *p = kw_softmax(s, scores, -1);
    kw_tensor *ds = kw__softmax_backward_data(s, kw_matmul(s, g, kw_mt(s, v)), p, -1, p->dtype);
    ds = kw_mul_scalar(s, ds, c->args[SCALE]);
    kw_tensor *dq = kw_matmul(s, ds, k);
    kw_tensor *dk = kw_matmul(s, kw_mt(s, ds), q);
    return (kw_tuple){{dq, dk, kw_matmul(s, kw_mt(s, p), g)}};
}

static void backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_buffers(c)) return;
    if (!has_work(c)) {
        for (int input = QUERY; input <= VALUE; input++) return_empty(c, input, input);
        return;
    }
    kw_tensors q = components(c, QUERY), k = components(c, KEY), v = components(c, VALUE), g = components(c, GRAD);
    kw_tensor **grads = kw_alloc(s, 3 * q.n, sizeof *grads);
    for (int64_t i = 0; grads && i < q.n; i++) {
        kw_scope step = kw_scope_within(s);
        kw_tuple own = component_gradients(c, q.at[i], k.at[i], v.at[i], g.at[i]);
        kw_scope_close_keeping(&step, (kw_tensors){own.at, 3});
        for (int input = QUERY; input <= VALUE; input++) grads[input * q.n + i] = own.at[input];
    }
    for (int input = QUERY; grads && input <= VALUE; input++) return_joined(c, grads + input * q.n, q.n);
}

static void differentiate(kw_scope *s, const kw_backward_call *b) {
    const kw_value *args = b->args;
    kw_tuple grads = kw_nested_attention_backward(s, args[QUERY].tensor, args[KEY].tensor, args[VALUE].tensor,
                                                  args[QUERY_OFFSETS].tensor, args[KEY_OFFSETS].tensor,
                                                  args[IS_CAUSAL].i, args[SCALE].f, b->grad);
    for (int input = QUERY; input <= VALUE; input++) b->inputs[input]->grad = grads.at[input];
}

void register_attention(kw_scope *s) {
    static const kw_derivative derivative = {sizeof derivative, differentiate,
                                             "query key value query_offsets key_offsets"};
    kw_register_rules(s, "nested::attention", &(kw_rules){.shape = forward, .decomposition = forward});
    kw_register_rules(s, "nested::attention_backward", &(kw_rules){.shape = backward, .decomposition = backward});
    kw_register_derivative(s, "nested::attention", &derivative);
}

/* [batch, heads, ragged, features], or without the heads. */
static void attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (kw_arg_given(c, 3) || kw_arg_float(c, 4) != 0) {
        return kw_fail(s, KW_UNSUPPORTED, "nested tensors take no mask and no dropout; kw_flex_attention takes a mask");
    }
    jagged parts[3];
    kw_tensor *buffers[3];
    int32_t rank = kw_arg_tensor(c, QUERY)->dim;
    for (int i = QUERY; i <= VALUE; i++) {
        parts[i] = packed_of(s, kw_arg_tensor(c, i));
        if (!KW_CHECK(s, kw_arg_tensor(c, i)->dim == rank && rank <= 4 && parts[i].ragged_dim == rank - 2,
                      "each input must be [batch, heads, ragged, features] or [batch, ragged, features], not %s",
                      kw_tensor_text(s, kw_arg_tensor(c, i)))) {
            return;
        }
        buffers[i] = rank == 3 ? kw_unsqueeze(s, parts[i].values, 0) : parts[i].values;
        int64_t heads = buffers[i]->sizes[0], wanted = buffers[QUERY]->sizes[0];
        if (kw_arg_bool(c, 7) && heads > 0 && heads < wanted) {
            buffers[i] = kw_repeat_interleave_ex(s, buffers[i], wanted / heads, kw_int(0), kw_none());
        }
    }
    if (!check_same_structure(s, parts[KEY], parts[VALUE])) return;
    double scale = kw_arg_given(c, 6) ? kw_arg_float(c, 6) : 1 / sqrt((double)buffers[QUERY]->sizes[2]);
    kw_tensor *result = kw_nested_attention(s, buffers[QUERY], buffers[KEY], buffers[VALUE], parts[QUERY].offsets,
                                            parts[KEY].offsets, kw_arg_bool(c, 5), scale);
    kw_return(c, from_jagged(s, holding(parts[QUERY], rank == 3 ? kw_squeeze_dim(s, result, 0) : result)));
}

const nested_row attention_rows[] = {{"aten::scaled_dot_product_attention", attention}, {NULL}};
