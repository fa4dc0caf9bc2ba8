/* Autocast with autograd: the cache of casts, and the order of the two keys. */
#include "support.h"

#include <keyway/autocast.h>
#include <keyway/autograd.h>
#include <keyway/inspect.h>

static kw_tensor *x, *w;

static void open_region(void) {
    x = kw_ones(s, KW_INTS(1, 2));
    w = kw_set_requires_grad(s, kw_ones(s, KW_INTS(2, 2)), true);
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    EXPECT_OK();
}

static void start(void) {
    start_runtime();
    open_region();
}

TestSuite(cache, .init = start, .fini = close_scope);

Test(cache, follows_the_grad_mode_and_writes) {
    kw_set_grad_enabled(s, false);
    cr_expect_not(kw_requires_grad(s, kw_matmul(s, x, w)));
    kw_set_grad_enabled(s, true);
    kw_backward(s, kw_sum(s, kw_matmul(s, x, w)));
    EXPECT_OK();
    EXPECT_TENSOR(kw_tensor_grad(s, w), kw_ones(s, KW_INTS(2, 2)), 0);

    kw_set_grad_enabled(s, false);
    kw_add_(s, w, kw_scalar(s, 1));
    kw_set_grad_enabled(s, true);
    EXPECT_TENSOR(kw_matmul(s, x, w), TENSOR(KW_BFLOAT16, KW_INTS(1, 2), 4, 4), 0);
}

Test(cache, follows_writes_through_an_alias_and_in_inference_mode) {
    kw_matmul(s, x, w);
    kw_add_(s, kw_detach(s, w), kw_scalar(s, 1));
    EXPECT_NUMBERS(kw_matmul(s, x, w), 4, 4);
    kw_set_inference_mode(s, true);
    kw_add_(s, w, kw_scalar(s, 1));
    kw_set_inference_mode(s, false);
    EXPECT_NUMBERS(kw_matmul(s, x, w), 6, 6);
}

Test(cache, follows_the_dtype) {
    kw_matmul(s, x, w);
    kw_set_autocast(s, kw_host_device(), KW_FLOAT16);
    EXPECT_TENSOR(kw_matmul(s, x, w), TENSOR(KW_FLOAT16, KW_INTS(1, 2), 2, 2), 0);
}

static void count_casts(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *n) {
    (void)entry;
    *(int *)n += hop == KW_HOP_CALL && strcmp(kw_op_name(c->op), "aten::_to_copy") == 0 && kw_arg_tensor(c, 0) == w;
}

Test(cache, one_cast_serves_several_backward_passes) {
    int n_casts = 0;
    kw_registration *observer = kw_observe(s, count_casts, &n_casts);
    for (int i = 0; i < 3; i++) kw_backward(s, kw_sum(s, kw_matmul(s, x, w)));
    kw_unregister(observer);
    EXPECT_OK();
    cr_expect_eq(n_casts, 1);
    EXPECT_NUMBERS(kw_tensor_grad(s, w), 3, 3, 3, 3);
}

TestSuite(order, .fini = close_scope);

Test(order, below_autograd_it_works_alone_and_names_both_keys_otherwise) {
    start_with_config("[keys]\npriority = reference\n");
    open_region();
    kw_tensor *image = kw_ones(s, KW_INTS(1, 1, 2));
    EXPECT_TENSOR(kw_conv1d(s, image, image), TENSOR(KW_BFLOAT16, KW_INTS(1, 1, 1), 2), 0);
    EXPECT_TENSOR(kw_linear(s, x, x), TENSOR(KW_BFLOAT16, KW_INTS(1, 1), 2), 0);
    kw_mm(s, x, w);
    EXPECT_ERROR(KW_UNSUPPORTED, "Autocast", "Autograd", "priority");
    kw_linear(s, x, w);
    EXPECT_ERROR(KW_UNSUPPORTED, "Autocast", "Autograd", "priority");
    kw_set_grad_enabled(s, false);
    EXPECT_TENSOR(kw_linear(s, x, w), TENSOR(KW_BFLOAT16, KW_INTS(1, 2), 2, 2), 0);
}

Test(order, a_disabled_key_is_named) {
    start_with_config("[keys]\ndisable = Autocast\n");
    kw_set_autocast(s, kw_host_device(), KW_NO_DTYPE);
    EXPECT_OK();
    kw_set_autocast(s, kw_host_device(), KW_BFLOAT16);
    EXPECT_ERROR(KW_UNSUPPORTED, "Autocast", "disable");
}
