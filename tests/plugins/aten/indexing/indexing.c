#include "inputs.h"

TestSuite(indexing, .init = start_runtime, .fini = close_scope);

Test(indexing, only_advanced_indices_count_from_the_end) {
    kw_tensor *x = VECTOR(10, 20, 30);
    EXPECT_NUMBERS(kw_index(s, x, KW_TENSORS(INDICES(-1, -3))), 30, 10);
    kw_index_select(s, x, 0, INDICES(-1));
    EXPECT_ERROR(KW_INVALID, "index -1", "size 3");
    kw_index(s, x, KW_TENSORS(INDICES(-4)));
    EXPECT_ERROR(KW_INVALID, "index -4", "size 3");
}

/* [0, 3] would be element 3 of the six, if only the merged index were checked. */
Test(indexing, each_index_is_checked_against_its_own_dimension) {
    kw_tensor *x = COUNTING(2, 3);
    kw_tensor *row = INDICES(0), *column = INDICES(3);
    kw_index(s, x, KW_TENSORS(row, column));
    EXPECT_ERROR(KW_INVALID, "index 3", "dimension 1 of size 3");
    kw_index_put_(s, x, KW_TENSORS(row, column), VECTOR(9));
    EXPECT_ERROR(KW_INVALID, "index 3", "size 3");
    EXPECT_NUMBERS(x, 0, 1, 2, 3, 4, 5);
}

Test(indexing, accumulating_in_a_narrow_dtype_updates_every_element) {
    static const kw_dtype dtypes[] = {KW_FLOAT16, KW_BFLOAT16, KW_INT8};
    for (int64_t i = 0; i < KW_COUNT(dtypes); i++) {
        kw_tensor *x = TENSOR(dtypes[i], KW_INTS(4, 1, 2), 0, 0, 0, 0, 0, 0, 0, 0);
        kw_tensor *rows = INDICES(1, 2), *columns = INDICES(0, 0);
        kw_index_put__ex(s, x, KW_TENSORS(rows, columns), TENSOR(dtypes[i], KW_INTS(2, 2), 1, 2, 3, 4), true);
        EXPECT_NUMBERS(x, 0, 0, 1, 2, 3, 4, 0, 0);
    }
}

Test(indexing, separated_indices_move_to_the_front) {
    kw_tensor *first = INDICES(0, 1), *last = INDICES(1, 0);
    kw_tensor *picked = kw_index(s, COUNTING(2, 3, 2), KW_TENSORS(first, NULL, last));
    EXPECT_TENSOR(picked, TENSOR(KW_FLOAT32, KW_INTS(2, 3), 1, 3, 5, 6, 8, 10), 0);
}

Test(indexing, index_put_writes_through_a_strided_view) {
    kw_tensor *base = kw_zeros(s, KW_INTS(2, 2, 3));
    kw_tensor *view = kw_narrow(s, base, 2, 1, 2);
    kw_tensor *first = INDICES(0, 1, 1), *last = INDICES(1, 0, -2);
    kw_index_put__ex(s, view, KW_TENSORS(first, NULL, last), VECTOR(1, 2), true);
    EXPECT_NUMBERS(base, 0, 0, 1, 0, 0, 2, 0, 2, 0, 0, 4, 0);
}

Test(indexing, a_mask_stands_for_its_true_coordinates) {
    kw_tensor *x = COUNTING(2, 2);
    kw_tensor *mask = kw_view(s, MASK(0, 1, 1, 1), KW_INTS(2, 2));
    EXPECT_NUMBERS(kw_nonzero(s, mask), 0, 1, 1, 0, 1, 1);
    EXPECT_NUMBERS(kw_index(s, x, KW_TENSORS(mask)), 1, 2, 3);
    EXPECT_NUMBERS(kw_index_put(s, x, KW_TENSORS(mask), VECTOR(7, 8, 9)), 0, 7, 8, 9);
    EXPECT_NUMBERS(kw_index_put(s, x, KW_TENSORS(NULL, MASK(1, 0)), VECTOR(7)), 7, 1, 7, 3);
    kw_index(s, x, KW_TENSORS(MASK(1, 0, 1)));
    EXPECT_ERROR(KW_INVALID, "bool[3]", "float32[2, 2]");
}

