/* scaled_dot_product_attention: softmax(scale Q K^T + mask) V. */
#include "attention.h"
#include "brief.h"

typedef struct attention {
    kw_tensor *query, *key, *value, *mask;
    double dropout, scale;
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

static attention read_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    attention a = {aten_arg(c, "query").tensor, aten_arg(c, "key").tensor, aten_arg(c, "value").tensor,
                   aten_arg(c, "attn_mask").tensor};
    kw_value scale = aten_arg(c, "scale"), grouped = aten_arg(c, "enable_gqa");
    a.dropout = kw_as_float(aten_arg(c, "dropout_p"));
    a.scale = scale.tag ? scale.f : 1 / sqrt((double)kw_size(s, a.query, -1));
    a.is_causal = aten_arg(c, "is_causal").i;
    a.grouped = grouped.tag ? grouped.i : a.query->dim > 2 && a.key->dim > 2;
    return a;
}

/* The queries are taken a block at a time, so that the scores of all never exist at once. */

static int64_t block_height(kw_scope *s, const attention *a) {
    enum { FEWEST = 32 };
    int64_t in_a_row = aten_volume(aten_sizes_but_last(a->query, 2)) * kw_size(s, a->key, -2);
    return a->dropout > 0 ? INT64_MAX : FEWEST + ATEN_PIECE / (in_a_row + 1);
}

static kw_tensor *rows_from(kw_scope *s, kw_tensor *t, int64_t first, int64_t height) {
    int64_t n = t->dim < 2 ? 1 : kw_size(s, t, -2);
    return n == 1 || height >= n ? t : kw_narrow(s, t, -2, first, n - first < height ? n - first : height);
}

/* A bool mask is added as 0 and -inf, so that it does not hide a NaN. */
static kw_tensor *masked_scores(kw_scope *s, const attention *a, kw_tensor *query, kw_tensor *key, int64_t first,
                                int64_t height) {
    kw_tensor *scores = kw_matmul(s, query, kw_transpose(s, key, -2, -1));
    kw_tensor *mask = a->mask ? rows_from(s, a->mask, first, height) : NULL;
    if (mask && mask->dtype == KW_BOOL)
        mask = kw_where_scalarother(s, mask, kw_new_zeros(s, scores, KW_NO_INTS), kw_float(-INFINITY));
    if (a->is_causal)
        mask = kw_triu_ex(s, kw_new_full(s, scores, aten_last_sizes(scores, 2), kw_float(-INFINITY)), 1 + first);
    return mask ? kw_add(s, scores, mask) : scores;
}

typedef struct blocks {
    kw_tensor *query, *key, *value; /* Widened, with the query scaled and the heads spread. */
    int64_t height, n;
    kw_tensor **parts[2]; /* Room for what each block gives. */
} blocks;

static blocks cut_into_blocks(kw_scope *s, const attention *a) {
    blocks b = {kw_mul_scalar(s, aten_widen(s, a->query), kw_float(a->scale))};
    b.key = spread_heads(s, a, a->key);
    b.value = spread_heads(s, a, a->value);
    b.height = block_height(s, a);
    b.n = 1 + (kw_size(s, a->query, -2) - 1) / b.height;
    for (int i = 0; i < KW_COUNT(b.parts); i++) b.parts[i] = kw_alloc(s, b.n, sizeof *b.parts[i]);
    return b;
}

static kw_tensor *joined(kw_scope *s, const blocks *b, int which, int64_t dim) {
    return b->n == 1 && kw_ok(s) ? b->parts[which][0] : kw_cat_ex(s, (kw_tensors){b->parts[which], b->n}, dim);
}

/* The result, and if asked the logarithm of each softmax's divisor. */
static kw_tuple attend(kw_scope *s, const attention *a, bool gives_divisors) {
    blocks b = cut_into_blocks(s, a);
    for (int64_t i = 0; i < b.n && kw_ok(s); i++) {
        kw_scope block = kw_scope_within(s), *t = &block;
        kw_tensor *scores =
            masked_scores(t, a, rows_from(t, b.query, i * b.height, b.height), b.key, i * b.height, b.height);
        kw_tensor *weights = kw__safe_softmax(t, scores, -1);
        if (a->dropout > 0) weights = kw_dropout(t, weights, a->dropout, true);
        b.parts[0][i] = kw_matmul(t, weights, b.value);
        if (gives_divisors)
            b.parts[1][i] = kw_nan_to_num_ex(t, kw_logsumexp(t, kw_detach(t, scores), KW_INTS(-1)), kw_float(NAN),
                                             kw_float(INFINITY), kw_float(0));
        kw_scope_close_keeping(t, KW_TENSORS(b.parts[0][i], b.parts[1][i]));
    }
    return TUPLE(joined(s, &b, 0, -2), gives_divisors ? joined(s, &b, 1, -1) : NULL);
}

static bool is_recorded(kw_scope *s, const attention *a) {
    return (a->query->flags | a->key->flags | a->value->flags) & KW_REQUIRES_GRAD && kw_grad_enabled(s);
}

/* Autograd would keep every block's weights. The operator that it gets instead has a backward that finds them again.
 * Modes see that one too, as PyTorch's do. */
