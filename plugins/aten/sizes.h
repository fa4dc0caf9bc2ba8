/* Lists of sizes, strides or dimensions that a rule builds up on the stack. */
#pragma once

#include <keyway/tensor.h>

typedef struct aten_sizes {
    int64_t n;
    int64_t at[KW_MAX_DIMS];
} aten_sizes;

static inline kw_ints aten_ints(const aten_sizes *sizes) {
    return (kw_ints){sizes->at, sizes->n};
}

static inline kw_ints aten_ints_between(kw_ints ints, int64_t begin, int64_t end) {
    return (kw_ints){ints.at + begin, end - begin};
}

static inline void aten_append(kw_scope *s, aten_sizes *sizes, int64_t size) {
    if (KW_CHECK(s, sizes->n < KW_MAX_DIMS, "a tensor can have at most %d dimensions", KW_MAX_DIMS)) {
        sizes->at[sizes->n++] = size;
    }
}

static inline void aten_extend(kw_scope *s, aten_sizes *sizes, kw_ints more) {
    for (int64_t i = 0; i < more.n; i++) aten_append(s, sizes, more.at[i]);
}

/* `ints` with `middle` in place of the items from `begin` up to `end`. */
static inline aten_sizes aten_spliced(kw_scope *s, kw_ints ints, int64_t begin, int64_t end, kw_ints middle) {
    aten_sizes sizes;
    sizes.n = 0;
    aten_extend(s, &sizes, aten_ints_between(ints, 0, begin));
    aten_extend(s, &sizes, middle);
    aten_extend(s, &sizes, aten_ints_between(ints, end, ints.n));
    return sizes;
}

/* The sizes of `t` with another at `dim`. A 0-dim tensor counts as a vector. */
static inline aten_sizes aten_sizes_with(kw_scope *s, const kw_tensor *t, int64_t dim, int64_t size) {
    return aten_spliced(s, kw_sizes(t), dim, t->dim > 0 ? dim + 1 : 0, KW_INTS(size));
}

static inline aten_sizes aten_ones(int64_t n) {
    aten_sizes sizes = {.n = n};
    for (int64_t i = 0; i < n; i++) sizes.at[i] = 1;
    return sizes;
}

static inline int64_t aten_checked_product(kw_scope *s, int64_t a, int64_t b) {
    int64_t product = 0;
    bool fits = !__builtin_mul_overflow(a, b, &product);
    return KW_CHECK(s, fits, "the size %" PRId64 " times %" PRId64 " overflows int64", a, b) ? product : 0;
}

static inline int64_t aten_checked_sum(kw_scope *s, int64_t a, int64_t b) {
    int64_t sum = 0;
    bool fits = !__builtin_add_overflow(a, b, &sum);
    return KW_CHECK(s, fits, "the size %" PRId64 " plus %" PRId64 " overflows int64", a, b) ? sum : 0;
}

static inline int64_t aten_element_count(kw_scope *s, kw_ints sizes) {
    int64_t count = 1;
    for (int64_t i = 0; i < sizes.n; i++) count = aten_checked_product(s, count, sizes.at[i]);
    return count;
}
