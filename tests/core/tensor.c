#include "fixture.h"

#include <math.h>

TestSuite(tensor, .init = start_fixture, .fini = close_scope);

Test(tensor, views_share_memory_and_keep_it_alive) {
    kw_tensor *base = kw_tensor_from(s, (float[]){0, 1, 2, 3, 4, 5}, KW_FLOAT32, KW_INTS(2, 3));
    kw_tensor *column = kw_tensor_view(s, base, KW_FLOAT32, KW_INTS(2), (int64_t[]){3}, 2);
    cr_expect(kw_is_contiguous(base) && !kw_is_contiguous(column) && base->strides[0] == 3);
    kw_scope_reset_keeping(s, KW_TENSORS(column));
    cr_expect_eq(((float *)kw_data(column))[column->strides[0]], 5);
}

Test(tensor, impossible_geometry_is_refused) {
    kw_device host = kw_host_device();
    kw_tensor_new(s, host, KW_FLOAT32, KW_INTS(2, -3), NULL);
    EXPECT_ERROR(KW_INVALID, "[2, -3]", "negative");
    kw_tensor_new(s, host, KW_FLOAT32, KW_INTS(2), (int64_t[]){-1});
    EXPECT_ERROR(KW_INVALID, "strides [-1]");
    kw_tensor_new(s, host, KW_FLOAT32, KW_INTS(INT64_C(1) << 31, INT64_C(1) << 31), NULL);
    EXPECT_ERROR(KW_INVALID, "too large");
    kw_tensor_new(s, host, (kw_dtype)40, KW_INTS(1), NULL);
    EXPECT_ERROR(KW_INVALID, "40 is not a dtype");
    kw_tensor_view(s, on_device("cpu"), KW_FLOAT32, KW_INTS(2), NULL, 1);
    EXPECT_ERROR(KW_INVALID, "needs 12 bytes, but its storage has 8");
    kw_tensor_view(s, on_device("cpu"), KW_UINT8, KW_INTS(1), NULL, INT64_MAX);
    EXPECT_ERROR(KW_INVALID, "too large");
}

Test(tensor, ranks_go_up_to_64) {
    int64_t ones[KW_MAX_DIMS + 1];
    for (int i = 0; i <= KW_MAX_DIMS; i++) ones[i] = 1;
    kw_tensor *deep = kw_tensor_new(s, kw_host_device(), KW_INT8, (kw_ints){ones, KW_MAX_DIMS}, NULL);
    kw_tensor *t = on_device("cpu");
    kw_tensor_rebind(s, t, deep);
    cr_expect(t->dim == KW_MAX_DIMS && t->strides[63] == 1 && t->storage == deep->storage && t->dtype == KW_INT8);
    kw_tensor_new(s, kw_host_device(), KW_INT8, (kw_ints){ones, KW_MAX_DIMS + 1}, NULL);
    EXPECT_ERROR(KW_INVALID, "up to 64 dimensions, not 65");
}

Test(tensor, a_shell_has_no_memory_and_may_report_an_absent_device) {
    kw_shell shell = {.key = key("PrivateUse1"),
                      .device = kw_parse_device(s, "mtia:3"),
                      .dtype = KW_FLOAT16,
                      .sizes = KW_INTS(4, KW_RAGGED, 2)};
    kw_tensor *t = kw_tensor_shell(s, &shell);
    cr_expect(live_allocations == 0 && t->sizes[1] == KW_RAGGED && kw_keyset_has(t->keys, shell.key));
    cr_expect_str_eq(kw_device_text(s, t->device), "mtia:3");
    kw_storage_copy(s, on_device("cpu")->storage, 0, t->storage, 0, 2);
    EXPECT_ERROR(KW_INVALID, "no memory");
}

Test(tensor, every_dtype_stores_and_loads) {
    for (kw_dtype dtype = 0; dtype <= KW_BFLOAT16; dtype++) {
        if (!kw_dtype_exists(dtype)) continue;
        double element[2];
        kw_store_element(dtype, element, kw_float(3));
        cr_expect_eq(kw_as_float(kw_load_element(s, dtype, element)), dtype == KW_BOOL ? 1 : 3, "%s",
                     kw_dtype_name(dtype));
        cr_expect_eq(kw_parse_enum(s, KW_TAG_DTYPE, kw_dtype_name(dtype)).i, dtype);
    }
}

Test(tensor, every_half_survives_a_round_trip_and_ties_go_to_even) {
    int wrong = 0;
    for (uint32_t h = 0; h <= 0xffff; h++) {
        float x = kw_float16_to_float(h);
        wrong += isnan(x) ? (kw_float_to_float16(x) & 0x7fff) <= 0x7c00 : kw_float_to_float16(x) != h;
        float y = kw_bfloat16_to_float(h);
        wrong += !isnan(y) && kw_float_to_bfloat16(y) != h;
        if ((h & 0x7fff) < 0x7bff) wrong += kw_float_to_float16((x + kw_float16_to_float(h + 1)) / 2) != h + (h & 1);
    }
    cr_expect_eq(wrong, 0);
    cr_expect(kw_float16_to_float(1) == 0x1p-24F && kw_float16_to_float(0x7bff) == 65504);
    cr_expect(kw_float_to_float16(65519) == 0x7bff && kw_float_to_float16(65520) == 0x7c00);
}
