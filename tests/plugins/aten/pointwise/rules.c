/* Type promotion, checks and strides of the pointwise operators. */
#include "support.h"

#include <keyway/inspect.h>
#include <keyway/primitives.h>
#include <keyway/shapes.h>
#include <math.h>

TestSuite(pointwise, .init = start_runtime, .fini = close_scope);

typedef enum form { VECTOR_OF, ZERO_DIM, NUMBER } form;

static kw_tensor *one(form how, kw_dtype dtype) {
    static const double unit[] = {1, 0};
    if (how == NUMBER) return kw_number(s, dtype == KW_INT64 ? kw_int(1) : kw_float(1));
    kw_floats numbers = {unit, kw_dtype_kind(dtype) == KW_KIND_COMPLEX ? 2 : 1};
    return tensor_of(dtype, how == ZERO_DIM ? KW_NO_INTS : KW_INTS(1), numbers);
}

Test(pointwise, promotes_as_pytorch_does) {
    static const struct {
        const char *op;
        kw_dtype a;
        form b_form;
        kw_dtype b, want;
    } cases[] = {
        {"aten::mul.Tensor", KW_UINT8, VECTOR_OF, KW_INT8, KW_INT16},
        {"aten::mul.Tensor", KW_FLOAT16, VECTOR_OF, KW_BFLOAT16, KW_FLOAT32},
        {"aten::mul.Tensor", KW_INT64, VECTOR_OF, KW_FLOAT16, KW_FLOAT16},
        {"aten::mul.Tensor", KW_FLOAT64, VECTOR_OF, KW_COMPLEX64, KW_COMPLEX128},
        {"aten::mul.Tensor", KW_INT8, ZERO_DIM, KW_INT64, KW_INT8},
        {"aten::mul.Tensor", KW_INT8, ZERO_DIM, KW_FLOAT64, KW_FLOAT64},
        {"aten::mul.Tensor", KW_FLOAT32, ZERO_DIM, KW_COMPLEX128, KW_COMPLEX64},
        {"aten::mul.Tensor", KW_INT8, NUMBER, KW_FLOAT64, KW_FLOAT32},
        {"aten::mul.Tensor", KW_FLOAT16, NUMBER, KW_FLOAT64, KW_FLOAT16},
        {"aten::mul.Tensor", KW_BOOL, NUMBER, KW_INT64, KW_INT64},
        {"aten::div.Tensor", KW_INT64, VECTOR_OF, KW_BOOL, KW_FLOAT32},
        {"aten::ge.Tensor", KW_FLOAT64, VECTOR_OF, KW_INT8, KW_BOOL},
    };
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_value a = kw_tensor_value(one(VECTOR_OF, cases[i].a)), b = kw_tensor_value(one(cases[i].b_form, cases[i].b));
        kw_values got = kw_invoke(s, kw_find_op(s, cases[i].op), KW_VALUES(a, b), NULL);
        EXPECT_OK();
        cr_expect_null(tensors_differ(got.at[0].tensor, one(VECTOR_OF, cases[i].want), 0), "row %" PRId64, i);
    }
}

Test(pointwise, every_operator_has_rules) {
    const kw_op *const *ops;
    int64_t n = kw_ops(s, &ops), n_pointwise = 0;
    for (int64_t i = 0; i < n; i++) {
        if (!kw_op_has_tag(ops[i], "pointwise")) continue;
        n_pointwise++;
        const kw_rules *rules = kw_op_rules(ops[i]);
        cr_assert_not_null(rules, "%s has no row", kw_op_name(ops[i]));
        cr_expect(rules->decomposition || !kw_op_schema(ops[i])->writes, "layers cannot see into %s",
                  kw_op_name(ops[i]));
    }
    cr_expect_gt(n_pointwise, 0);
}

Test(pointwise, small_dense_calls_keep_the_general_rules) {
    kw_tensor *x = VECTOR(1, 2), *column = TENSOR(KW_FLOAT32, KW_INTS(2, 1), 10, 20);
    EXPECT_NUMBERS(kw_sub(s, x, VECTOR(5, 5)), -4, -3);
    EXPECT_NUMBERS(kw_sub_ex(s, x, x, kw_int(3)), -2, -4);
    EXPECT_NUMBERS(kw_mul(s, x, column), 10, 20, 20, 40);
    kw_tensor *half = kw_scalar(s, 0.5);
    cr_expect_eq(kw_add(s, half, half)->dtype, KW_FLOAT32);
}

Test(pointwise, integers_wrap_in_their_own_dtype) {
    kw_tensor *x = TENSOR(KW_INT8, KW_INTS(2), 127, -128);
    EXPECT_NUMBERS(kw_add(s, x, x), -2, 0);
    EXPECT_NUMBERS(kw_abs(s, x), 127, -128);
    EXPECT_NUMBERS(kw_add_out(s, x, x, VECTOR(9, 9)), -2, 0);
    EXPECT_NUMBERS(kw_bitwise_not(s, TENSOR(KW_BOOL, KW_INTS(2), 0, 1)), 1, 0);
}

Test(pointwise, half_types_round_a_number_only_to_compare_with_it) {
    kw_tensor *x = TENSOR(KW_FLOAT16, KW_INTS(2), 0.1, 0x1p-10);
    EXPECT_NUMBERS(kw_eq_scalar(s, x, kw_float(0.1)), 1, 0);
    EXPECT_NUMBERS(kw_mul_scalar(s, x, kw_float(0x1p20)), INFINITY, 1024);
    EXPECT_NUMBERS(kw_sub_scalar(s, TENSOR(KW_BFLOAT16, KW_INTS(2), 256, 258), kw_float(256.5)), -0.5, 1.5);
}

