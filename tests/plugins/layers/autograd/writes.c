/* Writes in place and through views, version counters, and inference tensors. */
#include "graphs.h"

#include <keyway/hooks.h>

static void overwrite(kw_call *c) {
    kw_fill_(kw_call_scope(c), kw_arg_tensor(c, 0), kw_int(9));
}

static void define_overwrite(kw_scope *in) {
    kw_define(in, "test::overwrite(Tensor(a!) x) -> ()", NULL);
    kw_register_kernel(in, "test::overwrite", kw_find_key(in, "CPU"), overwrite);
}

static void start(void) {
    start_with_plugin(define_overwrite);
}

TestSuite(writes, .init = start, .fini = close_scope);

static void call_overwrite(kw_tensor *t) {
    kw_invoke(s, kw_find_op(s, "test::overwrite"), KW_VALUES(kw_tensor_value(t)), NULL);
}

Test(writes, any_write_to_the_base_of_a_saved_view_is_reported) {
    for (int way = 0; way < 3; way++) {
        kw_tensor *x = VECTOR(1, 2), *w = LEAF(3, 4);
        kw_tensor *y = kw_sum(s, kw_mul(s, kw_view(s, x, KW_INTS(2)), w));
        if (way == 0) kw_add__scalar(s, x, kw_int(1));
        if (way == 1) kw__foreach_add_(s, KW_TENSORS(VECTOR(0), x), kw_int(1));
        if (way == 2) call_overwrite(x);
        EXPECT_OK();
        kw_backward(s, y);
        EXPECT_ERROR(KW_INVALID, "aten::mul.Tensor", "modified by an inplace operation", "float32[2]");
    }
}

Test(writes, what_backward_does_not_read_may_change) {
    kw_tensor *x = LEAF(1, 2);
    kw_tensor *y = kw_clone(s, x);
    kw_tensor *z = kw_add(s, kw_repeat(s, y, KW_INTS(1)), kw_mul(s, y, VECTOR(3, 4)));
    kw_zero_(s, y);
    EXPECT_NUMBERS(gradient_of(z, x), 4, 5);
}

Test(writes, an_operator_in_place_reads_the_old_values) {
    kw_tensor *x = LEAF(3, 4);
    kw_tensor *y = kw_clone(s, x);
    kw_retain_grad(s, y);
    kw_mul_(s, y, y);
    kw__foreach_mul_(s, KW_TENSORS(y), kw_int(10));
    kw_backward(s, kw_sum(s, y));
    EXPECT_NUMBERS(kw_tensor_grad(s, x), 60, 80);
    EXPECT_NUMBERS(kw_tensor_grad(s, y), 1, 1);
}

Test(writes, a_write_through_one_view_reaches_the_base_and_the_others) {
    kw_tensor *base = kw_zeros(s, KW_INTS(2, 2)), *w = LEAF(2, 3);
    kw_tensor *row = kw_select(s, base, 0, 1);
    kw_copy_(s, kw_select(s, kw_t(s, base), 0, 0), kw_mul(s, w, w));
    cr_expect(kw_requires_grad(s, row));
    EXPECT_NUMBERS(gradient_of(base, w), 4, 6);
    EXPECT_NUMBERS(gradient_of(row, w), 0, 6);
    kw_tensor *loss = kw_sum(s, kw_mul_(s, row, row));
    kw_tensor *slope = kw_gradients(s, KW_TENSORS(loss), KW_TENSORS(w), OPTIONS(.create_graph = true)).at[0];
    EXPECT_NUMBERS(gradient_of(slope, w), 0, 108);
}

Test(writes, views_taken_outside_any_graph_join_one) {
    kw_tensor *base = kw_zeros(s, KW_INTS(2, 2)), *w = LEAF(2, 3);
    kw_tensor *flipped = kw_t_(s, kw_alias(s, base));
    kw_tensor *pair = kw_view_as_complex(s, kw_select(s, base, 0, 1));
    kw_copy_(s, kw_select(s, flipped, 0, 1), w);
    EXPECT_NUMBERS(gradient_of(kw_imag(s, pair), w), 0, 1);
    EXPECT_NUMBERS(gradient_of(kw_mul(s, flipped, VECTOR(5, 7)), w), 5, 7);
}

Test(writes, views_survive_a_change_of_shape_in_place) {
    for (int of_base = 0; of_base < 2; of_base++) {
        kw_tensor *x = LEAF(1, 2, 3, 4);
        kw_tensor *base = kw_clone(s, kw_view(s, x, KW_INTS(2, 2)));
        kw_tensor *top = kw_narrow(s, base, 0, 0, 1);
        kw_t_(s, of_base ? base : top);
        kw_mul__scalar(s, top, kw_int(5));
        EXPECT_NUMBERS(gradient_of(base, x), 5, 5, 1, 1);
        EXPECT_NUMBERS(gradient_of(top, x), 5, 5, 0, 0);
    }
}

