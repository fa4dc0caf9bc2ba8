/* NumPy's advanced indexing. The index tensors become one index into the indexed dimensions merged, so each
 * operator is a single gather or scatter. */
#include "indices.h"

typedef struct selection {
    kw_tensor *self;                 /* Permuted, if that is needed to put the indexed dimensions side by side. */
    aten_extents order;              /* That permutation; empty if there is none. */
    int64_t begin, end;              /* The indexed dimensions of `self`. */
    kw_tensor *indices[KW_MAX_DIMS]; /* One for each of them: int64, on self's device. */
    aten_extents index_sizes;        /* What the indices broadcast to. */
    aten_extents sizes;              /* Of what is selected: self's, with index_sizes for the indexed dimensions. */
} selection;

static bool is_mask(const kw_tensor *index) {
    return index->dtype == KW_BOOL || index->dtype == KW_UINT8;
}

static bool check_mask(kw_scope *s, const kw_tensor *mask, const kw_tensor *self, int64_t dim) {
    bool matches =
        dim + mask->dim <= self->dim && kw_same_ints(kw_sizes(mask), (kw_ints){self->sizes + dim, mask->dim});
    return KW_CHECK(s, matches, "the mask %s does not match %s from dimension %" PRId64, kw_tensor_text(s, mask),
                    kw_tensor_text(s, self), dim);
}

/* Gives each dimension of self its index tensor, or NULL. A mask stands for the coordinates of its true elements. */
static void assign_dims(kw_scope *s, const kw_tensor *self, kw_tensors given, kw_tensor *by_dim[KW_MAX_DIMS]) {
    int64_t dim = 0;
    for (int64_t i = 0; i < given.n; i++) {
        kw_tensor *index = given.at[i];
        if (!KW_CHECK(s, dim < self->dim, "too many indices for %s", kw_tensor_text(s, self))) return;
        if (!index) {
            dim++;
        } else if (is_mask(index)) {
            if (!check_mask(s, index, self, dim)) return;
            kw_tensor *coordinates = aten_moved(s, kw_nonzero(s, index), self, KW_INT64);
            for (int64_t d = 0; d < index->dim; d++) by_dim[dim++] = kw_select(s, coordinates, 1, d);
        } else if (KW_CHECK(s, index->dtype == KW_INT64 || index->dtype == KW_INT32,
                            "indices must be int64, int32, uint8 or bool, got %s", kw_tensor_text(s, index))) {
            by_dim[dim] = aten_wrap_indices(s, aten_moved(s, index, self, KW_INT64), self->sizes[dim]);
            dim++;
        }
    }
}

/* Indexed dimensions that others separate move to the front, as the result has them. */
static void bring_together(kw_scope *s, selection *chosen, kw_tensor *const by_dim[KW_MAX_DIMS]) {
    int64_t rank = chosen->self->dim;
    aten_extents *order = &chosen->order;
    for (int64_t d = 0; d < rank; d++) {
        if (!by_dim[d]) continue;
        chosen->indices[order->n] = by_dim[d];
        order->at[order->n++] = d;
    }
    int64_t n = order->n;
    if (!KW_CHECK(s, n > 0, "at least one index tensor is needed")) return;
    bool are_adjacent = order->at[n - 1] - order->at[0] == n - 1;
    chosen->begin = are_adjacent ? order->at[0] : 0;
    chosen->end = chosen->begin + n;
    if (are_adjacent) {
        order->n = 0;
        return;
    }
    for (int64_t d = 0; d < rank; d++) {
        if (!by_dim[d]) order->at[order->n++] = d;
    }
    chosen->self = kw_permute(s, chosen->self, aten_ints(order));
}

static kw_ints indexed_part(const selection *chosen, kw_ints per_dim) {
    return aten_ints_between(per_dim, chosen->begin, chosen->end);
}

static bool select_from(kw_scope *s, kw_tensor *self, kw_tensors given, selection *chosen) {
    kw_tensor *by_dim[KW_MAX_DIMS] = {NULL};
    *chosen = (selection){.self = self};
    assign_dims(s, self, given, by_dim);
    bring_together(s, chosen, by_dim);
    if (!kw_ok(s)) return false;
    aten_extents *broadcast = &chosen->index_sizes;
    for (int64_t i = 0; i < chosen->end - chosen->begin; i++) {
        broadcast->n = kw_broadcast_sizes(s, aten_ints(broadcast), kw_sizes(chosen->indices[i]), broadcast->at).n;
    }
    kw_error_context(s, "the index tensors");
    chosen->sizes = aten_spliced(kw_sizes(chosen->self), chosen->begin, chosen->end, aten_ints(broadcast));
    bool has_elements = aten_volume(indexed_part(chosen, kw_sizes(chosen->self))) > 0;
    return KW_CHECK(s, has_elements || aten_volume(aten_ints(broadcast)) == 0, "cannot index an empty dimension of %s",
                    kw_tensor_text(s, self));
}

