/* The loops of float_folds.h. Each is written once, and inlined for each reduction and dtype. */
#include "float_folds.h"

#include "simd.h"

typedef struct kind {
    int reduction;
    kw_dtype dtype;
} kind;

ALWAYS_INLINE float identity(kind k) {
    if (k.reduction == KW_REDUCE_MAX) return -INFINITY;
    if (k.reduction == KW_REDUCE_MIN) return INFINITY;
    return k.reduction == KW_REDUCE_PRODUCT ? 1 : 0;
}

/* A mask sets every bit, which is a NaN. */
ALWAYS_INLINE vec join(kind k, vec total, vec x) {
    switch (k.reduction) {
    case KW_REDUCE_PRODUCT: return total * x;
    case KW_REDUCE_MAX: return (vec)((vec_mask)vec_max(x, total) | vec_is_nan(x));
    case KW_REDUCE_MIN: return (vec)((vec_mask)vec_min(x, total) | vec_is_nan(x));
    default: return total + x;
    }
}

/* The terms from element `i` on, of which there are `n`. */
ALWAYS_INLINE vec terms(kind k, const char *x, int64_t i, int64_t n) {
    vec v = vec_read(x, k.dtype, i, n, identity(k));
    return k.reduction == CPU_SUM_OF_SQUARES ? v * v : v;
}

/* Several totals hide the latency of joining, and `n` is a multiple of their lanes. */
enum { WAYS = 4, STEP = WAYS * LANES };

/* The processor prefetches only within a page. A few lines of each, some pages early, set it going there.
 * Loops over bfloat16 are slower for it, and so are the older processors that lack AVX-512. */
enum { AHEAD_BYTES = 16384, PREFETCHES = LANES == 16 };

ALWAYS_INLINE vec fold_block(kind k, const char *x, int64_t begin, int64_t n) {
    vec totals[WAYS];
    UNROLLED for (int j = 0; j < WAYS; j++) totals[j] = terms(k, x, begin + j * LANES, LANES);
    for (int64_t i = begin + STEP; i < begin + n; i += STEP) {
        if (PREFETCHES && k.dtype == KW_FLOAT32) __builtin_prefetch(x + i * sizeof(float) + AHEAD_BYTES, 0, 2);
        UNROLLED for (int j = 0; j < WAYS; j++) totals[j] = join(k, totals[j], terms(k, x, i + j * LANES, LANES));
    }
    return join(k, join(k, totals[0], totals[1]), join(k, totals[2], totals[3]));
}

ALWAYS_INLINE void fold_along(kind k, float *totals, int64_t n_totals, const char *x, int64_t n, int64_t stride) {
    enum { BLOCK = 1024 };
    int64_t whole = n - n % STEP;
    for (int64_t t = 0; t < n_totals; t++, x += stride) {
        vec total = vec_splat(identity(k));
        for (int64_t i = 0; i < whole; i += BLOCK)
            total = join(k, total, fold_block(k, x, i, cpu_min(BLOCK, whole - i)));
        for (int64_t i = whole; i < n; i += LANES) total = join(k, total, terms(k, x, i, n - i));
        UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
            total = join(k, total, vec_swap_lanes(total, distance));
        }
        totals[t] = join(k, total, vec_splat(totals[t]))[0];
    }
}

/* Joins `rows` rows into the `n` totals from `t` on, or a vector of them. */
ALWAYS_INLINE void fold_columns(kind k, float *totals, int64_t t, int64_t n, const char *x, int rows, int64_t stride) {
    vec total = terms(k, x, t, n);
    UNROLLED for (int r = 1; r < rows; r++) total = join(k, total, terms(k, x + r * stride, t, n));
    vec_store_first(totals + t, n, join(k, vec_load_first(totals + t, n, 0), total));
}

