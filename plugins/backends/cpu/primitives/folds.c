/* Each reduction's loops, for each type that reductions work in. */
#include "folds.h"

#include <math.h>

#define IS_NAN(x) __builtin_isunordered(x, x)
#define NEVER_NAN(x) false

#define SUM(a, x, is_nan) ((a) + (x))
#define PRODUCT(a, x, is_nan) ((a) * (x))
#define MAX(a, x, is_nan) (is_nan(x) ? (x) : (x) > (a) ? (x) : (a))
#define MIN(a, x, is_nan) (is_nan(x) ? (x) : (x) < (a) ? (x) : (a))

/* `fold` keeps this many bytes of separate totals, which lets it use vectors without reordering anything, and so gives
 * one answer on every instruction set. It then joins them pairwise. */
enum { TOTALS_BYTES = 128 };

#define DEFINE_FOLDS(T, OP, identity, is_nan)                                                                          \
    static void fold_##OP##_##T(void *result, const void *elements, int64_t n) {                                       \
        enum { WIDTH = TOTALS_BYTES / sizeof(T) };                                                                     \
        const T *x = elements;                                                                                         \
        T totals[WIDTH];                                                                                               \
        for (int j = 0; j < WIDTH; j++) totals[j] = identity;                                                          \
        for (; n >= WIDTH; n -= WIDTH, x += WIDTH) {                                                                   \
            _Pragma("omp simd") for (int j = 0; j < WIDTH; j++) totals[j] = OP(totals[j], x[j], is_nan);               \
        }                                                                                                              \
        _Pragma("GCC unroll 8") for (int half = WIDTH / 2; half > 0; half /= 2) {                                      \
            _Pragma("omp simd") for (int j = 0; j < half; j++) totals[j] = OP(totals[j], totals[j + half], is_nan);    \
        }                                                                                                              \
        T rest = identity;                                                                                             \
        for (int64_t j = 0; j < n; j++) rest = OP(rest, x[j], is_nan);                                                 \
        *(T *)result = OP(totals[0], rest, is_nan);                                                                    \
    }                                                                                                                  \
    static void combine_##OP##_##T(void *totals, const void *x, int64_t n) {                                           \
        _Pragma("omp simd") for (int64_t i = 0; i < n; i++) {                                                          \
            ((T *)totals)[i] = OP(((T *)totals)[i], ((const T *)x)[i], is_nan);                                        \
        }                                                                                                              \
    }                                                                                                                  \
    static void scan_##OP##_##T(void *out, void *carry, const void *x, int64_t n) {                                    \
        T total = *(T *)carry;                                                                                         \
        for (int64_t i = 0; i < n; i++) ((T *)out)[i] = total = OP(total, ((const T *)x)[i], is_nan);                  \
        *(T *)carry = total;                                                                                           \
    }                                                                                                                  \
    static void scatter_##OP##_##T(const cpu_index_row *row) {                                                         \
        cpu_index_row r = *row;                                                                                        \
        for (int64_t i = 0; i < r.n; i++) {                                                                            \
            void *to = cpu_indexed_at(r.to, i, r.index[i * r.index_stride]);                                           \
            T x = *(const T *)cpu_indexed_at(r.from, i, 0);                                                            \
            *(T *)to = OP(*(T *)to, x, is_nan);                                                                        \
        }                                                                                                              \
    }

#define DEFINE_ARITHMETIC(T) DEFINE_FOLDS(T, SUM, 0, NEVER_NAN) DEFINE_FOLDS(T, PRODUCT, 1, NEVER_NAN)

#define DEFINE_ORDERED(T, lowest, highest, is_nan)                                                                     \
    DEFINE_ARITHMETIC(T)                                                                                               \
    DEFINE_FOLDS(T, MAX, lowest, is_nan)                                                                               \
    DEFINE_FOLDS(T, MIN, highest, is_nan)                                                                              \
    static int64_t find_##T(const void *elements, const void *value) {                                                 \
        const T *x = elements, wanted = *(const T *)value;                                                             \
        int64_t i = 0;                                                                                                 \
        while (x[i] != wanted && !is_nan(x[i])) i++;                                                                   \
        return i;                                                                                                      \
    }

typedef _Complex float complex64;
typedef _Complex double complex128;

DEFINE_ORDERED(uint8_t, 0, UINT8_MAX, NEVER_NAN)
DEFINE_ORDERED(int32_t, INT32_MIN, INT32_MAX, NEVER_NAN)
DEFINE_ORDERED(int64_t, INT64_MIN, INT64_MAX, NEVER_NAN)
DEFINE_ORDERED(float, -INFINITY, INFINITY, IS_NAN)
DEFINE_ORDERED(double, -INFINITY, INFINITY, IS_NAN)
DEFINE_ARITHMETIC(complex64)
DEFINE_ARITHMETIC(complex128)

#define ROW(dtype, T, OP, find)                                                                                        \
    [dtype][KW_REDUCE_##OP] = {dtype, fold_##OP##_##T, combine_##OP##_##T, scan_##OP##_##T, scatter_##OP##_##T, find}
#define ARITHMETIC_ROWS(dtype, T) ROW(dtype, T, SUM, NULL), ROW(dtype, T, PRODUCT, NULL)
#define ORDERED_ROWS(dtype, T) ARITHMETIC_ROWS(dtype, T), ROW(dtype, T, MAX, find_##T), ROW(dtype, T, MIN, find_##T)

const cpu_fold_table CPU_VARIANT(cpu_all_folds) = {
    ORDERED_ROWS(KW_UINT8, uint8_t),
    ORDERED_ROWS(KW_INT32, int32_t),
    ORDERED_ROWS(KW_INT64, int64_t),
    ORDERED_ROWS(KW_FLOAT32, float),
    ORDERED_ROWS(KW_FLOAT64, double),
    ARITHMETIC_ROWS(KW_COMPLEX64, complex64),
    ARITHMETIC_ROWS(KW_COMPLEX128, complex128),
};
