/* The expected texts are PyTorch's, without "torch.". */
#include "support.h"

#include <math.h>

TestSuite(print, .init = start_runtime, .fini = close_scope);

#define EXPECT_REPR(t, want) cr_expect_str_eq(kw_repr(s, t), want, "got\n%s", kw_repr(s, t))

static kw_tensor *counting(kw_ints sizes) {
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), KW_INT64, sizes, NULL);
    for (int64_t i = 0; i < t->numel; i++) ((int64_t *)kw_data(t))[i] = i;
    return t;
}

Test(print, one_notation_serves_all_the_elements) {
    const struct {
        kw_tensor *t;
        const char *want;
    } rows[] = {
        {VECTOR(1, -20, 0), "tensor([  1., -20.,   0.])"},
        {VECTOR(0.5, -1.25), "tensor([ 0.5000, -1.2500])"},
        {VECTOR(1, 2000), "tensor([1.0000e+00, 2.0000e+03])"},
        {VECTOR(1e-5), "tensor([1.0000e-05])"},
        {VECTOR(NAN, -INFINITY, 0.5), "tensor([   nan,   -inf, 0.5000])"},
        {VECTOR(0, 0), "tensor([0., 0.])"},
        {TENSOR(KW_FLOAT64, KW_NO_INTS, 3), "tensor(3., dtype=float64)"},
        {TENSOR(KW_BFLOAT16, KW_INTS(1), 0.1), "tensor([0.1001], dtype=bfloat16)"},
        {TENSOR(KW_INT8, KW_INTS(2), -128, 7), "tensor([-128,    7], dtype=int8)"},
        {TENSOR(KW_BOOL, KW_INTS(2), 1, 0), "tensor([ True, False])"},
        {TENSOR(KW_COMPLEX64, KW_INTS(2), 1, 0.5, 2, -0.25), "tensor([1.+0.5000j, 2.-0.2500j])"},
        {counting(KW_INTS(0)), "tensor([], dtype=int64)"},
        {counting(KW_INTS(2, 0)), "tensor([], size=(2, 0), dtype=int64)"},
        {NULL, "None"},
    };
    for (int64_t i = 0; i < KW_COUNT(rows); i++) EXPECT_REPR(rows[i].t, rows[i].want);
}

Test(print, blocks_are_aligned_and_rows_wrap) {
    EXPECT_REPR(counting(KW_INTS(2, 2, 3)), "tensor([[[ 0,  1,  2],\n"
                                            "         [ 3,  4,  5]],\n"
                                            "\n"
                                            "        [[ 6,  7,  8],\n"
                                            "         [ 9, 10, 11]]])");
    EXPECT_REPR(counting(KW_INTS(20)),
                "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,\n"
                "        18, 19])");
}

Test(print, a_large_tensor_shows_its_edges) {
    EXPECT_REPR(kw_t(s, counting(KW_INTS(20, 100))), "tensor([[   0,  100,  200,  ..., 1700, 1800, 1900],\n"
                                                     "        [   1,  101,  201,  ..., 1701, 1801, 1901],\n"
                                                     "        [   2,  102,  202,  ..., 1702, 1802, 1902],\n"
                                                     "        ...,\n"
                                                     "        [  97,  197,  297,  ..., 1797, 1897, 1997],\n"
                                                     "        [  98,  198,  298,  ..., 1798, 1898, 1998],\n"
                                                     "        [  99,  199,  299,  ..., 1799, 1899, 1999]])");
}

Test(print, only_the_edges_are_read) {
    kw_tensor *huge = kw_expand(s, VECTOR(7), KW_INTS(INT64_C(1) << 50));
    EXPECT_REPR(huge, "tensor([7., 7., 7.,  ..., 7., 7., 7.])");
}

Test(print, lazy_bits_are_applied) {
    EXPECT_REPR(kw__conj(s, TENSOR(KW_COMPLEX64, KW_NO_INTS, 1, 2)), "tensor(1.-2.j)");
}

Test(print, meta_shows_sizes_in_place_of_values) {
    kw_tensor *t = kw_tensor_new(s, kw_parse_device(s, "meta"), KW_INT64, KW_INTS(3), NULL);
    EXPECT_REPR(t, "tensor(..., device='meta', size=(3,), dtype=int64)");
}
