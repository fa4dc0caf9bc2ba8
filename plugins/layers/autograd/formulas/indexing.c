/* Gathers and scatters, each of which has the other as its gradient. */
#include "formula.h"

#include <keyway/private/values.h>
#include <string.h>

OF_SELF(gather_formula, kw_scatter_add(s, zeros_for_self(s, b), b->args[1].i, arg_tensor(b, 2), g))
OF_SELF(index_formula, kw_index_put_ex(s, zeros_for_self(s, b), as_tensors(b->args[1]), g, true))
OF_SELF(index_select_formula, kw_index_add(s, zeros_for_self(s, b), b->args[1].i, arg_tensor(b, 2), g))
OF_SELF(embedding_formula, (b->args[4].i ? kw_embedding_sparse_backward
                                         : kw_embedding_dense_backward)(s, g, arg_tensor(b, 1), self_sizes(b).at[0],
                                                                        b->args[2].i, b->args[3].i))

/* A gradient for the start of the source of (self, dim, index, src), which may be larger than the index. */
static kw_tensor *padded_to_source(kw_scope *s, const kw_backward_call *b, kw_tensor *t) {
    kw_ints sizes = b->inputs[3]->sizes;
    if (t->numel == 0) return kw_new_zeros(s, t, sizes);
    if (t->numel == volume(sizes)) return kw_reshape(s, t, sizes);
    if (t->dim == 0) t = kw_unsqueeze(s, t, 0);
    int64_t pad[2 * KW_MAX_DIMS] = {0};
    for (int64_t d = 0; d < sizes.n; d++) pad[2 * (sizes.n - d) - 1] = sizes.at[d] - t->sizes[d];
    return kw_constant_pad_nd(s, t, (kw_ints){pad, 2 * sizes.n});
}

static kw_tensor *gathered(kw_scope *s, const kw_backward_call *b, kw_tensor *t) {
    return kw_gather(s, t, b->args[1].i, arg_tensor(b, 2));
}

static kw_tensor *scattered(kw_scope *s, const kw_backward_call *b, kw_tensor *t, int64_t number) {
    return kw_scatter_value(s, t, b->args[1].i, arg_tensor(b, 2), kw_int(number));
}

static void scatter_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, scattered(s, b, b->grad, 0));
    GRADIENT(3, padded_to_source(s, b, gathered(s, b, b->grad)));
}

static void scatter_add_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    GRADIENT(3, padded_to_source(s, b, gathered(s, b, b->grad)));
}

/* The gradients of a scatter_reduce, for `self` and for the part of the source that the index covers. */
typedef struct reduced_grads {
    kw_tensor *self, *source;
} reduced_grads;

static kw_tensor *used_source(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *source = arg_tensor(b, 3);
    const kw_tensor *index = arg_tensor(b, 2);
    for (int64_t d = 0; d < source->dim; d++) source = kw_narrow(s, source, d, 0, kw_size(s, index, d));
    return kw_reshape(s, source, kw_sizes(index));
}

/* For each result, how many of its own `flags` and its sources' are set. */
static kw_tensor *count_flags(kw_scope *s, const kw_backward_call *b, kw_tensor *own, kw_tensor *of_sources) {
    kw_tensor *counts = kw_to(s, own, KW_INT64);
    if (!b->args[5].i) counts = scattered(s, b, counts, 0);
    return kw_scatter_add(s, counts, b->args[1].i, arg_tensor(b, 2), kw_to(s, of_sources, KW_INT64));
}

static reduced_grads mean_grads(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *own = kw_new_ones(s, arg_tensor(b, 2), self_sizes(b));
    kw_tensor *share = kw_div(s, b->grad, count_flags(s, b, own, kw_ones_like(s, arg_tensor(b, 2))));
    return (reduced_grads){share, gathered(s, b, share)};
}

/* As in PyTorch, an element of `self` that equals the result takes a share even if it was left out. */
static reduced_grads extreme_grads(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *y = b->results[0].value, *source = used_source(s, b);
    kw_tensor *self_wins = kw_to(s, kw_eq(s, arg_tensor(b, 0), y), y->dtype);
    kw_tensor *source_wins = kw_to(s, kw_eq(s, source, gathered(s, b, y)), y->dtype);
    kw_tensor *share = kw_div(s, b->grad, kw_scatter_add(s, self_wins, b->args[1].i, arg_tensor(b, 2), source_wins));
    kw_tensor *of_self = kw_mul(s, self_wins, share);
    return (reduced_grads){of_self, kw_mul(s, source_wins, gathered(s, b, share))};
}

/* The product of the factors beside x, given the product of those that are not zero and the number that are. */
static kw_tensor *cofactor(kw_scope *s, kw_tensor *x, kw_tensor *product, kw_tensor *n_zeros) {
    kw_tensor *vanishes = is_zero(s, x);
    kw_tensor *has_no_other_zero = kw_eq(s, n_zeros, vanishes);
    return only_where(s, has_no_other_zero, kw_div(s, product, kw_masked_fill(s, x, vanishes, kw_int(1))));
}