Test(indexing, masked_scatter_needs_enough_source) {
    kw_tensor *x = VECTOR(1, 2, 3), *mask = MASK(0, 1, 1);
    EXPECT_NUMBERS(kw_masked_scatter(s, x, mask, VECTOR(8, 9)), 1, 8, 9);
    kw_masked_scatter(s, x, mask, VECTOR(8));
    EXPECT_ERROR(KW_INVALID, "more true elements", "1");
}

Test(indexing, writes_that_overlap_are_refused) {
    kw_tensor *x = COUNTING(4), *index = INDICES(0, 1);
    kw_tensor *part = kw_narrow(s, x, 0, 1, 2);
    kw_scatter_(s, x, 0, index, part);
    EXPECT_ERROR(KW_INVALID, "overlap");
    kw_index_add__ex(s, x, 0, index, part, kw_int(2));
    EXPECT_ERROR(KW_INVALID, "overlap");
    kw_index_put_(s, x, KW_TENSORS(index), part);
    EXPECT_ERROR(KW_INVALID, "overlap");
    EXPECT_NUMBERS(x, 0, 1, 2, 3);
}

Test(indexing, a_source_that_overlaps_with_gaps_is_read_first) {
    kw_tensor *x = COUNTING(5);
    kw_tensor *even = kw_slice_ex(s, x, 0, kw_int(0), kw_none(), 2);
    kw_index_copy_(s, x, 0, INDICES(2, 4, 0), even);
    EXPECT_NUMBERS(x, 4, 1, 0, 3, 2);
}

Test(indexing, scatter_reduce_may_leave_self_out) {
    static const struct {
        const char *reduce;
        bool include_self;
        double want;
    } cases[] = {{"sum", true, 3},    {"sum", false, -7}, {"prod", true, 120}, {"prod", false, 12}, {"mean", true, 1},
                 {"mean", false, -4}, {"amax", true, 10}, {"amax", false, -3}, {"amin", false, -4}};
    kw_tensor *x = INDICES(10, 5), *index = INDICES(0, 0), *src = INDICES(-3, -4);
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_tensor *got = kw_scatter_reduce_ex(s, x, 0, index, src, cases[i].reduce, cases[i].include_self);
        EXPECT_NUMBERS(got, cases[i].want, 5);
    }
}

Test(indexing, embedding_backward_skips_padding_and_scales_by_frequency) {
    kw_tensor *grad = TENSOR(KW_FLOAT32, KW_INTS(4, 1), 1, 2, 3, 4);
    EXPECT_NUMBERS(kw_embedding_dense_backward(s, grad, INDICES(0, 2, 2, 1), 4, 1, true), 1, 0, 2.5, 0);
}

Test(indexing, bags_may_be_empty_and_skip_padding) {
    kw_tensor *weight = TENSOR(KW_FLOAT32, KW_INTS(4, 1), -1, -2, -6, 100);
    kw_tensor *indices = INDICES(2, 1, 3, 0), *offsets = INDICES(0, 0, 3);
    const double first_three[] = {-8, -4, -2}; /* By mode: sum, mean, max. */
    kw_tuple bags = {0};
    for (int64_t mode = 0; mode < KW_COUNT(first_three); mode++) {
        bags = kw__embedding_bag_ex(s, weight, indices, offsets, false, mode, false, NULL, false, 3);
        EXPECT_NUMBERS(bags.at[0], 0, first_three[mode], -1);
        EXPECT_NUMBERS(bags.at[2], 0, 2, 1);
    }
    EXPECT_NUMBERS(bags.at[3], 0, 1, 0);
    kw__embedding_bag(s, weight, indices, INDICES(1, 2));
    EXPECT_ERROR(KW_INVALID, "offsets must start at 0");
}

Test(indexing, one_hot_counts_or_checks_its_classes) {
    EXPECT_NUMBERS(kw_one_hot(s, INDICES(2, 0)), 0, 0, 1, 1, 0, 0);
    kw_one_hot_ex(s, INDICES(2, 0), 2);
    EXPECT_ERROR(KW_INVALID, "index 2", "size 2");
}