ALWAYS_INLINE void fold_rows(kind k, float *totals, int64_t n_totals, const char *x, int rows, int64_t stride) {
    int64_t t = 0;
    for (; t + LANES <= n_totals; t += LANES) fold_columns(k, totals, t, LANES, x, rows, stride);
    if (t < n_totals) fold_columns(k, totals, t, n_totals - t, x, rows, stride);
}

/* More rows at a time would be more streams than the processor prefetches. */
ALWAYS_INLINE void fold_across(kind k, float *totals, int64_t n_totals, const char *x, int64_t n, int64_t stride) {
    enum { ROWS = 8 };
    for (; n >= ROWS; n -= ROWS, x += ROWS * stride) fold_rows(k, totals, n_totals, x, ROWS, stride);
    for (; n > 0; n--, x += stride) fold_rows(k, totals, n_totals, x, 1, stride);
}

/* NaN wins, and then the first. */
ALWAYS_INLINE void find_across(kind k, cpu_extremes *found, int64_t n_totals, const char *x, int32_t n,
                               int64_t stride) {
    float *values = found->values, *places = (float *)found->places;
    for (int64_t t = 0; t < n_totals; t += LANES) {
        vec_store(values + t, terms(k, x, t, n_totals - t));
        vec_store(places + t, vec_splat(0));
    }
    for (int32_t r = 1; r < n; r++) {
        vec place = (vec)(r + (vec_mask){0});
        for (int64_t t = 0; t < n_totals; t += LANES) {
            vec v = terms(k, x + r * stride, t, n_totals - t), best = vec_load(values + t);
            vec_mask stays = (k.reduction == KW_REDUCE_MAX ? v <= best : v >= best) | vec_is_nan(best);
            vec_store(values + t, vec_select(stays, best, v));
            vec_store(places + t, vec_select(stays, vec_load(places + t), place));
        }
    }
}

#define DEFINE(function, name, reduction, dtype, total_type, count_type)                                               \
    static void function##_##name##_##dtype(total_type totals[], int64_t n_totals, const char *x, count_type n,        \
                                            int64_t stride) {                                                          \
        function((kind){reduction, dtype}, totals, n_totals, x, n, stride);                                            \
    }
#define DEFINE_FOLDS(name, reduction, dtype)                                                                           \
    DEFINE(fold_along, name, reduction, dtype, float, int64_t)                                                         \
    DEFINE(fold_across, name, reduction, dtype, float, int64_t)
#define DEFINE_ORDERED(name, reduction, dtype)                                                                         \
    DEFINE_FOLDS(name, reduction, dtype) DEFINE(find_across, name, reduction, dtype, cpu_extremes, int32_t)

#define REDUCTIONS(ARITHMETIC, ORDERED, dtype)                                                                         \
    ARITHMETIC(sum, KW_REDUCE_SUM, dtype)                                                                              \
    ARITHMETIC(squares, CPU_SUM_OF_SQUARES, dtype)                                                                     \
    ARITHMETIC(product, KW_REDUCE_PRODUCT, dtype)                                                                      \
    ORDERED(max, KW_REDUCE_MAX, dtype)                                                                                 \
    ORDERED(min, KW_REDUCE_MIN, dtype)

REDUCTIONS(DEFINE_FOLDS, DEFINE_ORDERED, KW_FLOAT32)
REDUCTIONS(DEFINE_FOLDS, DEFINE_ORDERED, KW_BFLOAT16)

#define ROW(name, reduction, dtype) [reduction] = {fold_along_##name##_##dtype, fold_across_##name##_##dtype},
#define ORDERED_ROW(name, reduction, dtype)                                                                            \
    [reduction] = {fold_along_##name##_##dtype, fold_across_##name##_##dtype, find_across_##name##_##dtype},

const cpu_float_fold_table CPU_VARIANT(cpu_all_float_folds) = {{REDUCTIONS(ROW, ORDERED_ROW, KW_FLOAT32)},
                                                               {REDUCTIONS(ROW, ORDERED_ROW, KW_BFLOAT16)}};
