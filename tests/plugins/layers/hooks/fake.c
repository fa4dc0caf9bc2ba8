#include "fixture.h"

#include <keyway/fake.h>
#include <keyway/kit.h>
#include <keyway/shapes.h>
#include <keyway/two.h>

static kw_fake_mode *mode;

static void start_with_mode(void) {
    start_with_priority();
    mode = kw_fake_mode_new(s);
}

TestSuite(fake, .init = start_with_mode, .fini = close_scope);

static kw_tensor *ones_on(const char *device, kw_ints sizes) {
    return kw_ones_ex(s, sizes, KW_FLOAT32, KW_NO_LAYOUT, kw_parse_device(s, device), kw_none());
}

static void expect_fake_on(const kw_tensor *t, const char *device) {
    EXPECT_OK();
    cr_expect(kw_is_fake(s, t));
    cr_expect_str_eq(kw_device_text(s, t->device), device);
}

Test(fake, aliasing_and_strides_are_those_of_real_tensors_every_time) {
    kw_enter_fake_mode(s, mode);
    for (int turn = 0; turn < 2; turn++) {
        kw_tensor *base = kw_empty(s, KW_INTS(0, 8));
        cr_expect_eq(kw_view(s, base, KW_INTS(0, 2, 4))->storage, base->storage);
        kw_tensor *sum = kw_add_scalar(s, kw_t(s, kw_empty(s, KW_INTS(2, 3))), kw_int(1));
        expect_fake_on(sum, "cpu");
        cr_expect(kw_same_ints(kw_strides(sum), KW_INTS(1, 3)));
    }
}

static int32_t count_one(kw_scope *scope) {
    (void)scope;
    return 1;
}

static void *never_allocate(kw_scope *scope, int32_t index, size_t bytes) {
    (void)index;
    kw_fail(scope, KW_INTERNAL, "the allocator was asked for %zu bytes", bytes);
    return NULL;
}

static void never_free(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)memory, (void)bytes;
}

static void never_copy(kw_scope *scope, kw_place to, kw_place from, size_t bytes) {
    (void)to, (void)from;
    kw_fail(scope, KW_INTERNAL, "the device was asked to copy %zu bytes", bytes);
}

Test(fake, devices_propagate_and_are_never_used) {
    kw_claim_backend(
        s, &(kw_backend){sizeof(kw_backend), "dev", NULL, 0, count_one, never_allocate, never_free, never_copy});
    kw_enter_fake_mode(s, mode);
    kw_tensor *a = ones_on("dev", KW_INTS(2));
    kw_tensor *sum = kw_add(s, a, ones_on("dev:0", KW_INTS(2)));
    expect_fake_on(sum, "dev:0");
    expect_fake_on(kw_add(s, ones_on("cpu", KW_NO_INTS), sum), "dev:0");
    kw_add(s, sum, ones_on("cpu", KW_INTS(1)));
    EXPECT_ERROR(KW_INVALID, "two devices", "dev:0", "cpu");
    kw_add(s, sum, ones_on("dev:1", KW_INTS(2)));
    EXPECT_ERROR(KW_INVALID, "two devices", "dev:0", "dev:1");
}

Test(fake, copies_and_lists_may_span_devices_that_are_absent) {
    kw_enter_fake_mode(s, mode);
    kw_tensor *far = ones_on("xla:3", KW_INTS(2)), *near = ones_on("cpu", KW_INTS(2));
    expect_fake_on(kw_to_device(s, far, kw_host_device(), KW_FLOAT32), "cpu");
    expect_fake_on(kw_to_device(s, near, far->device, KW_FLOAT16), "xla:3");
    expect_fake_on(kw_copy(s, near, far), "cpu");
    expect_fake_on(kw_zeros_like(s, far), "xla:3");
    expect_fake_on(kw_index(s, far, KW_TENSORS(TENSOR(KW_INT64, KW_INTS(1), 0))), "xla:3");
    kw_tensors each = kw__foreach_add(s, KW_TENSORS(near, far), kw_int(1));
    EXPECT_OK();
    expect_fake_on(each.at[0], "cpu");
    expect_fake_on(each.at[1], "xla:3");
    kw__assert_tensor_metadata_ex(s, far, KW_NONE_INTS, KW_NONE_INTS, KW_NO_DTYPE, kw_host_device(), KW_NO_LAYOUT);
    EXPECT_ERROR(KW_INVALID, "expected the device cpu", "xla:3");
}