Test(pointwise, divisions_round_as_named) {
    static const kw_dtype dtypes[] = {KW_INT8, KW_INT64, KW_FLOAT32};
    for (int64_t i = 0; i < KW_COUNT(dtypes); i++) {
        kw_tensor *a = TENSOR(dtypes[i], KW_INTS(4), 7, -7, 7, -7), *b = TENSOR(dtypes[i], KW_INTS(4), 2, 2, -2, -2);
        EXPECT_NUMBERS(kw_div_tensor_mode(s, a, b, "trunc"), 3, -3, -3, 3);
        EXPECT_NUMBERS(kw_div_tensor_mode(s, a, b, "floor"), 3, -4, -4, 3);
        EXPECT_NUMBERS(kw_fmod(s, a, b), 1, -1, 1, -1);
        EXPECT_NUMBERS(kw_remainder(s, a, b), 1, 1, -1, -1);
    }
}

Test(pointwise, integer_division_by_zero_is_an_error) {
    static const char *const ops[] = {"aten::floor_divide", "aten::fmod.Tensor", "aten::remainder.Tensor",
                                      "aten::remainder_.Tensor"};
    kw_tensor *a = TENSOR(KW_INT8, KW_INTS(3), 5, 6, 7);
    /* 256 is zero once it is an int8. */
    kw_value divisors[] = {kw_tensor_value(TENSOR(KW_INT8, KW_INTS(3), 2, 2, 0)), kw_int(0), kw_int(256)};
    for (int64_t i = 0; i < KW_COUNT(ops); i++) {
        for (int64_t k = 0; k < KW_COUNT(divisors); k++) {
            kw_invoke(s, kw_find_op(s, ops[i]), KW_VALUES(kw_tensor_value(a), divisors[k]), NULL);
            EXPECT_ERROR(KW_INVALID, "division by zero");
        }
    }
    kw_div_scalar_mode(s, a, kw_int(0), "trunc");
    EXPECT_ERROR(KW_INVALID, "division by zero");
    EXPECT_NUMBERS(a, 5, 6, 7);
    EXPECT_NUMBERS(kw_div_scalar(s, a, kw_int(0)), INFINITY, INFINITY, INFINITY);
}

Test(pointwise, the_lowest_integer_over_minus_one_wraps) {
    kw_tensor *lowest = TENSOR(KW_INT64, KW_INTS(1), -0x1p63);
    EXPECT_NUMBERS(kw_div_scalar_mode(s, lowest, kw_int(-1), "floor"), -0x1p63);
    EXPECT_NUMBERS(kw_fmod_scalar(s, lowest, kw_int(-1)), 0);
}

Test(pointwise, refusals_name_the_values) {
    kw_tensor *bytes = TENSOR(KW_INT8, KW_INTS(2), 1, 2), *flags = TENSOR(KW_BOOL, KW_INTS(2), 1, 0);
    kw_add(s, bytes, VECTOR(1, 2, 3));
    EXPECT_ERROR(KW_INVALID, "aten::add.Tensor", "[2]", "[3]");
    kw_add_ex(s, bytes, bytes, kw_float(0.5));
    EXPECT_ERROR(KW_INVALID, "alpha", "0.5", "int8");
    kw_add_ex(s, bytes, bytes, kw_int(300));
    EXPECT_ERROR(KW_INVALID, "300", "int8");
    kw_masked_fill(s, bytes, flags, kw_int(128));
    EXPECT_ERROR(KW_INVALID, "128", "int8");
    kw_sub(s, bytes, flags);
    EXPECT_ERROR(KW_INVALID, "bool");
    kw_gelu(s, bytes);
    EXPECT_ERROR(KW_INVALID, "int8");
    kw_pow_tensor_scalar(s, bytes, kw_int(-1));
    EXPECT_ERROR(KW_INVALID, "negative", "-1");
    kw_div_tensor_mode(s, bytes, bytes, "round");
    EXPECT_ERROR(KW_INVALID, "rounding_mode", "round");
    kw_where(s, bytes, bytes, bytes);
    EXPECT_ERROR(KW_INVALID, "condition", "int8");
}

Test(pointwise, results_keep_the_order_of_their_inputs) {
    kw_tensor *image = kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(2, 3, 4, 5), KW_INTS(60, 1, 15, 3).at);
    kw_prim_map(s, image, KW_EXPR_COPY, KW_FLOAT32, KW_VALUES(kw_float(1)));
    kw_tensor *sum = kw_add(s, image, TENSOR(KW_FLOAT32, KW_INTS(3, 1, 1), 1, 2, 3));
    kw_tensor *filled = kw_masked_fill(s, image, TENSOR(KW_BOOL, KW_INTS(1), 1), kw_int(0));
    EXPECT_OK();
    cr_expect(kw_same_ints(kw_strides(sum), kw_strides(image)));
    cr_expect(kw_is_contiguous(filled));
}

Test(pointwise, takes_64_dimensions) {
    int64_t a_sizes[KW_MAX_DIMS], b_sizes[KW_MAX_DIMS];
    for (int d = 0; d < KW_MAX_DIMS; d++) a_sizes[d] = b_sizes[d] = 1;
    a_sizes[0] = a_sizes[63] = b_sizes[31] = 2;
    kw_tensor *a = tensor_of(KW_FLOAT32, (kw_ints){a_sizes, KW_MAX_DIMS}, NUMBERS(1, 2, 3, 4));
    kw_tensor *b = tensor_of(KW_INT16, (kw_ints){b_sizes, KW_MAX_DIMS}, NUMBERS(10, 20));
    kw_tensor *sum = kw_add(s, a, b);
    cr_expect_eq(sum->dim, KW_MAX_DIMS);
    EXPECT_NUMBERS(sum, 11, 12, 21, 22, 13, 14, 23, 24);
}
