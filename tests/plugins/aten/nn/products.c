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

Test(products, contractions_match_their_subscripts) {
    kw_tensor *a = SAMPLE(2, 3, 4), *b = SAMPLE(4, 5, 3), *rows = SAMPLE(6, 3), *columns = SAMPLE(6, 4);
    EXPECT_TENSOR(kw_tensordot(s, a, b, KW_INTS(-1, 1), KW_INTS(0, 2)), kw_einsum(s, "ijk,klj->il", KW_TENSORS(a, b)),
                  1e-12);
    EXPECT_TENSOR(kw_bilinear(s, rows, columns, a), kw_einsum(s, "nj,ijk,nk->ni", KW_TENSORS(rows, a, columns)), 1e-12);
    kw_tensor *decomposed = kw__trilinear(s, rows, a, columns, KW_INTS(1, 3), KW_INTS(0), KW_INTS(1, 2), KW_INTS(2, 3));
    EXPECT_TENSOR(decomposed, kw_bilinear(s, rows, columns, a), 1e-12);
    kw_tensordot(s, a, b, KW_INTS(1, 2), KW_INTS(0, 2));
    EXPECT_ERROR(KW_INVALID, "dimension 1 of float64[2, 3, 4]");
}

Test(products, addmv_scales_both_terms) {
    kw_tensor *m = kw_view(s, VECTOR(1, 2, 3, 4, 5, 6), KW_INTS(2, 3)), *v = VECTOR(1, 0, 1);
    EXPECT_NUMBERS(kw_addmv_ex(s, VECTOR(1, 2), m, v, kw_int(10), kw_int(2)), 18, 40);
    kw_addmv(s, v, m, v);
    EXPECT_ERROR(KW_INVALID, "does not broadcast to [2]");
}

Test(products, a_norm_is_of_a_vector_or_of_a_matrix_by_its_dimensions) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(2, 2), 1, -2, 2, 4);
    EXPECT_NUMBERS(kw_linalg_norm(s, x), 5);
    EXPECT_NUMBERS(kw_linalg_norm_ex(s, x, kw_int(1), KW_INTS(0), false, KW_NO_DTYPE), 3, 6);
    EXPECT_NUMBERS(kw_linalg_norm_ex(s, x, kw_int(-1), KW_INTS(0, 1), false, KW_NO_DTYPE), 3);
    EXPECT_NUMBERS(kw_linalg_norm_ex(s, kw_zeros(s, KW_INTS(0, 0)), kw_int(1), KW_INTS(0, 1), false, KW_NO_DTYPE), 0);
    EXPECT_NEAR(kw_pairwise_distance(s, x, VECTOR(-1, 0)), 1e-5, sqrt(8), 5);
    EXPECT_NEAR(kw_linalg_norm_ex(s, kw_diag(s, VECTOR(3, -4)), kw_int(2), KW_INTS(0, 1), false, KW_NO_DTYPE), 1e-5, 4);
}

Test(products, matrices_are_put_together_and_taken_apart) {
    kw_tensor *x = kw_vstack(s, KW_TENSORS(VECTOR(1, 2), VECTOR(3, 4)));
    EXPECT_NUMBERS(kw_diag(s, x), 1, 4);
    EXPECT_NUMBERS(kw_hstack(s, KW_TENSORS(x, kw_diag(s, VECTOR(5, 6)))), 1, 2, 5, 0, 3, 4, 0, 6);
    EXPECT_NUMBERS(kw_linalg_matmul(s, x, VECTOR(1, 1)), 3, 7);
    EXPECT_NUMBERS(kw_tril_indices(s, 2, 3), 0, 1, 1, 0, 0, 1);
    EXPECT_NUMBERS(kw_triu_indices(s, 3, 2), 0, 0, 1, 0, 1, 1);
}
