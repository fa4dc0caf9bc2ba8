#include "support.h"
#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <math.h>

TestSuite(factories, .init = start_runtime, .fini = close_scope);

#define AS(dtype) dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none()

Test(factories, full_takes_its_dtype_from_the_value) {
    cr_expect_eq(kw_full(s, KW_INTS(1), kw_bool(true))->dtype, KW_BOOL);
    cr_expect_eq(kw_full(s, KW_INTS(1), kw_int(1))->dtype, KW_INT64);
    cr_expect_eq(kw_full(s, KW_INTS(1), kw_float(1))->dtype, KW_FLOAT32);
    cr_expect_eq(kw_scalar_tensor(s, kw_int(1))->dtype, KW_FLOAT32);
}

Test(factories, refuse_a_value_that_overflows) {
    const struct {
        kw_dtype dtype;
        bool fits;
        kw_value value;
    } cases[] = {
        {KW_INT8, true, kw_int(-128)},        {KW_INT8, false, kw_int(128)},
        {KW_INT8, true, kw_float(127.5)},     {KW_UINT8, true, kw_int(-255)},
        {KW_UINT8, false, kw_int(-256)},      {KW_UINT8, false, kw_float(-1)},
        {KW_INT64, false, kw_float(0x1p63)},  {KW_INT32, false, kw_float(NAN)},
        {KW_FLOAT16, false, kw_int(100000)},  {KW_FLOAT16, true, kw_float(-INFINITY)},
        {KW_FLOAT32, false, kw_float(1e300)}, {KW_FLOAT32, false, kw_complex_value((const double[]){0, 1})},
        {KW_BOOL, true, kw_float(1e300)},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_full_ex(s, KW_INTS(2), cases[i].value, AS(cases[i].dtype));
        if (!cases[i].fits) EXPECT_ERROR(KW_INVALID, "overflow", kw_dtype_name(cases[i].dtype));
        EXPECT_OK();
    }
}

Test(factories, like_keeps_the_order_of_dimensions_and_closes_gaps) {
    kw_tensor *image = kw_empty_ex(s, KW_INTS(2, 3, 4, 5), AS(KW_INT8), KW_CHANNELS_LAST);
    cr_expect_str_eq(kw_ints_text(s, kw_strides(kw_ones_like(s, image))), "[60, 1, 15, 3]");
    kw_tensor *cropped = kw_narrow(s, image, 3, 0, 2);
    cr_expect_str_eq(kw_ints_text(s, kw_strides(kw_zeros_like(s, cropped))), "[24, 1, 6, 3]");
    cr_expect(kw_is_contiguous(kw_new_zeros(s, image, kw_sizes(image))));
    kw_empty_ex(s, KW_INTS(2), AS(KW_INT8), KW_PRESERVE_FORMAT);
    EXPECT_ERROR(KW_INVALID, "preserve_format");
}

Test(factories, fill_writes_through_an_expanded_tensor) {
    kw_tensor *row = VECTOR(1, 2);
    kw_fill_(s, kw_expand(s, row, KW_INTS(3, 2)), kw_int(7));
    EXPECT_NUMBERS(row, 7, 7);
}

Test(factories, fill_reads_its_value_before_it_writes) {
    kw_tensor *t = VECTOR(1, 2, 3);
    EXPECT_NUMBERS(kw_fill__tensor(s, t, kw_select(s, t, 0, 1)), 2, 2, 2);
}

Test(factories, arange_counts_large_integers_exactly) {
    int64_t start = (1LL << 60) + 1;
    kw_tensor *range = kw_arange_start_step_ex(s, kw_int(start), kw_int(start + 5), kw_int(2), AS(KW_NO_DTYPE));
    cr_assert_eq(range->numel, 3);
    cr_expect_eq(kw_item(s, kw_select(s, range, 0, 2)).i, start + 4);
    kw_arange(s, kw_float(INFINITY));
    EXPECT_ERROR(KW_INVALID, "inf");
}

Test(factories, ranges_have_pytorchs_values) {
    EXPECT_NUMBERS(kw_arange_start_step_ex(s, kw_float(1), kw_int(0), kw_float(-0.25), AS(KW_FLOAT16)), 1, 0.75, 0.5,
                   0.25);
    EXPECT_NUMBERS(kw_linspace_ex(s, kw_float(-2.7), kw_float(4.3), 5, AS(KW_INT32)), -2, 0, 1, 2, 4);
    EXPECT_NUMBERS(kw_linspace_ex(s, kw_int(0), kw_int(3), 4, AS(KW_INT64)), 0, 1, 2, 3);
    EXPECT_NUMBERS(kw_linspace(s, kw_int(5), kw_int(9), 1), 5);
    EXPECT_NUMBERS(kw_eye_m(s, 2, 3), 1, 0, 0, 0, 1, 0);
}

Test(factories, empty_permuted_lays_out_the_dimensions_in_the_order_given) {
    kw_tensor *t = kw_empty_permuted(s, KW_INTS(2, 3, 4), KW_INTS(1, 2, 0));
    cr_expect_str_eq(kw_ints_text(s, kw_strides(t)), "[1, 8, 2]");
    kw_empty_permuted(s, KW_INTS(2, 3), KW_INTS(1, 1));
    EXPECT_ERROR(KW_INVALID, "[1, 1] is no order");
}

Test(factories, what_is_null_is_refused) {
    kw_cat(s, KW_TENSORS(kw_ones(s, KW_INTS(2)), NULL));
    EXPECT_ERROR(KW_INVALID, "aten::cat", "one of the tensors in \"tensors\" is None");
    kw_tensor_from(s, NULL, KW_FLOAT32, KW_INTS(2));
    EXPECT_ERROR(KW_INVALID, "no data");
    kw_parse_device(s, NULL);
    EXPECT_ERROR(KW_INVALID, "no device");
}
