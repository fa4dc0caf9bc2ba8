/* Copies, on a device that has memory, no float64, and no primitives. */
#include "support.h"
#include <keyway/kit.h>
#include <keyway/ops.h>
#include <stdlib.h>
#include <string.h>

static void claim_device(kw_scope *scope) {
    kw_backend bare = heap_backend("bare", NULL);
    bare.dtypes = ~(1ULL << KW_FLOAT64);
    kw_serve_dense(scope, kw_claim_backend(scope, &bare));
}

static void start(void) {
    start_with_plugin(claim_device);
}

TestSuite(copies, .init = start, .fini = close_scope);

static kw_tensor *moved(kw_tensor *t, const char *device, kw_dtype dtype) {
    return kw_to_device(s, t, kw_parse_device(s, device), dtype);
}

Test(copies, of_dense_bytes_need_no_primitive) {
    kw_tensor *columns = kw_t(s, TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4));
    kw_tensor *there = kw_clone(s, moved(columns, "bare:0", KW_FLOAT32));
    kw_tensor *further = moved(there, "bare:1", KW_FLOAT32);
    cr_expect_str_eq(kw_ints_text(s, kw_strides(further)), "[1, 2]");
    EXPECT_NUMBERS(moved(further, "cpu", KW_FLOAT32), 1, 3, 2, 4);
    cr_expect_eq(kw_item(s, kw_select(s, kw_select(s, further, 0, 1), 0, 1)).f, 4);
}

Test(copies, convert_and_rearrange_on_the_host) {
    kw_tensor *gapped = kw_narrow(s, TENSOR(KW_FLOAT64, KW_INTS(2, 3), 1, 2, 3, 4, 5, 6), 1, 1, 2);
    kw_tensor *there = moved(gapped, "bare:0", KW_INT32);
    kw_copy_(s, kw_t(s, there), gapped);
    kw_tensor *back = kw_zero_(s, kw_clone(s, gapped));
    EXPECT_NUMBERS(kw_copy_(s, back, there), 2, 5, 3, 6);
    EXPECT_NUMBERS(kw_copy_(s, gapped, kw_select(s, there, 0, 1)), 3, 6, 3, 6);
}

Test(copies, refuse_a_dtype_that_the_device_lacks) {
    moved(VECTOR(1), "bare:0", KW_FLOAT64);
    EXPECT_ERROR(KW_UNSUPPORTED, "float64", "bare");
}

Test(copies, go_into_meta_but_not_out_of_it) {
    kw_tensor *shape = moved(VECTOR(1, 2), "meta", KW_INT8);
    cr_expect_str_eq(kw_tensor_text(s, shape), "int8[2]");
    EXPECT_OK();
    moved(shape, "cpu", KW_INT8);
    EXPECT_ERROR(KW_INVALID, "no data");
    kw_item(s, kw_select(s, shape, 0, 0));
    EXPECT_ERROR(KW_INVALID, "no data");
}

Test(copies, refuse_overlapping_writes_and_change_nothing) {
    kw_tensor *t = VECTOR(1, 2, 3);
    kw_tensor *head = kw_narrow(s, t, 0, 0, 2);
    kw_copy_(s, head, kw_narrow(s, t, 0, 1, 2));
    EXPECT_ERROR(KW_INVALID, "aten::copy_");
    kw_copy_(s, kw_expand(s, head, KW_INTS(2, 2)), VECTOR(8, 9));
    EXPECT_ERROR(KW_INVALID, "aten::copy_");
    kw_copy_(s, head, TENSOR(KW_FLOAT32, KW_INTS(1, 2), 8, 9));
    EXPECT_ERROR(KW_INVALID, "float32[1, 2]", "float32[2]");
    EXPECT_NUMBERS(kw_copy_(s, t, kw_alias(s, t)), 1, 2, 3);
}

Test(copies, between_interleaved_views_read_the_old_values) {
    kw_tensor *t = VECTOR(1, 2, 3, 4, 5);
    kw_tensor *from = kw_slice_ex(s, t, 0, kw_int(0), kw_int(3), 2);
    kw_copy_(s, kw_slice_ex(s, t, 0, kw_int(2), kw_none(), 2), from);
    EXPECT_NUMBERS(t, 1, 2, 1, 4, 3);
}

Test(copies, to_copies_only_when_asked_or_needed) {
    kw_tensor *t = VECTOR(1.5);
    cr_expect_eq(moved(t, "cpu", KW_FLOAT32), t);
    cr_expect_neq(kw_to_ex(s, t, KW_FLOAT32, false, true, KW_NO_FORMAT)->storage, t->storage);
    EXPECT_TENSOR(kw_to_other(s, t, TENSOR(KW_INT8, KW_NO_INTS, 0)), TENSOR(KW_INT8, KW_INTS(1), 1), 0);
}

Test(copies, assertions_say_what_they_found) {
    kw_tensor *t = moved(VECTOR(0), "bare:1", KW_FLOAT32);
    kw_device first = kw_parse_device(s, "bare:0");
    kw__assert_tensor_metadata_ex(s, t, KW_INTS(1), KW_INTS(1), KW_FLOAT32, first, KW_STRIDED);
    EXPECT_OK();
    kw__assert_tensor_metadata_ex(s, t, KW_INTS(3), KW_NONE_INTS, KW_NO_DTYPE, KW_NO_DEVICE, KW_NO_LAYOUT);
    EXPECT_ERROR(KW_INVALID, "size [3]", "[1]");
    kw__assert_tensor_metadata_ex(s, t, KW_NONE_INTS, KW_NONE_INTS, KW_NO_DTYPE, kw_host_device(), KW_NO_LAYOUT);
    EXPECT_ERROR(KW_INVALID, "cpu", "bare:1");
    kw__assert_async_msg(s, t, "mask is empty");
    EXPECT_ERROR(KW_INVALID, "mask is empty");
    kw_sym_constrain_range_for_size(s, kw_int(-1));
    EXPECT_ERROR(KW_INVALID, "-1");
}
