/* Rows of a table, looked up by number: embeddings, their bags, and one-hot rows. */
#include "brief.h"
#include "indices.h"

static bool check_lookup(kw_scope *s, const kw_tensor *weight, const kw_tensor *indices) {
    return KW_CHECK(s, weight->dim == 2, "weight must be a matrix, got %s", kw_tensor_text(s, weight)) &&
           aten_check_index_dtype(s, indices, true);
}

static void embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_arg_tensor(c, 0);
    kw_tensor *indices = kw_arg_tensor(c, 1);
    if (!check_lookup(s, weight, indices)) return;
    aten_extents sizes = aten_spliced(kw_sizes(weight), 0, 1, kw_sizes(indices));
    kw_tensor *rows = kw_index_select(s, weight, 0, aten_flat(s, indices));
    kw_return(c, aten_reshaped(s, rows, aten_ints(&sizes)));
}

/* Row i of the result is the sum of the rows whose group is i. */
static kw_tensor *group_sums(kw_scope *s, kw_tensor *rows, kw_tensor *groups, int64_t n_groups) {
    aten_extents sizes = aten_sizes_with(rows, 0, n_groups);
    return kw_index_add(s, aten_constant(s, rows, rows->dtype, aten_ints(&sizes), kw_int(0)), 0, groups, rows);
}

static kw_tensor *group_sizes(kw_scope *s, kw_tensor *groups, int64_t n_groups) {
    return group_sums(s, aten_constant(s, groups, KW_INT64, kw_sizes(groups), kw_int(1)), groups, n_groups);
}

static void embedding_dense_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    int64_t n_weights = kw_arg_int(c, 2);
    int64_t padding = kw_arg_int(c, 3);
    if (!aten_check_index_dtype(s, kw_arg_tensor(c, 1), true)) return;
    kw_tensor *indices = aten_flat(s, kw_arg_tensor(c, 1));
    kw_tensor *rows = aten_reshaped(s, grad, KW_INTS(indices->numel, kw_size(s, grad, -1)));
    if (kw_arg_bool(c, 4)) {
        kw_tensor *frequencies = kw_gather(s, group_sizes(s, indices, n_weights), 0, indices);
        rows = kw_div(s, rows, kw_unsqueeze(s, frequencies, 1));
    }
    if (padding >= 0) {
        kw_tensor *is_padding = kw_eq_scalar(s, indices, kw_int(padding));
        rows = kw_masked_fill(s, rows, kw_unsqueeze(s, is_padding, 1), kw_int(0));
    }
    kw_return(c, group_sums(s, rows, indices, n_weights));
}

/* (table, sources, targets, weights, n). It reads a few rows at a time. */
static void weighted_rows(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *table = ARG(0), *sources = ARG(1), *weights = ARG(3);
    int64_t n = kw_arg_int(c, 4);
    if (!check_lookup(s, table, sources) || !aten_check_index_dtype(s, ARG(2), true) ||
        !aten_expect_float(s, table, "the table") || !aten_expect_rank(s, sources, "sources", 1, 1) ||
        !aten_expect_sizes(s, ARG(2), "targets", kw_sizes(sources)) ||
        !aten_expect_sizes(s, weights, "weights", kw_sizes(sources)) ||
        !aten_expect_dtype(s, weights, "weights", table->dtype) ||
        !KW_CHECK(s, n >= 0 && n < INT64_MAX, "n cannot be %" PRId64, n))
        return;
    int64_t width = table->sizes[1], step = 1 + (ATEN_PIECE + n * width) / (width + 1);
    if (c->shape_only) return kw_return(c, aten_empty(s, table, table->dtype, KW_INTS(n, width), KW_CONTIGUOUS_FORMAT));
    kw_tensor *sums = aten_constant(s, table, kw_compute_dtype(table->dtype), KW_INTS(n + 1, width), kw_int(0));
    kw_scope piece = kw_scope_within(s), *t = &piece;
    for (int64_t at = 0; at < sources->numel && kw_ok(t); at += step, kw_scope_reset_keeping(t, KW_TENSORS(sums))) {
        int64_t length = sources->numel - at < step ? sources->numel - at : step;
        kw_tensor *rows = aten_widen(t, kw_index_select(t, table, 0, kw_narrow(t, sources, 0, at, length)));
        if (weights) rows = kw_mul(t, rows, kw_unsqueeze(t, kw_narrow(t, weights, 0, at, length), 1));
        sums = kw_index_add(t, sums, 0, kw_narrow(t, ARG(2), 0, at, length), rows);
    }
    kw_return(c, aten_finish(s, kw_narrow(s, aten_leave(s, t, sums), 0, 0, n), table->dtype, KW_CONTIGUOUS_FORMAT));
}

