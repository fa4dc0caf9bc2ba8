/* FlexAttention against the same formulas on the whole score matrix. */
#include <keyway/autograd.h>
#include <keyway/flex.h>
#include <keyway/inspect.h>
#include <keyway/random.h>
#include <math.h>
#include <string.h>
#include <support.h>

enum { HEADS = 4, FEATURES = 8, LENGTH = 300 };

static kw_tensor *slopes, *documents;

static kw_tensor *random_leaf(kw_ints sizes) {
    return kw_set_requires_grad(s, kw_to(s, kw_randn(s, sizes), KW_FLOAT64), true);
}

static void start(void) {
    start_runtime();
    kw_generator_seed(s, NULL, 11);
    slopes = random_leaf(KW_INTS(HEADS));
    documents = kw_floor_divide_scalar(s, kw_view(s, kw_arange(s, kw_int(2 * LENGTH)), KW_INTS(2, LENGTH)), kw_int(70));
}

TestSuite(flex, .init = start, .fini = close_scope);

static kw_tensor *causal(kw_scope *scope, kw_flex_position at, void *data) {
    (void)data;
    return kw_ge(scope, at.query, at.key);
}

/* It leaves the first query with nothing to see. */
static kw_tensor *window(kw_scope *scope, kw_flex_position at, void *data) {
    (void)data;
    kw_tensor *distance = kw_sub(scope, at.query, at.key);
    kw_tensor *is_earlier = kw_gt_scalar(scope, distance, kw_int(0));
    return kw___and__(scope, is_earlier, kw_le_scalar(scope, distance, kw_int(20)));
}

static kw_tensor *same_document(kw_scope *scope, kw_flex_position at, void *data) {
    (void)data;
    kw_tensor *own = kw_index(scope, documents, KW_TENSORS(at.batch, at.query));
    return kw_eq(scope, own, kw_index(scope, documents, KW_TENSORS(at.batch, at.key)));
}

static kw_tensor *alibi(kw_scope *scope, kw_tensor *score, kw_flex_position at, void *data) {
    (void)data;
    kw_tensor *slope = kw_index(scope, slopes, KW_TENSORS(at.head));
    return kw_add_ex(scope, score, kw_mul(scope, slope, kw_sub(scope, at.key, at.query)), kw_float(0.01));
}

static kw_tensor *soft_cap(kw_scope *scope, kw_tensor *score, kw_flex_position at, void *data) {
    (void)at, (void)data;
    return kw_mul_scalar(scope, kw_tanh(scope, kw_div_scalar(scope, score, kw_float(2))), kw_float(2));
}

static const kw_flex_options variants[] = {
    {.scale = {KW_TAG_FLOAT, .f = 0.1}},
    {.mask_mod = causal},
    {.mask_mod = window, .score_mod = soft_cap},
    {.mask_mod = same_document, .score_mod = alibi},
};

/* On one sequence, [heads, length, features]. */
static kw_tensor *whole_attention(kw_tensor *q, kw_tensor *k, kw_tensor *v, int64_t batch,
                                  const kw_flex_options *options) {
    k = kw_repeat_interleave_ex(s, k, HEADS / k->sizes[0], kw_int(0), kw_none());
    v = kw_repeat_interleave_ex(s, v, HEADS / v->sizes[0], kw_int(0), kw_none());
    kw_flex_position at = {kw_full(s, KW_INTS(1), kw_int(batch))};
    at.head = kw_view(s, kw_arange(s, kw_int(HEADS)), KW_INTS(-1, 1, 1));
    at.query = kw_unsqueeze(s, kw_arange(s, kw_int(q->sizes[1])), 1);
    at.key = kw_arange(s, kw_int(k->sizes[1]));
    kw_tensor *scores = kw_mul_scalar(s, kw_matmul(s, q, kw_mt(s, k)),
                                      options->scale.tag ? options->scale : kw_float(1 / sqrt(FEATURES)));
    if (options->score_mod) scores = options->score_mod(s, scores, at, NULL);
    if (options->mask_mod)
        scores = kw_masked_fill(s, scores, kw_logical_not(s, options->mask_mod(s, at, NULL)), kw_float(-INFINITY));
    return kw_matmul(s, kw__safe_softmax(s, scores, -1), v);
}

