/* Each operator on a jagged tensor gives what it gives on the components one by one, and so do its gradients. */
#include <keyway/autograd.h>
#include <keyway/hooks.h>
#include <keyway/random.h>
#include <keyway/tracing.h>
#include <support.h>

TestSuite(jagged, .init = start_runtime, .fini = close_scope);

enum { BATCH = 4, WIDTH = 6 };
static const int64_t lengths[BATCH] = {3, 1, 5, 2};

static kw_tensor *random_leaf(kw_ints sizes) {
    return kw_set_requires_grad(s, kw_to(s, kw_randn(s, sizes), KW_FLOAT64), true);
}

/* `x` is [batch, length, WIDTH]: jagged, or one component with a batch of 1. `own` has a row for each component. */
typedef struct operands {
    kw_tensor *x, *weight, *bias, *own;
} operands;

static kw_tensor *self_attention(kw_tensor *x, bool is_causal) {
    kw_tensor *heads = kw_transpose(s, kw_unflatten(s, x, -1, KW_INTS(2, 3)), 1, 2);
    kw_tensor *mixed =
        kw_scaled_dot_product_attention_ex(s, heads, kw_sin(s, heads), heads, NULL, 0, is_causal, kw_none(), false);
    return kw_flatten_ex(s, kw_transpose(s, mixed, 1, 2), 2, 3);
}

#define PROGRAMS(X)                                                                                                    \
    X(gelu, kw_gelu(s, o.x))                                                                                           \
    X(two_nested, kw_mul(s, o.x, kw_tanh(s, o.x)))                                                                     \
    X(plus_bias, kw_add(s, o.bias, o.x))                                                                               \
    X(per_component, kw_div(s, o.x, o.own))                                                                            \
    X(linear, kw_linear_ex(s, o.x, o.weight, o.bias))                                                                  \
    X(matmul, kw_matmul(s, o.x, o.weight))                                                                             \
    X(layer_norm, kw_layer_norm_ex(s, o.x, KW_INTS(WIDTH), o.bias, o.bias, 1e-5, false))                               \
    X(softmax_features, kw_softmax(s, o.x, -1))                                                                        \
    X(softmax_ragged, kw_softmax(s, o.x, 1))                                                                           \
    X(log_softmax_transposed, kw_log_softmax(s, kw_transpose(s, o.x, 1, 2), 2))                                        \
    X(sum_features, kw_sum_dim_intlist(s, o.x, KW_INTS(2)))                                                            \
    X(sum_ragged, kw_sum_dim_intlist(s, o.x, KW_INTS(1)))                                                              \
    X(mean_both, kw_mean_dim(s, o.x, KW_INTS(1, 2)))                                                                   \
    X(centred, kw_sub(s, o.x, kw_amax_ex(s, o.x, KW_INTS(1), true)))                                                   \
    X(reshaped, kw_reshape(s, o.x, KW_INTS(o.x->sizes[0], -1, 3, 2)))                                                  \
    X(joined, kw_cat_ex(s, kw_chunk_ex(s, o.x, 3, -1), 2))                                                             \
    X(attention, self_attention(o.x, false))                                                                           \
    X(causal_attention, self_attention(o.x, true))

#define DEFINE(name, expression)                                                                                       \
    static kw_tensor *name(operands o) {                                                                               \
        return expression;                                                                                             \
    }
PROGRAMS(DEFINE)

#define ROW(name, expression) {#name, name},
static const struct {
    const char *name;
    kw_tensor *(*run)(operands o);
} programs[] = {PROGRAMS(ROW)};

static kw_tensors gradients_of(kw_tensor *const results[BATCH], kw_tensors leaves) {
    kw_tensor *loss = kw_scalar(s, 0);
    for (int b = 0; b < BATCH; b++) loss = kw_add(s, loss, kw_sum(s, kw_exp(s, kw_sin(s, results[b]))));
    kw_tensors grads =
        kw_gradients(s, KW_TENSORS(loss), leaves, &(kw_backward_options){.allow_unused = true, .retain_graph = true});
    EXPECT_OK();
    return grads;
}

