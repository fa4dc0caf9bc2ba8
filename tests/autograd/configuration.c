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
