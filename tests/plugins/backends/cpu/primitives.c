/* The contracts of keyway/primitives.h, but for map and matmul. */
#include "samples.h"
#include <math.h>

static void start(void) {
    start_cpu(BEST_ISA, 3);
}

TestSuite(primitives, .init = start, .fini = close_scope);

#define LONGS(sizes, ...) TENSOR(KW_INT64, sizes, __VA_ARGS__)

/* The first of Random123's known answers. Its others use the upper half of the counter. */
TEST_EACH_ISA(philox, gives_the_published_answer) {
    kw_tensor *out = blank(KW_INT64, KW_INTS(200));
    const uint64_t *words = kw_data(out);
    kw_prim_random(s, out, 0, -40);
    cr_expect_eq(words[80], 0xe169c58d6627e8d5);
    cr_expect_eq(words[81], 0x9b00dbd8bc57ac4c);
}

/* The C++ standard gives the 10000th word of std::philox4x32 under its default seed. */
Test(primitives, random_matches_the_standard_engine_and_stops_at_an_odd_length) {
    kw_tensor *out = blank(KW_INT64, KW_INTS(5000));
    uint64_t *words = kw_data(out);
    kw_prim_random(s, out, 20111115, 0);
    cr_expect_eq(words[4999] >> 32, 1955073260);
    uint64_t last_even = words[4998];
    words[1] = 7;
    kw_prim_random(s, kw_narrow(s, out, 0, 0, 1), 20111115, 2499);
    cr_expect(words[0] == last_even && words[1] == 7);
}

Test(primitives, iota) {
    kw_tensor *out = blank(KW_INT64, KW_INTS(100001));
    kw_prim_iota(s, out);
    int64_t n_right = 0;
    for (int64_t i = 0; i < out->numel; i++) n_right += ((int64_t *)kw_data(out))[i] == i;
    cr_expect_eq(n_right, out->numel);
}

static kw_tensor *reduced(kw_reduction reduction, kw_tensor *input, kw_dtype dtype, kw_ints sizes) {
    kw_tensor *out = blank(dtype, sizes);
    kw_prim_reduce(s, out, reduction, input);
    return out;
}

static kw_tensor *reduced_by_definition(kw_reduction reduction, kw_tensor *input, kw_ints sizes) {
    kw_tensor *out = blank(KW_FLOAT64, sizes);
    double *totals = kw_data(out);
    const double *x = doubles_of(input);
    for (int64_t i = 0; i < out->numel; i++) totals[i] = reduction == KW_REDUCE_SUM ? 0 : -INFINITY;
    for (int64_t i = 0; i < input->numel; i++) {
        int64_t at = 0;
        for (int d = 0; d < 3; d++) at += i / input->strides[d] % sizes.at[d] * out->strides[d];
        totals[at] = reduction == KW_REDUCE_SUM ? totals[at] + x[i] : fmax(totals[at], x[i]);
    }
    return kw_to(s, kw_to(s, out, KW_INT64), input->dtype);
}

static void expect_reductions(kw_dtype dtype, kw_ints sizes) {
    kw_tensor *x = kw_to(s, noise(KW_INT64, sizes), dtype);
    kw_tensor *const arranged[] = {x, reversed_in_memory(x), with_gaps(x)};
    for (int dims = 0; dims < 8; dims++) {
        int64_t kept[3];
        for (int d = 0; d < 3; d++) kept[d] = dims >> d & 1 ? 1 : sizes.at[d];
        kw_reduction reduction = dtype == KW_INT16 ? KW_REDUCE_MAX : KW_REDUCE_SUM;
        kw_tensor *want = reduced_by_definition(reduction, x, (kw_ints){kept, 3});
        for (int i = 0; i < KW_COUNT(arranged); i++) {
            cr_expect(kw_equal(s, reduced(reduction, arranged[i], dtype, kw_sizes(want)), want), "%s to %s, order %d",
                      kw_tensor_text(s, x), kw_tensor_text(s, want), i);
        }
    }
}

TEST_EACH_ISA(reduce, over_any_dimensions_in_any_order) {
    static const kw_dtype dtypes[] = {KW_BOOL,     KW_UINT8,   KW_INT8,    KW_INT16,   KW_INT32,     KW_INT64,
                                      KW_BFLOAT16, KW_FLOAT16, KW_FLOAT32, KW_FLOAT64, KW_COMPLEX64, KW_COMPLEX128};
    for (int i = 0; i < KW_COUNT(dtypes); i++) expect_reductions(dtypes[i], KW_INTS(3, 35, 67));
    expect_reductions(KW_FLOAT32, KW_INTS(41, 3, 1100));
}

