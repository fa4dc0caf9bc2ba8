#include "functions.h"

#include <keyway/autograd.h>

TestSuite(derivatives, .init = start_runtime, .fini = close_scope);

#define OPTIONS(...) (&(kw_func_options){sizeof(kw_func_options), __VA_ARGS__})

/* x . x y, and then x + y. */
static kw_tensors loss_and_sum(kw_scope *s, kw_tensors inputs, void *unused) {
    (void)unused;
    kw_tensor *x = inputs.at[0], *y = inputs.at[1];
    kw_tensor *loss = kw_dot(s, x, kw_mul(s, x, y));
    return kw_outputs(s, KW_TENSORS(loss, kw_add(s, x, y)));
}

static const kw_closure two_outputs = {loss_and_sum};

static kw_tensors at_the_point(kw_closure f) {
    return kw_apply(s, f, KW_TENSORS(VECTOR(1, 2), VECTOR(3, 4)));
}

Test(derivatives, gradients_then_value_then_auxiliaries) {
    kw_tensors got = at_the_point(kw_func_grad(s, two_outputs, OPTIONS(KW_INTS(-1, 0), 1, true)));
    cr_assert_eq(got.n, 4, "%s", kw_error_message(s));
    EXPECT_NUMBERS(got.at[0], 1, 4);
    EXPECT_NUMBERS(got.at[1], 6, 16);
    EXPECT_NUMBERS(got.at[2], 19);
    EXPECT_NUMBERS(got.at[3], 4, 6);
    cr_expect_not(kw_requires_grad(s, got.at[0]));
}

Test(derivatives, jacobians_come_by_output_then_by_input) {
    for (kw_func_kind kind = KW_FUNC_JACREV; kind <= KW_FUNC_JACFWD; kind++) {
        kw_tensors got = at_the_point(kw_func_derivative(s, kind, two_outputs, OPTIONS(KW_INTS(0, 1))));
        cr_assert_eq(got.n, 4, "%s", kw_error_message(s));
        EXPECT_TENSOR(got.at[0], VECTOR(6, 16), 0);
        EXPECT_TENSOR(got.at[1], VECTOR(1, 4), 0);
        EXPECT_TENSOR(got.at[3], kw_eye(s, 2), 0);
    }
}

Test(derivatives, hessian_in_blocks) {
    kw_tensors got = at_the_point(kw_func_hessian(s, two_outputs, OPTIONS(KW_INTS(0, 1), 1, true)));
    cr_assert_eq(got.n, 6, "%s", kw_error_message(s));
    EXPECT_NUMBERS(got.at[0], 6, 0, 0, 8);
    EXPECT_NUMBERS(got.at[1], 2, 0, 0, 4);
    EXPECT_NUMBERS(got.at[3], 0, 0, 0, 0);
    EXPECT_NUMBERS(got.at[4], 19);
    EXPECT_NUMBERS(got.at[5], 4, 6);
}

Test(derivatives, a_pullback_outlives_its_scope_and_runs_many_times) {
    kw_closure pullback;
    kw_scope inner = kw_scope_within(s);
    kw_func_vjp(&inner, two_outputs, KW_TENSORS(VECTOR(1, 2), VECTOR(3, 4)), &pullback);
    kw_object_retain(pullback.owner);
    kw_scope_close(&inner);
    EXPECT_NUMBERS(call_with(pullback, TENSOR(KW_FLOAT32, KW_NO_INTS, 2), NULL), 12, 32);
    EXPECT_NUMBERS(call_with(pullback, NULL, VECTOR(5, 7)), 5, 7);
    EXPECT_NUMBERS(call_with(pullback, NULL, NULL), 0, 0);
    call_with(pullback, VECTOR(1, 1), NULL);
    EXPECT_ERROR(KW_INVALID, "cotangent 0", "float32[2]", "float32[]");
    kw_object_release(pullback.owner);
}

