/* Pointwise operators that write: in place and to `out`. */
#include "support.h"

TestSuite(targets, .init = start_runtime, .fini = close_scope);

static kw_tensor *run_of(kw_tensor *base, int64_t offset, int64_t n, int64_t stride) {
    return kw_tensor_view(s, base, base->dtype, KW_INTS(n), &stride, offset);
}

Test(targets, an_input_may_be_the_target) {
    kw_tensor *x = VECTOR(1, 2, 3);
    cr_expect_eq(kw_add_(s, x, x), x);
    cr_expect_eq(kw_mul_out(s, x, run_of(x, 0, 3, 1), x), x);
    EXPECT_NUMBERS(x, 4, 16, 36);
}

Test(targets, overlapping_writes_are_refused) {
    kw_tensor *x = VECTOR(1, 2, 3, 4);
    kw_tensor *square = kw_tensor_view(s, x, KW_FLOAT32, KW_INTS(2, 2), KW_INTS(2, 1).at, 0);
    kw_tensor *transposed = kw_tensor_view(s, x, KW_FLOAT32, KW_INTS(2, 2), KW_INTS(1, 2).at, 0);
    kw_tensor *const pairs[][2] = {{run_of(x, 1, 3, 1), run_of(x, 0, 3, 1)},
                                   {run_of(x, 0, 3, 0), VECTOR(1, 1, 1)},
                                   {x, run_of(x, 2, 1, 1)},
                                   {square, transposed}};
    for (int64_t i = 0; i < KW_COUNT(pairs); i++) {
        kw_add_(s, pairs[i][0], pairs[i][1]);
        EXPECT_ERROR(KW_INVALID, "aten::add_.Tensor");
        kw_mul_out(s, pairs[i][1], pairs[i][1], pairs[i][0]);
        EXPECT_ERROR(KW_INVALID, "aten::mul.out");
    }
    EXPECT_NUMBERS(x, 1, 2, 3, 4);
}

Test(targets, an_overlap_that_is_allowed_reads_the_old_values) {
    enum { N = 3000 };
    float *ones = kw_alloc(s, 2 * N + 1, sizeof *ones);
    for (int i = 0; i <= 2 * N; i++) ones[i] = 1;
    kw_tensor *x = kw_tensor_from(s, ones, KW_FLOAT32, KW_INTS(2 * N + 1));
    kw_add_(s, run_of(x, 2, N, 2), run_of(x, 0, N, 2));
    for (int i = 2; i <= 2 * N; i += 2) ones[i] = 2;
    EXPECT_TENSOR(x, kw_tensor_from(s, ones, KW_FLOAT32, KW_INTS(2 * N + 1)), 0);
}

Test(targets, out_is_resized_and_converted_to) {
    kw_tensor *out = kw_tensor_new(s, kw_host_device(), KW_FLOAT64, KW_INTS(0), NULL);
    kw_add_out(s, TENSOR(KW_INT32, KW_INTS(2, 1), 10, 20), TENSOR(KW_INT32, KW_INTS(2), 1, 2), out);
    EXPECT_TENSOR(out, TENSOR(KW_FLOAT64, KW_INTS(2, 2), 11, 12, 21, 22), 0);
}

Test(targets, an_input_is_neither_resized_nor_given_a_higher_kind) {
    kw_tensor *x = TENSOR(KW_INT32, KW_INTS(1), 5), *wider = TENSOR(KW_INT32, KW_INTS(2), 1, 2);
    kw_add_(s, x, wider);
    EXPECT_ERROR(KW_INVALID, "[2]", "int32[1]");
    kw_add_out(s, x, wider, x);
    EXPECT_ERROR(KW_INVALID, "[2]", "int32[1]");
    kw_div_(s, x, x);
    EXPECT_ERROR(KW_INVALID, "float32", "int32");
    EXPECT_NUMBERS(x, 5);
}
