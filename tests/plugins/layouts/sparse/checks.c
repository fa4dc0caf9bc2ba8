#include "samples.h"

#include <string.h>

TestSuite(checks, .init = start_runtime, .fini = close_scope);

#define INDICES(sizes, ...) TENSOR(KW_INT64, sizes, __VA_ARGS__)

Test(checks, duplicates_are_added_before_a_root_and_survive_a_broadcast) {
    kw_tensor *t = kw_sparse_coo_tensor(s, INDICES(KW_INTS(1, 2), 0, 0), VECTOR(9, 16), KW_INTS(2));
    EXPECT_NUMBERS(kw_to_dense(s, kw_sqrt(s, t)), 5, 0);
    kw_tensor *wide = kw__sparse_broadcast_to(s, t, KW_INTS(2, 2));
    EXPECT_NUMBERS(kw_to_dense(s, wide), 25, 0, 25, 0);
    cr_expect(!kw_is_coalesced(s, wide) && kw_nnz(s, kw_coalesce(s, wide)) == 2);
    kw_values_of(s, t);
    EXPECT_ERROR(KW_INVALID, "call coalesce first");
}

Test(checks, the_coo_constructor_checks_its_indices) {
    kw_tensor *values = VECTOR(1, 2);
    kw_sparse_coo_tensor(s, INDICES(KW_INTS(2, 2), 0, 1, 1, 3), values, KW_INTS(2, 3));
    EXPECT_ERROR(KW_INVALID, "index 3 is outside dimension 1 of size 3");
    kw_sparse_coo_tensor(s, INDICES(KW_INTS(1, 2), 0, -1), values, KW_INTS(2));
    EXPECT_ERROR(KW_INVALID, "index -1");
    kw_sparse_coo_tensor(s, INDICES(KW_INTS(1, 3), 0, 1, 1), values, KW_INTS(2));
    EXPECT_ERROR(KW_INVALID, "float32[2] do not fit 3 entries");
    kw_sparse_coo_tensor(s, values, values, KW_INTS(2));
    EXPECT_ERROR(KW_INVALID, "indices must be int64");
    kw_sparse_coo_tensor_ex(s, INDICES(KW_INTS(1, 2), 1, 0), values, KW_INTS(2), KW_NO_DTYPE, KW_NO_LAYOUT,
                            KW_NO_DEVICE, kw_none(), kw_bool(true));
    EXPECT_ERROR(KW_INVALID, "not sorted and unique");
}

Test(checks, the_csr_constructor_checks_its_indices) {
    static const struct {
        double starts[3], columns[2];
        const char *why;
    } rows[] = {
        {{1, 1, 2}, {0, 1}, "rise from 0"}, {{0, 3, 2}, {0, 1}, "rise from 0"}, {{0, 1, 1}, {0, 1}, "values, 2"},
        {{0, 1, 2}, {0, 2}, "index 2"},     {{0, 2, 2}, {1, 1}, "unique"},
    };
    for (int i = 0; i < KW_COUNT(rows); i++) {
        kw_tensor *starts = tensor_of(KW_INT64, KW_INTS(3), (kw_floats){rows[i].starts, 3});
        kw_tensor *columns = tensor_of(KW_INT64, KW_INTS(2), (kw_floats){rows[i].columns, 2});
        kw_sparse_csr_tensor(s, starts, columns, VECTOR(1, 2), KW_INTS(2, 2));
        EXPECT_ERROR(KW_INVALID, rows[i].why);
    }
}

Test(checks, indices_spoiled_through_a_view_are_an_error) {
    kw_tensor *eye = kw_eye(s, 2);
    kw_tensor *csr = kw_to_sparse_csr(s, eye);
    kw_fill_(s, kw_col_indices(s, csr), kw_int(1 << 30));
    kw_mm(s, csr, eye);
    EXPECT_ERROR(KW_INVALID, "out of range");
}

Test(checks, what_would_be_dense_is_refused_with_the_conversion) {
    kw_tensor *t = kw_to_sparse(s, VECTOR(0, 1));
    kw_cos(s, t);
    EXPECT_ERROR(KW_UNSUPPORTED, "aten::cos", "zero to zero", "to_dense");
    kw_add(s, t, kw_scalar(s, 1));
    EXPECT_ERROR(KW_UNSUPPORTED, "to_dense");
    kw_cumsum(s, t, 0);
    EXPECT_ERROR(KW_UNSUPPORTED, "SparseCPU", "to_dense");
    kw_crow_indices(s, t);
    EXPECT_ERROR(KW_INVALID, "sparse_coo", "to_sparse_csr");
}

/* Made dense, this would take 4 exabytes. */
Test(checks, cost_follows_the_stored_elements) {
    const int64_t n = 1000000000;
    kw_tensor *t =
        kw_sparse_coo_tensor(s, INDICES(KW_INTS(2, 3), 5, 999999999, 5, 7, 5, 7), VECTOR(1, 2, 3), KW_INTS(n, n));
    kw_tensor *symmetric = kw_add(s, t, kw_t(s, t));
    EXPECT_NUMBERS(kw_sum(s, kw_mul(s, kw_abs(s, symmetric), t)), 20);
    EXPECT_NUMBERS(kw_values_of(s, kw_mm(s, t, t)), 8);
    EXPECT_NUMBERS(kw_values_of(s, kw_sum_dim_intlist(s, kw_sparse_softmax(s, t, 1), KW_INTS(0))), 1, 1);
}

Test(checks, meta_has_sparse_keys_too) {
    kw_device meta = kw_parse_device(s, "meta");
    kw_tensor *t = kw_to_device(s, kw_to_sparse_csr(s, kw_eye(s, 3)), meta, KW_FLOAT32);
    cr_expect(kw_keyset_has(t->keys, kw_find_key(s, "SparseCsrMeta")));
    kw_tensor *product = kw_mm(s, kw_sin(s, t), kw_tensor_new(s, meta, KW_FLOAT32, KW_INTS(3, 5), NULL));
    cr_expect_str_eq(kw_tensor_text(s, product), "float32[3, 5]");
}

static shell_result rank_pages(const char *text) {
    return shell(BUILD_DIR "/tools/examples/pagerank %s", scratch_file("graph.mtx", text, strlen(text)));
}

/* With links 1 -> 3 and 2 -> 3, r1 = 0.05 + 0.85 r3 / 3 and r3 = 1 - 2 r1, so r1 = 10 / 47. */
Test(checks, the_pagerank_example_reads_matrix_market) {
    EXPECT_TEXT(rank_pages("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 3\n2 3\n").output,
                "3\t0.574468\n", "0.212766");
    EXPECT_TEXT(rank_pages("\xef\xbb\xbf%%MatrixMarket MATRIX Coordinate Real General\r\n% a note\r\n\r\n 3 3 2\r\n1 3 "
                           "2.5\r\n2\t3\t1e0")
                    .output,
                "3\t0.574468\n");
    EXPECT_TEXT(rank_pages("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n").output, "1\t0.500000",
                "2\t0.500000");
    shell_result bad = rank_pages("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 3\n2 4\n");
    cr_expect_eq(bad.status, 1);
    EXPECT_TEXT(bad.output, "graph.mtx:4");
}
