/* With one of its keys disabled, autograd gives an error that names the setting, and never part of a gradient. */
#include "graphs.h"

TestSuite(disabled, .fini = close_scope);

Test(disabled, nothing_requires_grad_without_its_autograd_key) {
    start_with_config("[keys]\ndisable = AutogradCPU\n");
    LEAF(1, 2);
    EXPECT_ERROR(KW_UNSUPPORTED, "AutogradCPU", "disable");
}

Test(disabled, nothing_requires_grad_if_writes_go_uncounted) {
    start_with_config("[keys]\ndisable = ADInplaceOrView\n");
    LEAF(1, 2);
    EXPECT_ERROR(KW_UNSUPPORTED, "ADInplaceOrView", "disable");
    EXPECT_NUMBERS(kw_add_(s, VECTOR(1), VECTOR(2)), 3);
}

Test(disabled, history_does_not_cross_to_a_backend_that_would_lose_it) {
    start_with_config("[keys]\ndisable = AutogradMeta\n");
    kw_device meta = kw_parse_device(s, "meta");
    kw_tensor *x = LEAF(1, 2);
    kw_to_device(s, x, meta, x->dtype);
    EXPECT_ERROR(KW_UNSUPPORTED, "AutogradMeta", "disable");
    EXPECT_NUMBERS(gradient_of(kw_mul(s, x, x), x), 2, 4);
    cr_expect(kw_same_device(kw_to_device(s, kw_detach(s, x), meta, x->dtype)->device, meta));
    kw_set_grad_enabled(s, false);
    cr_expect(kw_same_device(kw_to_device(s, x, meta, x->dtype)->device, meta));
}

Test(disabled, history_is_not_lost_in_another_layout) {
    start_with_config("[keys]\ndisable = AutogradOther\n");
    kw_to_dense(s, kw_to_sparse(s, LEAF(1, 0)));
    EXPECT_ERROR(KW_UNSUPPORTED, "AutogradOther", "disable");
    EXPECT_NUMBERS(kw_to_dense(s, kw_to_sparse(s, VECTOR(1, 0))), 1, 0);
}

Test(disabled, nested_tensors_work_until_there_is_history) {
    start_with_config("[keys]\ndisable = AutogradNestedTensor\n");
    kw_tensor *values = TENSOR(KW_FLOAT32, KW_INTS(3, 1), 1, 2, 3), *weight = TENSOR(KW_FLOAT32, KW_INTS(1, 1), 2);
    kw_tensor *x = kw_nested_from_jagged(s, values, TENSOR(KW_INT64, KW_INTS(3), 0, 1, 3));
    EXPECT_NUMBERS(kw_to_padded_tensor(s, kw_linear(s, x, weight), 0), 2, 0, 4, 6);
    kw_linear(s, x, kw_set_requires_grad(s, weight, true));
    EXPECT_ERROR(KW_UNSUPPORTED, "AutogradNestedTensor", "disable");
}
