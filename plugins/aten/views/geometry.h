/* The sizes, strides and offset of a view while it is being worked out. */
#pragma once

#include "aten.h"

typedef struct geometry {
    int64_t dim;
    int64_t offset;
    /* A view adds at most one dimension, and a tensor with too many is refused when it is made. */
    int64_t sizes[KW_MAX_DIMS + 1];
    int64_t strides[KW_MAX_DIMS + 1];
} geometry;

static inline void add_dim(geometry *g, int64_t size, int64_t stride) {
    g->sizes[g->dim] = size;
    g->strides[g->dim++] = stride;
}

/* Starts with no dimensions, at the first element of `t`. */
static inline void start_at(geometry *g, const kw_tensor *t) {
    g->dim = 0;
    g->offset = t->offset;
}

/* Starts as `t` without the dimensions that have a bit in `dropped`. */
static inline void start_from(geometry *g, const kw_tensor *t, uint64_t dropped) {
    start_at(g, t);
    for (int64_t d = 0; d < t->dim; d++) {
        if (!(dropped >> d & 1)) add_dim(g, t->sizes[d], t->strides[d]);
    }
}

static inline kw_tensor *view_in(kw_scope *s, const kw_tensor *base, kw_dtype dtype, const geometry *g) {
    return kw_tensor_view(s, base, dtype, (kw_ints){g->sizes, g->dim}, g->strides, g->offset);
}

/* Returns a view of the call's first argument. */
static inline void return_view(kw_call *c, const geometry *g) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_return(c, view_in(kw_call_scope(c), self, self->dtype, g));
}

static inline bool check_rank_fits(kw_scope *s, int64_t rank) {
    return KW_CHECK(s, rank <= KW_MAX_DIMS, "a tensor has at most %d dimensions, not %" PRId64, KW_MAX_DIMS, rank);
}

/* kw_wrap_dim for operators that have nothing to do with a 0-dim tensor. -1 on failure. */
static inline int64_t existing_dim(kw_scope *s, const kw_tensor *t, int64_t dim) {
    if (!KW_CHECK(s, t->dim > 0, "dimension %" PRId64 " was given, but the tensor has no dimensions", dim)) return -1;
    int64_t wrapped = kw_wrap_dim(s, dim, t->dim);
    return kw_ok(s) ? wrapped : -1;
}