Test(writes, as_strided_counts_from_the_storage) {
    kw_tensor *base = kw_detach(s, kw_narrow(s, VECTOR(0, 0, 0, 0), 0, 1, 3)), *w = LEAF(1);
    kw_copy_(s, kw_as_strided_ex(s, base, KW_INTS(1), KW_INTS(1), kw_int(2)), w);
    EXPECT_NUMBERS(gradient_of(kw_mul(s, base, VECTOR(5, 6, 7)), w), 6);
}

Test(writes, leaves_are_written_only_with_gradients_off) {
    kw_tensor *x = LEAF(1, 2);
    kw_zero_(s, x);
    EXPECT_ERROR(KW_INVALID, "is a leaf that requires grad", "in-place");
    kw_zero_(s, kw_select(s, x, 0, 0));
    EXPECT_ERROR(KW_INVALID, "is a view of a leaf");
    kw_resize_(s, x, KW_INTS(3));
    EXPECT_ERROR(KW_INVALID, "cannot resize");
    EXPECT_NUMBERS(x, 1, 2);
    kw_set_grad_enabled(s, false);
    kw_zero_(s, x);
    cr_expect(kw_requires_grad(s, x));
    EXPECT_NUMBERS(x, 0, 0);
}

Test(writes, views_that_cannot_be_replayed_are_refused) {
    kw_tensor *y = kw_clone(s, LEAF(1, 2));
    kw_tensor *part = kw_unbind(s, y).at[0];
    kw_zero_(s, part);
    EXPECT_ERROR(KW_INVALID, "one of several");
    kw_set_grad_enabled(s, false);
    kw_tensor *unrecorded = kw_alias(s, y);
    kw_set_grad_enabled(s, true);
    kw_zero_(s, unrecorded);
    EXPECT_ERROR(KW_INVALID, "created with gradients off");
    kw_zero_(s, y);
    kw_exp(s, part);
    EXPECT_ERROR(KW_INVALID, "its base has since been modified");
}

Test(writes, a_write_with_no_derivative_is_not_forgotten) {
    kw_tensor *y = kw_clone(s, LEAF(1));
    call_overwrite(y);
    kw_backward(s, y);
    EXPECT_ERROR(KW_UNSUPPORTED, "test::overwrite", "not implemented");
}

Test(writes, inference_tensors_stay_out_of_graphs) {
    kw_set_inference_mode(s, true);
    kw_tensor *t = kw_zero_(s, VECTOR(1));
    kw_set_inference_mode(s, false);
    EXPECT_OK();
    kw_tensor *x = LEAF(2);
    EXPECT_NUMBERS(gradient_of(kw_add(s, x, t), x), 1);
    kw_mul(s, x, t);
    EXPECT_ERROR(KW_INVALID, "cannot be saved for backward");
    kw_zero_(s, t);
    EXPECT_ERROR(KW_INVALID, "not allowed outside inference mode");
    kw_set_requires_grad(s, t, true);
    EXPECT_ERROR(KW_INVALID, "inference tensor");
}

static void note_end(kw_object *object) {
    **(bool **)(object + 1) = true;
}

static kw_tensor *keep_grad(kw_scope *scope, kw_tensor *grad, kw_object *state) {
    (void)scope, (void)state;
    return grad;
}

static void pass_on(kw_call *c) {
    kw_hook_forward(c);
}

/* Under a mode, sin saves y itself, which the write then makes depend on sin. */
Test(writes, under_a_mode_leave_no_cycle) {
    static const kw_type type = {"Witness", note_end};
    static const kw_mode mode = {sizeof mode, "Passing", .dispatch = pass_on};
    for (int through_view = 0; through_view < 2; through_view++) {
        bool has_ended = false;
        kw_scope *outer = s, inner = kw_scope_within(outer);
        s = &inner;
        kw_push_mode(s, &mode, NULL);
        kw_tensor *y = scale(LEAF(1, 2), 2), *z = kw_sin(s, through_view ? kw_view(s, y, KW_INTS(2)) : y);
        kw_object *witness = kw_object_new(s, &type, sizeof *witness + sizeof(bool *));
        *(bool **)(witness + 1) = &has_ended;
        kw_add_grad_hook(s, z, keep_grad, witness);
        kw_add_(s, y, z);
        kw_backward(s, kw_sum(s, z));
        EXPECT_ERROR(KW_INVALID, "float32[2]", "modified by an inplace operation");
        kw_add_(s, y, kw_mul(s, z, y));
        kw_scope_close(&inner);
        s = outer;
        cr_expect(has_ended);
    }
}

Test(writes, to_running_statistics_and_by_storage_copy_are_counted) {
    kw_tensor *mean = VECTOR(0), *variance = VECTOR(1), *x = TENSOR(KW_FLOAT32, KW_INTS(2, 1), 1, 3);
    for (int training = 0; training < 2; training++) {
        kw_batch_norm(s, x, NULL, NULL, mean, variance, training, 0.1, 1e-5, false);
        cr_expect_eq(mean->storage->version > 0 && variance->storage->version > 0, training);
    }
    kw_storage_copy(s, x->storage, 0, mean->storage, 0, sizeof(float));
    cr_expect_eq(x->storage->version, 1);
}
