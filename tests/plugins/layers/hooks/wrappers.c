/* Wrapper subclasses: aliasing, lazy bits, nesting and gradients. */
#include "fixture.h"

#include <keyway/fake.h>
#include <keyway/func.h>
#include <keyway/kit.h>
#include <keyway/shapes.h>

TestSuite(wrappers, .init = start_with_priority, .fini = close_scope);

static kw_tensor *matrix(void) {
    return TENSOR(KW_FLOAT32, KW_INTS(2, 3), 1, 2, 3, 4, 5, 6);
}

/* As a Python subclass does it: a shell of its own for every result, written or not. */
static void dispatch_shell(kw_call *c);
static const kw_subclass shell_class = {sizeof(kw_subclass), "shell", .dispatch = dispatch_shell};

static kw_tensor *in_shell(kw_scope *scope, kw_tensor *t, void *unused) {
    (void)unused;
    kw_shell shell = {sizeof shell, t->device.key, t->device, t->dtype, t->layout, kw_sizes(t), t->strides, t->offset};
    return kw_set_subclass(scope, kw_tensor_shell(scope, &shell), (kw_parts){&shell_class, KW_TENSORS(t)});
}

static void dispatch_shell(kw_call *c) {
    kw_values results = kw_hook_call_inner(c, 0);
    for (int i = 0; i < results.n; i++) kw_return_value(c, kw_map_tensors(&c->scope, results.at[i], in_shell, NULL));
}

static kw_tensor *shelled(kw_tensor *t) {
    return in_shell(s, t, NULL);
}

static kw_tensor *(*const both_kinds[])(kw_tensor *) = {wrapped, shelled};

Test(wrappers, a_view_made_in_inference_mode_is_like_its_base) {
    for (int i = 0; i < KW_COUNT(both_kinds); i++) {
        kw_tensor *base = both_kinds[i](matrix());
        kw_scope inference = kw_scope_within(s);
        kw_set_inference_mode(&inference, true);
        kw_tensor *view = kw_t(&inference, base);
        cr_expect(view->storage == base->storage && kw_same_ints(kw_sizes(view), KW_INTS(3, 2)));
        cr_expect(!(view->flags & KW_IS_INFERENCE) && view->keys == base->keys, "%s", kw_keyset_text(s, view->keys));
        cr_expect(kw_neg(&inference, base)->flags & KW_IS_INFERENCE);
        kw_scope_close(&inference);
    }
}

Test(wrappers, views_alias_and_other_results_do_not) {
    for (int i = 0; i < KW_COUNT(both_kinds); i++) {
        kw_tensor *base = both_kinds[i](matrix());
        kw_tensors rows = kw_unbind(s, base);
        cr_assert_eq(rows.n, 2);
        cr_expect(rows.at[1]->storage == base->storage && rows.at[1]->offset == 3);
        cr_expect_eq(kw_neg_(s, rows.at[1]), rows.at[1]);
        EXPECT_NUMBERS(inner_of(base), 1, 2, 3, -4, -5, -6);
        cr_expect_neq(kw_clone(s, base)->storage, base->storage);

        kw_scope inference = kw_scope_within(s);
        kw_set_inference_mode(&inference, true);
        cr_expect_neq(kw_reshape(s, kw_t(s, base), KW_INTS(6))->storage, base->storage, "this reshape copies");
        kw_scope_close(&inference);
    }
}

Test(wrappers, changes_of_metadata_in_place_reach_the_wrapper) {
    for (int i = 0; i < KW_COUNT(both_kinds); i++) {
        kw_tensor *x = both_kinds[i](matrix());
        cr_expect_eq(kw_t_(s, x), x);
        cr_expect(kw_same_ints(kw_sizes(x), KW_INTS(3, 2)) && kw_same_ints(kw_strides(x), KW_INTS(1, 3)));

        kw_tensor *out = both_kinds[i](kw_empty(s, KW_INTS(0)));
        cr_expect_eq(kw_mm_out(s, x, matrix(), out), out);
        cr_expect(kw_same_ints(kw_sizes(out), KW_INTS(3, 3)));
        cr_expect(!(out->flags & KW_IS_HOST));
    }
}

Test(wrappers, a_lazy_conjugate_is_applied_once) {
    for (int i = 0; i < KW_COUNT(both_kinds); i++) {
        kw_tensor *a = both_kinds[i](TENSOR(KW_COMPLEX64, KW_INTS(1), 1, 1));
        kw_tensor *b = both_kinds[i](TENSOR(KW_COMPLEX64, KW_INTS(1), 2, 3));
        EXPECT_NUMBERS(inner_of(kw_mul(s, a, kw_conj(s, b))), 5, -1);
    }
    kw_tensor *conjugate = wrapped(kw_conj(s, TENSOR(KW_COMPLEX64, KW_INTS(1), 2, 3)));
    EXPECT_NUMBERS(inner_of(kw_imag(s, conjugate)), -3);
}

