/* Making sparse tensors: from checked indices, from dense tensors, and empty. */
#include "sparse.h"

#include <string.h>

/* Meta tensors have no indices to check. */
static bool holds_everywhere(kw_scope *s, kw_tensor *condition) {
    return kw_keyset_has(condition->keys, kw_find_key(s, "Meta")) || kw_item(s, kw_all(s, condition)).i;
}

static bool check_range(kw_scope *s, kw_tensor *index, int64_t dim, int64_t size) {
    kw_tensor *too_low = kw_lt_scalar(s, index, kw_int(0));
    kw_tensor *outside = kw_logical_or(s, too_low, kw_ge_scalar(s, index, kw_int(size)));
    if (holds_everywhere(s, kw_logical_not(s, outside))) return kw_ok(s);
    kw_value first = kw_item(s, kw_select(s, kw_masked_select(s, index, outside), 0, 0));
    return KW_CHECK(s, false, "the index %" PRId64 " is outside dimension %" PRId64 " of size %" PRId64, first.i, dim,
                    size);
}

static bool is_strictly_rising(kw_scope *s, kw_tensor *places) {
    return holds_everywhere(s, kw_gt_scalar(s, kw_diff(s, places), kw_int(0)));
}

static bool check_index_tensor(kw_scope *s, const kw_tensor *index, const char *name, int32_t dim) {
    bool fits =
        index->layout == KW_STRIDED && index->dim == dim && (index->dtype == KW_INT64 || index->dtype == KW_INT32);
    return KW_CHECK(s, fits, "%s must be int64 or int32 with %" PRId32 " dimensions, not %s", name, dim,
                    kw_tensor_text(s, index));
}

static bool check_values(kw_scope *s, const kw_tensor *values, kw_ints sizes, int64_t n_sparse, int64_t n) {
    for (int64_t d = 0; d < sizes.n; d++) {
        if (!KW_CHECK(s, sizes.at[d] >= 0, "the sizes %s have a negative one", kw_ints_text(s, sizes))) return false;
    }
    bool fits =
        values->layout == KW_STRIDED && values->dim > 0 && values->sizes[0] == n && n_sparse <= sizes.n &&
        kw_same_ints((kw_ints){values->sizes + 1, values->dim - 1}, (kw_ints){sizes.at + n_sparse, sizes.n - n_sparse});
    return KW_CHECK(s, fits,
                    "the values %s do not fit %" PRId64 " entries of the sizes %s with %" PRId64 " sparse dimensions",
                    kw_tensor_text(s, values), n, kw_ints_text(s, sizes), n_sparse);
}

/* The values as the options ask, which start at the argument `options`. They are shared where they can be. */
static kw_tensor *given_values(kw_call *c, int options, kw_layout layout) {
    kw_scope *s = kw_call_scope(c);
    kw_layout asked = kw_arg_layout(c, options + 1);
    if (asked != KW_NO_LAYOUT && asked != layout) {
        kw_fail(s, KW_INVALID, "it cannot make a %s tensor", kw_value_text(s, c->args[options + 1]));
    }
    return kw_alias(s,
                    moved(s, kw_arg_tensor(c, options - 2), kw_arg_dtype(c, options), kw_arg_device(c, options + 2)));
}

static void coo_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *given = kw_arg_tensor(c, 0);
    entries e = {kw_arg_ints(c, 2), .values = given_values(c, 3, KW_SPARSE_COO), .coalesced = kw_arg_bool(c, 7)};
    if (!check_index_tensor(s, given, "indices", 2) ||
        !check_values(s, e.values, e.sizes, given->sizes[0], given->sizes[1]))
        return;
    e.indices = moved(s, given, KW_INT64, e.values->device);
    for (int64_t d = 0; d < sparse_dims(e); d++) check_range(s, kw_select(s, e.indices, 0, d), d, e.sizes.at[d]);
    if (KW_CHECK(s, !e.coalesced || is_strictly_rising(s, places_of(s, e)),
                 "is_coalesced is set, but the indices are not sorted and unique")) {
        kw_return(c, from_entries(s, e, KW_SPARSE_COO));
    }
}

