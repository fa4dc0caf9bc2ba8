/* Lists of sizes or dimensions that a rule puts together. */
#pragma once

#include <keyway/tensor.h>

/* There is room for any rank twice over, so a result with too many dimensions is refused where it is made. */
typedef struct aten_extents {
    int64_t n;
    int64_t at[2 * KW_MAX_DIMS];
} aten_extents;

static inline kw_ints aten_ints(const aten_extents *list) {
    return (kw_ints){list->at, list->n};
}

static inline void aten_push(aten_extents *list, int64_t item) {
    if (list->n < KW_COUNT(list->at)) list->at[list->n++] = item;
}

static inline void aten_extend(aten_extents *list, kw_ints items) {
    for (int64_t i = 0; i < items.n; i++) aten_push(list, items.at[i]);
}

/* Appends begin, begin + 1, ... end - 1. */
static inline void aten_extend_range(aten_extents *list, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) aten_push(list, i);
}

/* The sizes of `t` without the last `n`, and the last `n`. Both stop at its rank. */
static inline kw_ints aten_sizes_but_last(const kw_tensor *t, int64_t n) {
    return (kw_ints){t->sizes, t->dim > n ? t->dim - n : 0};
}

static inline kw_ints aten_last_sizes(const kw_tensor *t, int64_t n) {
    int64_t first = aten_sizes_but_last(t, n).n;
    return (kw_ints){t->sizes + first, t->dim - first};
}

/* `head` followed by `tail`, in `list`. */
static inline kw_ints aten_join(aten_extents *list, kw_ints head, kw_ints tail) {
    list->n = 0;
    aten_extend(list, head);
    aten_extend(list, tail);
    return aten_ints(list);
}

static inline kw_ints aten_ints_between(kw_ints ints, int64_t begin, int64_t end) {
    return (kw_ints){ints.at + begin, end - begin};
}

/* `ints` with `middle` in place of the items from `begin` up to `end`. */
static inline aten_extents aten_spliced(kw_ints ints, int64_t begin, int64_t end, kw_ints middle) {
    aten_extents list;
    aten_join(&list, aten_ints_between(ints, 0, begin), middle);
    aten_extend(&list, aten_ints_between(ints, end, ints.n));
    return list;
}

/* The sizes of `t` with another at `dim`. A 0-dim tensor counts as a vector. */
static inline aten_extents aten_sizes_with(const kw_tensor *t, int64_t dim, int64_t size) {
    return aten_spliced(kw_sizes(t), dim, t->dim > 0 ? dim + 1 : 0, KW_INTS(size));
}

static inline aten_extents aten_ones(int64_t n) {
    aten_extents list;
    list.n = 0;
    for (int64_t i = 0; i < n; i++) aten_push(&list, 1);
    return list;
}

/* Arithmetic on sizes that a caller gave. An overflow fails the scope and gives 0. */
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

static inline int64_t aten_volume(kw_ints sizes) {
    uint64_t volume = 1;
    for (int64_t i = 0; i < sizes.n; i++) volume *= (uint64_t)sizes.at[i];
    return (int64_t)volume;
}

/* Whether `t` is broadcast: a dimension of several elements has stride 0. */
static inline bool aten_repeats_elements(const kw_tensor *t) {
    for (int64_t d = 0; d < t->dim; d++) {
        if (t->sizes[d] > 1 && t->strides[d] == 0) return true;
    }
    return false;
}

/* The dimensions from the largest stride to the smallest. Equal ones keep their order. */
static inline kw_ints aten_stride_order(aten_extents *order, kw_ints strides) {
    for (order->n = 0; order->n < strides.n; order->n++) {
        int64_t at = order->n;
        for (; at > 0 && strides.at[order->at[at - 1]] < strides.at[order->n]; at--) order->at[at] = order->at[at - 1];
        order->at[at] = order->n;
    }
    return aten_ints(order);
}

/* The permutation that undoes `order`, in `inverse`. */
static inline kw_ints aten_invert(aten_extents *inverse, kw_ints order) {
    inverse->n = order.n;
    for (int64_t i = 0; i < order.n; i++) inverse->at[order.at[i]] = i;
    return aten_ints(inverse);
}
