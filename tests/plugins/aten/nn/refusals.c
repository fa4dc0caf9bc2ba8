/* A bad call is refused with the values that are wrong. */
#include "samples.h"

TestSuite(refusals, .init = start_runtime, .fini = close_scope);

#define EXPECT_REFUSED(call, ...)                                                                                      \
    do {                                                                                                               \
        call;                                                                                                          \
        EXPECT_ERROR(KW_INVALID, __VA_ARGS__);                                                                         \
    } while (0)

Test(refusals, products) {
    kw_tensor *a = SAMPLE(2, 3), *b = SAMPLE(3, 4);
    EXPECT_REFUSED(kw_mm(s, a, a), "[2, 3]", "multiplied");
    EXPECT_REFUSED(kw_mm(s, a, kw_to(s, b, KW_FLOAT32)), "float64", "float32");
    EXPECT_REFUSED(kw_addmm(s, a, a, b), "[2, 3]", "[2, 4]");
    EXPECT_REFUSED(kw_matmul(s, sample(KW_NO_INTS), a), "dimension");
    EXPECT_REFUSED(kw_fft_c2r(s, kw_to(s, a, KW_COMPLEX128), KW_INTS(1), 0, 9), "3 bins", "9");
}

Test(refusals, einsum) {
    static const struct {
        const char *equation, *word;
    } cases[] = {
        {"ij", "2 operands"}, {"ij,jk,kl", "2 operands"}, {"i,jk", "rank"},         {"ijk...,jk", "rank"},
        {"i1,jk", "letters"}, {"i..,jk", "letters"},      {"ij,jk->iz", "'z'"},     {"ij,jk->ii", "'i'"},
        {"ii,jk", "'i'"},     {"ij,ik", "'i'"},           {"......,jk", "letters"}, {"ij,jk->i->k", "letters"},
    };
    kw_tensors operands = KW_TENSORS(SAMPLE(2, 3), SAMPLE(3, 4));
    for (int i = 0; i < KW_COUNT(cases); i++) EXPECT_REFUSED(kw_einsum(s, cases[i].equation, operands), cases[i].word);
    EXPECT_REFUSED(kw_einsum_ex(s, "ij,jk", operands, KW_INTS(0, 2)), "path");
}

Test(refusals, windows) {
    kw_tensor *x = SAMPLE(1, 2, 3, 3);
    EXPECT_REFUSED(kw_conv2d(s, x, SAMPLE(1, 3, 1, 1)), "3 channels", "[1, 2, 3, 3]");
    EXPECT_REFUSED(kw_conv2d(s, x, SAMPLE(1, 2, 4, 1)), "[4, 1]", "[3, 3]");
    EXPECT_REFUSED(kw_max_pool2d(s, x, KW_INTS(INT64_MAX)), "kernel_size");
    EXPECT_REFUSED(kw_max_pool2d(s, x, KW_INTS(1, 1, 1)), "[1, 1, 1]");
    EXPECT_REFUSED(kw_avg_pool2d_ex(s, x, KW_INTS(2), KW_INTS(1), KW_INTS(2), false, true, kw_none()), "half");
    EXPECT_REFUSED(kw_upsample_nearest2d_vec(s, x, KW_INTS(2, 2), NUMBERS(2, 2)), "either");
    EXPECT_REFUSED(kw_upsample_nearest2d_vec(s, x, KW_NONE_INTS, NUMBERS(0.1, 1)), "[0, 3]");
}

Test(refusals, layers) {
    kw_tensor *x = SAMPLE(2, 3);
    EXPECT_REFUSED(kw_layer_norm(s, x, KW_INTS(2)), "[2, 3]", "[2]");
    EXPECT_REFUSED(kw_group_norm(s, x, 2), "3 channels", "2 groups");
    EXPECT_REFUSED(kw_batch_norm(s, x, NULL, NULL, NULL, NULL, false, 0.1, 1e-5, false), "running_mean");
    EXPECT_REFUSED(kw_softmax(s, kw_to(s, x, KW_INT64), 0), "int64");
    EXPECT_REFUSED(kw_nll_loss_nd(s, x, TENSOR(KW_INT64, KW_INTS(2), 0, 7)), "7");
    EXPECT_REFUSED(kw_mse_loss_ex(s, x, x, 3), "reduction", "3");
}