/* The vector sum_i indices[i] * weights[i]. The gather or scatter will check it; but in a sum, one index out of
 * range could pass for another element, so those are checked here. */
static kw_tensor *merged_index(kw_scope *s, const selection *chosen, kw_ints weights) {
    if (weights.n == 1) return aten_flat(s, chosen->indices[0]);
    kw_tensor *sum = kw_mul_scalar(s, chosen->indices[0], kw_int(weights.at[0]));
    for (int64_t i = 1; i < weights.n; i++) sum = kw_add_ex(s, sum, chosen->indices[i], kw_int(weights.at[i]));
    for (int64_t i = 0; i < weights.n && sum->numel > 0; i++) {
        int64_t dim = chosen->begin + i;
        int64_t given_dim = chosen->order.n > 0 ? chosen->order.at[dim] : dim;
        aten_check_index_range(s, chosen->indices[i], given_dim, chosen->self->sizes[dim]);
    }
    return aten_flat(s, sum);
}

/* Self with its indexed dimensions merged into one, and the index into that. */
typedef struct merger {
    kw_tensor *self, *index;
} merger;

/* Merges them in row-major order. */
static merger merge_by_reshaping(kw_scope *s, const selection *chosen) {
    kw_ints indexed = indexed_part(chosen, kw_sizes(chosen->self));
    int64_t weights[KW_MAX_DIMS];
    kw_strides_in(s, indexed, KW_CONTIGUOUS_FORMAT, weights);
    int64_t count = aten_volume(indexed);
    aten_extents sizes = aten_spliced(kw_sizes(chosen->self), chosen->begin, chosen->end, KW_INTS(count));
    kw_tensor *merged = aten_reshaped(s, chosen->self, aten_ints(&sizes));
    return (merger){merged, merged_index(s, chosen, (kw_ints){weights, indexed.n})};
}

/* The same without a copy, whatever the strides: the merged dimension steps through the storage one element at a
 * time, and the weights are the strides. Only a lowering may make such a view. */
static merger merge_in_storage(kw_scope *s, const selection *chosen) {
    kw_tensor *self = chosen->self;
    kw_ints indexed = indexed_part(chosen, kw_sizes(self));
    kw_ints weights = indexed_part(chosen, kw_strides(self));
    if (indexed.n == 1 || self->numel == 0) return merge_by_reshaping(s, chosen);
    int64_t extent = 1;
    for (int64_t i = 0; i < indexed.n; i++) extent += (indexed.at[i] - 1) * weights.at[i];
    aten_extents sizes = aten_spliced(kw_sizes(self), chosen->begin, chosen->end, KW_INTS(extent));
    aten_extents strides = aten_spliced(kw_strides(self), chosen->begin, chosen->end, KW_INTS(1));
    kw_tensor *merged = kw_tensor_view(s, self, self->dtype, aten_ints(&sizes), strides.at, self->offset);
    return (merger){merged, merged_index(s, chosen, weights)};
}

static bool all_contiguous(const selection *chosen) {
    for (int64_t i = 0; i < chosen->end - chosen->begin; i++) {
        if (!kw_is_contiguous(chosen->indices[i])) return false;
    }
    return kw_is_contiguous(chosen->self);
}

/* PyTorch lays the result out as if it were an elementwise function of self, with its indexed dimensions
 * broadcast, and of the indices. That is what keeps channels-last. */
static kw_tensor *laid_out_like_operands(kw_scope *s, const selection *chosen, kw_tensor *result) {
    if (result->numel == 0 || all_contiguous(chosen)) return result;
    kw_value operands[KW_MAX_DIMS + 1];
    int64_t n = chosen->end - chosen->begin;
    kw_tensor *rest = chosen->self;
    aten_extents trailing = aten_ones(rest->dim - chosen->end), sizes;
    for (int64_t i = 0; i < n; i++) {
        kw_tensor *index = chosen->indices[i];
        operands[i + 1] = kw_tensor_value(kw_view(s, index, aten_join(&sizes, kw_sizes(index), aten_ints(&trailing))));
        rest = kw_select(s, rest, chosen->begin, 0);
    }
    for (int64_t i = 0; i < chosen->index_sizes.n; i++) rest = kw_unsqueeze(s, rest, chosen->begin);
    operands[0] = kw_tensor_value(rest);
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(result), (kw_values){operands, n + 1}, strides);
    kw_ints wanted = {strides, result->dim};
    if (kw_same_ints(kw_strides(result), wanted)) return result;
    return kw_copy(s, kw_new_empty_strided(s, result, kw_sizes(result), wanted), result);
}

static void index_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    selection chosen;
    if (!select_from(s, kw_arg_tensor(c, 0), kw_arg_tensors(c, 1), &chosen)) return;
    merger merged = merge_by_reshaping(s, &chosen);
    kw_tensor *selected = kw_index_select(s, merged.self, chosen.begin, merged.index);
    kw_return(c, laid_out_like_operands(s, &chosen, aten_reshaped(s, selected, aten_ints(&chosen.sizes))));
}