static bool is_recorded_whole(kw_call *c, const attention *a) {
    bool has_own_heads = a->query->dim == 4 && follows_query_layout(a) && a->key->sizes[1] == a->value->sizes[1];
    kw_scope *s = kw_call_scope(c);
    return has_own_heads && (is_recorded(s, a) || kw_keyset_has(c->keys, kw_find_key(s, "Python")));
}

/* It also serves the operator that returns the divisors too. */
static void scaled_dot_product_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    attention a = read_attention(c);
    bool gives_divisors = c->n_results > 1;
    aten_extents sizes, order;
    if (gives_divisors) (void)KW_CHECK(s, a.query->dim == 4 && a.dropout == 0, "it takes 4-D tensors, and no dropout");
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
        if (gives_divisors)
            kw_return(
                c, aten_empty_in_order(s, a.query, kw_compute_dtype(dtype), (kw_ints){sizes.at, 3}, KW_INTS(0, 2, 1)));
        return;
    }
    if (!gives_divisors && is_recorded_whole(c, &a)) {
        return kw_return(c, kw__scaled_dot_product_flash_attention_for_cpu_ex(s, a.query, a.key, a.value, 0,
                                                                              a.is_causal, a.mask, c->args[6])
                                .at[0]);
    }
    kw_tuple results = attend(s, &a, gives_divisors);
    kw_return(c, aten_finish_in_order(s, results.at[0], dtype, aten_stride_order(&order, (kw_ints){strides, sizes.n})));
    if (gives_divisors) kw_return(c, aten_finish_in_order(s, results.at[1], kw_compute_dtype(dtype), KW_INTS(0, 2, 1)));
}

/* The gradient of `like`, from that of its spread heads. */
static kw_tensor *gathered(kw_scope *s, kw_tensor *grad, const kw_tensor *like) {
    if (kw_size(s, grad, 1) != like->sizes[1])
        grad = sum_over(s, kw_unflatten(s, grad, 1, KW_INTS(like->sizes[1], -1)), 2);
    return aten_finish_in_order(s, kw_sum_to_size(s, grad, kw_sizes(like)), like->dtype, KW_INTS(0, 2, 1, 3));
}

/* Where it is differentiated in turn, it finds the divisors again: those that it is given have no derivative. */
static void attention_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    attention a = read_attention(c);
    aten_extents sizes;
    (void)KW_CHECK(s, a.query->dim == 4 && a.key->dim == 4 && a.value->dim == 4 && a.dropout == 0,
                   "it takes 4-D tensors, and no dropout");
    if (!check_attention(s, &a, &sizes) || !aten_expect_sizes(s, ARG(0), "grad_out", aten_ints(&sizes))) return;
    blocks b = cut_into_blocks(s, &a);
    kw_tensor *grad = aten_widen(s, ARG(0)), *sums[2] = {0};
    if (!aten_expect_sizes(s, ARG(4), "out", aten_ints(&sizes)) ||
        !aten_expect_sizes(s, ARG(5), "logsumexp", (kw_ints){sizes.at, 3}))
        return;
    kw_tensor *divisors = kw_unsqueeze(s, ARG(5), -1);
    kw_tensor *means = kw_unsqueeze(s, sum_over(s, kw_mul(s, grad, aten_widen(s, ARG(4))), -1), -1);
    for (int64_t i = 0; i < b.n && kw_ok(s); i++) {
        kw_scope block = kw_scope_within(s), *t = &block;
        kw_tensor *query = rows_from(t, b.query, i * b.height, b.height),
                  *g = rows_from(t, grad, i * b.height, b.height);
        kw_tensor *scores = masked_scores(t, &a, query, b.key, i * b.height, b.height);
        kw_tensor *weights = is_recorded(s, &a)
                                 ? kw__safe_softmax(t, scores, -1)
                                 : kw_exp_(t, kw_sub_(t, scores, rows_from(t, divisors, i * b.height, b.height)));
        kw_tensor *of_scores =
            kw_sub(t, kw_matmul(t, g, adjoint_of(t, b.value)), rows_from(t, means, i * b.height, b.height));
        of_scores = kw_mul(t, of_scores, weights);
        kw_tensor *terms[] = {kw_matmul(t, adjoint_of(t, of_scores), query), kw_matmul(t, adjoint_of(t, weights), g)};
        for (int k = 0; k < 2; k++) sums[k] = sums[k] ? kw_add_(t, sums[k], terms[k]) : terms[k];
        b.parts[0][i] = kw_matmul(t, of_scores, b.key);
        kw_scope_close_keeping(t, KW_TENSORS(b.parts[0][i], sums[0], sums[1]));
    }
    if (!kw_ok(s)) return;
    kw_return(c, gathered(s, scaled(s, joined(s, &b, 0, -2), a.scale), a.query));
    for (int k = 0; k < 2; k++) kw_return(c, gathered(s, sums[k], k ? a.value : a.key));
}

ATEN_RULES(SHAPED("scaled_dot_product_attention", scaled_dot_product_attention),
           SHAPED("_scaled_dot_product_flash_attention_for_cpu", scaled_dot_product_attention),
           DECOMPOSED("_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward));
