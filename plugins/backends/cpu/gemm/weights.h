/* Weights in panels: packed once, and kept in the cache that the compiler gives each constant. */
#pragma once

#include "gemm.h"

#include <keyway/private/weight_cache.h>

/* The matrices that a weight holds. A row of one is a channel at a tap, and the rows go tap by tap. */
typedef struct cpu_matrices {
    int64_t n_groups, n_features, n_channels, n_taps; /* All but the first are of one group. */
    bool is_transposed; /* The weight has its channels before its features, and each tap is then a matrix. */
    bool is_coded;      /* It is packed as bfloat16 codes, and not as panels of a cpu_factor. */
} cpu_matrices;

/* The weight as the cache has it packed, or else packed now. `cache` may be NULL. NULL on failure. */
const kw_tensor *cpu_packed_weight(kw_scope *s, const kw_tensor *weight, const cpu_matrices *m, weight_cache *cache);

/* Whether the processor multiplies the weight faster as codes, and these take no more room. */
static inline bool cpu_suits_codes(const kw_tensor *weight, const cpu_matrices *m) {
    return cpu_has_bfloat16 && weight->dtype == KW_BFLOAT16 && m->n_groups == 1 && !m->is_transposed &&
           m->n_features % LOWBIT_PANEL == 0 && m->n_channels * m->n_taps % LOWBIT_GROUP == 0;
}

/* Whether the call is one of the lowbit operators. The data of their kernels is the position of the codes. */
static inline bool cpu_has_codes(const kw_call *c) {
    return c->data != NULL;
}

/* The codes of a checked call of one. */
cpu_codes cpu_codes_of(kw_call *c);

/* Whether runs of so many adjacent elements of `x` already have the form in which many rows are multiplied. */
static inline bool cpu_is_rounded(const kw_tensor *x, int64_t run, const cpu_codes *codes) {
    return codes->at && x->dtype == KW_BFLOAT16 && run % LOWBIT_GROUP == 0 &&
           CPU_CHOOSE(cpu_lowbit_loops)->arithmetic(&(cpu_product){.codes = *codes}, false) == CPU_BFLOAT_PAIRS;
}

/* The call's weight; or for codes, a tensor with no memory that has its sizes. */
const kw_tensor *cpu_weight_of(kw_call *c);

/* The panels that cpu_packed_weight would make of the widened weight. NULL on failure. */
const kw_tensor *cpu_widened_codes(kw_scope *s, const cpu_codes *codes, const cpu_matrices *m);

/* NULL unless it has been packed. */
static inline const kw_tensor *cpu_cached_weight(const weight_cache *cache) {
    return cache ? __atomic_load_n(&cache->packed, __ATOMIC_ACQUIRE) : NULL;
}

static inline cpu_factor cpu_packed_matrix(const kw_tensor *packed, const cpu_matrices *m, int64_t index) {
    int64_t rows = m->n_channels * (m->is_transposed ? 1 : m->n_taps);
    const char *at = (const char *)kw_data(packed) + index * rows * m->n_features * kw_dtype_size(packed->dtype);
    return (cpu_factor){at, packed->dtype, .packed_rows = rows, .packed_columns = m->n_features};
}