/* The values, broadcast to the selection and laid out for a scatter by `index`. */
static kw_tensor *values_for(kw_scope *s, const selection *chosen, kw_tensor *values, const kw_tensor *index) {
    if (!aten_expect_dtype(s, values, "values", chosen->self->dtype) ||
        !aten_expect_expandable(s, values, "values", aten_ints(&chosen->sizes)))
        return values;
    kw_tensor *broadcast = kw_expand(s, aten_moved(s, values, chosen->self, values->dtype), aten_ints(&chosen->sizes));
    return aten_reshaped(s, broadcast, kw_sizes(index));
}

/* For x[..., mask] = number, which needs no look at the mask: x with that done. NULL for any other call. */
static kw_tensor *filled_by_mask(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensors given = kw_arg_tensors(c, 1);
    kw_tensor *values = kw_arg_tensor(c, 2);
    int64_t dim = -1;
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i] && (dim >= 0 || !is_mask(given.at[i]))) return NULL;
        if (given.at[i]) dim = i;
    }
    if (dim < 0 || given.n > self->dim || values->numel != 1 || kw_arg_bool(c, 3)) return NULL;
    kw_tensor *mask = given.at[dim];
    if (!check_mask(s, mask, self, dim)) return self;
    aten_extents ones = aten_ones(self->dim);
    aten_extents sizes = aten_spliced(aten_ints(&ones), dim, dim + mask->dim, kw_sizes(mask));
    kw_tensor *where = aten_reshaped(s, aten_moved(s, mask, self, KW_BOOL), aten_ints(&sizes));
    return kw_where(s, where, aten_moved(s, aten_reshaped(s, values, KW_NO_INTS), self, self->dtype), self);
}

static kw_tensor *unpermuted(kw_scope *s, kw_tensor *t, const aten_extents *order) {
    if (order->n == 0) return t;
    aten_extents inverse;
    return kw_permute(s, t, aten_invert(&inverse, aten_ints(order)));
}

static kw_tensor *with_values_put(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    selection chosen;
    if (!select_from(s, kw_arg_tensor(c, 0), kw_arg_tensors(c, 1), &chosen)) return kw_placeholder();
    merger merged = merge_by_reshaping(s, &chosen);
    if (!kw_ok(s)) return kw_placeholder();
    kw_tensor *index = aten_slice_indices(s, merged.index, merged.self, chosen.begin);
    kw_tensor *values = values_for(s, &chosen, kw_arg_tensor(c, 2), index);
    kw_tensor *result = (kw_arg_bool(c, 3) ? kw_scatter_add : kw_scatter)(s, merged.self, chosen.begin, index, values);
    return unpermuted(s, aten_reshaped(s, result, kw_sizes(chosen.self)), &chosen.order);
}

/* What a mask selects is unknown on Meta, but the result is like self whatever it is. */
static bool puts_by_meta_mask(const kw_call *c) {
    kw_tensors given = kw_arg_tensors(c, 1);
    for (int64_t i = 0; i < given.n; i++) {
        if (given.at[i] && is_mask(given.at[i]) && given.at[i]->device.key == aten_keys.meta) {
            return kw_arg_tensor(c, 0)->device.key == aten_keys.meta;
        }
    }
    return false;
}

static void index_put(kw_call *c) {
    kw_tensor *filled = filled_by_mask(c);
    if (!filled && puts_by_meta_mask(c)) filled = kw_empty_like(kw_call_scope(c), kw_arg_tensor(c, 0));
    kw_return(c, aten_laid_out_like(kw_call_scope(c), filled ? filled : with_values_put(c), kw_arg_tensor(c, 0)));
}

/* Touches only the indexed elements, as self may be a large cache. */
static void index_put_in_place(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_return(c, self);
    kw_tensor *filled = filled_by_mask(c);
    if (filled) {
        if (!c->shape_only) kw_copy_(s, self, filled);
        return;
    }
    selection chosen;
    if (!kw_check_writable(s, self, KW_VALUES(c->args[1], c->args[2]), false) || puts_by_meta_mask(c)) return;
    if (!select_from(s, self, kw_arg_tensors(c, 1), &chosen)) return;
    merger merged = merge_in_storage(s, &chosen);
    if (!kw_ok(s)) return;
    kw_tensor *index = aten_slice_indices(s, merged.index, merged.self, chosen.begin);
    kw_tensor *values = values_for(s, &chosen, kw_arg_tensor(c, 2), index);
    kw_reduction reduction = kw_arg_bool(c, 3) ? KW_REDUCE_SUM : KW_REDUCE_REPLACE;
    if (!c->shape_only) aten_scatter_into(s, merged.self, reduction, chosen.begin, index, values);
}

ATEN_RULES(DECOMPOSED("index.Tensor", index_tensor), DECOMPOSED("_unsafe_index.Tensor", index_tensor),
           DECOMPOSED("index_put", index_put), DECOMPOSED("_unsafe_index_put", index_put),
           LOWERED("index_put_", index_put_in_place));