static kw_tensor *tangent(binary *f, kw_tensor *x, kw_tensor *y, kw_tensor *dx, kw_tensor *dy) {
    kw_tensors tangents;
    kw_func_jvp(s, closure_of(f), KW_TENSORS(x, y), KW_TENSORS(dx, dy), &tangents);
    return kw_output(s, tangents, 0);
}

Test(derivatives, a_missing_tangent_spreads_no_nan) {
    EXPECT_NUMBERS(tangent(kw_mul, VECTOR(__builtin_inf()), VECTOR(2), VECTOR(3), NULL), 6);
}

Test(derivatives, a_complex_tangent_is_not_conjugated) {
    kw_tensor *z = TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 2);
    EXPECT_NUMBERS(tangent(kw_mul, z, z, TENSOR(KW_COMPLEX64, KW_INTS(1), 0, 1), NULL), -2, 1);
}

Test(derivatives, jvp_writes_to_its_input_and_not_to_the_tangent) {
    kw_tensor *x = VECTOR(1, 2), *dx = VECTOR(1, 1);
    EXPECT_NUMBERS(tangent(kw_mul_, x, VECTOR(3, 4), dx, VECTOR(10, 10)), 13, 24);
    EXPECT_NUMBERS(x, 3, 8);
    EXPECT_NUMBERS(dx, 1, 1);
}

FUNCTION(times_detached) {
    return kw_dot(s, x, kw_detach(s, x));
}

FUNCTION(times_copy_without_grad) {
    kw_scope without = kw_scope_within(s);
    kw_set_grad_enabled(&without, false);
    kw_tensor *copy = kw_clone(&without, x);
    kw_scope_close_keeping(&without, KW_TENSORS(copy));
    return kw_dot(s, x, copy);
}

Test(derivatives, detach_stops_both_modes_and_no_grad_only_reverse) {
    EXPECT_NUMBERS(call_with(kw_func_jacrev(s, closure_of(times_detached), NULL), VECTOR(3), NULL), 3);
    EXPECT_NUMBERS(call_with(kw_func_jacfwd(s, closure_of(times_detached), NULL), VECTOR(3), NULL), 3);
    EXPECT_NUMBERS(call_with(kw_func_jacrev(s, closure_of(times_copy_without_grad), NULL), VECTOR(3), NULL), 3);
    EXPECT_NUMBERS(call_with(kw_func_jacfwd(s, closure_of(times_copy_without_grad), NULL), VECTOR(3), NULL), 6);
}

Test(derivatives, the_callers_grad_mode_applies_only_outside) {
    kw_closure gradient = kw_func_grad(s, closure_of(kw_dot), NULL);
    kw_tensor *y = kw_set_requires_grad(s, VECTOR(2), true);
    cr_expect(kw_requires_grad(s, call_with(gradient, VECTOR(3), y)));
    kw_set_grad_enabled(s, false);
    cr_expect_not(kw_requires_grad(s, call_with(gradient, VECTOR(3), y)));
    kw_set_inference_mode(s, true);
    EXPECT_NUMBERS(call_with(gradient, VECTOR(3), VECTOR(2)), 2);
}

FUNCTION(accumulate) {
    kw_add_(s, kw_view(s, y, KW_INTS(-1)), x);
    return kw_sum(s, y);
}

Test(derivatives, a_write_to_a_captured_tensor_is_refused) {
    kw_tensor *captured = VECTOR(1, 2);
    for (kw_func_kind kind = KW_FUNC_GRAD; kind <= KW_FUNC_JACFWD; kind++) {
        call_with(kw_func_derivative(s, kind, closure_of(accumulate), NULL), VECTOR(3, 4), captured);
        EXPECT_ERROR(KW_INVALID, "aten::add_", "neither made nor was given");
    }
    EXPECT_NUMBERS(captured, 1, 2);
}

FUNCTION(write_to_new_zeros) {
    kw_tensor *buffer = kw_zeros(s, KW_INTS(3));
    kw_copy_(s, kw_narrow(s, buffer, 0, 1, 2), x);
    return kw_dot(s, buffer, buffer);
}

