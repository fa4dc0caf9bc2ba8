/* The loops of a reduction over arrays of one type, for reduce, arg_reduce, scan and scatter. */
#pragma once

#include "convert.h"

/* The most elements that `fold` sums accurately, and so the size of the callers' buffers. */
enum { CPU_FOLD_BLOCK = 1024 };
typedef _Complex double cpu_any_element;

/* A row of a gather or scatter. Element i is at `at + i * stride + index[i] * step`. All count bytes. */
typedef struct cpu_indexed {
    char *at;
    int64_t stride, step;
} cpu_indexed;

typedef struct cpu_index_row {
    cpu_indexed to, from;
    const int64_t *index;
    int64_t index_stride; /* In elements. */
    int64_t n;
} cpu_index_row;

static inline char *cpu_indexed_at(cpu_indexed side, int64_t i, int64_t index) {
    return side.at + i * side.stride + index * side.step;
}

typedef struct cpu_folds {
    kw_dtype dtype;
    void (*fold)(void *result, const void *x, int64_t n); /* No elements give the identity. */
    void (*combine)(void *totals, const void *x, int64_t n);

    /* out[i] is `carry` combined with x up to i. `carry` becomes the last. `out` may be `x`. */
    void (*scan)(void *out, void *carry, const void *x, int64_t n);
    void (*scatter)(const cpu_index_row *row);
    int64_t (*find)(const void *x, const void *value); /* The first place of a value that is there. NaN finds NaN. */
} cpu_folds;

typedef cpu_folds cpu_fold_table[KW_COMPLEX128 + 1][KW_REDUCE_MIN + 1];
CPU_DECLARE_VARIANTS(const cpu_fold_table, cpu_all_folds);

/* The loops that reduce elements of `dtype`, which may work in a wider one. NULL if there are none. */
static inline const cpu_folds *cpu_folds_for(kw_dtype dtype, int64_t reduction) {
    if (reduction < KW_REDUCE_SUM || reduction > KW_REDUCE_MIN || kw_dtype_kind(dtype) == KW_KIND_OPAQUE) return NULL;
    if (dtype == KW_UINT64 && reduction > KW_REDUCE_PRODUCT) return NULL;
    if (dtype == KW_BOOL && reduction == KW_REDUCE_SUM) reduction = KW_REDUCE_MAX;
    if (dtype == KW_BOOL && reduction == KW_REDUCE_PRODUCT) reduction = KW_REDUCE_MIN;
    kw_dtype wide = dtype == KW_BOOL || dtype == KW_UINT8 ? KW_UINT8 : cpu_wide_dtype(dtype);
    const cpu_folds *folds = &(*CPU_CHOOSE(cpu_all_folds))[wide][reduction];
    return folds->fold ? folds : NULL;
}

/* Up to CPU_FOLD_BLOCK elements, converted to `via` and then to `as`. See cpu_load. */
static inline const void *cpu_load_via(void *buffer, kw_dtype as, kw_dtype via, const void *from, kw_dtype dtype,
                                       int64_t stride, int64_t n) {
    if (via == as || via == dtype) return cpu_load(buffer, as, from, dtype, stride, n);
    int64_t narrow[CPU_FOLD_BLOCK]; /* A `via` that is not the loops' own dtype has at most 64 bits. */
    cpu_convert(buffer, as, cpu_load(narrow, via, from, dtype, stride, n), via, n);
    return buffer;
}
