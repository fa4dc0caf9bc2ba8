#include "support.h"

TestSuite(bits, .init = start_runtime, .fini = close_scope);

#define COMPLEX(...) TENSOR(KW_COMPLEX64, KW_INTS(NUMBERS(__VA_ARGS__).n / 2), __VA_ARGS__)

static bool has_key(const kw_tensor *t, const char *key) {
    return kw_keyset_has(t->keys, kw_find_key(s, key));
}

Test(bits, views_keep_the_bit_and_the_memory) {
    kw_tensor *z = COMPLEX(1, 2, 3, 4);
    kw_tensor *view = kw_reshape(s, kw_narrow(s, kw_conj(s, z), 0, 1, 1), KW_INTS(1, 1));
    cr_expect(has_key(view, "Conjugate"));
    cr_expect_eq(view->storage, z->storage);
    EXPECT_NUMBERS(view, 3, -4);
    cr_expect_not(has_key(kw_conj(s, view), "Conjugate"));
}

Test(bits, operators_see_the_values_and_return_plain_tensors) {
    kw_tensor *z = COMPLEX(1, 2);
    kw_tensor *product = kw_mul(s, z, kw_conj(s, z));
    cr_expect_not(has_key(product, "Conjugate"));
    EXPECT_NUMBERS(product, 5, 0);
    EXPECT_NUMBERS(kw_cat(s, KW_TENSORS(z, kw_conj(s, z))), 1, 2, 1, -2);
    EXPECT_NUMBERS(kw_resolve_conj(s, kw_conj(s, z)), 1, -2);
    cr_expect_not(has_key(kw_zeros_like(s, kw_conj(s, z)), "Conjugate"));
}

Test(bits, both_bits_at_once) {
    kw_tensor *z = COMPLEX(1, 2);
    kw_tensor *both = kw__neg_view(s, kw_conj(s, z));
    EXPECT_NUMBERS(both, -1, 2);
    kw_add_(s, both, COMPLEX(10, 20));
    EXPECT_NUMBERS(z, -9, 22);
}

Test(bits, the_imaginary_part_of_a_conjugate_is_written_through) {
    kw_tensor *z = COMPLEX(1, 2);
    kw_tensor *imag = kw_imag(s, kw_conj(s, z));
    cr_expect(has_key(imag, "Negative"));
    cr_expect_eq(kw_fill_(s, imag, kw_int(7)), imag);
    EXPECT_NUMBERS(z, 1, -7);
}

Test(bits, copies_between_a_tensor_and_its_own_view) {
    kw_tensor *z = COMPLEX(1, 2, 3, 4);
    kw_copy_(s, z, kw_conj(s, z));
    EXPECT_NUMBERS(z, 1, -2, 3, -4);
    kw_copy_(s, kw_conj(s, z), z);
    EXPECT_NUMBERS(z, 1, 2, 3, 4);
}

Test(bits, a_copy_converts_before_it_negates) {
    kw_tensor *x = VECTOR(0);
    kw_copy_(s, kw__neg_view(s, x), TENSOR(KW_UINT8, KW_INTS(1), 3));
    EXPECT_NUMBERS(x, -3);
}

Test(bits, an_out_tensor_is_resized_and_keeps_its_bit) {
    kw_tensor *out = kw__neg_view(s, kw_empty(s, KW_INTS(0)));
    kw_tensor *x = VECTOR(1, 2);
    cr_expect_eq(kw_add_out(s, x, x, out), out);
    EXPECT_NUMBERS(out, 2, 4);
    EXPECT_NUMBERS(kw__neg_view(s, out), -2, -4);
}

Test(bits, written_lists) {
    kw_tensor *x = VECTOR(1), *plain = VECTOR(2);
    kw_tensor *negated = kw__neg_view(s, x);
    kw__foreach_add_(s, KW_TENSORS(negated, plain, negated), kw_int(10));
    EXPECT_NUMBERS(x, -19);
    EXPECT_NUMBERS(plain, 12);

    kw__foreach_add_(s, KW_TENSORS(negated, x), kw_int(1));
    EXPECT_ERROR(KW_UNSUPPORTED, "overlap");
    EXPECT_NUMBERS(x, -19);
}

Test(bits, a_refused_write_changes_nothing) {
    kw_tensor *x = VECTOR(1);
    kw_add__scalar(s, kw_expand(s, kw__neg_view(s, x), KW_INTS(3)), kw_int(1));
    EXPECT_ERROR(KW_INVALID, "add_");
    EXPECT_NUMBERS(x, 1);
}

static void report_conjugate(kw_call *c) {
    kw_return_value(c, kw_bool(has_key(kw_arg_tensor(c, 0), "Conjugate")));
}

static void report_negative(kw_call *c) {
    kw_return_value(c, kw_bool(has_key(kw_arg_tensor(c, 0), "Negative")));
}

static kw_registration *serve_probe(kw_kernel kernel, const char *takes) {
    return kw_register(
        s, &(kw_kernel_spec){sizeof(kw_kernel_spec), "test::probe", kw_find_key(s, "CPU"), kernel, .takes = takes});
}

static bool probe(kw_tensor *t) {
    kw_values results = kw_invoke(s, kw_find_op(s, "test::probe"), KW_VALUES(kw_tensor_value(t)), NULL);
    EXPECT_OK();
    return results.at[0].i;
}

Test(bits, a_kernel_gets_only_the_bits_that_it_takes) {
    kw_define(s, "test::probe(Tensor x) -> bool", NULL);
    kw_tensor *conjugate = kw_conj(s, COMPLEX(1, 2));
    kw_registration *kernel = serve_probe(report_conjugate, NULL);
    cr_expect_not(probe(conjugate));
    kw_unregister(kernel);

    kernel = serve_probe(report_conjugate, "Conjugate");
    cr_expect(probe(conjugate));
    kw_unregister(kernel);

    serve_probe(report_negative, "Conjugate");
    cr_expect_not(probe(kw__neg_view(s, conjugate)));
}

Test(bits, a_declined_call_reaches_the_next_kernel_without_them) {
    kw_define(s, "test::probe(Tensor x) -> bool", NULL);
    kw_register_kernel(s, "test::probe", kw_find_key(s, "CompositeExplicitAutograd"), report_conjugate);
    serve_probe(kw_decline, "Conjugate");
    cr_expect_not(probe(kw_conj(s, COMPLEX(1, 2))));
}

Test(bits, a_fused_kernel_for_a_composite_operator_never_sees_them) {
    kw_register_kernel(s, "aten::outer", kw_find_key(s, "CPU"), report_conjugate);
    kw_tensor *z = COMPLEX(1, 2);
    EXPECT_NUMBERS(kw_outer(s, kw_conj(s, z), z), 5, 0);
}
