/* Elementwise operators on sparse tensors. */
#include "sparse.h"

#include <string.h>

/* Returns `result`, or for an in-place operator its first argument holding that. */
static void deliver(kw_call *c, kw_tensor *result) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!kw_op_schema(c->op)->writes) return kw_return(c, result);
    if (KW_CHECK(s, kw_can_cast(result->dtype, self->dtype), "cannot write a result of dtype %s to %s",
                 kw_dtype_name(result->dtype), kw_tensor_text(s, self))) {
        kw_return(c, is_sparse(self) ? overwrite(s, self, result) : kw_copy_(s, self, kw_to_dense(s, result)));
    }
}

/* The position of the only sparse argument, if every other tensor is 0-dim; otherwise -1. */
static int sole_sparse_argument(const kw_call *c) {
    int found = -1;
    for (int i = 0; i < c->n_args; i++) {
        const kw_tensor *t = kw_tensor_at(c->args[i], 0);
        if (!t || (!is_sparse(t) && t->dim == 0)) continue;
        if (!is_sparse(t) || found >= 0) return -1;
        found = i;
    }
    return found;
}

static kw_tensor *apply_to(kw_call *c, int position, kw_tensor *values) {
    kw_scope *s = kw_call_scope(c);
    const kw_op *op = kw_op_schema(c->op)->writes ? kw_op_property(c->op, "functional") : c->op;
    kw_value args[KW_MAX_ARGS];
    memcpy(args, c->args, c->n_args * sizeof *args);
    args[position] = kw_tensor_value(values);
    kw_values results = kw_invoke(s, op, (kw_values){args, c->n_args}, NULL);
    return results.n ? results.at[0].tensor : kw_placeholder();
}

/* Any operator that takes zero to zero with these other arguments. Duplicates are added up first. */
void apply_pointwise(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int position = sole_sparse_argument(c);
    if (position < 0 || (kw_op_schema(c->op)->writes && (position > 0 || !kw_op_schema(c->op)->args[0].written))) {
        return refuse_sparse(c, "it takes one sparse tensor, with numbers");
    }
    kw_tensor *t = kw_arg_tensor(c, position);
    if (!parts_of(s, t)->coalesced) t = kw_coalesce(s, t);
    kw_tensor *values = parts_of(s, t)->values;
    if (!kw_keyset_has(values->keys, kw_find_key(s, "Meta"))) {
        kw_tensor *of_zero = apply_to(c, position, kw_new_zeros(s, values, KW_INTS(1)));
        if (kw_item(s, kw_any(s, of_zero)).i)
            return refuse_sparse(c, "it does not take zero to zero, so its result is dense");
    }
    deliver(c, with_values(s, t, apply_to(c, position, values)));
}

/* A factor that is the same everywhere. Unstored zeros stay zero, even for infinity and NaN, as in PyTorch. */
static void scale(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int position = sole_sparse_argument(c);
    if (position != 0) return refuse_sparse(c, "a sparse tensor can only be divided by a number");
    kw_tensor *t = kw_arg_tensor(c, 0);
    deliver(c, with_values(s, t, apply_to(c, 0, parts_of(s, t)->values)));
}

static void multiply(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (sole_sparse_argument(c) == 0) return scale(c);
    bool first_is_sparse = is_sparse(kw_arg_tensor(c, 0));
    kw_tensor *a = kw_arg_tensor(c, !first_is_sparse), *b = kw_arg_tensor(c, first_is_sparse);
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    int64_t room[KW_MAX_DIMS];
    kw_ints sizes = kw_broadcast_sizes(s, kw_sizes(a), kw_sizes(b), room);
    if (!kw_same_ints(kw_sizes(a), sizes)) a = kw_expand(s, a, sizes);
    entries e = entries_of(s, a);
    if (is_sparse(b)) {
        /* Only where both have an entry. */
        entries other = coalesced(s, entries_of(s, kw_expand(s, b, sizes)));
        e = coalesced(s, e);
        kw_tensor *own_places = places_of(s, e);
        kw_tensor *is_shared = kw_isin(s, own_places, places_of(s, other));
        e = choose_entries(s, e, kw_squeeze_dim(s, kw_nonzero(s, is_shared), 1));
        b = from_entries(s, other, KW_SPARSE_COO);
    }
    kw_tensor *factors = b->dim == 0 && !is_sparse(b) ? b : values_at(s, b, e);
    e.values = kw_to(s, kw_mul(s, e.values, factors), dtype);
    deliver(c, from_entries(s, e, a->layout));
}