static reduced_grads product_grads(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *self = arg_tensor(b, 0), *source = used_source(s, b);
    kw_tensor *self_is_zero = is_zero(s, self), *source_is_zero = is_zero(s, source);
    kw_tensor *n_zeros = count_flags(s, b, self_is_zero, source_is_zero);
    kw_tensor *own = kw_masked_fill(s, self, self_is_zero, kw_int(1));
    kw_tensor *factors = kw_masked_fill(s, source, source_is_zero, kw_int(1));
    kw_tensor *product = kw_scatter_reduce_ex(s, own, b->args[1].i, arg_tensor(b, 2), factors, "prod", b->args[5].i);
    kw_tensor *of_self = times(s, b->grad, cofactor(s, self, product, n_zeros));
    kw_tensor *source_product = gathered(s, b, product);
    kw_tensor *slope = cofactor(s, source, source_product, gathered(s, b, n_zeros));
    return (reduced_grads){of_self, times(s, gathered(s, b, b->grad), slope)};
}

static reduced_grads grads_by_reduction(kw_scope *s, const kw_backward_call *b, const char *name) {
    if (strcmp(name, "sum") == 0 || arg_tensor(b, 2)->numel == 0)
        return (reduced_grads){b->grad, gathered(s, b, b->grad)};
    if (strcmp(name, "mean") == 0) return mean_grads(s, b);
    return strcmp(name, "prod") == 0 ? product_grads(s, b) : extreme_grads(s, b);
}

static void scatter_reduce_formula(kw_scope *s, const kw_backward_call *b) {
    reduced_grads grads = grads_by_reduction(s, b, b->args[4].string);
    GRADIENT(0, b->args[5].i ? grads.self : scattered(s, b, grads.self, 0));
    GRADIENT(3, padded_to_source(s, b, grads.source));
}

/* For (self, dim, index, source). */
static kw_tensor *selected_for_source(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *index = arg_tensor(b, 2);
    if (b->grad->dim == 0) return kw_expand(s, b->grad, b->inputs[3]->sizes);
    return kw_reshape(s, kw_index_select(s, b->grad, b->args[1].i, index), b->inputs[3]->sizes);
}

static void index_add_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, b->grad);
    GRADIENT(3, times_number(s, selected_for_source(s, b), b->args[4]));
}

static void index_copy_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_index_fill(s, b->grad, b->args[1].i, arg_tensor(b, 2), kw_int(0)));
    GRADIENT(3, selected_for_source(s, b));
}

/* An index that is given twice fills once. */
static void index_fill_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_index_fill(s, b->grad, b->args[1].i, arg_tensor(b, 2), kw_int(0)));
    if (!b->inputs[3]->needs_grad) return;
    kw_tensor *none = kw_new_zeros_ex(s, b->grad, self_sizes(b), KW_BOOL, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none());
    GRADIENT(3, only_where(s, kw_index_fill(s, none, b->args[1].i, arg_tensor(b, 2), kw_bool(true)), b->grad));
}

static void index_put_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensors indices = as_tensors(b->args[1]);
    GRADIENT(0, b->args[3].i ? b->grad : kw_index_put(s, b->grad, indices, kw_new_zeros(s, b->grad, KW_NO_INTS)));
    if (!b->inputs[2]->needs_grad) return;
    kw_tensor *taken = kw_index(s, b->grad, indices);
    while (taken->dim < b->inputs[2]->sizes.n && kw_ok(s)) taken = kw_unsqueeze(s, taken, 0);
    GRADIENT(2, taken);
}

/* The selected elements go back by a scatter, whose shape does not depend on the mask's values. */
static void masked_select_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *mask = arg_tensor(b, 1);
    int64_t room[KW_MAX_DIMS];
    kw_tensor *zeros = kw_new_zeros(s, b->grad, kw_broadcast_sizes(s, self_sizes(b), kw_sizes(mask), room));
    GRADIENT(0, kw_masked_scatter(s, zeros, mask, b->grad));
}

const formula_row indexing_formulas[] = {
    ROW("gather", gather_formula, "index"),
    ROW("index _unsafe_index", index_formula, "indices"),
    ROW("index_select", index_select_formula, "index"),
    ROW("embedding", embedding_formula, "indices"),
    ROW("masked_select", masked_select_formula, "mask"),
    ROW("scatter", scatter_formula, "index"),
    ROW("scatter_add", scatter_add_formula, "index"),
    ROW("scatter_reduce", scatter_reduce_formula, "self index src result"),
    ROW("index_add", index_add_formula, "source:index"),
    ROW("index_copy", index_copy_formula, "index"),
    ROW("index_fill", index_fill_formula, "index"),
    ROW("index_put _unsafe_index_put", index_put_formula, "indices"),
    LINEAR("take masked_scatter embedding_dense_backward", "index mask indices"),
    {0},
};
