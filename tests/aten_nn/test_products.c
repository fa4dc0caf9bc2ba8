#include "samples.h"

TestSuite(products, .init = start_runtime, .fini = close_scope);

Test(products, a_zero_coefficient_hides_nan) {
    kw_tensor *nan = TENSOR(KW_FLOAT32, KW_INTS(1, 1), NAN);
    kw_tensor *three = TENSOR(KW_FLOAT32, KW_INTS(1, 1), 3);
    EXPECT_NUMBERS(kw_addmm_ex(s, nan, three, three, kw_int(0), kw_int(2)), 18);
    EXPECT_NUMBERS(kw_addmm_ex(s, three, nan, three, kw_int(2), kw_int(0)), 6);
}

Test(products, integers_truncate_their_coefficients) {
    kw_tensor *three = TENSOR(KW_INT64, KW_INTS(1, 1), 3);
    EXPECT_NUMBERS(kw_addmm_ex(s, three, three, three, kw_float(2.9), kw_float(-1.9)), -3);
}

Test(products, half_precision_rounds_once) {
    /* The product is 2049, which float16 would round to 2048. */
    kw_tensor *row = TENSOR(KW_FLOAT16, KW_INTS(1, 2), 2048, 1);
    kw_tensor *column = TENSOR(KW_FLOAT16, KW_INTS(2, 1), 1, 1);
    kw_tensor *addend = TENSOR(KW_FLOAT16, KW_INTS(1), 1024);
    EXPECT_NUMBERS(kw_addmm_ex(s, addend, row, column, kw_int(-2), kw_int(1)), 1);
}

Test(products, folded_and_batched_products_agree) {
    kw_tensor *weight = SAMPLE(5, 4);
    kw_tensor *bias = SAMPLE(5);
    kw_tensor *strided = kw_transpose(s, SAMPLE(3, 2, 4), 0, 1);
    kw_tensor *want = kw_linear_ex(s, kw_contiguous(s, strided), weight, bias);
    EXPECT_TENSOR(kw_linear_ex(s, strided, weight, bias), want, 1e-14);
}

Test(products, einsum_of_one_matrix) {
    static const struct {
        const char *equation;
        int64_t n;
        double want[4];
    } cases[] = {
        {"ii", 1, {5}},          {"ii->i", 2, {1, 4}},     {"ba", 4, {1, 3, 2, 4}},
        {"aB", 4, {1, 3, 2, 4}}, {"...j->...", 2, {3, 7}}, {" i ... -> ... ", 2, {4, 6}},
    };
    kw_tensor *m = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, 2, 3, 4);
    for (int i = 0; i < KW_COUNT(cases); i++) {
        const char *why =
            numbers_differ(kw_einsum(s, cases[i].equation, KW_TENSORS(m)), (kw_floats){cases[i].want, cases[i].n}, 0);
        cr_expect_null(why, "%s: %s", cases[i].equation, why);
    }
}

Test(products, einsum_gives_the_same_by_any_path) {
    kw_tensors chain = KW_TENSORS(SAMPLE(2, 1, 2, 3), SAMPLE(3, 3, 4), SAMPLE(4, 5));
    kw_tensor *want = kw_matmul(s, kw_matmul(s, chain.at[0], chain.at[1]), chain.at[2]);
    EXPECT_TENSOR(kw_einsum(s, "...ij,...jk,kl", chain), want, 1e-14);
    EXPECT_TENSOR(kw_einsum_ex(s, "...ij,...jk,kl", chain, KW_INTS(1, 2, 0, 1)), want, 1e-14);
    EXPECT_TENSOR(kw_einsum_ex(s, "...ij,...jk,kl", chain, KW_INTS(2, 0, 1, 0)), want, 1e-14);
}