static bool check_row_starts(kw_scope *s, kw_tensor *starts, int64_t n_rows, int64_t n) {
    if (!KW_CHECK(s, starts->numel == n_rows + 1,
                  "crow_indices must have one more item than the %" PRId64 " rows, not %" PRId64, n_rows,
                  starts->numel)) {
        return false;
    }
    kw_tensor *rises = kw_ge_scalar(s, kw_diff(s, starts), kw_int(0));
    kw_tensor *begins = kw_eq_scalar(s, kw_select(s, starts, 0, 0), kw_int(0));
    kw_tensor *ends = kw_eq_scalar(s, kw_select(s, starts, 0, -1), kw_int(n));
    return KW_CHECK(s, holds_everywhere(s, rises) && holds_everywhere(s, begins) && holds_everywhere(s, ends),
                    "crow_indices must rise from 0 to the number of values, %" PRId64, n);
}

static void csr_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *starts = kw_arg_tensor(c, 0), *columns = kw_arg_tensor(c, 1);
    kw_ints sizes = kw_arg_ints(c, 3);
    sparse_parts parts = {.values = given_values(c, 4, KW_SPARSE_CSR), .coalesced = true};
    if (!check_index_tensor(s, starts, "crow_indices", 1) || !check_index_tensor(s, columns, "col_indices", 1) ||
        !KW_CHECK(s, starts->dtype == columns->dtype, "crow_indices and col_indices must have one dtype") ||
        !check_values(s, parts.values, sizes, 2, columns->numel)) {
        return;
    }
    parts.index = moved(s, starts, KW_NO_DTYPE, parts.values->device);
    parts.columns = moved(s, columns, KW_NO_DTYPE, parts.values->device);
    if (!check_row_starts(s, parts.index, sizes.at[0], columns->numel) ||
        !check_range(s, parts.columns, 1, sizes.at[1]))
        return;
    kw_tensor *made = from_parts(s, sizes, parts);
    kw_tensor *places = places_of(s, entries_of(s, made));
    if (KW_CHECK(s, is_strictly_rising(s, places), "col_indices must be sorted and unique within each row"))
        kw_return(c, made);
}

/* Every slice along the first `n_sparse` dimensions that is not all zeros. */
static entries nonzero_entries(kw_scope *s, kw_tensor *dense, int64_t n_sparse) {
    kw_tensor *is_stored = kw_ne_scalar(s, dense, kw_int(0));
    for (int64_t d = n_sparse; d < dense->dim; d++) is_stored = kw_any_dim(s, is_stored, -1);
    entries e = {kw_sizes(dense), kw_contiguous(s, kw_t(s, kw_nonzero(s, is_stored))), .coalesced = true};
    e.values = n_sparse > 0 ? kw_index(s, dense, KW_TENSORS(is_stored))
                            : kw_index(s, kw_unsqueeze(s, dense, 0), KW_TENSORS(kw_unsqueeze(s, is_stored, 0)));
    return e;
}

/* `n_sparse` is None for all of a dense tensor's dimensions, or those that a sparse one has. */
static void convert(kw_call *c, kw_layout layout, kw_value n_sparse) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    int64_t own = is_sparse(t) ? kw_sparse_dim(s, t) : t->dim;
    int64_t n = n_sparse.tag ? n_sparse.i : own;
    if (!KW_CHECK(s, is_sparse(t) ? n == own : n >= (own > 0) && n <= own,
                  "%s cannot be given %" PRId64 " sparse dimensions", kw_tensor_text(s, t), n)) {
        return;
    }
    if (t->layout == layout) return kw_return(c, t);
    kw_return(c, from_entries(s, is_sparse(t) ? entries_of(s, kw_clone(s, t)) : nonzero_entries(s, t, n), layout));
}

static kw_value all_but(kw_call *c, int dense_dim) {
    return kw_arg_given(c, dense_dim) ? kw_int(kw_arg_tensor(c, 0)->dim - kw_arg_int(c, dense_dim)) : kw_none();
}

