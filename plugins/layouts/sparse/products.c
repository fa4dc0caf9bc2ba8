/* Matrix products with a sparse operand. */
#include "sparse.h"

/* Entries are taken in batches that gather about this many dense elements. */
enum { BATCH_ELEMENTS = 1 << 20 };

static bool check_factors(kw_scope *s, const kw_tensor *a, const kw_tensor *b) {
    bool is_hybrid =
        (is_sparse(a) && parts_of(s, a)->values->dim > 1) || (is_sparse(b) && parts_of(s, b)->values->dim > 1);
    return KW_CHECK(s,
                    a->dim == 2 && b->dim == 2 && a->sizes[1] == b->sizes[0] && a->dtype == b->dtype &&
                        a->dtype != KW_BOOL,
                    "cannot multiply %s by %s", kw_tensor_text(s, a), kw_tensor_text(s, b)) &&
           KW_CHECK(s, !is_hybrid, "a sparse factor cannot have dense dimensions");
}

typedef struct batch {
    kw_tensor *rows, *columns, *values;
} batch;

static int64_t batch_length(int64_t width) {
    return BATCH_ELEMENTS / (width + 1) + 1;
}

static batch batch_at(kw_scope *s, entries e, int64_t first, int64_t length) {
    length = length < nnz(e) - first ? length : nnz(e) - first;
    kw_tensor *indices = kw_narrow(s, e.indices, 1, first, length);
    kw_tensor *rows = kw_select(s, indices, 0, 0);
    kw_tensor *columns = kw_select(s, indices, 0, 1);
    return (batch){rows, columns, kw_narrow(s, e.values, 0, first, length)};
}

/* Each entry (i, k, v) adds v b[k] to row i. */
static kw_tensor *times_dense(kw_scope *s, entries a, kw_tensor *b) {
    kw_dtype wide = kw_compute_dtype(b->dtype);
    kw_tensor *out =
        kw_new_zeros_ex(s, b, KW_INTS(a.sizes.at[0], b->sizes[1]), wide, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none());
    kw_scope step = kw_scope_within(s);
    for (int64_t first = 0, length = batch_length(b->sizes[1]); first < nnz(a) && kw_ok(&step); first += length) {
        batch some = batch_at(&step, a, first, length);
        kw_tensor *terms = kw_to(&step, kw_index_select(&step, b, 0, some.columns), wide);
        kw_mul_(&step, terms, kw_unsqueeze(&step, some.values, 1));
        kw_index_add_(&step, out, 0, some.rows, terms);
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    return kw_to(s, out, b->dtype);
}

/* Each entry (i, k) of a meets the run of entries in row k of b. */
static kw_tensor *times_sparse(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    entries left = entries_of(s, a), right = coalesced(s, entries_of(s, b));
    batch x = batch_at(s, left, 0, nnz(left)), y = batch_at(s, right, 0, nnz(right));
    kw_tensor *run_starts = kw_searchsorted(s, y.rows, x.columns);
    kw_tensor *run_ends = kw_searchsorted_ex(s, y.rows, x.columns, false, true, NULL, NULL);
    kw_tensor *lengths = kw_sub(s, run_ends, run_starts);
    kw_tensor *from_a = kw_repeat_interleave_tensor(s, lengths);
    kw_tensor *shifts = kw_sub(s, run_ends, kw_cumsum(s, lengths, 0));
    kw_tensor *from_b = kw_index_select(s, shifts, 0, from_a);
    kw_add_(s, from_b, count_up(s, from_a->numel, a->device));
    left = choose_entries(s, left, from_a);
    right = choose_entries(s, right, from_b);
    x = batch_at(s, left, 0, nnz(left));
    y = batch_at(s, right, 0, nnz(right));
    entries terms = {KW_INTS(a->sizes[0], b->sizes[1]), kw_stack(s, KW_TENSORS(x.rows, y.columns))};
    terms.values = kw_mul(s, x.values, y.values);
    return from_entries(s, coalesced(s, terms), a->layout);
}

static void mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    if (!check_factors(s, a, b)) return;
    if (is_sparse(a)) return kw_return(c, is_sparse(b) ? times_sparse(s, a, b) : times_dense(s, entries_of(s, a), b));
    entries flipped = entries_of(s, b);
    flipped.sizes = KW_INTS(b->sizes[1], b->sizes[0]);
    flipped.indices = kw_flip(s, flipped.indices, KW_INTS(0));
    kw_return(c, kw_contiguous(s, kw_t(s, times_dense(s, flipped, kw_t(s, a)))));
}

