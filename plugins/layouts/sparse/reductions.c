/* Sums and softmax of sparse tensors. */
#include "sparse.h"

static void sum_all(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_sum_ex(s, parts_of(s, kw_arg_tensor(c, 0))->values, kw_arg_dtype(c, 1)));
}

/* The entries as they lie once the sparse dimensions in `mask` are removed, or with `keep` shrunk to size 1. `sizes`
 * gets the sparse dimensions' sizes, and the result has only those. */
static entries collapse(kw_scope *s, entries e, uint64_t mask, bool keep, int64_t sizes[KW_MAX_DIMS]) {
    kw_tensor *rows[KW_MAX_DIMS + 1] = {kw_narrow(s, e.indices, 0, 0, 0)};
    int64_t n = 0;
    for (int64_t d = 0; d < sparse_dims(e); d++) {
        bool is_reduced = mask >> d & 1;
        if (is_reduced && !keep) continue;
        kw_tensor *row = kw_narrow(s, e.indices, 0, d, 1);
        sizes[n++] = is_reduced ? 1 : e.sizes.at[d];
        rows[n] = is_reduced ? kw_zeros_like(s, row) : row;
    }
    for (int32_t d = 1; d < e.values->dim; d++) sizes[n + d - 1] = e.values->sizes[d];
    return (entries){{sizes, n + e.values->dim - 1}, kw_cat(s, (kw_tensors){rows, n + 1}), e.values, false};
}

/* The result is sparse while it has a sparse dimension, and CSR if it still can be. */
static void sum_dims(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    bool keep = kw_arg_bool(c, 2);
    uint64_t mask = kw_arg_ints(c, 1).n ? kw_dim_mask(s, kw_arg_ints(c, 1), t->dim) : ~UINT64_C(0);
    entries e = entries_of(s, t);
    int64_t n_sparse = sparse_dims(e), sizes[KW_MAX_DIMS];
    int64_t dense_dims[KW_MAX_DIMS], n = 0;
    for (int64_t d = n_sparse; d < t->dim; d++) {
        if (mask >> d & 1) dense_dims[n++] = d - n_sparse + 1;
    }
    kw_dtype dtype = kw_arg_given(c, 3) ? kw_arg_dtype(c, 3) : kw_is_inexact(t->dtype) ? t->dtype : KW_INT64;
    e = collapse(s, e, mask, keep, sizes);
    n_sparse = sparse_dims(e);
    e.values = kw_to_ex(s, e.values, dtype, false, true, KW_NO_FORMAT);
    if (n > 0) e.values = kw_sum_dim_intlist_ex(s, e.values, (kw_ints){dense_dims, n}, keep, dtype);
    if (n_sparse == 0) return kw_return(c, kw_sum_dim_intlist_ex(s, e.values, KW_INTS(0), false, dtype));
    e.sizes.n = n_sparse + e.values->dim - 1;
    for (int32_t d = 1; d < e.values->dim; d++) sizes[n_sparse + d - 1] = e.values->sizes[d];
    kw_return(c, from_entries(s, coalesced(s, e), n_sparse == 2 ? t->layout : KW_SPARSE_COO));
}

/* x - log sum exp(x) over each group of entries, taken from the group's largest so that nothing overflows. */
static kw_tensor *log_softmax_of_groups(kw_scope *s, kw_tensor *x, grouping groups) {
    kw_tensor *zeros = kw_new_zeros(s, x, with_rows(s, x, groups.members->numel));
    kw_tensor *where = kw_expand(s, per_entry(s, groups.group_of, x), kw_sizes(x));
    kw_tensor *largest = kw_scatter_reduce_ex(s, zeros, 0, where, x, "amax", false);
    kw_tensor *shifted = kw_sub(s, x, kw_index_select(s, largest, 0, groups.group_of));
    kw_tensor *sums = kw_index_add_(s, zeros, 0, groups.group_of, kw_exp(s, shifted));
    return kw_sub_(s, shifted, kw_index_select(s, kw_log(s, sums), 0, groups.group_of));
}

/* As in torch.sparse.softmax, an element that is not stored counts as minus infinity. */
static void return_softmax(kw_call *c, bool logarithm) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), t->dim), sizes[KW_MAX_DIMS];
    kw_dtype dtype = kw_arg_given(c, 2) ? kw_arg_dtype(c, 2) : t->dtype;
    if (!KW_CHECK(s, kw_dtype_kind(dtype) == KW_KIND_FLOAT, "not defined for %s", kw_dtype_name(dtype))) return;
    entries e = coalesced(s, entries_of(s, t));
    kw_tensor *x = kw_to(s, e.values, kw_compute_dtype(dtype));
    if (dim >= sparse_dims(e) && t->dim > 0) {
        x = kw_log_softmax(s, x, dim - sparse_dims(e) + 1);
    } else {
        kw_tensor *lanes = places_of(s, collapse(s, e, UINT64_C(1) << dim, false, sizes));
        x = log_softmax_of_groups(s, x, group_places(s, lanes));
    }
    e.values = kw_to(s, logarithm ? x : kw_exp_(s, x), dtype);
    kw_return(c, from_entries(s, e, t->layout));
}

static void softmax(kw_call *c) {
    return_softmax(c, false);
}

static void log_softmax(kw_call *c) {
    return_softmax(c, true);
}

const sparse_row reduction_rows[] = {
    {"aten::sum", sum_all},
    {"aten::sum.dim_IntList", sum_dims},
    {"aten::_sparse_softmax.int", softmax, ANY_LAYOUT},
    {"aten::_sparse_log_softmax.int", log_softmax, ANY_LAYOUT},
    {NULL},
};