enum { BAG_SUM, BAG_MEAN, BAG_MAX };

static bool check_bags(kw_scope *s, const kw_tensor *weight, const kw_tensor *indices, const kw_tensor *offsets,
                       int64_t mode, const kw_tensor *scales) {
    return check_lookup(s, weight, indices) && aten_check_index_dtype(s, offsets, true) &&
           aten_expect_float(s, weight, "weight") &&
           KW_CHECK(s, indices->dim == 1 && offsets->dim == 1, "indices and offsets must be vectors, got %s and %s",
                    kw_tensor_text(s, indices), kw_tensor_text(s, offsets)) &&

           KW_CHECK(s, mode >= BAG_SUM && mode <= BAG_MAX, "mode must be 0, 1 or 2, got %" PRId64, mode) &&
           KW_CHECK(s, !scales || mode == BAG_SUM, "per_sample_weights needs mode 0 (sum), got %" PRId64, mode) &&
           aten_expect_dtype(s, scales, "per_sample_weights", weight->dtype) &&
           aten_expect_sizes(s, scales, "per_sample_weights", kw_sizes(indices));
}

/* The bag of each of n indices: one less than the number of offsets up to it. */
static kw_tensor *bags_from_offsets(kw_scope *s, kw_tensor *offsets, int64_t n) {
    if (offsets->numel == 0) return aten_constant(s, offsets, KW_INT64, KW_INTS(n), kw_int(0));
    kw_tensor *starts = kw_narrow(s, group_sizes(s, offsets, n + 1), 0, 0, n);
    aten_check_index_range(s, kw_select(s, offsets, 0, 0), 0, 1);
    kw_error_context(s, "offsets must start at 0 and not pass %" PRId64 ", the number of indices", n);
    return kw_sub_scalar(s, kw_cumsum(s, starts, 0), kw_int(1));
}

/* The largest of each bag and column, and the first index that gives it. Both are 0 for an empty bag. */
static kw_tuple bag_maxima(kw_scope *s, kw_tensor *rows, kw_tensor *indices, kw_tensor *bags, int64_t n_bags) {
    int64_t n = indices->numel;
    kw_ints sizes = KW_INTS(n_bags, kw_size(s, rows, 1));
    kw_tensor *targets = aten_slice_indices(s, bags, rows, 0);
    kw_tensor *zeros = aten_constant(s, rows, rows->dtype, sizes, kw_int(0));
    kw_tensor *maxima = kw_scatter_reduce_ex(s, zeros, 0, targets, rows, "amax", false);
    kw_tensor *loses = kw_lt(s, rows, kw_gather(s, maxima, 0, targets));
    kw_tensor *positions = aten_slice_indices(s, aten_range(s, rows, 0, n), rows, 0);
    kw_tensor *nowhere = aten_constant(s, rows, KW_INT64, sizes, kw_int(n));
    kw_tensor *first =
        kw_scatter_reduce(s, nowhere, 0, targets, kw_masked_fill(s, positions, loses, kw_int(n)), "amin");
    return (kw_tuple){{maxima, kw_take(s, kw_constant_pad_nd(s, indices, KW_INTS(0, 1)), first)}};
}

/* A few columns at a time, so that the rows of all the indices never exist at once. */
static kw_tuple maxima_by_columns(kw_scope *s, kw_tensor *weight, kw_tensor *indices, kw_tensor *bags, int64_t n_bags) {
    kw_tensors columns = kw_split_ex(s, weight, 1 + ATEN_PIECE / 4 / (indices->numel + 1), 1);
    kw_tensor **parts = kw_alloc(s, 2 * columns.n, sizeof *parts);
    for (int64_t i = 0; i < columns.n && kw_ok(s); i++) {
        kw_scope piece = kw_scope_within(s), *t = &piece;
        kw_tuple found =
            bag_maxima(t, aten_widen(t, kw_index_select(t, columns.at[i], 0, indices)), indices, bags, n_bags + 1);
        for (int k = 0; k < 2; k++) found.at[k] = parts[k * columns.n + i] = kw_narrow(t, found.at[k], 0, 0, n_bags);
        kw_scope_close_keeping(t, (kw_tensors){found.at, 2});
    }
    kw_tensor *maxima = kw_cat_ex(s, (kw_tensors){parts, columns.n}, 1);
    return TUPLE(maxima, kw_cat_ex(s, (kw_tensors){parts + columns.n, columns.n}, 1));
}

