/* Copies and rearrangements of sparse tensors. Only alias and detach share memory with their argument. */
#include "sparse.h"

static void alias(kw_call *c) {
    kw_tensor *t = kw_arg_tensor(c, 0);
    kw_return(c, kw_tensor_view(kw_call_scope(c), t, t->dtype, kw_sizes(t), NULL, 0));
}

static kw_tensor *copy_part(kw_scope *s, kw_tensor *part, kw_dtype dtype, kw_device device) {
    return part ? kw__to_copy_ex(s, part, dtype, KW_NO_LAYOUT, device, kw_none(), false, KW_CONTIGUOUS_FORMAT) : NULL;
}

static kw_tensor *copy_of(kw_scope *s, const kw_tensor *t, kw_dtype dtype, kw_device device) {
    sparse_parts parts = *parts_of(s, t);
    /* Duplicates must be added up before they are rounded. */
    if (!parts.coalesced && dtype != KW_NO_DTYPE && !kw_can_cast(t->dtype, dtype)) {
        parts = *parts_of(s, kw_coalesce(s, (kw_tensor *)t));
    }
    parts.index = copy_part(s, parts.index, KW_NO_DTYPE, device);
    parts.columns = copy_part(s, parts.columns, KW_NO_DTYPE, device);
    parts.values = copy_part(s, parts.values, dtype, device);
    return from_parts(s, kw_sizes(t), parts);
}

static void clone(kw_call *c) {
    kw_return(c, copy_of(kw_call_scope(c), kw_arg_tensor(c, 0), KW_NO_DTYPE, KW_NO_DEVICE));
}

static void to_copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (KW_CHECK(s, !kw_arg_given(c, 2) || kw_arg_layout(c, 2) == t->layout,
                 "it cannot change the layout; use to_dense or to_sparse")) {
        kw_return(c, copy_of(s, t, kw_arg_dtype(c, 1), kw_arg_device(c, 3)));
    }
}

static void copy_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *target = kw_arg_tensor(c, 0), *source = kw_arg_tensor(c, 1);
    if (KW_CHECK(s, is_sparse(target) && is_sparse(source), "it cannot change the layout; use to_dense or to_sparse")) {
        kw_return(c, overwrite(s, target, kw_clone(s, source)));
    }
}

static void zero_(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, overwrite(s, kw_arg_tensor(c, 0), kw_zeros_like(s, kw_arg_tensor(c, 0))));
}

static void coalesce(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    entries e = entries_of(s, kw_arg_tensor(c, 0));
    if (e.coalesced) return alias(c);
    kw_return(c, from_entries(s, coalesced(s, e), KW_SPARSE_COO));
}

static void replace_values(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *pattern = kw_arg_tensor(c, 0), *values = kw_arg_tensor(c, 1);
    kw_tensor *before = parts_of(s, pattern)->values;
    if (KW_CHECK(s, values->layout == KW_STRIDED && kw_same_ints(kw_sizes(values), kw_sizes(before)),
                 "the values must be dense with the sizes %s, not %s", kw_ints_text(s, kw_sizes(before)),
                 kw_tensor_text(s, values))) {
        kw_return(c, with_values(s, pattern, kw_clone(s, values)));
    }
}

static void sparse_mask(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *source = kw_arg_tensor(c, 0), *mask = kw_arg_tensor(c, 1);
    if (KW_CHECK(s, kw_same_ints(kw_sizes(source), kw_sizes(mask)), "%s and the mask %s differ in size",
                 kw_tensor_text(s, source), kw_tensor_text(s, mask))) {
        kw_return(c, with_values(s, mask, values_at(s, source, entries_of(s, mask))));
    }
}

