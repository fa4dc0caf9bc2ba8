/* gather and scatter, which take an index for each element. */
#include "indices.h"

#include <string.h>

enum { NO_DIM = -1 };

/* Whether `index` has t's rank, and is no larger except in `free_dim`. 0-dim tensors count as vectors. */
static bool fits_within(kw_scope *s, const kw_tensor *index, const kw_tensor *t, int64_t free_dim) {
    if (index->dim != t->dim && (index->dim > 1 || t->dim > 1)) return false;
    for (int64_t d = 0; d < index->dim || d == 0; d++) {
        if (d != free_dim && kw_size(s, index, d) > kw_size(s, t, d)) return false;
    }
    return true;
}

/* For (self, dim, index, ...); gives the dim. As in PyTorch, an empty index may have any dtype and sizes. */
static int64_t check_index(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    kw_tensor *index = kw_arg_tensor(c, 2);
    if (index->numel > 0 && aten_check_index_dtype(s, index, true)) {
        (void)KW_CHECK(s, fits_within(s, index, self, dim),
                       "the index %s must have the rank of self, %s, and be no larger outside dimension %" PRId64,
                       kw_tensor_text(s, index), kw_tensor_text(s, self), dim);
    }
    return dim;
}

static void gather(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 2);
    int64_t dim = check_index(c);
    kw_tensor *out = aten_empty(s, self, self->dtype, kw_sizes(index), KW_CONTIGUOUS_FORMAT);
    kw_return(c, out);
    if (c->shape_only || index->numel == 0) return;
    index = aten_with_a_dim(s, aten_moved(s, index, self, KW_INT64));
    self = aten_with_a_dim(s, self);
    kw_prim_gather(s, aten_with_a_dim(s, out), self, dim, index);
}

/* Checks (self, dim, index, src, ...) and returns the tensor to scatter into: self, or a copy of it. That is
 * given back too, or NULL if there is nothing more to do. */
static kw_tensor *begin_scatter(kw_call *c, int64_t *dim) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 2);
    kw_tensor *src = kw_arg_tensor(c, 3);
    *dim = check_index(c);
    if (!aten_expect_dtype(s, src, "src", self->dtype) ||
        !KW_CHECK(s, index->numel == 0 || fits_within(s, index, src, NO_DIM),
                  "the index %s must have the rank of the source, %s, and be no larger", kw_tensor_text(s, index),
                  kw_tensor_text(s, src)))
        return NULL;
    kw_tensor *out = self;
    if (kw_op_schema(c->op)->writes) {
        kw_check_writable(s, self, KW_VALUES(c->args[2], c->args[3]), false);
    } else {
        out = aten_empty(s, self, self->dtype, kw_sizes(self), KW_CONTIGUOUS_FORMAT);
        if (!c->shape_only) kw_copy_(s, out, self);
    }
    kw_return(c, out);
    return kw_ok(s) && !c->shape_only && index->numel > 0 ? out : NULL;
}

static void scatter_with(kw_call *c, kw_reduction reduction) {
    int64_t dim = 0;
    kw_tensor *out = begin_scatter(c, &dim);
    if (out) aten_scatter_into(kw_call_scope(c), out, reduction, dim, kw_arg_tensor(c, 2), kw_arg_tensor(c, 3));
}

static void scatter(kw_call *c) {
    scatter_with(c, KW_REDUCE_REPLACE);
}

static void scatter_add(kw_call *c) {
    scatter_with(c, KW_REDUCE_SUM);
}

static void scatter_value(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 2);
    kw_tensor *src = aten_constant(s, self, self->dtype, kw_sizes(index), c->args[3]);
    kw_return(c, kw_scatter(s, self, kw_arg_int(c, 1), index, src));
}

static kw_reduction reduction_named(kw_scope *s, const char *name) {
    static const struct {
        const char *name;
        kw_reduction reduction;
    } known[] = {{"sum", KW_REDUCE_SUM},  {"mean", KW_REDUCE_SUM}, {"prod", KW_REDUCE_PRODUCT}, {"amax", KW_REDUCE_MAX},
                 {"amin", KW_REDUCE_MIN}, {"max", KW_REDUCE_MAX},  {"min", KW_REDUCE_MIN}};
    for (int64_t i = 0; i < KW_COUNT(known); i++) {
        if (strcmp(name, known[i].name) == 0) return known[i].reduction;
    }
    kw_fail(s, KW_INVALID, "reduce must be sum, prod, mean, amax or amin, got \"%s\"", name);
    return KW_REDUCE_SUM;
}