/* Returns the bags' rows, the bag of each index, the size of each bag, and the indices of the maxima (for other
 * modes, the sizes again). Padding, and whatever follows the last bag, goes to one more bag that is dropped. */
static void embedding_bag_parts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_arg_tensor(c, 0);
    kw_tensor *indices = kw_arg_tensor(c, 1);
    kw_tensor *offsets = kw_arg_tensor(c, 2);
    int64_t mode = kw_arg_int(c, 4);
    kw_tensor *scales = kw_arg_tensor(c, 6);
    int64_t n_bags = offsets->numel - kw_arg_bool(c, 7);
    if (!check_bags(s, weight, indices, offsets, mode, scales) ||
        !KW_CHECK(s, n_bags >= 0, "include_last_offset needs at least one offset"))
        return;
    kw_tensor *bag_of_index = bags_from_offsets(s, offsets, indices->numel);
    kw_tensor *bags = kw_masked_fill(s, bag_of_index, kw_eq_scalar(s, indices, c->args[8]), kw_int(n_bags));
    kw_tensor *counts = kw_narrow(s, group_sizes(s, bags, n_bags + 1), 0, 0, n_bags);
    if (!kw_ok(s)) return;
    kw_tuple reduced =
        mode == BAG_MAX ? maxima_by_columns(s, weight, indices, bags, n_bags)
                        : TUPLE(kw_fused_weighted_rows(s, weight, indices, bags, scales, n_bags), kw_clone(s, counts));
    if (mode == BAG_MEAN) {
        kw_tensor *divisors = kw_unsqueeze(s, kw_clamp_min(s, counts, kw_int(1)), 1);
        reduced.at[0] = kw_div(s, reduced.at[0], divisors);
    }
    kw_dtype index_dtype = kw_promote_types(indices->dtype, offsets->dtype);
    kw_return(c, aten_cast(s, reduced.at[0], weight->dtype));
    kw_return(c, aten_cast(s, bag_of_index, index_dtype));
    kw_return(c, aten_cast(s, counts, index_dtype));
    kw_return(c, aten_cast(s, reduced.at[1], index_dtype));
}

static void embedding_bag(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *weight = kw_arg_tensor(c, 0);
    int64_t padding = -1;
    if (kw_arg_given(c, 8)) {
        int64_t n = kw_size(s, weight, 0);
        padding = kw_arg_int(c, 8);
        (void)KW_CHECK(s, padding >= -n && padding < n, "padding_idx %" PRId64 " is not one of the %" PRId64 " rows",
                       padding, n);
        if (padding < 0) padding += n;
    }
    kw_tuple parts =
        kw__embedding_bag_ex(s, weight, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), kw_arg_bool(c, 3), kw_arg_int(c, 4),
                             kw_arg_bool(c, 5), kw_arg_tensor(c, 6), kw_arg_bool(c, 7), padding);
    for (int i = 0; i < 4; i++) kw_return(c, parts.at[i]);
}

/* Some kernels leave offset2bag empty. */
static kw_tensor *given_bags(kw_call *c, kw_tensor *indices) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *bags = aten_arg(c, "offset2bag").tensor, *offsets = aten_arg(c, "offsets").tensor;
    if (bags->numel == 0 && offsets) return bags_from_offsets(s, aten_cast(s, offsets, KW_INT64), indices->numel);
    return kw_narrow(s, aten_cast(s, bags, KW_INT64), 0, 0, indices->numel);
}

/* The gradient of each bag, and 0 for what lies past the last. */
static kw_tensor *with_spare_bag(kw_scope *s, kw_tensor *grad) {
    return kw_constant_pad_nd(s, grad, KW_INTS(0, 0, 0, 1));
}