static void return_transposed(kw_call *c, int64_t a, int64_t b) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (a == b) return alias(c);
    entries e = entries_of(s, t);
    int64_t n = sparse_dims(e);
    if ((a < n) != (b < n)) return refuse_sparse(c, "a sparse dimension cannot change places with a dense one");
    int64_t sizes[KW_MAX_DIMS], order[KW_MAX_DIMS];
    for (int64_t d = 0; d < t->dim; d++) {
        order[d] = d == a ? b : d == b ? a : d;
        sizes[d] = t->sizes[order[d]];
    }
    e.sizes.at = sizes;
    if (a < n) {
        kw_tensor *rows = moved(s, kw_tensor_from(s, order, KW_INT64, KW_INTS(n)), KW_INT64, t->device);
        e.indices = kw_index_select(s, e.indices, 0, rows);
        e.coalesced = false;
    } else {
        e.values = kw_transpose(s, e.values, a - n + 1, b - n + 1);
    }
    e.values = kw_clone_ex(s, e.values, KW_CONTIGUOUS_FORMAT);
    kw_return(c, from_entries(s, e, t->layout));
}

static void transpose(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t rank = kw_arg_tensor(c, 0)->dim;
    int64_t a = kw_wrap_dim(s, kw_arg_int(c, 1), rank);
    return_transposed(c, a, kw_wrap_dim(s, kw_arg_int(c, 2), rank));
}

static void transpose_matrix(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    if (KW_CHECK(s, t->dim <= 2, "%s has more than 2 dimensions", kw_tensor_text(s, t)))
        return_transposed(c, 0, t->dim == 2);
}

/* Repeats the entries at each of the `size` positions of the sparse dimension `dim`, in which all are at 0. */
static entries spread(kw_scope *s, entries e, int64_t dim, int64_t size) {
    int64_t n = nnz(e);
    kw_device device = e.values->device;
    e = choose_entries(s, e, kw_repeat(s, count_up(s, n, device), KW_INTS(size)));
    kw_tensor *positions = kw_repeat_interleave(s, count_up(s, size, device), n);
    kw_copy_(s, kw_select(s, e.indices, 0, dim), positions);
    e.coalesced = false;
    return e;
}

/* New dimensions are sparse. */
static void broadcast(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *t = kw_arg_tensor(c, 0);
    kw_ints wanted = kw_arg_ints(c, 1);
    int64_t added = wanted.n - t->dim, sizes[KW_MAX_DIMS];
    if (!KW_CHECK(s, added >= 0 && wanted.n <= KW_MAX_DIMS, "cannot broadcast %s to %s", kw_tensor_text(s, t),
                  kw_ints_text(s, wanted)))
        return;
    entries e = entries_of(s, t);
    int64_t n_sparse = sparse_dims(e) + added;
    e.indices = kw_constant_pad_nd(s, e.indices, KW_INTS(0, 0, added, 0));
    e.values = kw_clone(s, e.values);
    int64_t value_sizes[KW_MAX_DIMS + 1] = {-1};
    for (int64_t d = wanted.n - 1; d >= 0; d--) {
        int64_t own = d < added ? 1 : t->sizes[d - added];
        sizes[d] = wanted.at[d] == -1 && d >= added ? own : wanted.at[d];
        if (!KW_CHECK(s, sizes[d] == own || (own == 1 && sizes[d] >= 0), "cannot broadcast %s to %s",
                      kw_tensor_text(s, t), kw_ints_text(s, wanted)))
            return;
        if (d >= n_sparse) value_sizes[d - n_sparse + 1] = sizes[d];
        if (d < n_sparse && sizes[d] != own) e = spread(s, e, d, sizes[d]);
    }
    e.sizes = (kw_ints){sizes, wanted.n};
    e.values = kw_contiguous(s, kw_expand(s, e.values, (kw_ints){value_sizes, e.values->dim}));
    kw_return(c, from_entries(s, e, t->layout));
}

const sparse_row copy_rows[] = {
    {"aten::alias", alias},
    {"aten::detach", alias},
    {"aten::clone", clone},
    {"aten::_to_copy", to_copy},
    {"aten::copy_", copy_},
    {"aten::zero_", zero_},
    {"aten::coalesce", coalesce, "Sparse"},
    {"aten::sparse_mask", sparse_mask, ANY_LAYOUT},
    {"sparse::with_values", replace_values, ANY_LAYOUT},
    {"aten::t", transpose_matrix},
    {"aten::transpose.int", transpose},
    {"aten::expand", broadcast},
    {"aten::_sparse_broadcast_to", broadcast},
    {NULL},
};