static void compare_with_components(operands o, kw_tensor *buffer, const int64_t starts[BATCH]) {
    kw_tensors leaves = KW_TENSORS(buffer, o.weight, o.bias, o.own);
    for (int p = 0; p < KW_COUNT(programs); p++) {
        kw_tensors got = kw_unbind(s, programs[p].run(o));
        cr_assert(kw_ok(s), "%s: %s", programs[p].name, kw_error_message(s));
        kw_tensor *want[BATCH];
        for (int b = 0; b < BATCH; b++) {
            operands one = o;
            one.x = kw_unsqueeze(s, kw_narrow(s, buffer, 0, starts[b], lengths[b]), 0);
            one.own = kw_narrow(s, o.own, 0, b, 1);
            want[b] = kw_select(s, programs[p].run(one), 0, 0);
            const char *why = tensors_differ(got.at[b], want[b], 1e-12);
            cr_assert_null(why, "%s: %s", programs[p].name, why);
        }
        kw_tensors got_grads = gradients_of(got.at, leaves), want_grads = gradients_of(want, leaves);
        for (int64_t i = 0; i < leaves.n; i++) {
            const char *why = want_grads.at[i] ? tensors_differ(got_grads.at[i], want_grads.at[i], 1e-10) : NULL;
            cr_assert_null(why, "%s, gradient %" PRId64 ": %s", programs[p].name, i, why);
        }
    }
}

static kw_tensor *integers(const int64_t *numbers, int64_t n) {
    return kw_tensor_from(s, numbers, KW_INT64, KW_INTS(n));
}

static operands parameters(void) {
    kw_generator_seed(s, NULL, 5);
    operands o = {.weight = random_leaf(KW_INTS(WIDTH, WIDTH))};
    o.bias = random_leaf(KW_INTS(WIDTH));
    o.own = random_leaf(KW_INTS(BATCH, 1, WIDTH));
    return o;
}

static const int64_t packed[BATCH + 1] = {0, 3, 4, 9, 11};

Test(jagged, agrees_with_its_components) {
    operands o = parameters();
    kw_tensor *buffer = random_leaf(KW_INTS(11, WIDTH));
    o.x = kw_nested_from_jagged(s, buffer, integers(packed, BATCH + 1));
    compare_with_components(o, buffer, packed);
}

Test(jagged, agrees_with_its_components_across_gaps) {
    static const int64_t starts[BATCH + 1] = {1, 5, 7, 14, 16};
    operands o = parameters();
    kw_tensor *buffer = random_leaf(KW_INTS(17, WIDTH));
    o.x = kw_nested_from_jagged_ex(s, buffer, integers(starts, BATCH + 1), integers(lengths, BATCH), 1);
    compare_with_components(o, buffer, starts);
}

Test(jagged, meta_gives_the_real_shapes) {
    operands real = parameters();
    kw_set_grad_enabled(s, false);
    real.x = kw_nested_from_jagged(s, random_leaf(KW_INTS(11, WIDTH)), integers(packed, BATCH + 1));
    kw_tensor *moved[] = {real.x, real.weight, real.bias, real.own};
    for (int i = 0; i < KW_COUNT(moved); i++)
        moved[i] = kw_to_device(s, moved[i], kw_parse_device(s, "meta"), KW_FLOAT64);
    cr_expect(kw_keyset_has(moved[0]->keys, kw_find_key(s, "NestedTensorMeta")));
    for (int p = 0; p < KW_COUNT(programs); p++) {
        kw_tensor *results[] = {programs[p].run(real),
                                programs[p].run((operands){moved[0], moved[1], moved[2], moved[3]})};
        for (int i = 0; i < 2 && results[i]->layout == KW_JAGGED; i++)
            results[i] = kw_to_padded_tensor(s, results[i], 0);
        cr_assert(kw_ok(s), "%s: %s", programs[p].name, kw_error_message(s));
        cr_expect_str_eq(kw_tensor_text(s, results[0]), kw_tensor_text(s, results[1]), "%s", programs[p].name);
    }
}

Test(jagged, what_lies_in_a_gap_never_shows_or_changes) {
    kw_tensor *buffer = VECTOR(1, 2, 3, 4);
    kw_tensor *t =
        kw_nested_from_jagged_ex(s, buffer, integers((int64_t[]){0, 3, 4}, 3), integers((int64_t[]){2, 1}, 2), 1);
    kw_tensors parts = kw_unbind(s, t), negated = kw_unbind(s, kw_neg(s, t));
    EXPECT_OK();
    EXPECT_NUMBERS(parts.at[0], 1, 2);
    EXPECT_NUMBERS(parts.at[1], 4);
    EXPECT_NUMBERS(negated.at[0], -1, -2);
    EXPECT_NUMBERS(negated.at[1], -4);
    EXPECT_NUMBERS(kw_sum(s, t), 7);
    kw_mul__scalar(s, t, kw_int(10));
    EXPECT_NUMBERS(buffer, 10, 20, 3, 40);
}

