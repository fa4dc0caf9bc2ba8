/* The kernels that compare keys, each against a sort or a count. */
#include "samples.h"

#include <math.h>

/* Many ties, and in the floats a NaN, both zeros and both infinities. */
static void for_each_input(void (*expect)(kw_tensor *x)) {
    static const kw_dtype dtypes[] = {KW_FLOAT32, KW_FLOAT64, KW_BFLOAT16, KW_INT16, KW_INT64};
    static const int64_t lengths[] = {1, 2, 18, 701};
    for (int i = 0; i < KW_COUNT(dtypes) * KW_COUNT(lengths); i++) {
        kw_dtype dtype = dtypes[i / KW_COUNT(lengths)];
        kw_tensor *x = kw_to(s, noise(KW_INT8, KW_INTS(5, lengths[i % KW_COUNT(lengths)])), KW_FLOAT64);
        static const double rare[] = {NAN, -0.0, INFINITY, -INFINITY};
        for (int64_t k = 0; k < KW_COUNT(rare) && kw_dtype_kind(dtype) == KW_KIND_FLOAT; k++)
            ((double *)kw_data(x))[k * x->sizes[1] + x->sizes[1] / 2] = rare[k];
        expect(kw_to(s, x, dtype));
        expect(reversed_in_memory(kw_to(s, x, dtype)));
    }
}

static void expect_ranks(kw_tensor *x) {
    kw_tensor *sorted = kw_sort(s, x).at[0];
    int64_t n = x->sizes[1];
    for (int64_t k = 1; k <= n; k += 1 + n / 4) {
        kw_tuple found = kw_kthvalue_ex(s, x, k, 1, true);
        EXPECT_TENSOR(found.at[0], kw_narrow(s, sorted, 1, k - 1, 1), 0);
        EXPECT_TENSOR(kw_gather(s, x, 1, found.at[1]), found.at[0], 0);
    }
    kw_tensor *last = kw_select(s, sorted, 1, -1), *middle = kw_select(s, sorted, 1, (n - 1) / 2);
    EXPECT_TENSOR(kw_median_dim(s, x, 1).at[0], kw_where(s, kw_isnan(s, last), last, middle), 0);
    EXPECT_TENSOR(kw_nanmedian_dim(s, x, 1).at[0],
                  kw_where(s, kw_isnan(s, last), kw_select(s, sorted, 1, n > 1 ? n / 2 - 1 : 0), middle), 0);
}

TEST_EACH_ISA(order, ranks_are_those_of_a_sort) {
    for_each_input(expect_ranks);
}

static void expect_running_extremes(kw_tensor *x) {
    kw_tuple most = kw_cummax(s, x, 1), least = kw_cummin(s, x, 1);
    EXPECT_TENSOR(kw_gather(s, x, 1, most.at[1]), most.at[0], 0);
    EXPECT_TENSOR(kw_gather(s, x, 1, least.at[1]), least.at[0], 0);
    for (int64_t i = 0; i < x->sizes[1]; i += 1 + i / 2) {
        kw_tensor *start = kw_narrow(s, x, 1, 0, i + 1);
        EXPECT_TENSOR(kw_select(s, most.at[0], 1, i), kw_amax_ex(s, start, KW_INTS(1), false), 0);
        EXPECT_TENSOR(kw_select(s, least.at[0], 1, i), kw_amin_ex(s, start, KW_INTS(1), false), 0);
    }
}

TEST_EACH_ISA(order, running_extremes_are_those_of_each_start) {
    for_each_input(expect_running_extremes);
    EXPECT_NUMBERS(kw_cummax(s, VECTOR(1, 1, 0, 2, 2), 0).at[1], 0, 1, 1, 3, 4);
}

static void expect_places(kw_tensor *x) {
    kw_tensor *sorted = kw_sort(s, kw_nan_to_num(s, x)).at[0];
    kw_tensor *sought = kw_to(s, noise(KW_INT8, KW_INTS(5, 40)), x->dtype);
    kw_tensor *rows = kw_unsqueeze(s, sorted, 1), *columns = kw_unsqueeze(s, sought, 2);
    for (int is_right = 0; is_right < 2; is_right++) {
        EXPECT_TENSOR(kw_searchsorted_ex(s, sorted, sought, false, is_right, NULL, NULL),
                      kw_sum_dim_intlist(s, (is_right ? kw_le : kw_lt)(s, rows, columns), KW_INTS(2)), 0);
    }
}

TEST_EACH_ISA(order, a_search_counts_what_comes_before) {
    for_each_input(expect_places);
}

TEST_EACH_ISA(order, nonzero_lists_places_in_order) {
    kw_tensor *x = reversed_in_memory(noise(KW_INT8, KW_INTS(3, 301, 257))), *places = kw_nonzero(s, x);
    const double *numbers = doubles_of(x), *got = doubles_of(places);
    int64_t n = 0, n_wrong = 0;
    for (int64_t i = 0; i < x->numel && n < places->sizes[0]; i++) {
        if (numbers[i] == 0) continue;
        n_wrong += (got[3 * n] * 301 + got[3 * n + 1]) * 257 + got[3 * n + 2] != (double)i;
        n++;
    }
    cr_expect_eq(n_wrong, 0);
    EXPECT_NUMBERS(kw_sum(s, kw_ne_scalar(s, x, kw_int(0))), (double)places->sizes[0]);
}
