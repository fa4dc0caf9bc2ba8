#include "inputs.h"

TestSuite(movement, .init = start_runtime, .fini = close_scope);

Test(movement, cat_promotes_and_skips_empty_vectors) {
    kw_tensor *integers = TENSOR(KW_INT64, KW_INTS(1, 2), 1, 2);
    kw_tensor *empty = kw_zeros(s, KW_INTS(0));
    EXPECT_TENSOR(kw_cat_ex(s, KW_TENSORS(empty, integers, integers), -1),
                  TENSOR(KW_FLOAT32, KW_INTS(1, 4), 1, 2, 1, 2), 0);
    kw_cat(s, KW_TENSORS(integers, COUNTING(1, 3)));
    EXPECT_ERROR(KW_INVALID, "tensor 1", "float32[1, 3]", "int64[1, 2]");
}

Test(movement, padding_grows_one_end_and_crops_the_other) {
    static const struct {
        const char *mode;
        double want[5];
    } cases[] = {{"constant", {0, 0, 1, 2, 3}},
                 {"reflect", {3, 2, 1, 2, 3}},
                 {"replicate", {1, 1, 1, 2, 3}},
                 {"circular", {2, 3, 1, 2, 3}}};
    kw_tensor *x = TENSOR(KW_FLOAT32, KW_INTS(1, 4), 1, 2, 3, 4);
    for (int64_t i = 0; i < KW_COUNT(cases); i++) {
        kw_tensor *padded = kw_pad_ex(s, x, KW_INTS(2, -1), cases[i].mode, kw_none());
        EXPECT_NO_DIFFERENCE(numbers_differ(padded, (kw_floats){cases[i].want, 5}, 0));
    }
    kw_reflection_pad1d(s, x, KW_INTS(4, 0));
    EXPECT_ERROR(KW_INVALID, "by 4", "the most is 3");
}

Test(movement, sizes_that_overflow_are_errors) {
    kw_tensor *x = COUNTING(4);
    kw_repeat(s, x, KW_INTS(INT64_MAX / 2));
    EXPECT_ERROR(KW_INVALID, "overflows");
    kw_constant_pad_nd(s, x, KW_INTS(INT64_MAX, 1));
    EXPECT_ERROR(KW_INVALID, "overflows");
}

Test(movement, extreme_shifts_and_diagonals_work) {
    EXPECT_NUMBERS(kw_roll(s, COUNTING(3), KW_INTS(INT64_MIN)), 2, 0, 1);
    EXPECT_NUMBERS(kw_tril_ex(s, COUNTING(2, 2), INT64_MAX), 0, 1, 2, 3);
    EXPECT_NUMBERS(kw_triu_ex(s, COUNTING(2, 2), INT64_MAX), 0, 0, 0, 0);
}

Test(movement, repeat_takes_64_dimensions) {
    int64_t repeats[KW_MAX_DIMS];
    for (int d = 0; d < KW_MAX_DIMS; d++) repeats[d] = d == 0 ? 2 : 1;
    EXPECT_NUMBERS(kw_repeat(s, VECTOR(1, 2), (kw_ints){repeats, KW_MAX_DIMS}), 1, 2, 1, 2);
}

Test(movement, uneven_repeats_are_checked) {
    EXPECT_NUMBERS(kw_repeat_interleave_tensor(s, INDICES(0, 2, 0, 1, 0)), 1, 1, 3);
    kw_repeat_interleave_tensor(s, INDICES(3, -1));
    EXPECT_ERROR(KW_INVALID, "negative");
    kw_repeat_interleave_tensor_ex(s, INDICES(1, 1), kw_int(3));
    EXPECT_ERROR(KW_INVALID, "add up to 3");
}

Test(movement, a_call_that_moves_nothing_still_copies) {
    kw_tensor *x = COUNTING(1, 2, 2);
    kw_tensor *results[] = {
        kw_flip(s, x, KW_INTS(0)),     kw_roll(s, x, KW_INTS(0)),  kw_repeat(s, x, KW_INTS(1, 1, 1)),
        kw_pad(s, x, KW_INTS(0, 0)),   kw_pixel_shuffle(s, x, 1),  kw_diff_ex(s, x, 0, 0, NULL, NULL),
        kw_repeat_interleave(s, x, 1), kw_stack(s, KW_TENSORS(x)),
    };
    for (int64_t i = 0; i < KW_COUNT(results); i++) {
        EXPECT_NUMBERS(results[i], 0, 1, 2, 3);
        cr_expect_neq(results[i]->storage, x->storage, "result %" PRId64 " is a view", i);
    }
}

Test(movement, as_strided_scatter_counts_its_offset_from_the_storage) {
    kw_tensor *base = COUNTING(5);
    kw_tensor *tail = kw_narrow(s, base, 0, 2, 3);
    EXPECT_NUMBERS(kw_as_strided_scatter_ex(s, tail, VECTOR(8, 9), KW_INTS(2), KW_INTS(2), kw_int(1)), 2, 9, 4);
    EXPECT_NUMBERS(base, 0, 1, 2, 3, 4);
}

Test(movement, gradients_of_views_are_zero_elsewhere) {
    kw_tensor *grad = VECTOR(1, 2);
    EXPECT_NUMBERS(kw_slice_backward(s, grad, KW_INTS(4), 0, 1, INT64_MAX, 2), 0, 1, 0, 2);
    EXPECT_NUMBERS(kw_select_backward(s, grad, KW_INTS(2, 2), 1, -1), 0, 1, 0, 2);
    EXPECT_NUMBERS(kw_diagonal_backward(s, grad, KW_INTS(2, 3), 1, 0, 1), 0, 1, 0, 0, 0, 2);
}