Test(fake, conversion_keeps_identity_shared_storages_and_lazy_bits) {
    kw_tensor *real = TENSOR(KW_COMPLEX64, KW_INTS(2), 1, 2, 3, 4);
    kw_tensor *part = kw_conj(s, kw_select(s, real, 0, 1));
    kw_device far = kw_parse_device(s, "xla");
    kw_tensor *fake = kw_to_fake(s, mode, real, far), *fake_part = kw_to_fake(s, mode, part, far);
    expect_fake_on(fake, "xla:0");
    cr_expect_eq(kw_to_fake(s, mode, real, far), fake);
    cr_expect_eq(kw_to_fake(s, mode, fake, KW_NO_DEVICE), fake);
    cr_expect(fake_part->storage == fake->storage && fake_part->offset == 1);
    cr_expect(kw_keyset_has(fake_part->keys, kw_find_key(s, "Conjugate")));
    cr_expect_neq(kw_to_fake(s, mode, kw_clone(s, real), far)->storage, fake->storage);
    cr_expect_neq(kw_to_fake(s, mode, real, KW_NO_DEVICE)->storage, fake->storage, "another device");
    expect_fake_on(kw_abs(s, fake_part), "xla:0");
}

Test(fake, a_wrapper_is_rebuilt_around_fake_leaves) {
    kw_tensor *a = VECTOR(1), *b = VECTOR(2);
    kw_tensor *two = kw_to_fake(s, mode, kw_two_tensor(s, a, b), kw_parse_device(s, "xla"));
    kw_enter_fake_mode(s, mode);
    kw_tensors leaves = kw_leaves(s, kw_add(s, ones_on("xla", KW_INTS(1)), two));
    cr_assert_eq(leaves.n, 2, "%s", kw_error_message(s));
    expect_fake_on(leaves.at[1], "xla:0");
}

Test(fake, data_cannot_be_read) {
    kw_tensor *x = kw_to_fake(s, mode, VECTOR(1), KW_NO_DEVICE);
    kw_item(s, x);
    EXPECT_ERROR(KW_INVALID, "aten::item", "a fake tensor, which holds no data");
    kw_nonzero(s, x);
    EXPECT_ERROR(KW_INVALID, "aten::nonzero", "a fake tensor, which holds no data");
    kw_to_host(s, x);
    EXPECT_ERROR(KW_INVALID, "cannot read float32[1]");
    cr_expect_str_eq(kw_repr(s, x), "tensor(..., size=(1,))");
}

Test(fake, real_tensors_are_read_and_never_written) {
    kw_tensor *real = VECTOR(5);
    kw_enter_fake_mode(s, mode);
    expect_fake_on(kw_neg(s, real), "cpu");
    kw_tensor *number = kw_scalar(s, 2);
    expect_fake_on(kw_add(s, number, number), "cpu");
    cr_expect_eq(kw_alias(s, real)->storage, kw_to_fake(s, mode, real, KW_NO_DEVICE)->storage);
    kw_neg_(s, real);
    EXPECT_ERROR(KW_INVALID, "cannot write to float32[1], which is real");
    cr_expect_eq(kw_item(s, real).f, 5);
}

Test(fake, backward_runs_on_an_absent_device) {
    kw_tensor *real = kw_set_requires_grad(s, TENSOR(KW_FLOAT32, KW_INTS(1, 2), 1, 2), true);
    kw_tensor *w = kw_to_fake(s, mode, real, kw_parse_device(s, "xla"));
    kw_enter_fake_mode(s, mode);
    kw_backward(s, kw_mean(s, kw_gelu(s, kw_linear(s, ones_on("xla", KW_INTS(3, 2)), w))));
    expect_fake_on(kw_tensor_grad(s, w), "xla:0");
    cr_expect(kw_same_ints(kw_sizes(kw_tensor_grad(s, w)), KW_INTS(1, 2)));
    cr_expect_null(kw_tensor_grad(s, real));
}

Test(fake, a_mode_entered_earlier_still_sees_fake_tensors_only) {
    kw_push_mode(s, &noting_dispatch_mode, named_state("m"));
    kw_enter_fake_mode(s, mode);
    kw_softmax(s, ones_on("xla", KW_INTS(2)), 0);
    EXPECT_NOTES("m:ones m:_softmax");
}
