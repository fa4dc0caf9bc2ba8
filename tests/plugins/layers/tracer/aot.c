#include "procedures.h"

#include <keyway/formats.h>
#include <keyway/two.h>

TestSuite(aot, .init = start_runtime, .fini = close_scope);

/* [a0 b0, 3 a1 b1] */
PROCEDURE(product) {
    kw_tensor *y = kw_mul(s, x[0], x[1]);
    kw_mul_(s, kw_select(s, y, 0, 1), kw_scalar(s, 3));
    return GIVE(y);
}

Test(aot, the_pair_has_no_writes_and_serves_other_values) {
    kw_aot *pair = kw_aot_new(s, product, KW_TENSORS(leaf(VECTOR(0, 0)), VECTOR(0, 0)), NULL);
    EXPECT_OK();
    cr_expect_str_empty(operators(pair->forward, false));
    cr_expect_str_empty(operators(pair->backward, false));
    cr_expect_eq(pair->n_saved, 1);
    kw_tensor *a = leaf(VECTOR(1, 2));
    kw_tensor *y = only(kw_aot_run(s, pair, KW_TENSORS(a, VECTOR(5, 7))));
    EXPECT_NUMBERS(y, 5, 42);
    kw_backward(s, kw_sum(s, y));
    EXPECT_NUMBERS(kw_tensor_grad(s, a), 5, 21);
}

Test(aot, what_the_graphs_would_get_wrong_is_refused) {
    kw_tensor *a = leaf(VECTOR(1, 2));
    kw_aot *pair = kw_aot_new(s, product, KW_TENSORS(a, VECTOR(0, 0)), NULL);
    kw_aot_run(s, pair, KW_TENSORS(a, VECTOR(1, 2, 3)));
    EXPECT_ERROR(KW_INVALID, "input 1", "float32[3]", "float32[2]");
    kw_aot_run(s, pair, KW_TENSORS(a, leaf(VECTOR(1, 2))));
    EXPECT_ERROR(KW_INVALID, "input 1", "requires a gradient");
    kw_tensor *loss = kw_sum(s, only(kw_aot_run(s, pair, KW_TENSORS(a, VECTOR(1, 2)))));
    kw_gradients(s, KW_TENSORS(loss), KW_TENSORS(a),
                 &(kw_backward_options){sizeof(kw_backward_options), .create_graph = true});
    EXPECT_ERROR(KW_UNSUPPORTED, "create_graph");
}

PROCEDURE(scale_and_count) {
    kw_add_(s, x[1], kw_scalar(s, 1));
    kw_mul_(s, x[0], kw_scalar(s, 3));
    return GIVE(kw_mul(s, x[0], x[0]));
}

Test(aot, written_inputs_get_their_values_and_their_history) {
    kw_tensor *a = leaf(VECTOR(2)), *count = VECTOR(0);
    kw_tensor *b = kw_clone(s, a);
    kw_tensors inputs = KW_TENSORS(b, count);
    kw_aot *pair = kw_aot_new(s, scale_and_count, inputs, NULL);
    kw_tensor *y = only(kw_aot_run(s, pair, inputs));
    EXPECT_NUMBERS(b, 6);
    EXPECT_NUMBERS(count, 1);
    kw_backward(s, kw_add(s, y, b));
    EXPECT_NUMBERS(kw_tensor_grad(s, a), 39);
    kw_aot_run(s, pair, KW_TENSORS(count, count));
    EXPECT_ERROR(KW_INVALID, "share a storage");
}

Test(aot, a_subclass_is_flattened) {
    kw_tensor *a = leaf(kw_two_tensor(s, VECTOR(1, 2), VECTOR(3, 4)));
    kw_tensors inputs = KW_TENSORS(a, kw_two_tensor(s, VECTOR(5, 7), VECTOR(1, 1)));
    kw_aot *pair = kw_aot_new(s, product, inputs, NULL);
    EXPECT_OK();
    cr_expect_eq(kw_graph_inputs(pair->forward).n, 4);
    kw_tensor *y = only(kw_aot_run(s, pair, inputs));
    kw_backward(s, kw_sum(s, y));
    EXPECT_OK();
    EXPECT_NUMBERS(kw_leaves(s, y).at[1], 3, 12);
    kw_tensors halves = kw_leaves(s, kw_tensor_grad(s, a));
    EXPECT_NUMBERS(halves.at[0], 5, 21);
    EXPECT_NUMBERS(halves.at[1], 1, 3);
}

Test(aot, a_model_gets_its_eager_gradients) {
    const kw_model *model = kw_model_load(s, SOURCE_DIR "/tools/examples/digits/model.pt2", KW_NO_DEVICE);
    EXPECT_OK();
    kw_tensor *inputs[5] = {[4] = kw_to(s, kw_randint(s, 16, KW_INTS(3, 8, 8)), KW_UINT8)};
    for (int i = 0; i < 4; i++) inputs[i] = leaf(model->parameters.at[i].tensor);
    kw_tensors all = {inputs, 5}, parameters = {inputs, 4};
    kw_procedure f = {kw_call_graph, (void *)model->graph};
    const kw_values runs[] = {f.call(s, all, f.data), kw_aot_run(s, kw_aot_new(s, f, all, NULL), all)};
    kw_tensors gradients[2];
    for (int i = 0; i < 2; i++) {
        EXPECT_OK();
        kw_tensor *loss = kw_sum(s, kw_sin(s, runs[i].at[0].tensor));
        gradients[i] = kw_gradients(s, KW_TENSORS(loss), parameters, NULL);
    }
    EXPECT_OK();
    for (int i = 0; i < 4; i++) EXPECT_TENSOR(gradients[1].at[i], gradients[0].at[i], 1e-5);
}