static void mm_by_dispatch(kw_call *c) {
    kw_return(c, kw_mm(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_tensor(c, 1)));
}

static void mv(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *v = kw_arg_tensor(c, 1);
    if (!KW_CHECK(s, v->dim == 1, "the vector %s must have one dimension", kw_tensor_text(s, v))) return;
    kw_return(c, kw_squeeze_dim(s, kw_mm(s, a, kw_unsqueeze(s, v, 1)), 1));
}

static bool is_zero(kw_value number) {
    return kw_as_float(number) == 0 && (number.tag != KW_TAG_COMPLEX || number.floats[1] == 0);
}

/* beta x + alpha product, from the arguments of addmm. A beta of 0 ignores x, NaN and all. */
static kw_tensor *blend(kw_call *c, kw_tensor *x, kw_tensor *product) {
    kw_scope *s = kw_call_scope(c);
    if (!KW_CHECK(s, x->dtype == product->dtype, "cannot add %s to a product of dtype %s", kw_tensor_text(s, x),
                  kw_dtype_name(product->dtype))) {
        return kw_placeholder();
    }
    kw_mul__scalar(s, product, c->args[4]);
    x = kw_expand(s, x, kw_sizes(product));
    if (is_zero(c->args[3])) return product;
    return (is_sparse(product) && !is_sparse(x) ? kw_add_ex : kw_add__ex)(s, product, x, c->args[3]);
}

static void addmm(kw_call *c) {
    kw_return(c, blend(c, kw_arg_tensor(c, 0), kw_mm(kw_call_scope(c), kw_arg_tensor(c, 1), kw_arg_tensor(c, 2))));
}

/* The product of two dense matrices, only where `self` has an entry. */
static void sampled_addmm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0), *a = kw_arg_tensor(c, 1), *b = kw_arg_tensor(c, 2);
    entries e = coalesced(s, entries_of(s, self));
    if (!check_factors(s, a, b) || !KW_CHECK(s, !is_sparse(a) && !is_sparse(b), "both factors must be dense") ||
        !KW_CHECK(s, e.values->dim == 1 && kw_same_ints(e.sizes, KW_INTS(a->sizes[0], b->sizes[1])),
                  "%s does not have the sizes of the product of %s and %s", kw_tensor_text(s, self),
                  kw_tensor_text(s, a), kw_tensor_text(s, b))) {
        return;
    }
    kw_tensor *columns_of_b = kw_contiguous(s, kw_t(s, b));
    kw_tensor *products = kw_new_empty(s, a, KW_INTS(nnz(e)));
    kw_scope step = kw_scope_within(s);
    for (int64_t first = 0, length = batch_length(a->sizes[1]); first < nnz(e) && kw_ok(&step); first += length) {
        batch some = batch_at(&step, (entries){e.sizes, e.indices, products}, first, length);
        kw_tensor *terms = kw_to(&step, kw_index_select(&step, a, 0, some.rows), kw_compute_dtype(a->dtype));
        kw_mul_(&step, terms, kw_index_select(&step, columns_of_b, 0, some.columns));
        kw_copy_(&step, some.values, kw_sum_dim_intlist(&step, terms, KW_INTS(1)));
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
    e.values = blend(c, e.values, products);
    kw_return(c, from_entries(s, e, self->layout));
}

const sparse_row product_rows[] = {
    {"aten::mm", mm},
    {"aten::mv", mv},
    {"aten::addmm", addmm},
    {"aten::_sparse_mm", mm_by_dispatch, ANY_LAYOUT},
    {"aten::_sparse_addmm", addmm, ANY_LAYOUT},
    {"aten::sparse_sampled_addmm", sampled_addmm, ANY_LAYOUT},
    {NULL},
};