Test(primitives, sums_are_accurate_along_and_across) {
    kw_tensor *tenths = kw_full(s, KW_INTS(1 << 18, 16), kw_float(0.1));
    EXPECT_NEAR(reduced(KW_REDUCE_SUM, tenths, KW_FLOAT32, KW_INTS(1, 1)), 1e-6, 0.1 * (1 << 22));
    kw_tensor *columns = reduced(KW_REDUCE_SUM, tenths, KW_FLOAT32, KW_INTS(1, 16));
    EXPECT_NEAR(kw_select(s, columns, 1, 9), 1e-6, 0.1 * (1 << 18));
}

Test(primitives, reduce_counts_past_32_bits) {
    kw_tensor *ones = kw_expand(s, TENSOR(KW_UINT8, KW_INTS(1), 1), KW_INTS(((int64_t)1 << 31) + 5));
    EXPECT_NUMBERS(reduced(KW_REDUCE_SUM, ones, KW_UINT8, KW_INTS(1)), 5);
}

Test(primitives, reduce_converts_each_element_first) {
    EXPECT_NUMBERS(reduced(KW_REDUCE_SUM, VECTOR(0.9, 0.9, 1.9), KW_INT8, KW_INTS(1)), 1);
    EXPECT_NUMBERS(reduced(KW_REDUCE_MAX, LONGS(KW_INTS(2), 200, 3), KW_INT8, KW_INTS(1)), 3);
    EXPECT_NUMBERS(reduced(KW_REDUCE_PRODUCT, LONGS(KW_INTS(2), 256, -1), KW_BOOL, KW_INTS(1)), 1);
}

Test(primitives, no_elements_give_the_identity) {
    static const struct {
        kw_dtype dtype;
        double identities[4];
    } rows[] = {{KW_BOOL, {0, 1, 0, 1}},
                {KW_UINT8, {0, 1, 0, 255}},
                {KW_INT8, {0, 1, -128, 127}},
                {KW_INT32, {0, 1, INT32_MIN, INT32_MAX}},
                {KW_FLOAT16, {0, 1, -INFINITY, INFINITY}}};
    for (int i = 0; i < KW_COUNT(rows); i++) {
        for (kw_reduction r = KW_REDUCE_SUM; r <= KW_REDUCE_MIN; r++) {
            kw_tensor *out = reduced(r, blank(rows[i].dtype, KW_INTS(2, 0)), rows[i].dtype, KW_INTS(2, 1));
            EXPECT_NUMBERS(out, rows[i].identities[r], rows[i].identities[r]);
        }
    }
}

TEST_EACH_ISA(arg_reduce, prefers_nan_and_then_the_first) {
    kw_tensor *x = noise(KW_FLOAT32, KW_INTS(2, 3000));
    float *numbers = kw_data(x);
    numbers[1500] = numbers[1501] = numbers[2900] = numbers[3000] = 2;
    numbers[3000 + 1100] = numbers[3000 + 2500] = NAN;
    kw_tensor *values = blank(KW_FLOAT32, KW_INTS(2, 1)), *indices = blank(KW_INT64, KW_INTS(2, 1));
    kw_prim_arg_reduce(s, values, indices, KW_REDUCE_MAX, x, 1);
    EXPECT_NUMBERS(values, 2, NAN);
    EXPECT_NUMBERS(indices, 1500, 1100);
    kw_prim_arg_reduce(s, values, indices, KW_REDUCE_MIN, reversed_in_memory(kw_neg(s, x)), 1);
    EXPECT_NUMBERS(values, -2, NAN);
    EXPECT_NUMBERS(indices, 1500, 1100);
    EXPECT_NUMBERS(reduced(KW_REDUCE_MAX, x, KW_FLOAT32, KW_INTS(2, 1)), 2, NAN);
}

Test(primitives, scan_carries_a_wide_total_across_blocks) {
    kw_tensor *out = with_gaps(blank(KW_BFLOAT16, KW_INTS(2048, 2)));
    kw_prim_scan(s, out, KW_REDUCE_SUM, kw_ones(s, kw_sizes(out)), 0);
    EXPECT_NUMBERS(kw_select(s, out, 0, 2047), 2048, 2048);
    out = blank(KW_INT8, KW_INTS(3));
    kw_prim_scan(s, out, KW_REDUCE_PRODUCT, VECTOR(10.5, 13, 2), 0);
    EXPECT_NUMBERS(out, 10, -126, 4);
}

Test(primitives, lanes_that_lie_side_by_side_give_the_same_as_contiguous_ones) {
    kw_tensor *x = noise(KW_FLOAT32, KW_INTS(90, 3, 40)), *dense_lanes = reversed_in_memory(x);
    kw_tensor *got = blank(KW_FLOAT32, kw_sizes(x)), *want = reversed_in_memory(x);
    kw_prim_scan(s, got, KW_REDUCE_SUM, x, 0);
    kw_prim_scan(s, want, KW_REDUCE_SUM, dense_lanes, 0);
    EXPECT_TENSOR(got, want, 0);
}