Test(derivatives, a_tensor_made_inside_can_be_written) {
    for (kw_func_kind kind = KW_FUNC_GRAD; kind <= KW_FUNC_JACFWD; kind++) {
        EXPECT_NUMBERS(call_with(kw_func_derivative(s, kind, closure_of(write_to_new_zeros), NULL), VECTOR(3, 4), NULL),
                       6, 8);
    }
}

static kw_tensors round_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    (void)context;
    return kw_outputs(s, KW_TENSORS(kw_round(s, inputs.at[0])));
}

static kw_tensors pass_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    (void)context;
    return kw_outputs(s, grads);
}

FUNCTION(straight_through) {
    static const kw_function rounding = {sizeof rounding, "rounding", round_forward, pass_backward};
    return kw_square(s, kw_output(s, kw_apply_function(s, &rounding, NULL, KW_TENSORS(x)), 0));
}

Test(derivatives, a_custom_function_is_followed_or_refused) {
    kw_closure f = closure_of(straight_through);
    EXPECT_NUMBERS(call_with(mapped(kw_func_grad(s, f, NULL), 0, 0), VECTOR(1.2, 2.9), NULL), 2, 6);
    call_with(kw_func_jacrev(s, mapped(f, 0, 0), NULL), VECTOR(1.2), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "rounding", "inside vmap", "setup");
    call_with(kw_func_jacfwd(s, f, NULL), VECTOR(1.2), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "rounding", "no jvp");
}

Test(derivatives, bad_requests_are_named) {
    at_the_point(kw_func_grad(s, closure_of(kw_mul), NULL));
    EXPECT_ERROR(KW_INVALID, "one 0-dim output", "float32[2]");
    at_the_point(kw_func_jacrev(s, closure_of(kw_mul), OPTIONS(KW_INTS(2))));
    EXPECT_ERROR(KW_INVALID, "argnums [2]", "2 inputs");
    at_the_point(kw_func_jacrev(s, closure_of(kw_mul), OPTIONS(KW_INTS(1, -1))));
    EXPECT_ERROR(KW_INVALID, "argnums [1, -1]");
    at_the_point(kw_func_jacfwd(s, closure_of(kw_mul), OPTIONS(.n_aux = 1)));
    EXPECT_ERROR(KW_INVALID, "none to differentiate");
    call_with(kw_func_grad(s, closure_of(kw_dot), NULL), kw_arange(s, kw_int(2)), NULL);
    EXPECT_ERROR(KW_INVALID, "input 0", "int64[2]");
    tangent(kw_mul, VECTOR(1, 2), VECTOR(1, 2), NULL, VECTOR(1));
    EXPECT_ERROR(KW_INVALID, "tangent 1", "float32[1]", "float32[2]");
}

#define DIGITS SOURCE_DIR "/tools/examples/digits/"

/* The lengths are those that torch.func gives. */
Test(derivatives, the_per_sample_example) {
    shell_result result =
        shell(BUILD_DIR "/tools/examples/per_sample_gradients " DIGITS "model.pt2 " DIGITS "test.safetensors");
    cr_expect_eq(result.status, 0, "%s", result.output);
    EXPECT_TEXT(result.output, "image 0: 0.1767\n", "image 2: 1.946\n", "image 6: 0.6609\n");
}

FUNCTION(scattered_product) {
    return kw_scatter_reduce(s, kw_ones(s, KW_INTS(2)), 0, TENSOR(KW_INT64, KW_INTS(3), 0, 0, 1), x, "prod");
}

Test(derivatives, a_scattered_product_has_a_tangent) {
    kw_closure jacobian = kw_func_derivative(s, KW_FUNC_JACFWD, closure_of(scattered_product), OPTIONS(KW_INTS(0)));
    EXPECT_NUMBERS(call_with(jacobian, VECTOR(2, 3, 4), VECTOR(0)), 3, 2, 0, 0, 0, 1);
}