Test(jagged, to_and_from_padded) {
    kw_tensor *empty = kw_zeros(s, KW_INTS(0));
    kw_tensor *t = kw_nested_tensor_from_tensor_list(s, KW_TENSORS(VECTOR(1, 2), empty, VECTOR(3)));
    kw_tensor *padded = kw_to_padded_tensor(s, t, -1);
    EXPECT_NUMBERS(padded, 1, 2, -1, -1, 3, -1);
    EXPECT_NUMBERS(kw_to_padded_tensor_ex(s, t, 0, KW_INTS(4, 3)), 1, 2, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0);
    EXPECT_NUMBERS(kw_values_of(s, kw_nested_from_padded(s, padded, kw_nested_get_offsets(s, t))), 1, 2, 3);
    kw_to_padded_tensor_ex(s, t, 0, KW_INTS(3, 1));
    EXPECT_ERROR(KW_INVALID, "would cut dimension 1");
}

Test(jagged, bad_structure_and_unsupported_operators_say_why) {
    kw_tensor *buffer = VECTOR(1, 2, 3);
    kw_nested_from_jagged(s, buffer, integers((int64_t[]){0, 2, 4}, 3));
    EXPECT_ERROR(KW_INVALID, "from 0 to 4");
    kw_nested_from_jagged(s, buffer, integers((int64_t[]){0, 2, 1, 3}, 4));
    EXPECT_ERROR(KW_INVALID, "component 1", "length -1");
    kw_nested_from_jagged_ex(s, buffer, integers((int64_t[]){2, 3}, 2), integers((int64_t[]){2}, 1), 1);
    EXPECT_ERROR(KW_INVALID, "do not fit the buffer");
    kw_tensor *a = kw_nested_from_jagged(s, buffer, integers((int64_t[]){0, 2, 3}, 3));
    kw_add(s, a, kw_nested_from_jagged(s, buffer, integers((int64_t[]){0, 1, 3}, 3)));
    EXPECT_ERROR(KW_INVALID, "lengths of their components");
    kw_add(s, a, buffer);
    EXPECT_ERROR(KW_INVALID, "does not broadcast");
    kw_cumsum(s, a, 1);
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::cumsum", "to_padded_tensor");
}

Test(jagged, attention_on_buffers_checks_its_offsets) {
    kw_tensor *x = kw_ones(s, KW_INTS(1, 2, 3));
    kw_nested_attention(s, x, x, x, VECTOR(0, 2), VECTOR(0, 2), false, 1);
    EXPECT_ERROR(KW_INVALID, "int64", "float32[2]");
    kw_tensor *no_components = TENSOR(KW_INT64, KW_INTS(1), 0);
    kw_nested_attention(s, x, x, x, no_components, no_components, false, 1);
    EXPECT_ERROR(KW_INVALID, "do not fit");
}

static kw_values pooled_attention(kw_scope *scope, kw_tensors inputs, void *data) {
    (void)data;
    kw_tensor *x = inputs.at[0];
    kw_tensor *pooled = kw_mean_dim(scope, kw_scaled_dot_product_attention(scope, x, x, x), KW_INTS(1));
    kw_value list = kw_hold(scope, kw_list_value(KW_VALUES(kw_tensor_value(pooled))));
    return (kw_values){list.list, list.n};
}

Test(jagged, traces_by_flattening_and_then_runs_on_other_lengths) {
    kw_tensor *buffer = random_leaf(KW_INTS(11, WIDTH));
    kw_tensor *traced = kw_nested_from_jagged(s, buffer, integers(packed, BATCH + 1));
    cr_expect_eq(kw_leaves(s, traced).n, 2);
    kw_aot *aot = kw_aot_new(s, (kw_procedure){pooled_attention}, KW_TENSORS(traced), NULL);
    kw_tensor *other = kw_nested_from_jagged(s, buffer, integers((int64_t[]){0, 1, 7, 8, 11}, BATCH + 1));
    kw_values results[] = {kw_aot_run(s, aot, KW_TENSORS(other)), pooled_attention(s, KW_TENSORS(other), NULL)};
    EXPECT_OK();
    EXPECT_TENSOR(results[0].at[0].tensor, results[1].at[0].tensor, 1e-12);
    kw_tensor *grads[2];
    for (int i = 0; i < 2; i++) {
        kw_tensor *loss = kw_sum(s, kw_square(s, results[i].at[0].tensor));
        kw_tensors found =
            kw_gradients(s, KW_TENSORS(loss), KW_TENSORS(buffer), &(kw_backward_options){.retain_graph = true});
        EXPECT_OK();
        grads[i] = found.at[0];
    }
    EXPECT_TENSOR(grads[0], grads[1], 1e-10);
}