/* Takes self out of the reduction, by writing something neutral wherever an index points. For an extreme, any
 * one of the values that go there is neutral. */
static void forget_self(kw_scope *s, kw_tensor *out, kw_reduction reduction, int64_t dim, kw_tensor *index,
                        kw_tensor *src) {
    bool is_extreme = reduction == KW_REDUCE_MAX || reduction == KW_REDUCE_MIN;
    kw_value identity = kw_int(reduction == KW_REDUCE_PRODUCT);
    kw_tensor *neutral = is_extreme ? src : aten_constant(s, out, out->dtype, kw_sizes(index), identity);
    aten_scatter_into(s, out, KW_REDUCE_REPLACE, dim, index, neutral);
}

/* Turns sums into means. Integers round down. */
static void divide_by_counts(kw_scope *s, kw_tensor *out, int64_t dim, kw_tensor *index, bool include_self) {
    kw_tensor *before = aten_constant(s, out, KW_INT64, kw_sizes(out), kw_int(include_self));
    kw_tensor *ones = aten_constant(s, out, KW_INT64, kw_sizes(index), kw_int(1));
    kw_tensor *counts = kw_clamp_min(s, kw_scatter_add(s, before, dim, index, ones), kw_int(1));
    kw_copy_(s, out, kw_div_tensor_mode(s, out, counts, kw_is_inexact(out->dtype) ? NULL : "floor"));
}

static void scatter_reduce(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = kw_arg_tensor(c, 0)->dtype;
    kw_tensor *index = kw_arg_tensor(c, 2);
    kw_tensor *src = kw_arg_tensor(c, 3);
    const char *name = kw_arg_string(c, 4);
    bool include_self = kw_arg_bool(c, 5);
    kw_reduction reduction = reduction_named(s, name);
    bool is_mean = strcmp(name, "mean") == 0;
    bool needs_order = reduction == KW_REDUCE_MAX || reduction == KW_REDUCE_MIN;
    bool is_defined = needs_order ? kw_dtype_kind(dtype) != KW_KIND_COMPLEX : !is_mean || dtype != KW_BOOL;
    if (!KW_CHECK(s, is_defined, "%s is not defined for %s", name, kw_dtype_name(dtype))) return;
    int64_t dim = 0;
    kw_tensor *out = begin_scatter(c, &dim);
    if (!out) return;
    if (!include_self) forget_self(s, out, reduction, dim, index, src);
    aten_scatter_into(s, out, reduction, dim, index, src);
    if (is_mean) divide_by_counts(s, out, dim, index, include_self);
}

static void take(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 1);
    if (!aten_check_index_dtype(s, index, false)) return;
    kw_return(c, kw_contiguous(s, kw_index(s, aten_flat(s, self), KW_TENSORS(index))));
}

/* gather, after self and the indices are broadcast together in the other dimensions. With no dim, both are flat. */
static void take_along_dim(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 1);
    if (!kw_arg_given(c, 2)) {
        self = aten_flat(s, self);
        kw_return(c, kw_gather(s, self, 0, aten_flat(s, index)));
        return;
    }
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    if (!aten_check_index_dtype(s, index, false) ||
        !KW_CHECK(s, index->dim == self->dim && self->dim > 0,
                  "the indices %s and self, %s, must have one rank of 1 or more", kw_tensor_text(s, index),
                  kw_tensor_text(s, self)))
        return;
    aten_extents sizes = aten_sizes_with(self, dim, 1);
    kw_broadcast_sizes(s, aten_ints(&sizes), kw_sizes(index), sizes.at);
    kw_tensor *positions = kw_expand(s, aten_wrap_indices(s, index, self->sizes[dim]), aten_ints(&sizes));
    sizes.at[dim] = self->sizes[dim];
    kw_return(c, kw_gather(s, kw_expand(s, self, aten_ints(&sizes)), dim, positions));
}

ATEN_RULES(LOWERED("gather", gather), LOWERED("scatter.src", scatter), LOWERED("scatter_.src", scatter),
           LOWERED("scatter_add", scatter_add), LOWERED("scatter_add_", scatter_add),
           LOWERED("scatter_reduce.two", scatter_reduce), DECOMPOSED("scatter.value", scatter_value),
           DECOMPOSED("take", take), DECOMPOSED("take_along_dim", take_along_dim));