static void compare(kw_tensor *q, kw_tensor *k, kw_tensor *v, kw_tensors leaves) {
    for (int i = 0; i < KW_COUNT(variants); i++) {
        kw_tensor *result = kw_flex_attention(s, q, k, v, &variants[i]);
        kw_tensor *losses[2] = {kw_scalar(s, 0), kw_scalar(s, 0)};
        for (int64_t b = 0; b < q->sizes[0]; b++) {
            kw_tensor *own_q = kw_select(s, q, 0, b), *own_k = kw_select(s, k, 0, b), *own_v = kw_select(s, v, 0, b);
            kw_tensor *got = kw_select(s, result, 0, b);
            EXPECT_OK();
            kw_tensor *want = whole_attention(own_q, own_k, own_v, b, &variants[i]);
            EXPECT_TENSOR(got, want, 1e-11);
            losses[0] = kw_add(s, losses[0], kw_sum(s, kw_sin(s, got)));
            losses[1] = kw_add(s, losses[1], kw_sum(s, kw_sin(s, want)));
        }
        kw_backward_options options = {.allow_unused = true, .retain_graph = true};
        kw_tensors got = kw_gradients(s, KW_TENSORS(losses[0]), leaves, &options);
        kw_tensors want = kw_gradients(s, KW_TENSORS(losses[1]), leaves, &options);
        EXPECT_OK();
        for (int64_t j = 0; j < leaves.n; j++) {
            if (want.at[j]) EXPECT_TENSOR(got.at[j], want.at[j], 1e-9);
        }
    }
}

Test(flex, dense_values_and_gradients_with_shared_key_heads) {
    kw_tensor *q = random_leaf(KW_INTS(2, HEADS, 200, FEATURES));
    kw_tensor *k = random_leaf(KW_INTS(2, 2, LENGTH, FEATURES));
    kw_tensor *v = random_leaf(KW_INTS(2, 2, LENGTH, 5));
    compare(q, k, v, KW_TENSORS(q, k, v, slopes));
}

Test(flex, jagged_values_and_gradients) {
    kw_tensor *buffer = random_leaf(KW_INTS(HEADS, 310, FEATURES));
    kw_tensor *x = kw_nested_from_jagged_ex(s, buffer, TENSOR(KW_INT64, KW_INTS(3), 0, 270, 310), NULL, 2);
    compare(x, kw_cos(s, x), x, KW_TENSORS(buffer, slopes));
}

typedef struct products {
    int64_t count, largest;
} products;

static void note_product(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data) {
    (void)entry;
    products *seen = data;
    if (hop != KW_HOP_CALL || strcmp(kw_op_name(c->op), "aten::bmm") != 0) return;
    int64_t elements = kw_arg_tensor(c, 0)->sizes[1] * kw_arg_tensor(c, 1)->sizes[2];
    seen->count++;
    seen->largest = elements > seen->largest ? elements : seen->largest;
}

Test(flex, works_in_tiles_and_skips_the_masked_ones) {
    kw_tensor *x = kw_randn(s, KW_INTS(1, 1, 2048, 4));
    products seen[2] = {0};
    for (int i = 0; i < 2; i++) {
        kw_registration *observer = kw_observe(s, note_product, &seen[i]);
        kw_flex_attention(s, x, x, x, &(kw_flex_options){.mask_mod = i ? window : NULL});
        kw_unregister(observer);
    }
    cr_expect(seen[0].largest <= 2048 * 2048 / 64 && seen[1].count > 0 && 5 * seen[1].count < seen[0].count);
}

static kw_tensor *peek(kw_scope *scope, kw_tensor *score, kw_flex_position at, void *data) {
    (void)data;
    return kw_item(scope, at.head).i ? score : at.key;
}

static kw_tensor *not_a_bool(kw_scope *scope, kw_flex_position at, void *data) {
    (void)scope, (void)data;
    return at.key;
}

Test(flex, refuses_what_it_cannot_run_in_tiles) {
    kw_tensor *x = kw_ones(s, KW_INTS(1, 1, 2, 2));
    kw_flex_attention(s, x, x, x, &(kw_flex_options){.score_mod = peek});
    EXPECT_ERROR(KW_UNSUPPORTED, "in the score_mod", "pointwise operators");
    kw_flex_attention(s, x, x, x, &(kw_flex_options){.mask_mod = not_a_bool});
    EXPECT_ERROR(KW_INVALID, "in the mask_mod", "one bool, not int32[]");
    kw_flex_attention(s, x, kw_ones(s, KW_INTS(1, 1, 2, 3)), x, NULL);
    EXPECT_ERROR(KW_INVALID, "float32[1, 1, 2, 3]");
}
