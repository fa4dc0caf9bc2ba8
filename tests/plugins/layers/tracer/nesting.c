/* Functionalization, tracing and the function transforms inside one another. */
#include "procedures.h"

#include <keyway/fake.h>
#include <keyway/func.h>
#include <keyway/two.h>

TestSuite(nested_layers, .init = start_runtime, .fini = close_scope);

#define AROUND(wrapper, inner) ((kw_procedure){wrapper, (void *)&(inner)})

static kw_values functionalized(kw_scope *s, kw_tensors inputs, void *f) {
    return kw_functionalize(s, *(const kw_procedure *)f, inputs, KW_REPLAY_VIEWS);
}

static kw_values traced(kw_scope *s, kw_tensors inputs, void *f) {
    return kw_call_graph(s, inputs, kw_make_fx(s, *(const kw_procedure *)f, inputs, NULL));
}

static kw_values compiled(kw_scope *s, kw_tensors inputs, void *f) {
    return kw_aot_run(s, kw_aot_new(s, *(const kw_procedure *)f, inputs, NULL), inputs);
}

static kw_tensors as_closure(kw_scope *s, kw_tensors inputs, void *data) {
    const kw_procedure *f = data;
    return kw_outputs(s, KW_TENSORS(only(f->call(s, inputs, f->data))));
}

static kw_tensor *square(void) {
    return TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
}

PROCEDURE(multiply_in_place) {
    return GIVE(kw_mul_(s, x[0], x[1]));
}

Test(nested_layers, a_trace_that_would_miss_its_inputs_is_refused) {
    kw_procedure tracing = AROUND(traced, multiply_in_place);
    kw_functionalize(s, tracing, KW_TENSORS(square(), square()), KW_REPLAY_VIEWS);
    EXPECT_ERROR(KW_UNSUPPORTED, "inside functionalization", "start it outside");
    kw_apply(s, kw_func_vmap(s, (kw_closure){as_closure, &tracing}, NULL), KW_TENSORS(square(), square()));
    EXPECT_ERROR(KW_UNSUPPORTED, "belong to vmap", "outside");
}

Test(nested_layers, a_functionalized_write_to_an_input_is_differentiated) {
    kw_tensor *x = leaf(VECTOR(2, 3)), *y = leaf(VECTOR(5, 7));
    kw_tensors inputs = KW_TENSORS(kw_clone(s, x), y);
    kw_backward(s, kw_sum(s, only(kw_functionalize(s, multiply_in_place, inputs, KW_REPLAY_VIEWS))));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 5, 7);
    EXPECT_NUMBERS(kw_tensor_grad(s, y), 2, 3);
}

Test(nested_layers, a_custom_function_cannot_lose_a_history_to_functionalization) {
    kw_tensors inputs = KW_TENSORS(VECTOR(2), leaf(VECTOR(5)));
    kw_functionalize(s, AROUND(compiled, multiply_in_place), inputs, KW_REPLAY_VIEWS);
    EXPECT_ERROR(KW_UNSUPPORTED, "history outside functionalization", "custom function");
}

Test(nested_layers, a_fake_trace_may_write_to_what_is_no_leaf_and_leaves_its_history) {
    const kw_trace_options options = {sizeof options, .fake = true};
    kw_tensor *x = leaf(VECTOR(2));
    kw_tensors inputs = KW_TENSORS(kw_clone(s, x), VECTOR(5));
    EXPECT_NUMBERS(only(kw_call_graph(s, inputs, kw_make_fx(s, multiply_in_place, inputs, &options))), 10);
    kw_tensor *fake = kw_clone(s, kw_to_fake(s, kw_fake_mode_new(s), x, KW_NO_DEVICE));
    kw_make_fx(s, multiply_in_place, KW_TENSORS(fake, VECTOR(5)), &options);
    EXPECT_TEXT(kw_grad_fn_name(s, fake), "clone");
    kw_make_fx(s, multiply_in_place, KW_TENSORS(x, VECTOR(5)), &options);
    EXPECT_ERROR(KW_INVALID, "leaf");
}

/* The product is transposed like its factor, so reshape copies it and the write does not reach the copy. */
PROCEDURE(reshape_then_write) {
    kw_tensor *y = kw_mul(s, kw_t(s, x[0]), kw_scalar(s, 10));
    kw_tensor *flat = kw_reshape(s, y, KW_INTS(4));
    kw_zero_(s, kw_select(s, y, 0, 0));
    return GIVE(kw_add(s, flat, kw_flatten(s, y)));
}

PROCEDURE(scatter_into_a_transpose) {
    return GIVE(kw_as_strided_scatter(s, kw_t(s, x[0]), kw_zeros(s, KW_INTS(2)), KW_INTS(2), KW_INTS(1)));
}

Test(nested_layers, copies_of_views_leave_strides_as_they_would_be) {
    EXPECT_NUMBERS(only(kw_functionalize(s, reshape_then_write, KW_TENSORS(square()), KW_COPY_VIEWS)), 10, 30, 40, 80);
    EXPECT_NUMBERS(only(kw_functionalize(s, scatter_into_a_transpose, KW_TENSORS(square()), KW_COPY_VIEWS)), 0, 3, 0,
                   4);
}

PROCEDURE(times_a_range) {
    return GIVE(kw_mul(s, x[0], kw_arange(s, kw_int(2))));
}

Test(nested_layers, a_factory_in_functionalization_in_jvp) {
    kw_tensors tangents;
    kw_closure f = {as_closure, &AROUND(functionalized, times_a_range)};
    kw_func_jvp(s, f, KW_TENSORS(VECTOR(2, 3)), KW_TENSORS(VECTOR(5, 7)), &tangents);
    EXPECT_NUMBERS(kw_output(s, tangents, 0), 0, 7);
}

static kw_tensors times_captured(kw_scope *s, kw_tensors x, void *weight) {
    return kw_outputs(s, KW_TENSORS(kw_sum(s, kw_mul(s, x.at[0], kw_neg(s, weight)))));
}

Test(nested_layers, grad_computes_with_a_captured_subclass) {
    kw_closure f = {times_captured, kw_two_tensor(s, VECTOR(5, 7), VECTOR(5, 7))};
    kw_tensors gradients = kw_apply(s, kw_func_grad(s, f, NULL), KW_TENSORS(VECTOR(2, 3)));
    EXPECT_NUMBERS(kw_two_agreed(s, kw_output(s, gradients, 0)), -5, -7);
}

PROCEDURE(negate_a_pair) {
    return GIVE(kw_two_agreed(s, kw_neg(s, kw_two_tensor(s, x[0], x[0]))));
}

Test(nested_layers, a_subclass_of_traced_subclasses_is_no_constant) {
    kw_jit_trace(s, negate_a_pair, KW_TENSORS(kw_two_tensor(s, VECTOR(1), VECTOR(1))), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "made of traced tensors");
}

static kw_tensors conjugate_parts(kw_scope *s, kw_tensors x, void *unused) {
    (void)unused;
    return kw_outputs(s, KW_TENSORS(kw_view_as_real_copy(s, kw_conj(s, x.at[0]))));
}

Test(nested_layers, a_copy_of_a_view_resolves_lazy_bits_under_vmap) {
    kw_tensors z = KW_TENSORS(TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2));
    EXPECT_NUMBERS(kw_output(s, kw_apply(s, kw_func_vmap(s, (kw_closure){conjugate_parts}, NULL), z), 0), 1, -2);
}
