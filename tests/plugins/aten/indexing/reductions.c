#include "inputs.h"

TestSuite(reductions, .init = start_runtime, .fini = close_scope);

Test(reductions, small_integers_add_up_in_int64_except_in_place) {
    kw_tensor *x = TENSOR(KW_INT8, KW_INTS(2), 100, 100);
    EXPECT_TENSOR(kw_sum(s, x), TENSOR(KW_INT64, KW_NO_INTS, 200), 0);
    EXPECT_TENSOR(kw_cumsum(s, x, 0), INDICES(100, 200), 0);
    EXPECT_NUMBERS(kw_cumsum_(s, x, 0), 100, -56);
}

Test(reductions, half_means_and_norms_do_not_overflow_on_the_way) {
    kw_tensor *x = TENSOR(KW_FLOAT16, KW_INTS(2), 30000, 40000);
    EXPECT_TENSOR(kw_mean(s, x), TENSOR(KW_FLOAT16, KW_NO_INTS, 35000), 0);
    EXPECT_TENSOR(kw_linalg_vector_norm(s, x), TENSOR(KW_FLOAT16, KW_NO_INTS, 50000), 0);
}

Test(reductions, variance_survives_a_large_mean) {
    EXPECT_NUMBERS(kw_var(s, VECTOR(1000001, 1000002, 1000003)), 1);
    EXPECT_NUMBERS(kw_var(s, VECTOR(5)), NAN);
}

Test(reductions, no_elements_give_the_identity_or_an_error) {
    kw_tensor *empty = kw_zeros(s, KW_INTS(2, 0));
    EXPECT_NUMBERS(kw_prod_dim_int(s, empty, 1), 1, 1);
    EXPECT_NUMBERS(kw_mean(s, empty), NAN);
    EXPECT_NUMBERS(kw_all(s, empty), 1);
    EXPECT_NUMBERS(kw_logsumexp(s, empty, KW_INTS(1)), -INFINITY, -INFINITY);
    EXPECT_INTS(kw_sizes(kw_amax_ex(s, empty, KW_INTS(0), false)), 0);
    kw_max_dim(s, empty, 1);
    EXPECT_ERROR(KW_INVALID, "dimension 1", "float32[2, 0]");
    kw_argmin(s, empty);
    EXPECT_ERROR(KW_INVALID, "empty", "float32[2, 0]");
}

Test(reductions, an_empty_list_is_every_dimension_for_sum_and_none_for_any) {
    kw_tensor *x = VECTOR(0, 3);
    EXPECT_NUMBERS(kw_sum_dim_intlist(s, x, KW_NO_INTS), 3);
    EXPECT_TENSOR(kw_any_dims_ex(s, x, KW_NO_INTS, false), MASK(0, 1), 0);
    EXPECT_NUMBERS(kw_any_dims(s, x), 1);
}

Test(reductions, the_last_of_64_dimensions_can_be_reduced) {
    kw_tensor *x = VECTOR(1, 2, 3);
    while (x->dim < KW_MAX_DIMS && kw_ok(s)) x = kw_unsqueeze(s, x, 0);
    EXPECT_NUMBERS(kw_sum_dim_intlist(s, x, KW_INTS(63)), 6);
    EXPECT_NUMBERS(kw_flip(s, x, KW_INTS(-1)), 3, 2, 1);
    kw_stack(s, KW_TENSORS(x, x));
    EXPECT_ERROR(KW_INVALID, "64");
}

Test(reductions, nan_is_the_largest_and_ties_keep_their_order) {
    kw_tensor *x = VECTOR(2, NAN, 2, 1);
    EXPECT_NUMBERS(kw_argmax(s, x), 1);
    EXPECT_NUMBERS(kw_argsort(s, x), 3, 0, 2, 1);
    EXPECT_NUMBERS(kw_topk(s, x, 3).at[1], 1, 0, 2);
    kw_topk(s, x, 5);
    EXPECT_ERROR(KW_INVALID, "k is 5", "4 elements");
}

Test(reductions, logsumexp_takes_large_and_infinite_values) {
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(3, 2), 1000, 1000, -INFINITY, -INFINITY, INFINITY, 0);
    EXPECT_NEAR(kw_logsumexp(s, x, KW_INTS(1)), 1e-7, 1000 + M_LN2, -INFINITY, INFINITY);
}

Test(reductions, searches_find_both_ends_of_a_run) {
    kw_tensor *sorted = VECTOR(1, 3, 3, 3, 7);
    kw_tensor *values = VECTOR(0, 3, 7, 8, NAN);
    EXPECT_NUMBERS(kw_bucketize(s, values, sorted), 0, 1, 4, 5, 5);
    EXPECT_NUMBERS(kw_bucketize_ex(s, values, sorted, false, true), 0, 4, 5, 5, 5);
}

Test(reductions, isin_searches_a_large_set_that_holds_nan) {
    kw_tensor *set = kw_cat(s, KW_TENSORS(VECTOR(NAN), COUNTING(100)));
    EXPECT_NUMBERS(kw_isin(s, VECTOR(-1, 0, 50.5, 99, 100, NAN), set), 0, 1, 0, 1, 0, 0);
}

Test(reductions, cdist_joins_its_blocks_of_rows) {
    enum { WIDTH = 1 << 21 };
    kw_tensor *x1 = kw_expand(s, COUNTING(3, 1), KW_INTS(3, WIDTH));
    kw_tensor *x2 = kw_expand(s, COUNTING(2, 1), KW_INTS(2, WIDTH));
    EXPECT_NUMBERS(kw__cdist_forward(s, x1, x2, INFINITY, kw_none()), 0, 1, 1, 0, 2, 1);
}
