/* Functions of a float32, whose fast forms must round what the float64 ones give. */
#include "samples.h"

#include <float.h>
#include <math.h>

/* Every 40,961st float of either sign, which is under one in each cell of a table, and then the edges. */
static kw_tensor *across_the_floats(void) {
    enum { STEP = 40961 };
    kw_tensor *x = blank(KW_FLOAT32, KW_INTS(UINT32_MAX / STEP));
    for (uint32_t i = 0; i < x->numel; i++) ((float *)kw_data(x))[i] = kw_bits_to_float(i * STEP);
    return kw_cat(s, KW_TENSORS(x, VECTOR(0, -0.0, 1, -1, 2, -2, FLT_MAX, INFINITY, -INFINITY)));
}

static void expect_within_ulps(const char *name, kw_values args, kw_values wide_args, double most) {
    const kw_op *op = kw_find_op(s, name);
    const double *got = doubles_of(kw_invoke(s, op, args, NULL).at[0].tensor), *x = doubles_of(args.at[0].tensor);
    const double *want = doubles_of(kw_to(s, kw_invoke(s, op, wide_args, NULL).at[0].tensor, KW_FLOAT32));
    for (int64_t i = 0; i < args.at[0].tensor->numel; i++) {
        bool is_near =
            got[i] == want[i] || (isnan(got[i]) && isnan(want[i])) ||
            (isfinite(want[i]) && fabs(got[i] - want[i]) <= most * fmax(fabs(want[i]), FLT_MIN) * FLT_EPSILON);
        if (!is_near) cr_assert_fail("%s(%.9g) is %.9g, not %.9g", name, x[i], got[i], want[i]);
    }
}

static void expect_unary(kw_names names, double most_ulps) {
    kw_tensor *x = across_the_floats(), *wide = kw_to(s, x, KW_FLOAT64);
    for (int64_t i = 0; i < names.n; i++)
        expect_within_ulps(names.at[i], KW_VALUES(kw_tensor_value(x)), KW_VALUES(kw_tensor_value(wide)), most_ulps);
}

TEST_EACH_ISA(functions, elementary) {
    expect_unary(KW_NAMES("aten::log1p", "aten::expm1", "aten::erfc"), 4);
}

Test(functions, special, .fini = close_scope) {
    start_cpu(BEST_ISA, 3);
    expect_unary(KW_NAMES("aten::lgamma", "aten::digamma", "aten::erfinv", "aten::special_erfcx", "aten::special_ndtri",
                          "aten::special_log_ndtr", "aten::i0", "aten::special_i1e", "aten::special_modified_bessel_k0",
                          "aten::special_bessel_j0", "aten::special_bessel_y1", "aten::special_airy_ai"),
                 1);
}

TEST_EACH_ISA(functions, remainders_are_exact) {
    kw_tensor *x = across_the_floats();
    kw_tensor *const divisors[] = {kw_flip(s, x, KW_INTS(0)), noise(KW_FLOAT32, kw_sizes(x)),
                                   kw_mul_scalar(s, x, kw_float(0.01))};
    for (int i = 0; i < KW_COUNT(divisors); i++) {
        expect_within_ulps(
            "aten::fmod.Tensor", KW_VALUES(kw_tensor_value(x), kw_tensor_value(divisors[i])),
            KW_VALUES(kw_tensor_value(kw_to(s, x, KW_FLOAT64)), kw_tensor_value(kw_to(s, divisors[i], KW_FLOAT64))), 0);
    }
}