static void embedding_bag_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = aten_widen(s, ARG(0)), *indices = aten_cast(s, ARG(1), KW_INT64);
    kw_tensor *scales = aten_arg(c, "per_sample_weights").tensor;
    int64_t mode = aten_arg(c, "mode").i, n_weights = aten_arg(c, "num_weights").i;
    if (aten_arg(c, "sparse").i) return kw_fail(s, KW_UNSUPPORTED, "a sparse gradient is not supported");
    if (!aten_expect_rank(s, grad, "grad", 2, 2) || !aten_expect_rank(s, indices, "indices", 1, 1)) return;
    kw_tensor *counts = kw_narrow(s, aten_arg(c, "bag_size").tensor, 0, 0, mode == BAG_SUM ? 0 : grad->sizes[0]), *sums;
    if (mode == BAG_MAX) {
        kw_tensor *winners = aten_cast(s, aten_arg(c, "maximum_indices").tensor, KW_INT64);
        kw_tensor *is_empty = kw_unsqueeze(s, is_zero(s, counts), 1);
        sums = kw_scatter_add(s, kw_new_zeros(s, grad, KW_INTS(n_weights, grad->sizes[1])), 0,
                              except_where(s, is_empty, winners), except_where(s, is_empty, grad));
    } else {
        if (mode == BAG_MEAN) grad = kw_div(s, grad, kw_unsqueeze(s, kw_clamp_min(s, counts, kw_int(1)), 1));
        kw_tensor *targets =
            kw_masked_fill(s, indices, kw_eq_scalar(s, indices, aten_arg(c, "padding_idx")), kw_int(n_weights));
        sums = kw_fused_weighted_rows(s, with_spare_bag(s, grad), given_bags(c, indices), targets,
                                      aten_widen(s, scales), n_weights);
        if (aten_arg(c, "scale_grad_by_freq").i)
            sums = kw_div(s, sums, kw_unsqueeze(s, kw_clamp_min(s, group_sizes(s, indices, n_weights), kw_int(1)), 1));
    }
    kw_return(c, aten_cast(s, sums, ARG(0)->dtype));
}

/* (grad, weight, indices, ...) */
static void sample_weights_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *indices = ARG(2), *grad = with_spare_bag(s, aten_widen(s, ARG(0)));
    int64_t step = 1 + ATEN_PIECE / 16 / (kw_size(s, grad, 1) + 1);
    kw_tensors bags = kw_split(s, given_bags(c, indices), step), rows = kw_split(s, indices, step);
    kw_tensor **parts = kw_alloc(s, rows.n, sizeof *parts);
    for (int64_t i = 0; i < rows.n && kw_ok(s); i++) {
        kw_scope piece = kw_scope_within(s), *t = &piece;
        kw_tensor *own = kw_index_select(t, grad, 0, bags.at[i]);
        parts[i] = aten_leave(s, t, sum_over(t, kw_mul(t, own, kw_index_select(t, ARG(1), 0, rows.at[i])), 1));
    }
    kw_tensor *dots = kw_cat(s, (kw_tensors){parts, rows.n});
    kw_return(c,
              aten_cast(s, except_where(s, kw_eq_scalar(s, indices, aten_arg(c, "padding_idx")), dots), ARG(0)->dtype));
}

static void one_hot(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t n_classes = kw_arg_int(c, 1);
    if (!aten_check_index_dtype(s, self, false)) return;
    if (n_classes == -1 && self->numel > 0) n_classes = aten_checked_sum(s, kw_item(s, kw_max(s, self)).i, 1);
    if (!KW_CHECK(s, n_classes > 0, "the number of classes is %" PRId64 " for %s; it must be positive", n_classes,
                  kw_tensor_text(s, self)))
        return;
    aten_extents sizes = aten_spliced(kw_sizes(self), self->dim, self->dim, KW_INTS(n_classes));
    kw_tensor *zeros = aten_constant(s, self, KW_INT64, aten_ints(&sizes), kw_int(0));
    kw_return(c, kw_scatter_value(s, zeros, -1, kw_unsqueeze(s, self, -1), kw_int(1)));
}

ATEN_RULES(DECOMPOSED("embedding", embedding), DECOMPOSED("embedding_dense_backward", embedding_dense_backward),
           DECOMPOSED("_embedding_bag", embedding_bag_parts),
           DECOMPOSED("_embedding_bag_forward_only", embedding_bag_parts),
           DECOMPOSED("embedding_bag.padding_idx", embedding_bag),
           DECOMPOSED("_embedding_bag_backward", embedding_bag_backward),
           DECOMPOSED("_embedding_bag_dense_backward", embedding_bag_backward),
           DECOMPOSED("_embedding_bag_per_sample_weights_backward", sample_weights_backward),
           DECOMPOSED("one_hot", one_hot), FUSED("weighted_rows", weighted_rows));
