/* Operators that repeat elements. */
#include "indexing/indices.h"

#include <string.h>

/* Each dimension gets one of stride 0 in front of it, and a copy merges the two. Dimensions of size 1 are left
 * out, so that twice the rank still fits. */
static void repeat(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints repeats = kw_arg_ints(c, 1);
    int64_t n_new = repeats.n - self->dim;
    if (!KW_CHECK(s, n_new >= 0, "the repeats %s are fewer than the dimensions of %s", kw_ints_text(s, repeats),
                  kw_tensor_text(s, self)))
        return;
    aten_extents spaced = {0}, expanded = {0}, sizes = {0};
    for (int64_t d = 0; d < repeats.n; d++) {
        int64_t times = repeats.at[d];
        int64_t size = d < n_new ? 1 : self->sizes[d - n_new];
        if (!KW_CHECK(s, times >= 0, "the repeats %s must not be negative", kw_ints_text(s, repeats))) return;
        aten_push(&sizes, aten_checked_product(s, times, size));
        if (times != 1) aten_push(&spaced, 1);
        if (times != 1) aten_push(&expanded, times);
        if (size != 1) aten_push(&spaced, size);
        if (size != 1) aten_push(&expanded, size);
    }
    kw_tensor *tiles = kw_expand(s, aten_reshaped(s, self, aten_ints(&spaced)), aten_ints(&expanded));
    kw_return(c, aten_reshaped(s, kw_clone_ex(s, tiles, KW_CONTIGUOUS_FORMAT), aten_ints(&sizes)));
}

static void tile(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints given = kw_arg_ints(c, 1);
    aten_extents repeats = aten_ones(self->dim > given.n ? self->dim - given.n : 0);
    aten_extend(&repeats, given);
    kw_return(c, kw_repeat(s, self, aten_ints(&repeats)));
}

/* The input of (self, repeats, dim, ...): flattened if there is no dim. */
static kw_tensor *interleave_input(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!kw_arg_given(c, 2)) return aten_flat(s, self);
    return KW_CHECK(s, self->dim > 0, "a 0-dim tensor has no dimension to repeat along") ? self : kw_placeholder();
}

static void interleave_evenly(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = interleave_input(c);
    int64_t times = kw_arg_int(c, 1);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), x->dim);
    int64_t length = aten_checked_product(s, times, kw_size(s, x, dim));
    if (!KW_CHECK(s, times >= 0, "repeats must not be negative, got %" PRId64, times) ||
        !KW_CHECK(s, !kw_arg_given(c, 3) || kw_arg_int(c, 3) == length,
                  "output_size is %" PRId64 ", but the repeats give %" PRId64, kw_arg_int(c, 3), length))
        return;
    aten_extents expanded = aten_spliced(kw_sizes(x), dim + 1, dim + 1, KW_INTS(times));
    kw_tensor *copies = kw_expand(s, kw_unsqueeze(s, x, dim + 1), aten_ints(&expanded));
    kw_return(c, kw_flatten_ex(s, kw_clone_ex(s, copies, KW_CONTIGUOUS_FORMAT), dim, dim + 1));
}

/* i, repeats[i] times: the number of runs that end at or before each position. */
static void interleave_indices(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *repeats = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, repeats->dim == 1 && kw_dtype_kind(repeats->dtype) == KW_KIND_INTEGER,
                  "repeats must be a vector of integers, got %s", kw_tensor_text(s, repeats)))
        return;
    kw_tensor *total = kw_sum(s, repeats);
    int64_t length = kw_arg_given(c, 1) ? kw_arg_int(c, 1) : kw_item(s, total).i;
    if (!kw_ok(s)) return;
    kw_tensor *has_negative = kw_any(s, kw_lt_scalar(s, repeats, kw_int(0)));
    kw_tensor *is_wrong = kw_logical_or(s, has_negative, kw_ne_scalar(s, total, kw_int(length)));
    aten_check_index_range(s, aten_cast(s, is_wrong, KW_INT64), 0, 1); /* Reads no data, so it can be traced. */
    kw_error_context(s, "repeats must not be negative, and must add up to %" PRId64, length);
    kw_tensor *ends = kw_cumsum(s, repeats, 0);
    kw_tensor *zeros = aten_constant(s, repeats, KW_INT64, KW_INTS(aten_checked_sum(s, length, 1)), kw_int(0));
    kw_tensor *ones = aten_constant(s, repeats, KW_INT64, kw_sizes(ends), kw_int(1));
    kw_tensor *ending_here = kw_narrow(s, kw_scatter_add(s, zeros, 0, ends, ones), 0, 0, length);
    kw_return(c, kw_cumsum_ex(s, ending_here, 0, repeats->dtype));
}

static void interleave_unevenly(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = interleave_input(c);
    kw_tensor *repeats = kw_arg_tensor(c, 1);
    int64_t dim = kw_arg_int(c, 2);
    int64_t size = kw_size(s, x, dim);
    if (!KW_CHECK(s, repeats->dim <= 1 && (repeats->numel == 1 || repeats->numel == size),
                  "repeats must be one number or a vector of %" PRId64 ", got %s", size, kw_tensor_text(s, repeats)))
        return;
    kw_tensor *index = kw_repeat_interleave_tensor_ex(s, kw_expand(s, repeats, KW_INTS(size)), c->args[3]);
    kw_return(c, kw_index_select(s, x, dim, aten_cast(s, index, KW_INT64)));
}

/* Views of the vectors, each along its own dimension of one grid. "xy" swaps the first two. */
static void meshgrid(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensors vectors = kw_arg_tensors(c, 0);
    const char *indexing = c->n_args > 1 ? kw_arg_string(c, 1) : "ij";
    bool is_xy = strcmp(indexing, "xy") == 0;
    if (!KW_CHECK(s, is_xy || strcmp(indexing, "ij") == 0, "indexing must be \"ij\" or \"xy\", got \"%s\"", indexing) ||
        !KW_CHECK(s, vectors.n > 0 && vectors.n <= KW_MAX_DIMS, "expected 1 to %d tensors, got %" PRId64, KW_MAX_DIMS,
                  vectors.n))
        return;
    aten_extents sizes = {.n = vectors.n};
    int64_t dims[KW_MAX_DIMS];
    for (int64_t i = 0; i < vectors.n; i++) {
        const kw_tensor *vector = vectors.at[i];
        (void)KW_CHECK(s, vector->dim <= 1 && vector->dtype == vectors.at[0]->dtype,
                       "tensor %" PRId64 " is %s; expected a %s vector or scalar", i, kw_tensor_text(s, vector),
                       kw_dtype_name(vectors.at[0]->dtype));
        dims[i] = is_xy && vectors.n > 1 && i < 2 ? 1 - i : i;
        sizes.at[dims[i]] = vector->numel;
    }
    kw_tensor *grids[KW_MAX_DIMS];
    for (int64_t i = 0; i < vectors.n; i++) {
        grids[i] = kw_expand(s, aten_along(s, vectors.at[i], dims[i], vectors.n), aten_ints(&sizes));
    }
    kw_return_value(c, kw_tensors_value((kw_tensors){grids, vectors.n}));
}

ATEN_RULES(DECOMPOSED("repeat", repeat), DECOMPOSED("tile", tile),
           DECOMPOSED("repeat_interleave.self_int", interleave_evenly),
           DECOMPOSED("repeat_interleave.self_Tensor", interleave_unevenly),
           DECOMPOSED("repeat_interleave.Tensor", interleave_indices), DECOMPOSED("meshgrid", meshgrid),
           DECOMPOSED("meshgrid.indexing", meshgrid));
