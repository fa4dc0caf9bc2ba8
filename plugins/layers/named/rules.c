#include "rules.h"

#include <keyway/private/op_lists.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <string.h>

static dim_names arg_names(kw_call *c, int i) {
    return names_of(kw_call_scope(c), kw_arg_tensor(c, i));
}

static dim_names unnamed(kw_call *c) {
    (void)c;
    return (dim_names){0};
}

static dim_names same(kw_call *c) {
    return arg_names(c, 0);
}

/* An out= tensor takes no part: like its sizes, its names are replaced. */
static dim_names unified(kw_call *c) {
    const kw_param *params = kw_op_schema(c->op)->args;
    dim_names names = {0};
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag != KW_TAG_TENSOR || (params[i].written && params[i].keyword_only)) continue;
        dim_names operand = arg_names(c, i);
        unify_names(kw_call_scope(c), &names, &operand);
    }
    check_unique(kw_call_scope(c), &names);
    return names;
}

static dim_names reduced(kw_call *c) {
    dim_names names = arg_names(c, 0);
    if (arg_named(c->op, c->args, "keepdim").i) return names;
    kw_value dim = arg_named(c->op, c->args, "dim");
    kw_ints dims = dim.tag == KW_TAG_INT ? (kw_ints){&dim.i, 1} : as_ints(dim);
    /* No dimensions usually means all, and a 0-dim result takes no names; for any.dims it means none. */
    uint64_t mask = kw_dim_mask(kw_call_scope(c), dims, names.n);
    dim_names kept = {0};
    for (int64_t d = 0; d < names.n; d++) {
        if (!(mask >> d & 1)) kept.at[kept.n++] = names.at[d];
    }
    return kept;
}

static dim_names permuted(kw_call *c) {
    dim_names names = arg_names(c, 0), moved = {names.n};
    kw_ints order = kw_arg_ints(c, 1);
    for (int64_t d = 0; d < order.n && d < names.n; d++) {
        moved.at[d] = names.at[kw_wrap_dim(kw_call_scope(c), order.at[d], names.n)];
    }
    return moved;
}

/* t has no dimension arguments, and swaps the first with the last. */
static dim_names transposed(kw_call *c) {
    dim_names names = arg_names(c, 0), moved = names;
    int64_t a = kw_wrap_dim(kw_call_scope(c), c->n_args > 1 ? kw_arg_int(c, 1) : 0, names.n);
    int64_t b = kw_wrap_dim(kw_call_scope(c), c->n_args > 1 ? kw_arg_int(c, 2) : -1, names.n);
    moved.at[a] = names.at[b];
    moved.at[b] = names.at[a];
    return moved;
}

static dim_names batch_of(dim_names matrices) {
    matrices.n = matrices.n > 2 ? matrices.n - 2 : 0;
    return matrices;
}

/* The batch names unify; a gives the rows their name and b the columns. The summed dimensions need not match. */
static dim_names product_of(kw_scope *s, dim_names a, dim_names b, const kw_tensor *addend) {
    dim_names names = batch_of(a), b_batch = batch_of(b);
    unify_names(s, &names, &b_batch);
    if (a.n >= 2) names.at[names.n++] = a.at[a.n - 2];
    if (b.n >= 2) names.at[names.n++] = b.at[b.n - 1];
    if (addend) {
        dim_names added = names_of(s, addend);
        unify_names(s, &names, &added);
    }
    check_unique(s, &names);
    return names;
}

static dim_names product(kw_call *c) {
    return product_of(kw_call_scope(c), arg_names(c, 0), arg_names(c, 1), NULL);
}

static dim_names added_product(kw_call *c) {
    return product_of(kw_call_scope(c), arg_names(c, 1), arg_names(c, 2), kw_arg_tensor(c, 0));
}

static dim_names linear(kw_call *c) {
    dim_names weight = arg_names(c, 1);
    if (weight.n == 2) weight = (dim_names){2, {weight.at[1], weight.at[0]}};
    return product_of(kw_call_scope(c), arg_names(c, 0), weight, kw_arg_tensor(c, 2));
}

static dim_names outer(kw_call *c) {
    dim_names column = {2, {arg_names(c, 0).at[0], NULL}}, row = {2, {NULL, arg_names(c, 1).at[0]}};
    return product_of(kw_call_scope(c), column, row, NULL);
}

static const name_rule no_names = {"names ignored", unnamed};
static const name_rule keeps = {"names kept", same};
static const name_rule pointwise = {"names unified", unified};
static const name_rule reduction = {"names reduced", reduced};

/* Each row holds for all overloads, and for the forms that are derived from them. */
static const struct {
    const char *ops;
    const name_rule *rule;
} listed[] = {
    {ATEN_OPS("alias clone _conj detach fill lift_fresh _neg_view _to_copy zero"), &keeps},
    {ATEN_OPS("copy"), &pointwise},
    {ATEN_OPS("permute"), &(name_rule){"names permuted", permuted}},
    {ATEN_OPS("t transpose"), &(name_rule){"names permuted", transposed}},
    {ATEN_OPS("bmm dot matmul mm mv"), &(name_rule){"names carried", product}},
    {ATEN_OPS("addmm addmv baddbmm"), &(name_rule){"names carried", added_product}},
    {ATEN_OPS("linear"), &(name_rule){"names carried", linear}},
    {ATEN_OPS("outer"), &(name_rule){"names carried", outer}},
};

/* Such as sym_size and equal: no name could be lost. */
static bool only_inspects(const kw_schema *schema) {
    for (int i = 0; i < schema->n_results; i++) {
        const kw_param *result = &schema->results[i];
        if (result->tag == KW_TAG_TENSOR || (result->tag == KW_TAG_NONE && !result->is_scalar)) return false;
    }
    return !schema->writes;
}

const name_rule *find_name_rule(const kw_op *op) {
    const kw_schema *schema = kw_op_schema(op);
    const kw_op *functional = kw_op_property(op, "functional");
    for (int64_t i = 0; i < KW_COUNT(listed); i++) {
        if (is_listed(functional ?: op, listed[i].ops)) return listed[i].rule;
    }
    if (only_inspects(schema)) return &no_names;
    if (kw_op_has_tag(op, "pointwise")) return &pointwise;
    if (schema->n_args == 0 || schema->args[0].tag != KW_TAG_TENSOR || schema->args[0].list_depth > 0) return NULL;
    if (kw_op_has_tag(op, "reduction")) return &reduction;
    if (kw_op_has_tag(op, "factory")) return kw_op_arg_index(op, "size") < 0 ? &keeps : &no_names;
    return NULL;
}
