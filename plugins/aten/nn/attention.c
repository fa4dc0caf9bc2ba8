/* scaled_dot_product_attention: softmax(scale Q K^T + mask) V. */
#include "attention.h"
#include "aten.h"
#include "extents.h"
#include "formula.h"
#include <math.h>

typedef struct attention {
    kw_tensor *query, *key, *value, *mask;
    double dropout;
    bool is_causal;
    bool grouped; /* Several heads of the query share each head of the key and of the value. */
} attention;

/* The dimensions before the last two, with grouped heads counted as the query's. */
static kw_ints batch_sizes(kw_scope *s, const attention *a, const kw_tensor *t, aten_extents *sizes) {
    if (!a->grouped) return aten_sizes_but_last(t, 2);
    int64_t heads = kw_size(s, a->query, -3);
    int64_t own = kw_size(s, t, -3);
    (void)KW_CHECK(s, own == heads || (own > 0 && heads % own == 0),
                   "the heads of %s must divide those of the query %s", kw_tensor_text(s, t),
                   kw_tensor_text(s, a->query));
    return aten_join(sizes, aten_sizes_but_last(t, 3), KW_INTS(heads));
}

bool aten_check_attention_operands(kw_scope *s, const kw_tensor *q, const kw_tensor *k, const kw_tensor *v) {
    bool fits = q->dim >= 2 && k->dim >= 2 && v->dim >= 2 && q->sizes[q->dim - 1] == k->sizes[k->dim - 1] &&
                k->sizes[k->dim - 2] == v->sizes[v->dim - 2];
    if (!KW_CHECK(s, fits,
                  "the query, key and value must be [..., L, E], [..., S, E] and [..., S, V], but are %s, %s and %s",
                  kw_tensor_text(s, q), kw_tensor_text(s, k), kw_tensor_text(s, v))) {
        return false;
    }
    aten_expect_float(s, q, "the query");
    aten_expect_dtype(s, k, "the key", q->dtype);
    return aten_expect_dtype(s, v, "the value", q->dtype);
}

/* Checks the arguments, and gives the result's sizes. */
static bool check_attention(kw_scope *s, const attention *a, aten_extents *sizes) {
    const kw_tensor *q = a->query, *k = a->key, *v = a->value;
    if (!aten_check_attention_operands(s, q, k, v)) return false;
    if (a->mask && a->mask->dtype != KW_BOOL && a->mask->dtype != KW_FLOAT32) {
        aten_expect_dtype(s, a->mask, "a mask that is not bool or float32", q->dtype);
    }
    (void)KW_CHECK(s, !(a->mask && a->is_causal), "give either attn_mask or is_causal, not both");
    (void)KW_CHECK(s, a->dropout <= 1, "dropout_p must be at most 1, not %g", a->dropout);

    int64_t common[KW_MAX_DIMS];
    int64_t n_queries = q->sizes[q->dim - 2];
    kw_ints batch = kw_broadcast_sizes(s, aten_sizes_but_last(q, 2), batch_sizes(s, a, k, sizes), common);
    aten_expect_expandable(s, a->mask, "attn_mask", aten_join(sizes, batch, KW_INTS(n_queries, k->sizes[k->dim - 2])));
    batch = kw_broadcast_sizes(s, batch, batch_sizes(s, a, v, sizes), common);
    aten_join(sizes, batch, KW_INTS(n_queries, v->sizes[v->dim - 1]));
    return kw_ok(s);
}

/* Where PyTorch has a fused kernel, its result is laid out like the query; exported graphs take views that rely on it.
 */
static bool follows_query_layout(const attention *a) {
    const kw_tensor *q = a->query;
    if (a->dropout != 0 || (q->dim != 3 && q->dim != 4)) return false;
    const kw_tensor *const operands[] = {q, a->key, a->value};
    int64_t heads = q->dim - 3, last = q->dim - 1;
    for (int i = 0; i < KW_COUNT(operands); i++) {
        const kw_tensor *t = operands[i];
        if (t->dim != q->dim || t->numel == 0 || t->strides[last] != 1 || t->sizes[last] != q->sizes[last])
            return false;
        if (q->dim == 4 && t->sizes[0] != q->sizes[0]) return false;
        if (t->sizes[heads] != q->sizes[heads] && t->sizes[heads] != 1 && !a->grouped) return false;
    }
    const kw_tensor *mask = a->mask;
    return !mask || ((mask->dim == 2 || mask->dim == q->dim) && !(mask->flags & KW_REQUIRES_GRAD));
}

static kw_tensor *spread_heads(kw_scope *s, const attention *a, kw_tensor *t) {
    t = aten_widen(s, t);
    if (!a->grouped || kw_size(s, t, -3) == kw_size(s, a->query, -3)) return t;
    return kw_repeat_interleave_ex(s, t, kw_size(s, a->query, -3) / kw_size(s, t, -3), kw_int(-3), kw_none());
}

/* A bool mask is added as 0 and -inf, so that it does not hide a NaN. */
static kw_tensor *apply_mask(kw_scope *s, const attention *a, kw_tensor *scores) {
    kw_tensor *mask = a->mask;
    if (a->is_causal) {
        mask = kw_triu_ex(s, kw_new_full(s, scores, aten_last_sizes(scores, 2), kw_float(-INFINITY)), 1);
    } else if (mask && mask->dtype == KW_BOOL) {
        mask = kw_where_scalarother(s, mask, kw_new_zeros(s, scores, KW_NO_INTS), kw_float(-INFINITY));
    }
    return mask ? kw_add(s, scores, mask) : scores;
}

static kw_tensor *attend(kw_scope *s, const attention *a, double scale) {
    kw_tensor *query = kw_mul_scalar(s, aten_widen(s, a->query), kw_float(scale));
    kw_tensor *key = kw_transpose(s, spread_heads(s, a, a->key), -2, -1);
    kw_tensor *scores = apply_mask(s, a, kw_matmul(s, query, key));
    kw_tensor *weights = kw__safe_softmax(s, scores, -1);
    if (a->dropout > 0) weights = kw_dropout(s, weights, a->dropout, true);
    return kw_matmul(s, weights, spread_heads(s, a, a->value));
}

static void scaled_dot_product_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    attention a = {kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), kw_arg_tensor(c, 3),
                   kw_arg_float(c, 4),  kw_arg_bool(c, 5),   kw_arg_bool(c, 7)};
    aten_extents sizes;
    if (!check_attention(s, &a, &sizes)) return;
    int64_t strides[KW_MAX_DIMS];
    if (follows_query_layout(&a)) {
        kw_strides_like(aten_ints(&sizes), KW_VALUES(c->args[0]), strides);
    } else {
        kw_strides_in(s, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT, strides);
    }
    kw_dtype dtype = a.query->dtype;
    if (c->shape_only) {
        kw_return(c, kw_tensor_new(s, a.query->device, dtype, aten_ints(&sizes), strides));
        return;
    }
    double scale = kw_arg_given(c, 6) ? kw_arg_float(c, 6) : 1 / sqrt((double)kw_size(s, a.query, -1));
    aten_extents order;
    aten_stride_order(&order, (kw_ints){strides, sizes.n});
    kw_return(c, aten_finish_in_order(s, attend(s, &a, scale), dtype, aten_ints(&order)));
}

ATEN_RULES(SHAPED("scaled_dot_product_attention", scaled_dot_product_attention));