static void to_sparse(kw_call *c) {
    if (kw_arg_given(c, 2))
        kw_fail(kw_call_scope(c), KW_UNSUPPORTED, "there are no block layouts; leave blocksize out");
    convert(c, kw_arg_given(c, 1) ? kw_arg_layout(c, 1) : KW_SPARSE_COO, all_but(c, 3));
}

static void to_sparse_with_dims(kw_call *c) {
    convert(c, KW_SPARSE_COO, c->args[1]);
}

static void to_sparse_csr(kw_call *c) {
    convert(c, KW_SPARSE_CSR, all_but(c, 1));
}

static void to_dense(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (is_sparse(t)) {
        entries e = entries_of(s, t);
        t = add_entries_to(s, kw_new_zeros(s, e.values, e.sizes), e);
    }
    kw_return(c, kw_arg_given(c, 1) ? kw_to(s, t, kw_arg_dtype(c, 1)) : t);
}

/* Serves zeros, empty and their _like forms, whose options follow the first argument. */
static void no_entries(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *like = kw_tensor_at(c->args[0], 0);
    kw_ints sizes = like ? kw_sizes(like) : kw_arg_ints(c, 0);
    int64_t n_sparse = like && is_sparse(like) ? kw_sparse_dim(s, like) : sizes.n;
    int64_t value_sizes[KW_MAX_DIMS + 1] = {0};
    if (n_sparse < sizes.n) memcpy(value_sizes + 1, sizes.at + n_sparse, (sizes.n - n_sparse) * sizeof *value_sizes);
    kw_dtype dtype = kw_arg_given(c, 1) ? kw_arg_dtype(c, 1) : like ? like->dtype : KW_FLOAT32;
    kw_device device = kw_call_device(c);
    entries e = {sizes, kw_tensor_new(s, device, KW_INT64, KW_INTS(n_sparse, 0), NULL), .coalesced = true};
    e.values = kw_tensor_new(s, device, dtype, (kw_ints){value_sizes, sizes.n - n_sparse + 1}, NULL);
    if (!check_values(s, e.values, sizes, n_sparse, 0)) return;
    kw_return(c, from_entries(s, e, like && !kw_arg_given(c, 2) ? like->layout : kw_arg_layout(c, 2)));
}

/* A row of `grad` for each index that was looked up. */
static void embedding_gradient(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, !kw_arg_bool(c, 4), "scale_grad_by_freq cannot be used with sparse gradients")) return;
    kw_tensor *rows = kw_reshape(s, kw_arg_tensor(c, 1), KW_INTS(-1));
    int64_t width = kw_size(s, grad, -1);
    kw_tensor *values = kw_reshape(s, grad, KW_INTS(rows->numel, width));
    kw_tensor *counts = kw_ne_scalar(s, rows, c->args[3]);
    rows = kw_unsqueeze(s, kw_masked_select(s, rows, counts), 0);
    values = kw_index(s, values, KW_TENSORS(counts));
    kw_return(c, kw_sparse_coo_tensor(s, rows, values, KW_INTS(kw_arg_int(c, 2), width)));
}

const sparse_row construct_rows[] = {
    {"aten::sparse_coo_tensor.indices_size", coo_tensor, ANY_LAYOUT},
    {"aten::sparse_csr_tensor.crow_col_value_size", csr_tensor, ANY_LAYOUT},
    {"aten::to_sparse", to_sparse, "Dense Sparse SparseCsr"},
    {"aten::to_sparse.sparse_dim", to_sparse_with_dims, "Dense Sparse SparseCsr"},
    {"aten::to_sparse_csr", to_sparse_csr, "Dense Sparse SparseCsr"},
    {"aten::to_dense", to_dense, "Dense Sparse SparseCsr"},
    {"aten::embedding_sparse_backward", embedding_gradient, "Dense"},
    {"aten::empty.memory_format", no_entries},
    {"aten::empty_like", no_entries},
    {"aten::zeros", no_entries},
    {"aten::zeros_like", no_entries},
    {NULL},
};
