/* Reading a sparse tensor's parts. */
#include "sparse.h"

static const sparse_parts *own_parts(kw_call *c) {
    return parts_of(kw_call_scope(c), kw_arg_tensor(c, 0));
}

static void return_part(kw_call *c, kw_tensor *part) {
    kw_return(c, kw_alias(kw_call_scope(c), part));
}

static void raw_index(kw_call *c) {
    return_part(c, own_parts(c)->index);
}

static void raw_values(kw_call *c) {
    return_part(c, own_parts(c)->values);
}

static void columns(kw_call *c) {
    return_part(c, own_parts(c)->columns);
}

static bool check_coalesced(kw_call *c) {
    return KW_CHECK(kw_call_scope(c), own_parts(c)->coalesced, "the tensor is not coalesced; call coalesce first");
}

static void indices(kw_call *c) {
    if (check_coalesced(c)) raw_index(c);
}

static void values(kw_call *c) {
    if (check_coalesced(c)) raw_values(c);
}

static void count_entries(kw_call *c) {
    kw_return_value(c, kw_int(own_parts(c)->values->sizes[0]));
}

static void is_coalesced(kw_call *c) {
    kw_return_value(c, kw_bool(own_parts(c)->coalesced));
}

static int64_t dense_dims(kw_call *c) {
    kw_tensor *t = kw_arg_tensor(c, 0);
    return is_sparse(t) ? own_parts(c)->values->dim - 1 : t->dim;
}

static void dense_dim(kw_call *c) {
    kw_return_value(c, kw_int(dense_dims(c)));
}

static void sparse_dim(kw_call *c) {
    kw_return_value(c, kw_int(kw_arg_tensor(c, 0)->dim - dense_dims(c)));
}

static void refuse_layout(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_fail(s, KW_INVALID, "a %s tensor has no such part; convert it with to_sparse or to_sparse_csr",
            kw_value_text(s, kw_layout_value(kw_arg_tensor(c, 0)->layout)));
}

#define PART(op, kernel, keys)                                                                                         \
    {op, kernel, keys}, {                                                                                              \
        op, refuse_layout, ANY_LAYOUT                                                                                  \
    }

const sparse_row access_rows[] = {
    PART("aten::_indices", raw_index, "Sparse"),
    PART("aten::indices", indices, "Sparse"),
    PART("aten::is_coalesced", is_coalesced, "Sparse"),
    PART("aten::crow_indices", raw_index, "SparseCsr"),
    PART("aten::col_indices", columns, "SparseCsr"),
    PART("aten::_values", raw_values, NULL),
    PART("aten::values", values, NULL),
    PART("aten::_nnz", count_entries, NULL),
    {"aten::dense_dim", dense_dim, ANY_LAYOUT},
    {"aten::sparse_dim", sparse_dim, ANY_LAYOUT},
    {NULL},
};
