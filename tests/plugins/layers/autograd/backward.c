/* The engine: backward and grad, their options, hooks, and the life of a graph. */
#include "graphs.h"

#include <math.h>

#include <malloc.h>

TestSuite(backward, .init = start_runtime, .fini = close_scope);

Test(backward, gradients_accumulate_and_share_no_memory) {
    kw_tensor *a = LEAF(1, 2), *b = LEAF(3, 4), *seed = VECTOR(1, 10);
    for (int i = 0; i < 2; i++) {
        kw_backward_ex(s, KW_TENSORS(kw_add(s, a, b)), (kw_tensors){0}, OPTIONS(KW_TENSORS(seed)));
    }
    EXPECT_NUMBERS(kw_tensor_grad(s, a), 2, 20);
    EXPECT_NUMBERS(kw_tensor_grad(s, b), 2, 20);
    EXPECT_NUMBERS(seed, 1, 10);
    kw_set_tensor_grad(s, a, NULL);
    cr_expect_null(kw_tensor_grad(s, a));
    kw_set_tensor_grad(s, a, VECTOR(1));
    EXPECT_ERROR(KW_INVALID, "float32[1]", "float32[2]");
}

Test(backward, named_inputs_alone_get_a_grad) {
    kw_tensor *a = LEAF(2), *b = LEAF(3);
    kw_tensor *middle = kw_mul(s, a, b);
    kw_backward_ex(s, KW_TENSORS(scale(middle, 5)), KW_TENSORS(a, middle, a), NULL);
    EXPECT_NUMBERS(kw_tensor_grad(s, a), 15);
    EXPECT_NUMBERS(kw_tensor_grad(s, middle), 5);
    cr_expect_null(kw_tensor_grad(s, b));
}

Test(backward, a_graph_runs_twice_only_if_retained) {
    kw_tensor *x = LEAF(3);
    kw_tensor *y = kw_mul(s, x, x);
    kw_backward_ex(s, KW_TENSORS(y), (kw_tensors){0}, OPTIONS(.retain_graph = true));
    kw_backward(s, y);
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 12);
    kw_backward(s, y);
    EXPECT_ERROR(KW_INVALID, "aten::mul.Tensor", "second time", "retain_graph");
}

Test(backward, orders_go_as_high_as_asked) {
    kw_tensor *x = LEAF(2);
    kw_tensor *y = kw_pow_tensor_scalar(s, x, kw_int(4));
    for (int i = 0; i < 3; i++) y = kw_gradients(s, KW_TENSORS(y), KW_TENSORS(x), OPTIONS(.create_graph = true)).at[0];
    EXPECT_NUMBERS(y, 48);
    cr_expect_null(kw_tensor_grad(s, x));
}

Test(backward, bad_requests_are_refused) {
    kw_tensor *x = LEAF(1, 2), *unused = LEAF(1);
    kw_tensor *y = scale(x, 2);
    kw_backward(s, y);
    EXPECT_ERROR(KW_INVALID, "float32[2]", "scalar outputs");
    kw_backward(s, VECTOR(1));
    EXPECT_ERROR(KW_INVALID, "output 0", "does not require grad");
    kw_gradients(s, KW_TENSORS(y), KW_TENSORS(x), OPTIONS(KW_TENSORS(VECTOR(1, 2, 3))));
    EXPECT_ERROR(KW_INVALID, "float32[2]", "float32[3]");
    kw_gradients(s, KW_TENSORS(kw_sum(s, y)), KW_TENSORS(x, unused), NULL);
    EXPECT_ERROR(KW_INVALID, "input 1", "allow_unused");
    cr_expect_null(
        kw_gradients(s, KW_TENSORS(kw_sum(s, y)), KW_TENSORS(x, unused), OPTIONS(.allow_unused = true)).at[1]);
    kw_set_requires_grad(s, kw_arange(s, kw_int(2)), true);
    EXPECT_ERROR(KW_INVALID, "int64[2]");
    kw_set_requires_grad(s, y, false);
    EXPECT_ERROR(KW_INVALID, "leaf", "aten::mul.Scalar");
    kw_add_out(s, x, x, VECTOR(0, 0));
    EXPECT_ERROR(KW_INVALID, "out=");
}

Test(backward, guards_stop_recording) {
    kw_tensor *x = LEAF(1);
    cr_expect_str_eq(kw_grad_fn_name(s, kw_exp(s, x)), "aten::exp");
    cr_expect_null(kw_grad_fn_name(s, x));
    cr_expect_not(kw_requires_grad(s, kw_detach(s, x)));
    for (int guard = 0; guard < 3; guard++) {
        kw_scope inner = kw_scope_within(s);
        if (guard == 0) kw_set_grad_enabled(&inner, false);
        if (guard == 1) kw_set_inference_mode(&inner, true);
        if (guard == 2) kw_below_autograd(&inner);
        cr_expect_not(kw_requires_grad(&inner, kw_exp(&inner, x)), "guard %d", guard);
        kw_scope_close(&inner);
    }
}

