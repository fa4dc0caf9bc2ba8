/* The float8 types and the wide unsigned integers, which the CPU computes with by way of other dtypes. */
#include "support.h"

#include <keyway/shapes.h>
#include <math.h>

TestSuite(later_dtypes, .init = start_runtime, .fini = close_scope);

static kw_tensor *through(kw_tensor *t, kw_dtype dtype) {
    return kw_to(s, kw_to(s, t, dtype), t->dtype);
}

Test(later_dtypes, float8_rounds_to_even_and_overflows_as_its_format_says) {
    kw_tensor *x = VECTOR(1.125, 1.375, -0x1p-10, 0x3p-10, 1e6);
    EXPECT_NUMBERS(through(x, KW_FLOAT8_E5M2), 1, 1.5, -0x1p-10, 0x3p-10, INFINITY);
    EXPECT_NUMBERS(through(x, KW_FLOAT8_E4M3FN), 1.125, 1.375, 0, 0x1p-8, 448);
    EXPECT_NUMBERS(through(x, KW_FLOAT8_E4M3FNUZ), 1.125, 1.375, -0x1p-10, 0x3p-10, NAN);
    EXPECT_NUMBERS(through(VECTOR(1.25, 1.5, 0.3), KW_FLOAT8_E8M0FNU), 1, 2, 0.25);
}

Test(later_dtypes, unsigned_integers_keep_their_highest_bit) {
    kw_tensor *x = TENSOR(KW_FLOAT64, KW_INTS(3), 4e9, 7, 3e9), *narrow = kw_to(s, x, KW_UINT32);
    EXPECT_NUMBERS(kw_gt_scalar(s, narrow, kw_int(3500000000)), 1, 0, 0);
    EXPECT_NUMBERS(kw_add(s, narrow, narrow), 8e9 - 0x1p32, 14, 6e9 - 0x1p32);
    EXPECT_NUMBERS(kw_max(s, narrow), 4e9);
    kw_tensor *huge = kw_to(s, kw_mul_scalar(s, x, kw_float(0x1p32)), KW_UINT64);
    EXPECT_NUMBERS(kw_to(s, huge, KW_FLOAT64), 4e9 * 0x1p32, 7 * 0x1p32, 3e9 * 0x1p32);
    EXPECT_NUMBERS(kw_argsort(s, huge), 1, 2, 0);
    kw_lt(s, huge, huge);
    EXPECT_ERROR(KW_UNSUPPORTED, "uint64");
    kw_item(s, kw_select(s, huge, 0, 0));
    EXPECT_ERROR(KW_INVALID, "17179869184000000000");
}

Test(later_dtypes, a_mixture_is_promoted_to_what_holds_both) {
    cr_expect_eq(kw_promote_types(KW_UINT16, KW_INT16), KW_INT32);
    cr_expect_eq(kw_promote_types(KW_INT8, KW_UINT32), KW_INT64);
    cr_expect_eq(kw_promote_types(KW_UINT16, KW_INT64), KW_INT64);
    cr_expect_eq(kw_promote_types(KW_FLOAT8_E5M2, KW_FLOAT8_E4M3FN), KW_FLOAT32);
}

Test(later_dtypes, a_backend_that_does_not_name_them_is_never_given_them) {
    kw_tensor_new(s, kw_parse_device(s, "opencl"), KW_FLOAT8_E5M2, KW_INTS(2), NULL);
    EXPECT_ERROR(KW_UNSUPPORTED, "float8_e5m2");
}
