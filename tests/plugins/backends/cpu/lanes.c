/* Operators along a dimension, whose float32 and bfloat16 loops differ from those of float64. */
#include "samples.h"
#include <math.h>

static const kw_dtype dtypes[] = {KW_FLOAT32, KW_BFLOAT16};
static const int64_t shapes[][3] = {{1, 1, 5},  {2, 9, 17},   {3, 139, 70}, {1, 40, 1101},
                                    {50, 2, 3}, {2, 1031, 6}, {1, 2, 33001}};

/* Calls `expect` along each dimension of each shape, in each dtype. There are many ties, and sums are exact. */
static void along_each_dim(void (*expect)(kw_tensor *x, kw_tensor *wide, int64_t dim)) {
    for (int i = 0; i < KW_COUNT(shapes); i++) {
        kw_tensor *wide = kw_to(s, noise(KW_INT8, (kw_ints){shapes[i], 3}), KW_FLOAT64);
        for (int d = 0; d < KW_COUNT(dtypes); d++) {
            for (int64_t dim = 0; dim < 3; dim++) expect(kw_to(s, wide, dtypes[d]), wide, dim);
        }
    }
}

static void expect_rounded(kw_tensor *got, kw_tensor *wide) {
    EXPECT_TENSOR(got, kw_to(s, wide, got->dtype), 0);
}

static void expect_extremes(kw_tensor *x, kw_tensor *wide, int64_t dim) {
    kw_tuple got[] = {kw_max_dim(s, x, dim), kw_min_dim(s, x, dim)};
    kw_tuple want[] = {kw_max_dim(s, wide, dim), kw_min_dim(s, wide, dim)};
    for (int i = 0; i < 4; i++) expect_rounded(got[i / 2].at[i % 2], want[i / 2].at[i % 2]);
    expect_rounded(kw_amax_ex(s, x, KW_INTS(dim), false), want[0].at[0]);
    expect_rounded(kw_amin_ex(s, x, KW_INTS(dim), false), want[1].at[0]);
}

static void expect_extremes_with_nan(kw_tensor *x, kw_tensor *wide, int64_t dim) {
    expect_extremes(x, wide, dim);
    kw_tensor *rare = kw_gt_scalar(s, noise(KW_FLOAT32, kw_sizes(x)), kw_float(1 - 2.0 / (double)x->sizes[dim]));
    expect_extremes(kw_masked_fill(s, x, rare, kw_float(NAN)), kw_masked_fill(s, wide, rare, kw_float(NAN)), dim);
}

TEST_EACH_ISA(lanes, extremes_and_their_places) {
    along_each_dim(expect_extremes_with_nan);
    kw_tensor *lowest = kw_full(s, KW_INTS(3, 5), kw_float(-INFINITY));
    EXPECT_NUMBERS(kw_max_dim(s, lowest, 0).at[1], 0, 0, 0, 0, 0);
}

static kw_tensor *euclidean_norm(kw_tensor *x, kw_ints dims) {
    return kw_linalg_vector_norm_ex(s, x, kw_int(2), dims, false, KW_NO_DTYPE);
}

static void expect_totals(kw_tensor *x, kw_tensor *wide, int64_t dim) {
    expect_rounded(kw_cumsum(s, x, dim), kw_cumsum(s, wide, dim));
    expect_rounded(euclidean_norm(x, KW_INTS(dim)), euclidean_norm(wide, KW_INTS(dim)));
    kw_ints two = KW_INTS(dim, (dim + 1) % 3);
    expect_rounded(euclidean_norm(x, two), euclidean_norm(wide, two));
    expect_rounded(kw_sum_dim_intlist(s, x, two), kw_sum_dim_intlist(s, wide, two));
    kw_tensor *signs = kw_sign(s, kw_add_scalar(s, wide, kw_float(0.5)));
    kw_tensor *narrow_signs = kw_to(s, signs, x->dtype);
    expect_rounded(kw_prod_dim_int(s, narrow_signs, dim), kw_prod_dim_int(s, signs, dim));
    expect_rounded(kw_cumprod(s, narrow_signs, dim), kw_cumprod(s, signs, dim));
}

TEST_EACH_ISA(lanes, totals_and_norms) {
    along_each_dim(expect_totals);
}

TEST_EACH_ISA(lanes, topk_is_the_start_of_a_stable_sort) {
    static const int64_t counts[] = {1, 5, 64, 65, 300, 1499, 1500};
    kw_tensor *ties = noise(KW_INT16, KW_INTS(2, 1500));
    kw_tensor *floats = noise(KW_FLOAT32, KW_INTS(2, 1500));
    ((float *)kw_data(floats))[777] = NAN;
    kw_tensor *const inputs[] = {ties, with_gaps(floats), kw_sort(s, floats).at[0]};
    for (int i = 0; i < 2 * KW_COUNT(inputs); i++) {
        kw_tuple sorted = kw_sort_ex(s, inputs[i / 2], 1, i % 2);
        for (int k = 0; k < KW_COUNT(counts); k++) {
            kw_tuple best = kw_topk_ex(s, inputs[i / 2], counts[k], 1, i % 2, true);
            for (int r = 0; r < 2; r++) EXPECT_TENSOR(best.at[r], kw_narrow(s, sorted.at[r], 1, 0, counts[k]), 0);
        }
    }
}