static kw_tensor *doubled(kw_scope *in, kw_tensor *grad, kw_object *state) {
    (void)state;
    return kw_add(in, grad, grad);
}

static kw_tensor *plus_one(kw_scope *in, kw_tensor *grad, kw_object *state) {
    (void)state;
    return kw_add_scalar(in, grad, kw_int(1));
}

Test(backward, hooks_run_in_order_on_the_whole_gradient) {
    kw_tensor *x = LEAF(1);
    kw_tensor *y = scale(x, 10);
    kw_retain_grad(s, y);
    kw_object *first = kw_add_grad_hook(s, y, plus_one, NULL);
    kw_add_grad_hook(s, y, doubled, NULL);
    kw_backward_ex(s, KW_TENSORS(kw_add(s, y, y)), (kw_tensors){0}, OPTIONS(.retain_graph = true));
    EXPECT_NUMBERS(kw_tensor_grad(s, y), 6);
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 60);
    kw_remove_grad_hook(s, first);
    EXPECT_NUMBERS(gradient_of(y, x), 20);
}

static int n_witnesses;

static void lose_witness(kw_object *object) {
    (void)object;
    n_witnesses--;
}

/* Counts `t` in n_witnesses for as long as its storage lives. */
static kw_tensor *witnessed(kw_scope *in, kw_tensor *t) {
    static const kw_type type = {"Witness", lose_witness};
    kw_storage_set_slot(in, t->storage, kw_find_slot(in, "witness"), kw_object_new(in, &type, sizeof(kw_object)));
    n_witnesses++;
    return t;
}

static kw_tensor *expect_one_witness(kw_scope *in, kw_tensor *grad, kw_object *state) {
    (void)in, (void)state;
    cr_expect_eq(n_witnesses, 1);
    return grad;
}

Test(backward, saved_tensors_go_as_backward_passes_them) {
    kw_tensor *x = LEAF(0);
    kw_scope inner = kw_scope_within(s);
    kw_tensor *early = witnessed(&inner, kw_exp(&inner, x));
    kw_add_grad_hook(&inner, early, expect_one_witness, NULL);
    kw_tensor *loss = kw_sum(&inner, witnessed(&inner, kw_exp(&inner, early)));
    kw_scope_close_keeping(&inner, KW_TENSORS(loss));
    cr_expect_eq(n_witnesses, 2);
    kw_backward(s, loss);
    cr_expect_eq(n_witnesses, 0);
}

Test(backward, a_graph_that_is_never_run_has_no_cycles) {
    kw_tensor *y = witnessed(s, kw_exp(s, LEAF(1, 2)));
    kw_add_(s, y, kw_sin(s, y));
    kw_relu_(s, kw_select(s, y, 0, 1));
    kw_scope_reset(s);
    cr_expect_eq(n_witnesses, 0);
}

static kw_tensor *long_chain(kw_tensor *x, bool of_views) {
    kw_scope turn = kw_scope_within(s);
    kw_tensor *one = kw_retain(kw_ones_like(&turn, x));
    for (int i = 0; i < 1000000; i++) {
        x = of_views ? kw_alias(&turn, x) : kw_mul(&turn, x, one);
        kw_scope_reset_keeping(&turn, KW_TENSORS(x));
    }
    kw_release(one);
    kw_scope_close_keeping(&turn, KW_TENSORS(x));
    return x;
}

Test(backward, a_million_nodes_neither_overflow_the_stack_nor_leak) {
    size_t before = mallinfo2().uordblks;
    kw_tensor *x = LEAF(3);
    kw_backward(s, long_chain(x, false));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 1);
    kw_scope_reset(s);
    witnessed(s, long_chain(LEAF(3), true));
    kw_scope_reset(s);
    cr_expect_eq(n_witnesses, 0);
    cr_expect_lt(mallinfo2().uordblks, before + 1000000, "a byte or more is left for each node");
}

Test(backward, a_zero_outweighs_a_product_that_overflows) {
    for (int first_zero = 0; first_zero <= 40; first_zero += 20) {
        kw_tensor *x = kw_full(s, KW_INTS(42), kw_float(10));
        kw_zero_(s, kw_narrow(s, x, 0, first_zero, 2));
        kw_set_requires_grad(s, x, true);
        EXPECT_TENSOR(gradient_of(kw_prod(s, x), x), kw_zeros(s, KW_INTS(42)), 0);
        kw_tensor *running = gradient_of(kw_cumprod(s, x, 0), x);
        EXPECT_TENSOR(kw_narrow(s, running, 0, first_zero + 1, 41 - first_zero), kw_zeros(s, KW_INTS(41 - first_zero)),
                      0);
        if (first_zero == 0) EXPECT_NUMBERS(kw_select(s, running, 0, 0), 1);
        cr_expect_not(kw_item(s, kw_any(s, kw_isnan(s, running))).i);
    }
    kw_tensor *x = LEAF(0, INFINITY, 2);
    EXPECT_NUMBERS(gradient_of(kw_prod(s, x), x), INFINITY, 0, NAN);
}