Test(primitives, sort_puts_nan_last_and_takes_the_zeros_as_equal) {
    kw_tensor *x = VECTOR(-NAN, 0.0, -INFINITY, -0.0, NAN, INFINITY, -1);
    kw_tensor *values = blank(KW_FLOAT32, KW_INTS(7)), *indices = blank(KW_INT64, KW_INTS(7));
    kw_prim_sort(s, values, indices, x, 0, false);
    EXPECT_NUMBERS(indices, 2, 6, 1, 3, 5, 0, 4);
    kw_prim_sort(s, values, indices, x, 0, true);
    EXPECT_NUMBERS(indices, 0, 4, 5, 1, 3, 6, 2);
    EXPECT_NUMBERS(values, NAN, NAN, INFINITY, 0, 0, -1, -INFINITY);
}

Test(primitives, a_long_sort_is_stable) {
    static const kw_dtype dtypes[] = {KW_BOOL, KW_INT8, KW_INT64, KW_BFLOAT16, KW_FLOAT64};
    for (int i = 0; i < 2 * KW_COUNT(dtypes); i++) {
        kw_tensor *x = with_gaps(noise(dtypes[i / 2], KW_INTS(1000)));
        kw_tensor *values = blank(x->dtype, kw_sizes(x)), *indices = blank(KW_INT64, kw_sizes(x));
        kw_prim_sort(s, values, indices, x, 0, i % 2);
        const double *given = doubles_of(x), *sorted = doubles_of(values), *from = doubles_of(indices);
        int64_t n_right = 0;
        for (int64_t j = 1; j < x->numel; j++) {
            double rise = (sorted[j] - sorted[j - 1]) * (i % 2 ? -1 : 1);
            n_right += sorted[j] == given[(int64_t)from[j]] && (rise > 0 || (rise == 0 && from[j] > from[j - 1]));
        }
        cr_expect_eq(n_right, x->numel - 1, "%s", kw_dtype_name(x->dtype));
    }
}

Test(primitives, gather_by_element_and_by_row) {
    kw_tensor *table = TENSOR(KW_INT16, KW_INTS(3, 2), 1, 2, 3, 4, 5, 6), *out = blank(KW_INT16, KW_INTS(2, 2));
    kw_prim_gather(s, out, table, 0, LONGS(KW_INTS(2, 2), 2, 0, 1, 1));
    EXPECT_NUMBERS(out, 5, 2, 3, 4);
    kw_prim_gather(s, out, table, 0, kw_expand(s, LONGS(KW_INTS(2, 1), 2, 0), KW_INTS(2, 2)));
    EXPECT_NUMBERS(out, 5, 6, 1, 2);
    kw_prim_gather(s, out, table, 1, LONGS(KW_INTS(2, 2), 0, 1, -1, 0));
    EXPECT_ERROR(KW_INVALID, "index -1", "dimension 1", "size 2");
}

Test(primitives, scatter_applies_each_reduction_in_order) {
    static const double want[][2] = {{10, 1}, {24, 1}, {4, 1}, {1, 1}, {3, 1}};
    for (kw_reduction r = KW_REDUCE_SUM; r <= KW_REDUCE_REPLACE; r++) {
        kw_tensor *out = TENSOR(KW_FLOAT16, KW_INTS(2), 1, 1);
        kw_prim_scatter(s, out, r, TENSOR(KW_FLOAT16, KW_INTS(3), 2, 4, 3), 0, LONGS(KW_INTS(3), 0, 0, 0));
        EXPECT_NUMBERS(out, want[r][0], want[r][1]);
    }
}

Test(primitives, a_failed_scatter_writes_nothing) {
    kw_tensor *out = VECTOR(1, 2);
    kw_prim_scatter(s, out, KW_REDUCE_SUM, VECTOR(5, 5), 0, LONGS(KW_INTS(2), 0, 2));
    EXPECT_ERROR(KW_INVALID, "index 2", "size 2");
    EXPECT_NUMBERS(out, 1, 2);
}

Test(primitives, threads_lose_no_scattered_row) {
    kw_tensor *source = noise(KW_INT32, KW_INTS(1000, 200)), *out = kw_new_zeros(s, source, KW_INTS(1, 200));
    kw_prim_scatter(s, out, KW_REDUCE_SUM, source, 0, kw_expand(s, LONGS(KW_INTS(1), 0), kw_sizes(source)));
    EXPECT_TENSOR(out, reduced(KW_REDUCE_SUM, source, KW_INT32, kw_sizes(out)), 0);
}