static void handle_all_but_linear(kw_call *c) {
    if (strcmp(kw_op_name(c->op), "aten::linear") != 0) return note_and_unwrap(c);
    note("whole", c);
    kw_hook_decompose(c);
}

Test(wrappers, a_composite_arrives_in_steps_or_in_inference_mode_whole) {
    static const kw_subclass subclass = {sizeof subclass, "step", .dispatch = handle_all_but_linear};
    kw_tensor *w = kw_wrap(s, (kw_parts){&subclass, KW_TENSORS(matrix())});
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 3), 1, 1, 1), *bias = VECTOR(10, 20);
    EXPECT_NUMBERS(inner_of(kw_linear_ex(s, x, w, bias)), 16, 35);
    EXPECT_NOTES("step:t step:addmm");
    kw_set_inference_mode(s, true);
    EXPECT_NUMBERS(inner_of(kw_linear_ex(s, x, w, bias)), 16, 35);
    EXPECT_NOTES("whole:linear step:t step:addmm");
}

Test(wrappers, nested_ones_flatten_to_their_leaves_and_back) {
    kw_tensor *plain = VECTOR(1, 2);
    kw_tensor *nested = shelled(wrapped(plain));
    kw_tensors leaves = kw_leaves(s, nested);
    cr_assert(leaves.n == 1 && leaves.at[0] == plain);

    kw_tensor *rebuilt = kw_with_leaves(s, nested, KW_TENSORS(VECTOR(3, 4)));
    cr_expect(kw_is_instance(s, rebuilt, &shell_class) && kw_is_instance(s, inner_of(rebuilt), &pass_through));
    EXPECT_NUMBERS(kw_leaves(s, kw_add(s, nested, rebuilt)).at[0], 4, 6);

    kw_with_leaves(s, nested, KW_TENSORS(plain, plain));
    EXPECT_ERROR(KW_INVALID, "flattens to 1 tensors, but 2 were given");
}

Test(wrappers, autograd_works_above_them_and_sees_their_writes) {
    for (int i = 0; i < KW_COUNT(both_kinds); i++) {
        kw_tensor *x = kw_set_requires_grad(s, both_kinds[i](VECTOR(0, 0)), true);
        kw_tensor *factor = both_kinds[i](VECTOR(2, 3));
        kw_backward(s, kw_sum(s, kw_mul(s, kw_exp(s, x), factor)));
        EXPECT_NUMBERS(inner_of(kw_tensor_grad(s, x)), 2, 3);

        kw_tensor *loss = kw_sum(s, kw_mul(s, x, factor));
        kw_neg_(s, kw_select(s, factor, 0, 0));
        kw_backward(s, loss);
        cr_expect_eq(kw_error_kind(s), KW_INVALID, "the saved factor has changed");
        kw_error_clear(s);
    }
}

Test(wrappers, their_memory_is_never_read_as_a_plain_tensors) {
    static const kw_subclass careless = {sizeof careless, "careless", .dispatch = kw_hook_forward};
    kw_neg(s, kw_wrap(s, (kw_parts){&careless, KW_TENSORS(VECTOR(1))}));
    EXPECT_ERROR(KW_INVALID, "float32[1] is a wrapper that holds no data");
    kw_to_host(s, shelled(VECTOR(1)));
    EXPECT_ERROR(KW_INVALID, "cannot read float32[1]");
    kw_set_subclass(s, shelled(VECTOR(1)), (kw_parts){0});
    EXPECT_ERROR(KW_INVALID, "nothing without its subclass");
    cr_expect_str_eq(kw_repr(s, wrapped(VECTOR(1))), "wrapper(\ntensor([1.]))");
}

static kw_tensors sum_of_squares(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    return kw_outputs(scope, KW_TENSORS(kw_sum(scope, kw_mul(scope, inputs.at[0], inputs.at[0]))));
}

static kw_tensors wrap_input(kw_scope *scope, kw_tensors inputs, void *unused) {
    (void)unused;
    return kw_outputs(scope, KW_TENSORS(kw_wrap(scope, (kw_parts){&pass_through, {inputs.at, 1}})));
}

Test(wrappers, transforms_take_them_but_do_not_go_in_them) {
    kw_closure gradients = kw_func_vmap(s, kw_func_grad(s, (kw_closure){sum_of_squares}, NULL), NULL);
    EXPECT_NUMBERS(inner_of(kw_output(s, kw_apply(s, gradients, KW_TENSORS(wrapped(matrix()))), 0)), 2, 4, 6, 8, 10,
                   12);
    kw_tensor *fake = kw_to_fake(s, kw_fake_mode_new(s), matrix(), KW_NO_DEVICE);
    cr_expect(kw_is_fake(s, kw_output(s, kw_apply(s, gradients, KW_TENSORS(fake)), 0)), "%s", kw_error_message(s));

    kw_apply(s, kw_func_grad(s, (kw_closure){wrap_input}, NULL), KW_TENSORS(VECTOR(1)));
    EXPECT_ERROR(KW_UNSUPPORTED, "a wrapper cannot hold float32[1]", "grad or jvp");
}
