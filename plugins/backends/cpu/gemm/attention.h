/* What the ways of attention share. */
#pragma once

#include "fused/softmax.h"
#include "stage.h"
#include "tile.h"

typedef struct attention {
    const kw_tensor *out, *query, *key, *value;
    const kw_tensor *mask;  /* Or NULL. */
    float *divisors;        /* Their logarithms, as [batch, queries, heads]. Or NULL. */
    const cpu_map *scoring; /* The formula that the scores pass through, or NULL. */
    bool is_causal, is_safe;
    float scale;
    int64_t n_keys, depth, width;
    int64_t block_rows, blocks_in_head;
    int64_t score_row;
    bool packs; /* There are queries enough to repay packing a head's keys and values. */
} attention;

/* Where the matrix of `t` that serves one of the result's starts. Scaling each index by the ratio of the sizes covers
 * equal sizes, broadcasting and grouped heads alike. */
static inline cpu_plane head_of(const attention *a, const kw_tensor *t, int64_t head, int64_t row) {
    int64_t offset = row * cpu_stride_back(t, 2), element = (int64_t)kw_dtype_size(t->dtype);
    for (int back = 3; back <= t->dim; back++) {
        int64_t size = cpu_size_back(a->out, back);
        offset += head % size * cpu_size_back(t, back) / size * cpu_stride_back(t, back);
        head /= size;
    }
    return (cpu_plane){(char *)kw_data(t) + offset * element, cpu_stride_back(t, 1) * element,
                       cpu_stride_back(t, 2) * element};
}

/* A bool mask is added as 0 and -inf, so that it does not hide a NaN. */
static inline void add_mask(float *scores, int64_t n, kw_dtype dtype, const char *row, int64_t stride, void *buffer) {
    if (dtype == KW_BOOL) {
        const uint8_t *allowed = cpu_load(buffer, KW_BOOL, row, KW_BOOL, stride, n);
        if (!memchr(allowed, 0, n)) return;
#pragma omp simd simdlen(16)
        for (int64_t j = 0; j < n; j++) scores[j] += allowed[j] ? 0 : -INFINITY;
    } else {
        const float *bias = cpu_load(buffer, KW_FLOAT32, row, dtype, stride, n);
        for (int64_t j = 0; j < n; j++) scores[j] += bias[j];
    }
}

/* One past the last of `n` keys that a row of the mask lets through. */
static inline int64_t keys_reached(const attention *a, cpu_plane row, int64_t n) {
    if (a->mask->dtype == KW_BOOL && row.stride == 1) {
        const char *last = memrchr(row.at, true, n);
        return last ? last + 1 - row.at : 0;
    }
    while (a->mask->dtype == KW_FLOAT32 && n > 0 && *(const float *)(row.at + (n - 1) * row.stride) == -INFINITY) n--;
    return n;
}

/* False unless it suits the call. */
bool CPU_VARIANT(cpu_attend_few_queries)(kw_scope *s, const attention *a);
