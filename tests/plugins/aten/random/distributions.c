/* The tests start from a fixed seed, so every run sees the same samples. */
#include "support.h"

#include <math.h>
#include <stdlib.h>

TestSuite(distributions, .init = start_runtime, .fini = close_scope);

enum { N = 40001 };

static kw_tensor *empty_of(kw_dtype dtype, int64_t n) {
    return kw_tensor_new(s, kw_host_device(), dtype, KW_INTS(n), NULL);
}

static double number(kw_tensor *t) {
    double x = kw_as_float(kw_item(s, t));
    EXPECT_OK();
    return x;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Kolmogorov and Smirnov: a true sample strays this far from its distribution once in a thousand times. */
static void expect_distribution(kw_tensor *sample, double (*cdf)(double)) {
    kw_tensor *values = kw_copy_(s, empty_of(KW_FLOAT64, sample->numel), sample);
    EXPECT_OK();
    double *x = kw_data(values), n = (double)values->numel, worst = 0;
    qsort(x, values->numel, sizeof *x, ascending);
    for (int i = 0; i < values->numel; i++) worst = fmax(worst, fabs(cdf(x[i]) - (i + 0.5) / n));
    cr_expect_lt(worst, 1.95 / sqrt(n), "%s is %g from its distribution", kw_tensor_text(s, sample), worst);
}

/* Each count of 0, 1, ... must lie within four standard deviations of its mean. */
static void expect_shares(kw_tensor *sample, kw_floats shares) {
    for (int i = 0; i < shares.n; i++) {
        double count = number(kw_sum(s, kw_eq_scalar(s, sample, kw_int(i))));
        double mean = (double)sample->numel * shares.at[i];
        cr_expect_leq(fabs(count - mean), 4 * sqrt(mean * (1 - shares.at[i])), "%d came %g times, not %g", i, count,
                      mean);
    }
}

static double unit_cdf(double x) {
    return x;
}

static double shifted_cdf(double x) {
    return (x + 3) / 8;
}

static double normal_cdf(double x) {
    return erfc(-x * M_SQRT1_2) / 2;
}

static double wide_normal_cdf(double x) {
    return normal_cdf((x - 1) / 3);
}

static double complex_part_cdf(double x) {
    return normal_cdf(x * M_SQRT2);
}

static double exponential_cdf(double x) {
    return -expm1(-2 * x);
}

Test(distributions, continuous_ones_in_each_dtype) {
    static const kw_dtype dtypes[] = {KW_FLOAT16, KW_FLOAT32, KW_FLOAT64};
    for (int i = 0; i < KW_COUNT(dtypes); i++) {
        kw_tensor *x = empty_of(dtypes[i], N);
        expect_distribution(kw_rand_like(s, x), unit_cdf);
        expect_distribution(kw_uniform__ex(s, x, -3, 5, NULL), shifted_cdf);
        expect_distribution(kw_randn_like(s, x), normal_cdf);
        expect_distribution(kw_normal__ex(s, x, 1, 3, NULL), wide_normal_cdf);
        expect_distribution(kw_exponential__ex(s, x, 2, NULL), exponential_cdf);
    }
}

Test(distributions, a_complex_normal_has_variance_one_and_independent_parts) {
    kw_tensor *z = kw_randn_like(s, empty_of(KW_COMPLEX64, N));
    kw_tensor *real = kw_real(s, z), *imag = kw_imag(s, z);
    expect_distribution(real, complex_part_cdf);
    expect_distribution(imag, complex_part_cdf);
    expect_distribution(kw_add(s, real, imag), normal_cdf);
}

Test(distributions, rounding_never_reaches_the_upper_end) {
    kw_tensor *x = empty_of(KW_BFLOAT16, N);
    cr_expect_eq(number(kw_max(s, kw_uniform_(s, x))), 1 - 0x1p-8);
    cr_expect_eq(number(kw_max(s, kw_uniform__ex(s, x, 100, 101, NULL))), 100.5);
    cr_expect_eq(number(kw_max(s, kw_random__from(s, x, 0, kw_int(1024)))), 1020);
}

Test(distributions, bernoulli) {
    kw_tensor *x = empty_of(KW_INT8, N);
    expect_shares(kw_bernoulli__ex(s, x, 0.3, NULL), NUMBERS(0.7, 0.3));
    expect_shares(kw_bernoulli__ex(s, x, 0, NULL), NUMBERS(1, 0));
    expect_shares(kw_bernoulli__ex(s, x, 1, NULL), NUMBERS(0, 1));
    kw_tensor *coins = kw_bernoulli(s, kw_expand(s, VECTOR(0, 0.9, 1), KW_INTS(N, 3)));
    expect_shares(kw_select(s, coins, 1, 0), NUMBERS(1, 0));
    expect_shares(kw_select(s, coins, 1, 1), NUMBERS(0.1, 0.9));
    expect_shares(kw_select(s, coins, 1, 2), NUMBERS(0, 1));
}

Test(distributions, integers) {
    kw_tensor *x = kw_randint_low(s, -1, 2, KW_INTS(N));
    expect_shares(kw_add_scalar(s, x, kw_int(1)), NUMBERS(1. / 3, 1. / 3, 1. / 3, 0));
    cr_expect_eq(number(kw_max(s, kw_random__from(s, empty_of(KW_UINT8, N), 0, kw_none()))), 255);

    kw_tensor *all = kw_randint_low(s, INT64_MIN, INT64_MAX, KW_INTS(N));
    expect_shares(kw_lt_scalar(s, all, kw_int(0)), NUMBERS(0.5, 0.5));
    kw_tensor *half = kw_randint_low(s, -(INT64_C(1) << 62), INT64_C(1) << 62, KW_INTS(N));
    expect_distribution(kw_add_scalar(s, kw_mul_scalar(s, half, kw_float(0x1p-63)), kw_float(0.5)), unit_cdf);
}

Test(distributions, randperm_gives_each_order_equally_often) {
    enum { TURNS = 1200 };
    EXPECT_TENSOR(kw_sort(s, kw_randperm(s, 1000)).at[0], kw_arange(s, kw_int(1000)), 0);
    kw_tensor *orders = empty_of(KW_INT64, TURNS);
    for (int i = 0; i < TURNS; i++) {
        const int64_t *order = kw_data(kw_randperm(s, 3));
        ((int64_t *)kw_data(orders))[i] = 2 * order[0] + (order[1] < order[2]);
    }
    expect_shares(orders, NUMBERS(1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6, 1. / 6));
}

Test(distributions, multinomial_with_replacement) {
    kw_tensor *weights = TENSOR(KW_FLOAT32, KW_INTS(2, 5), 0, 1, 0, 3, 0, 3e38, 0, 0, 0, 3e38);
    kw_tensor *samples = kw_multinomial_ex(s, weights, N, true, NULL);
    expect_shares(kw_select(s, samples, 0, 0), NUMBERS(0, 0.25, 0, 0.75, 0, 0));
    expect_shares(kw_select(s, samples, 0, 1), NUMBERS(0.5, 0, 0, 0, 0.5, 0));
}

Test(distributions, multinomial_without_replacement) {
    kw_tensor *weights = kw_expand(s, VECTOR(2, 0, 1, 1), KW_INTS(N, 4));
    expect_shares(kw_multinomial(s, weights, 1), NUMBERS(0.5, 0, 0.25, 0.25));
    kw_tensor *samples = kw_multinomial(s, weights, 2);
    kw_tensor *first = kw_select(s, samples, 1, 0), *second = kw_select(s, samples, 1, 1);
    expect_shares(second, NUMBERS(1. / 3, 0, 1. / 3, 1. / 3));
    expect_shares(kw_eq(s, first, second), NUMBERS(1, 0));
}

Test(distributions, dropout_keeps_the_mean) {
    kw_tensor *ones = kw_ones(s, KW_INTS(N));
    cr_expect_eq(kw_dropout(s, ones, 0.75, false), ones);
    expect_shares(kw_dropout(s, ones, 0.75, true), NUMBERS(0.75, 0, 0, 0, 0.25));
    expect_shares(kw_dropout(s, ones, 1, true), NUMBERS(1));
    kw_tuple dropped = kw_native_dropout(s, ones, 0.75, kw_none());
    expect_shares(dropped.at[1], NUMBERS(0.75, 0.25));
    EXPECT_TENSOR(dropped.at[0], kw_native_dropout_backward(s, ones, dropped.at[1], 4), 0);

    kw_tensor *channels = kw_feature_dropout(s, kw_ones(s, KW_INTS(1, N, 2)), 0.5, true);
    expect_shares(kw_sum_dim_intlist(s, channels, KW_INTS(2)), NUMBERS(0.5, 0, 0, 0, 0.5));
    kw_dropout_(s, ones, 0.5, true);
    expect_shares(ones, NUMBERS(0.5, 0, 0.5));
}

Test(distributions, bad_parameters_are_refused) {
    kw_tensor *x = VECTOR(0.5, 2);
    kw_uniform__ex(s, x, 3, -1, NULL);
    EXPECT_ERROR(KW_INVALID, "[3, -1)");
    kw_uniform__ex(s, empty_of(KW_FLOAT16, 1), 0, 1e6, NULL);
    EXPECT_ERROR(KW_INVALID, "1e+06", "float16");
    kw_rand_like(s, empty_of(KW_INT32, 0));
    EXPECT_ERROR(KW_INVALID, "int32");
    kw_normal__ex(s, x, 0, -1, NULL);
    EXPECT_ERROR(KW_INVALID, "std", "-1");
    kw_normal_(s, kw_expand(s, x, KW_INTS(2, 2)));
    EXPECT_ERROR(KW_INVALID, "normal_");
    kw_exponential__ex(s, x, 0, NULL);
    EXPECT_ERROR(KW_INVALID, "lambd");
    kw_bernoulli__ex(s, x, NAN, NULL);
    EXPECT_ERROR(KW_INVALID, "nan");
    kw_bernoulli(s, x);
    EXPECT_ERROR(KW_INVALID, "0.5 to 2");
    kw_randint_low(s, 3, 3, KW_INTS(1));
    EXPECT_ERROR(KW_INVALID, "[3, 3)");
    kw_random__from(s, empty_of(KW_UINT8, 1), 0, kw_int(257));
    EXPECT_ERROR(KW_INVALID, "uint8", "256");
    kw_randperm_ex(s, 2050, KW_FLOAT16, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none());
    EXPECT_ERROR(KW_INVALID, "2050", "2049");
    kw_multinomial(s, VECTOR(1, NAN), 1);
    EXPECT_ERROR(KW_INVALID, "nan");
    kw_multinomial(s, VECTOR(1, -1), 1);
    EXPECT_ERROR(KW_INVALID, "-1");
    kw_dropout(s, x, 1.5, false);
    EXPECT_ERROR(KW_INVALID, "1.5");
    EXPECT_NUMBERS(x, 0.5, 2);
}
