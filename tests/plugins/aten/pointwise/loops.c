/* The CPU's prim::map under each instruction set, against scalar code. */
#include "support.h"

#include <keyway/primitives.h>
#include <math.h>
#include <string.h>

static kw_tensor *host_tensor(kw_dtype dtype, kw_ints sizes, const int64_t *strides) {
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), dtype, sizes, strides);
    EXPECT_OK();
    return t;
}

static kw_tensor *mapped(kw_expression expression, kw_tensor *x, kw_dtype dtype) {
    kw_tensor *y = host_tensor(dtype, kw_sizes(x), NULL);
    kw_prim_map(s, y, expression, dtype, KW_VALUES(kw_tensor_value(x)));
    EXPECT_OK();
    return y;
}

static double gelu(double x) {
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static const struct {
    kw_expression expression;
    double (*reference)(double);
    double absolute; /* The error that is allowed on top of 4 float32 roundings. */
} functions[] = {{KW_EXPR_EXP, exp, 1e-44},
                 {KW_EXPR_LOG, log},
                 {KW_EXPR_TANH, tanh},
                 {KW_EXPR_ERF, erf},
                 {KW_EXPR_SIN, sin},
                 {KW_EXPR_SQRT, sqrt},
                 {KW_EXPR_ROUND, rint},
                 {KW_EXPR_ASINH, asinh},
                 {KW_EXPR_SINH, sinh},
                 {KW_EXPR_COSH, cosh},
                 {KW_EXPR_ATANH, atanh},
                 {KW_EXPR_GELU, gelu, 5e-7},
                 {KW_EXPR_SIGMOID, sigmoid, 1e-38}};

static void check_functions(void) {
    enum { N = 20011 };
    static const float ends[] = {0,    INFINITY, NAN,    1e30F, -1e30F, 1e-30F, 88.7F,
                                 -103, 1e-3F,    -1e-5F, 89.4F, -89.5F, 1e-42F, 1};
    kw_tensor *x = host_tensor(KW_FLOAT32, KW_INTS(N), NULL);
    float *xs = kw_data(x);
    for (int i = 0; i < N; i++) xs[i] = 24.0F * (float)i / N - 12;
    memcpy(xs, ends, sizeof ends);
    for (int64_t f = 0; f < KW_COUNT(functions); f++) {
        const float *got = kw_data(mapped(functions[f].expression, x, KW_FLOAT32));
        for (int i = 0; i < N; i++) {
            float want = (float)functions[f].reference(xs[i]);
            if (got[i] == want || (isnan(got[i]) && isnan(want))) continue;
            if (fabsf(got[i] - want) <= 0x1p-21 * fabsf(want) + functions[f].absolute && isfinite(want)) continue;
            cr_assert_fail("function %" PRId64 " of %.9g is %.9g, not %.9g", f, xs[i], got[i], want);
        }
        /* Elements that change lane, thread and path keep every bit. */
        for (int64_t step = 1; step <= 3; step += 2) {
            kw_tensor *part = kw_tensor_view(s, x, KW_FLOAT32, KW_INTS(37), &step, 9001);
            const float *again = kw_data(mapped(functions[f].expression, part, KW_FLOAT32));
            for (int i = 0; i < 37; i++) {
                cr_assert_eq(kw_float_to_bits(again[i]), kw_float_to_bits(got[9001 + i * step]), "function %" PRId64,
                             f);
            }
        }
    }
}

static void check_remainders(void) {
    static const float numbers[] = {0, -0.0F, 1, -3, 0.1F, 7.5F, 16777216, -5e8F, 3e38F, 1e-42F, INFINITY, NAN};
    enum { N = KW_COUNT(numbers) };
    kw_tensor *b = kw_tensor_from(s, numbers, KW_FLOAT32, KW_INTS(N));
    const float *got = kw_data(kw_fmod(s, kw_unsqueeze(s, b, 1), b));
    for (int i = 0; i < N * N; i++) {
        float want = fmodf(numbers[i / N], numbers[i % N]);
        cr_expect(isnan(want) ? isnan(got[i]) : kw_float_to_bits(got[i]) == kw_float_to_bits(want),
                  "fmod(%g, %g) is %g", numbers[i / N], numbers[i % N], got[i]);
    }
}

/* The loops over bfloat16 round once what those over float32 give, in place too. */
static void check_bfloat16_loops(void) {
    static const struct {
        kw_expression expression;
        int n_operands;
    } rows[] = {{KW_EXPR_NEG, 1}, {KW_EXPR_RELU, 1},    {KW_EXPR_GELU, 1},
                {KW_EXPR_MUL, 2}, {KW_EXPR_MAXIMUM, 2}, {KW_EXPR_CLAMP, 3}};
    kw_tensor *x = host_tensor(KW_BFLOAT16, KW_INTS(UINT16_MAX), NULL);
    for (int i = 0; i < x->numel; i++) ((uint16_t *)kw_data(x))[i] = (uint16_t)(i * 40503);
    for (int r = 0; r < KW_COUNT(rows); r++) {
        kw_tensor *wide = mapped(KW_EXPR_COPY, x, KW_FLOAT32), *narrow = kw_clone(s, x);
        kw_tensor *const targets[] = {wide, narrow};
        for (int k = 0; k < KW_COUNT(targets); k++) {
            kw_value operands[] = {kw_tensor_value(targets[k]), kw_float(0.3), kw_float(1.7)};
            kw_prim_map(s, targets[k], rows[r].expression, KW_FLOAT32, (kw_values){operands, rows[r].n_operands});
        }
        EXPECT_TENSOR(narrow, mapped(KW_EXPR_COPY, wide, KW_BFLOAT16), 0);
    }
}

static char *element(const kw_tensor *t, int64_t i, int64_t j, int64_t k) {
    return (char *)kw_data(t) + (i * t->strides[0] + j * t->strides[1] + k * t->strides[2]) * kw_dtype_size(t->dtype);
}

static double number_at(const kw_tensor *t, int64_t i, int64_t j, int64_t k) {
    return kw_as_float(kw_load_element(s, t->dtype, element(t, i, j, k)));
}

/* Small integers, which every dtype but bool holds. */
static kw_tensor *counting(kw_dtype dtype, kw_ints sizes, const int64_t *strides) {
    kw_tensor *t = host_tensor(dtype, sizes, strides);
    for (size_t at = 0; at < t->storage->bytes; at += kw_dtype_size(dtype)) {
        kw_store_element(dtype, (char *)kw_data(t) + at, kw_int((int64_t)(at % 61)));
    }
    return t;
}

static void check_layouts(void) {
    static const struct {
        const char *what;
        int64_t sizes[3], out[3], a[3], b[3];
    } layouts[] = {
        {"dense", {1, 1, 1037}, {0, 0, 1}, {0, 0, 1}, {0, 0, 1}},
        {"a row for all", {2, 30, 70}, {2100, 70, 1}, {2100, 70, 1}, {0, 0, 1}},
        {"a number for each long row", {1, 3, 1100}, {0, 1100, 1}, {0, 1100, 1}, {0, 1, 0}},
        {"a number for each short row", {1, 700, 3}, {0, 3, 1}, {0, 3, 1}, {0, 1, 0}},
        {"transposed", {1, 45, 67}, {0, 67, 1}, {0, 1, 45}, {0, 67, 1}},
        {"transposed in whole squares", {1, 40, 68}, {0, 68, 1}, {0, 1, 40}, {0, 68, 1}},
        {"long rows with gaps", {2, 3, 130}, {600, 140, 1}, {1000, 150, 1}, {1, 0, 0}},
        {"permuted", {35, 3, 37}, {111, 37, 1}, {1, 35, 105}, {0, 1, 0}},
        {"gaps", {3, 5, 33}, {500, 80, 2}, {600, 100, 3}, {1, 3, 15}},
        {"shared among threads", {1, 260, 301}, {0, 301, 1}, {0, 1, 260}, {0, 0, 1}},
    };
    static const kw_dtype mixes[][4] = {/* out, compute, a, b */
                                        {KW_FLOAT32, KW_FLOAT32, KW_FLOAT32, KW_FLOAT32},
                                        {KW_BFLOAT16, KW_FLOAT32, KW_BFLOAT16, KW_FLOAT16},
                                        {KW_BFLOAT16, KW_FLOAT32, KW_BFLOAT16, KW_BFLOAT16},
                                        {KW_INT64, KW_INT16, KW_UINT8, KW_INT16},
                                        {KW_FLOAT64, KW_COMPLEX128, KW_FLOAT64, KW_INT32}};
    for (int64_t l = 0; l < KW_COUNT(layouts); l++) {
        for (int64_t m = 0; m < KW_COUNT(mixes); m++) {
            kw_ints sizes = {layouts[l].sizes, 3};
            kw_tensor *a = counting(mixes[m][2], sizes, layouts[l].a), *b = counting(mixes[m][3], sizes, layouts[l].b);
            kw_tensor *sum = counting(mixes[m][0], sizes, layouts[l].out);
            kw_tensor *copy = counting(mixes[m][0], sizes, layouts[l].out);
            kw_prim_map(s, sum, KW_EXPR_ADD, mixes[m][1], KW_VALUES(kw_tensor_value(a), kw_tensor_value(b)));
            kw_prim_map(s, copy, KW_EXPR_COPY, copy->dtype, KW_VALUES(kw_tensor_value(a)));
            EXPECT_OK();
            int64_t wrong = 0;
            for (int64_t n = 0; n < sum->numel; n++) {
                int64_t k = n % sizes.at[2], j = n / sizes.at[2] % sizes.at[1], i = n / sizes.at[2] / sizes.at[1];
                wrong += number_at(sum, i, j, k) != number_at(a, i, j, k) + number_at(b, i, j, k);
                wrong += number_at(copy, i, j, k) != number_at(a, i, j, k);
            }
            cr_expect_eq(wrong, 0, "%s, mix %" PRId64 ": %" PRId64 " are wrong", layouts[l].what, m, wrong);
        }
    }
}

static void check_half_types(void) {
    enum { N = 1 << 16 };
    for (int is_brain = 0; is_brain <= 1; is_brain++) {
        kw_tensor *every = host_tensor(is_brain ? KW_BFLOAT16 : KW_FLOAT16, KW_INTS(N), NULL);
        uint16_t *halves = kw_data(every);
        for (int i = 0; i < N; i++) halves[i] = (uint16_t)i;
        kw_tensor *wide = mapped(KW_EXPR_COPY, every, KW_FLOAT32);
        const uint16_t *back = kw_data(mapped(KW_EXPR_COPY, wide, every->dtype));
        const float *floats = kw_data(wide);
        int wrong = 0;
        for (int i = 0; i < N; i++) wrong += !isnan(floats[i]) && back[i] != i;
        cr_expect_eq(wrong, 0);
    }
    kw_tensor *ties = VECTOR(2049, 2051, 65519, 65520, 0x1p-25, 0x1.8p-24, NAN, -INFINITY, 2049);
    EXPECT_NUMBERS(mapped(KW_EXPR_COPY, ties, KW_FLOAT16), 2048, 2052, 65504, INFINITY, 0, 0x1p-23, NAN, -INFINITY,
                   2048);
    EXPECT_NUMBERS(mapped(KW_EXPR_COPY, VECTOR(257, 259, NAN), KW_BFLOAT16), 256, 260, NAN);
    EXPECT_NUMBERS(mapped(KW_EXPR_COPY, VECTOR(-1.9, 0.5, 257, NAN), KW_UINT8), 255, 0, 1, 0);
    EXPECT_NUMBERS(mapped(KW_EXPR_COPY, VECTOR(-0.0, 0.5, 256, NAN), KW_BOOL), 0, 1, 1, 1);
}

static void check_bools(void) {
    enum { N = 131 };
    bool a[N], b[N], either[N];
    for (int i = 0; i < N; i++) {
        a[i] = i % 2;
        b[i] = i % 3;
        either[i] = a[i] || b[i];
    }
    kw_tensor *sum = kw_add(s, kw_tensor_from(s, a, KW_BOOL, KW_INTS(N)), kw_tensor_from(s, b, KW_BOOL, KW_INTS(N)));
    EXPECT_OK();
    cr_expect_arr_eq(kw_data(sum), either, N);
}

/* A processor that lacks a set runs the next best. */
static void check_with(const char *config) {
    start_with_config(config);
    EXPECT_OK();
    check_functions();
    check_remainders();
    check_bfloat16_loops();
    check_layouts();
    check_half_types();
    check_bools();
}

TestSuite(loops, .fini = close_scope);

Test(loops, baseline) {
    check_with("[cpu]\nisa = baseline\n");
}

Test(loops, avx2) {
    check_with("[cpu]\nisa = avx2\n");
}

Test(loops, avx512) {
    check_with("[cpu]\nisa = avx512\n");
}

Test(loops, what_has_no_loop_is_declined, .init = start_runtime) {
    kw_tensor *x = VECTOR(1);
    kw_prim_map(s, x, KW_EXPR_BITWISE_NOT, KW_FLOAT32, KW_VALUES(kw_tensor_value(x)));
    EXPECT_ERROR(KW_UNSUPPORTED, "prim::map");
    kw_prim_map(s, x, 10000, KW_FLOAT32, KW_VALUES(kw_tensor_value(x)));
    EXPECT_ERROR(KW_UNSUPPORTED, "prim::map");
    kw_prim_map(s, x, KW_EXPR_ADD, KW_FLOAT32, KW_VALUES(kw_tensor_value(x)));
    EXPECT_ERROR(KW_INVALID, "2 operands");
}
