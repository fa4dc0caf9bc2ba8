/* prim::matmul against its definition. Small integers make every sum exact, in whatever order. */
#include "samples.h"
#include <math.h>
#include <sys/mman.h>

/* Between them, these reach each way of multiplying, and the edges of its tiles and blocks. */
static const struct shape {
    int64_t batch, m, n, k;
} shapes[] = {
    {1, 1, 1, 1},     {1, 1, 1, 5000},   {1, 1, 301, 330}, {1, 301, 1, 330}, {2, 3, 50, 17},
    {1, 16, 259, 70}, {1, 13, 100, 800}, {7, 33, 35, 9},   {1, 70, 61, 790}, {1, 37, 1601, 6},
    {1, 300, 270, 1}, {1, 1, 13001, 7},  {1, 4, 5, 0},     {0, 2, 2, 2},
};

static kw_tensor *product_by_definition(struct shape z, kw_tensor *a, kw_tensor *b) {
    kw_tensor *product = blank(KW_FLOAT64, KW_INTS(z.batch, z.m, z.n));
    const double *x = doubles_of(a), *y = doubles_of(b);
    for (int64_t i = 0; i < product->numel; i++) {
        const double *row = x + i / z.n * z.k, *column = y + i / z.n / z.m * z.k * z.n + i % z.n;
        double sum = 0;
        for (int64_t k = 0; k < z.k; k++) sum += row[k] * column[k * z.n];
        ((double *)kw_data(product))[i] = sum;
    }
    return kw_to(s, product, KW_INT64);
}

enum { BY_ROWS, BY_COLUMNS, WITH_GAPS, N_ORDERS };

static kw_tensor *in_order(kw_tensor *t, int order) {
    if (order == BY_ROWS) return kw_clone(s, t);
    if (order == WITH_GAPS) return with_gaps(t);
    return kw_transpose(s, kw_clone_ex(s, kw_transpose(s, t, 1, 2), KW_CONTIGUOUS_FORMAT), 1, 2);
}

static void expect_products(kw_dtype dtype, struct shape z) {
    kw_tensor *a = noise(KW_INT64, KW_INTS(z.batch, z.m, z.k)), *b = noise(KW_INT64, KW_INTS(z.batch, z.k, z.n));
    kw_tensor *before = noise(KW_INT64, KW_INTS(z.batch, z.m, z.n)), *product = product_by_definition(z, a, b);
    for (int orders = 0; orders < N_ORDERS * N_ORDERS; orders++) {
        bool accumulate = orders % 2;
        kw_tensor *out = in_order(kw_to(s, before, dtype), orders / 2 % N_ORDERS);
        if (!accumulate && kw_is_inexact(dtype)) kw_copy_(s, out, VECTOR(NAN));
        kw_tensor *left = in_order(kw_to(s, a, dtype), orders / N_ORDERS);
        kw_prim_matmul(s, out, left, in_order(kw_to(s, b, dtype), orders % N_ORDERS), accumulate);
        kw_tensor *want = kw_to(s, accumulate ? kw_add(s, product, before) : product, dtype);
        cr_expect(kw_equal(s, out, want), "%s times %s, orders %d", kw_tensor_text(s, left), kw_tensor_text(s, b),
                  orders);
    }
}

TEST_EACH_ISA(products, float32) {
    for (int i = 0; i < KW_COUNT(shapes); i++) expect_products(KW_FLOAT32, shapes[i]);
}

Test(products, other_dtypes, .fini = close_scope) {
    static const kw_dtype dtypes[] = {KW_UINT8, KW_INT32, KW_BFLOAT16, KW_FLOAT64, KW_COMPLEX64, KW_COMPLEX128};
    start_cpu(BEST_ISA, 3);
    for (int d = 0; d < KW_COUNT(dtypes); d++) {
        for (int i = 0; i < KW_COUNT(shapes); i++) {
            if (shapes[i].m * shapes[i].n * shapes[i].k < 500000) expect_products(dtypes[d], shapes[i]);
        }
    }
}

/* Only the pages that are touched take memory. */
Test(products, strides_past_32_bits, .fini = close_scope) {
    start_cpu(BEST_ISA, 1);
    const int64_t far = ((int64_t)1 << 31) + 8;
    size_t bytes = (far + 2) * sizeof(double);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) cr_skip_test("the system refuses to overcommit memory");
    kw_storage *storage = kw_storage_wrap(s, kw_host_device(), memory, bytes, NULL);
    for (kw_dtype dtype = KW_FLOAT32; dtype <= KW_FLOAT64; dtype++) {
        kw_tensor *a = kw_tensor_on(s, storage, dtype, KW_INTS(2, 2), (int64_t[]){far, 1}, 0);
        kw_copy_(s, a, TENSOR(dtype, KW_INTS(2, 2), 1, 2, 3, 4));
        EXPECT_NUMBERS(kw_mm(s, a, a), 7, 10, 15, 22);
        EXPECT_NUMBERS(kw_mm(s, a, kw_t(s, a)), 5, 11, 11, 25);
    }
}

Test(products, a_missing_blas_is_named_and_spares_the_rest, .fini = close_scope) {
    start_with_config("[cpu]\nblas = libabsent.so\n");
    kw_tensor *ones = kw_ones(s, KW_INTS(1, 1));
    kw_tensor *wide = kw_to(s, ones, KW_FLOAT64), *whole = kw_to(s, ones, KW_INT32);
    kw_mm(s, wide, wide);
    EXPECT_ERROR(KW_UNSUPPORTED, "float64", "libabsent.so");
    EXPECT_NUMBERS(kw_mm(s, whole, whole), 1);
}