/* alpha x, or -alpha x to subtract, with the checks that the dense operator makes. */
static kw_tensor *second_term(kw_call *c, kw_tensor *x, kw_dtype dtype, bool subtracts) {
    kw_scope *s = kw_call_scope(c);
    x = kw_to(s, x, dtype);
    return (subtracts ? kw_sub_ex : kw_add_ex)(s, kw_new_zeros(s, x, KW_NO_INTS), x, c->args[2]);
}

static kw_tensor *joined(kw_scope *s, entries a, entries b, kw_layout layout) {
    if (!KW_CHECK(s, kw_same_ints(a.sizes, b.sizes) && sparse_dims(a) == sparse_dims(b),
                  "cannot add the sparse sizes %s with %" PRId64 " sparse dimensions and %s with %" PRId64,
                  kw_ints_text(s, a.sizes), sparse_dims(a), kw_ints_text(s, b.sizes), sparse_dims(b))) {
        return kw_placeholder();
    }
    entries both = {a.sizes, kw_cat_ex(s, KW_TENSORS(a.indices, b.indices), 1)};
    both.values = kw_cat(s, KW_TENSORS(a.values, b.values));
    return from_entries(s, a.coalesced && b.coalesced ? coalesced(s, both) : both, layout);
}

/* With a dense operand the sum is dense. Adding to one in place touches only the stored places. */
static void add_or_subtract(kw_call *c, bool subtracts) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    bool in_place = kw_op_schema(c->op)->writes;
    if (!is_sparse(b)) {
        if (in_place || !kw_same_ints(kw_sizes(a), kw_sizes(b))) return refuse_sparse(c, "the sum would be dense");
        return kw_return(c, add_entries_to(s, second_term(c, b, dtype, subtracts), entries_of(s, a)));
    }
    entries term = entries_of(s, b);
    term.values = second_term(c, term.values, dtype, subtracts);
    if (is_sparse(a)) return deliver(c, joined(s, entries_of(s, a), term, a->layout));
    if (!KW_CHECK(s, kw_same_ints(kw_sizes(a), term.sizes) && (!in_place || kw_can_cast(dtype, a->dtype)),
                  "cannot add the sparse %s to %s", kw_tensor_text(s, b), kw_tensor_text(s, a))) {
        return;
    }
    kw_return(c, add_entries_to(s, in_place ? a : kw_to_ex(s, a, dtype, false, true, KW_NO_FORMAT), term));
}

static void add(kw_call *c) {
    add_or_subtract(c, false);
}

static void subtract(kw_call *c) {
    add_or_subtract(c, true);
}

const sparse_row arithmetic_rows[] = {
    {"aten::add.Tensor", add},      {"aten::add_.Tensor", add},
    {"aten::sub.Tensor", subtract}, {"aten::sub_.Tensor", subtract},
    {"aten::mul.Tensor", multiply}, {"aten::mul_.Tensor", multiply},
    {"aten::mul.Scalar", scale},    {"aten::mul_.Scalar", scale},
    {"aten::div.Tensor", scale},    {"aten::div_.Tensor", scale},
    {"aten::div.Scalar", scale},    {"aten::div_.Scalar", scale},
    {"aten::neg", scale},           {NULL},
};
