/* Custom functions, operators of a user's own, and backends that know nothing of autograd. */
#include "graphs.h"

#include <keyway/private/transforms.h>
#include <string.h>

static void cube(kw_call *c) {
    kw_return(c, kw_pow_tensor_scalar(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(3)));
}

static void same(kw_call *c) {
    kw_return(c, kw_arg_tensor(c, 0));
}

static int n_linear_calls;

static void own_linear(kw_call *c) {
    kw_scope *in = kw_call_scope(c);
    n_linear_calls++;
    kw_return(c, kw_mv(in, kw_arg_tensor(c, 1), kw_arg_tensor(c, 0)));
}

static int32_t one_device(kw_scope *in) {
    (void)in;
    return 1;
}

static void *allocate(kw_scope *in, int32_t index, size_t bytes) {
    (void)in, (void)index;
    return malloc(bytes);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void copy(kw_scope *in, kw_place to, kw_place from, size_t bytes) {
    (void)in;
    memmove((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

static void define_extensions(kw_scope *in) {
    kw_key device = kw_add_backend(in, &(kw_backend){sizeof(kw_backend), "dev", .count = one_device,
                                                     .allocate = allocate, .free = release, .copy = copy});
    kw_register_kernel(in, "aten::linear", device, own_linear);
    kw_define(in, "test::cube(Tensor x) -> Tensor", NULL);
    kw_register_kernel(in, "test::cube", device, cube);
    kw_register_kernel(in, "test::cube", kw_find_key(in, "CPU"), cube);
    kw_define(in, "test::same(Tensor x) -> Tensor", NULL);
    kw_register_kernel(in, "test::same", kw_find_key(in, "CPU"), same);
}

static void start(void) {
    start_with_plugin(define_extensions);
}

TestSuite(extending, .init = start, .fini = close_scope);

static kw_tensor *call(const char *name, kw_tensor *x) {
    kw_values results = kw_invoke(s, kw_find_op(s, name), KW_VALUES(kw_tensor_value(x)), NULL);
    EXPECT_OK();
    return results.at[0].tensor;
}

static kw_tensor *on_device(kw_tensor *t) {
    return kw_to_device(s, t, kw_parse_device(s, "dev"), t->dtype);
}

Test(extending, a_backend_with_forward_kernels_alone_trains) {
    kw_tensor *x = kw_set_requires_grad(s, on_device(VECTOR(1, 2)), true);
    kw_backward(s, kw_sum(s, kw_mul(s, x, x)));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 2, 4);
    kw_tensor *y = call("test::cube", x);
    EXPECT_NUMBERS(y, 1, 8);
    kw_backward(s, kw_sum(s, y));
    EXPECT_ERROR(KW_UNSUPPORTED, "the derivative for test::cube is not implemented");
}

Test(extending, a_backend_kernel_for_a_composite_keeps_the_history) {
    kw_tensor *weight = on_device(TENSOR(KW_FLOAT32, KW_INTS(1, 2), 3, 4)), *x = LEAF(1, 2);
    EXPECT_NUMBERS(kw_linear(s, on_device(VECTOR(1, 2)), weight), 11);
    cr_expect_eq(n_linear_calls, 1);
    kw_tensor *y = kw_linear(s, on_device(x), weight);
    EXPECT_NUMBERS(y, 11);
    EXPECT_NUMBERS(gradient_of(y, x), 3, 4);
    cr_expect(kw_same_device(gradient_of(y, x)->device, x->device));
}

static void cube_formula(kw_scope *in, const kw_backward_call *b) {
    kw_tensor *slope = kw_mul_scalar(in, kw_square(in, b->args[0].tensor), kw_int(3));
    b->inputs[0]->grad = kw_mul(in, b->grad, slope);
}

Test(extending, a_derivative_may_come_after_the_first_call) {
    static const kw_derivative derivative = {sizeof derivative, cube_formula, .reads = "x"};
    kw_tensor *x = LEAF(2);
    call("test::cube", x);
    kw_register_derivative(s, "test::cube", &derivative);
    EXPECT_NUMBERS(gradient_of(call("test::cube", x), x), 12);
    kw_value plain = kw_tensor_value(VECTOR(1));
    kw_tensors found = kw_call_vjp(s, kw_find_op(s, "test::cube"), &plain, KW_TENSORS(VECTOR(1)), KW_TENSORS(VECTOR(5)),
                                   (bool[]){true});
    EXPECT_NUMBERS(found.at[0], 15);
}

Test(extending, a_decomposition_serves_as_a_derivative) {
    kw_register_rules(s, "test::cube", &(kw_rules){sizeof(kw_rules), .decomposition = cube});
    kw_tensor *x = LEAF(2);
    kw_tensor *y = call("test::cube", x);
    cr_expect_str_eq(kw_grad_fn_name(s, y), "test::cube");
    kw_tensor *slope = kw_gradients(s, KW_TENSORS(y), KW_TENSORS(x), OPTIONS(.create_graph = true)).at[0];
    EXPECT_NUMBERS(slope, 12);
    EXPECT_NUMBERS(gradient_of(scale(slope, 2), x), 24);
}

Test(extending, a_kernel_that_returns_its_argument_leaves_it_a_leaf) {
    kw_tensor *x = LEAF(2);
    cr_expect_str_eq(kw_grad_fn_name(s, call("test::same", x)), "test::same");
    cr_expect_null(kw_grad_fn_name(s, x));
}

static kw_tensors held(kw_scope *in, kw_tensors list) {
    return (kw_tensors){kw_hold(in, kw_tensors_value(list)).tensors, list.n};
}

/* Gives exp(x), twice x and the floor of x. */
static kw_tensors three_forward(kw_scope *in, kw_function_context *context, kw_tensors inputs) {
    kw_tensor *x = inputs.at[0];
    kw_tensor *power = kw_exp(in, x), *twice = kw_add(in, x, x), *whole = kw_floor(in, x);
    context->saved = held(in, KW_TENSORS(power));
    context->non_differentiable = held(in, KW_TENSORS(whole));
    return held(in, KW_TENSORS(power, twice, whole));
}

static kw_tensors three_backward(kw_scope *in, kw_function_context *context, kw_tensors grads) {
    return held(in, KW_TENSORS(kw_add_ex(in, kw_mul(in, grads.at[0], context->saved.at[0]), grads.at[1], kw_int(2))));
}

Test(extending, a_function_saves_its_output_and_gets_zeros_for_the_unused) {
    static const kw_function three = {sizeof three, "three", three_forward, three_backward};
    kw_tensor *x = LEAF(0);
    kw_tensors y = kw_apply_function(s, &three, NULL, KW_TENSORS(x));
    cr_expect_str_eq(kw_grad_fn_name(s, y.at[1]), "three");
    cr_expect_not(kw_requires_grad(s, y.at[2]));
    EXPECT_NUMBERS(gradient_of(y.at[1], x), 2);
    kw_tensor *slope = kw_gradients(s, KW_TENSORS(y.at[0]), KW_TENSORS(x), OPTIONS(.create_graph = true)).at[0];
    EXPECT_NUMBERS(gradient_of(slope, x), 1);
    kw_backward(s, kw_apply_function(s, &three, NULL, KW_TENSORS(x, x)).at[0]);
    EXPECT_ERROR(KW_INVALID, "three", "1 gradients for 2 inputs");
}

static kw_tensors pass_forward(kw_scope *in, kw_function_context *context, kw_tensors inputs) {
    (void)in, (void)context;
    return inputs;
}

static kw_tensors negate_forward(kw_scope *in, kw_function_context *context, kw_tensors inputs) {
    kw_neg_(in, inputs.at[0]);
    return context->dirty = inputs;
}

static kw_tensors negate_backward(kw_scope *in, kw_function_context *context, kw_tensors grads) {
    (void)context;
    return held(in, KW_TENSORS(kw_neg(in, grads.at[0])));
}

Test(extending, a_function_may_return_or_write_its_input) {
    static const kw_function reverse = {sizeof reverse, "reverse", pass_forward, negate_backward};
    static const kw_function negate = {sizeof negate, "negate", negate_forward, negate_backward};
    kw_tensor *x = LEAF(1, 2);
    kw_tensor *y = kw_clone(s, x);
    kw_tensor *reversed = kw_apply_function(s, &reverse, NULL, KW_TENSORS(y)).at[0];
    EXPECT_NUMBERS(gradient_of(reversed, x), -1, -1);
    EXPECT_NUMBERS(gradient_of(y, x), 1, 1);
    kw_zero_(s, reversed);
    EXPECT_ERROR(KW_INVALID, "custom function");
    kw_apply_function(s, &negate, NULL, KW_TENSORS(kw_select(s, y, 0, 1)));
    EXPECT_NUMBERS(gradient_of(y, x), 1, -1);
}
