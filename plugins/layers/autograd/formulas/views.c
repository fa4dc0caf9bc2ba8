/* Views, and copies that keep every element in its place. */
#include "formula.h"

/* The engine undoes a broadcast, and a change of dtype or device. */
static void identity_formula(kw_scope *s, const kw_backward_call *b) {
    (void)s;
    GRADIENT(0, b->grad);
}

static kw_tensor *unpermuted(kw_scope *s, kw_tensor *g, kw_ints order) {
    int64_t inverse[KW_MAX_DIMS];
    for (int64_t d = 0; d < order.n; d++) inverse[kw_wrap_dim(s, order.at[d], order.n)] = d;
    return kw_permute(s, g, (kw_ints){inverse, order.n});
}

static int64_t int_or(const kw_backward_call *b, int i, int64_t otherwise) {
    return b->args[i].tag == KW_TAG_NONE ? otherwise : b->args[i].i;
}

OF_SELF(reshape_formula, kw_reshape(s, g, self_sizes(b)))
OF_SELF(t_formula, kw_t(s, g))
OF_SELF(transpose_formula, kw_transpose(s, g, b->args[1].i, b->args[2].i))
OF_SELF(permute_formula, unpermuted(s, g, arg_ints(b, 1)))
OF_SELF(select_formula, kw_select_backward(s, g, self_sizes(b), b->args[1].i, b->args[2].i))
OF_SELF(slice_formula,
        kw_slice_backward(s, g, self_sizes(b), b->args[1].i, int_or(b, 2, 0), int_or(b, 3, INT64_MAX), b->args[4].i))
OF_SELF(diagonal_formula, kw_diagonal_backward(s, g, self_sizes(b), b->args[1].i, b->args[2].i, b->args[3].i))
OF_SELF(view_as_complex_formula, kw_view_as_real(s, kw_resolve_conj(s, g)))

static void view_as_real_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *real = kw_select(s, b->grad, -1, 0);
    GRADIENT(0, kw_complex(s, real, kw_select(s, b->grad, -1, 1)));
}

/* The gradients of a list of results, with zeros where there is none. */
static kw_tensors grads_of_parts(kw_scope *s, const kw_backward_call *b) {
    kw_tensor **parts = kw_alloc(s, b->n_results, sizeof *parts);
    kw_tensor *any_grad = NULL;
    for (int64_t i = 0; i < b->n_results; i++) any_grad = any_grad ?: b->results[i].grad;
    for (int64_t i = 0; parts && i < b->n_results; i++) {
        parts[i] = b->results[i].grad ?: zero_grad_for(s, &b->results[i], any_grad);
    }
    return (kw_tensors){parts, parts ? b->n_results : 0};
}

OF_SELF(split_formula, kw_cat_ex(s, grads_of_parts(s, b), b->args[2].i))
OF_SELF(unbind_formula, kw_stack_ex(s, grads_of_parts(s, b), b->args[1].i))

OF_SELF(unfold_formula, kw_unfold_backward(s, g, self_sizes(b), b->args[1].i, b->args[2].i, b->args[3].i))

/* as_strided is differentiated on a flat stand-in for the storage, by the places of the elements in it. */
typedef struct placement {
    kw_tensor *storage; /* Zeros. */
    kw_tensor *view;    /* A flat list of places. */
    int64_t self_offset;
} placement;

static int64_t end_of(kw_ints sizes, const int64_t *strides, int64_t offset) {
    for (int64_t d = 0; d < sizes.n; d++) offset += sizes.at[d] > 0 ? (sizes.at[d] - 1) * strides[d] : 0;
    return offset + 1;
}

static kw_tensor *places_of(kw_scope *s, kw_ints sizes, const int64_t *strides, int64_t offset, const kw_tensor *like) {
    kw_tensor *places = kw_add_scalar(s, indices_like(s, 1, like), kw_int(offset));
    for (int64_t d = 0; d < sizes.n; d++)
        places = kw_flatten(
            s, kw_add_ex(s, kw_unsqueeze(s, places, 1), indices_like(s, sizes.at[d], like), kw_int(strides[d])));
    return places;
}

/* The view's sizes, strides and offset are the arguments from `at` on. */
static placement find_places(kw_scope *s, const kw_backward_call *b, int at) {
    const kw_operand *self = b->inputs[0];
    kw_ints sizes = arg_ints(b, at), strides = arg_ints(b, at + 1);
    int64_t offset = int_or(b, at + 2, self->offset);
    int64_t first = offset < self->offset ? offset : self->offset;
    int64_t view_end = end_of(sizes, strides.at, offset), self_end = end_of(self->sizes, self->strides, self->offset);
    int64_t length = (view_end > self_end ? view_end : self_end) - first;
    kw_tensor *storage = kw_expand(s, kw_new_zeros(s, b->grad, KW_NO_INTS), KW_INTS(length));
    return (placement){storage, places_of(s, sizes, strides.at, offset - first, b->grad), self->offset - first};
}

static bool fills_storage(const kw_operand *self, const placement *at) {
    int64_t stride = 1;
    for (int64_t d = self->sizes.n - 1; d >= 0; stride *= self->sizes.at[d--]) {
        if (self->sizes.at[d] != 1 && self->strides[d] != stride) return false;
    }
    return stride == at->storage->numel;
}

static kw_tensor *places_of_self(kw_scope *s, const kw_backward_call *b, const placement *at) {
    return places_of(s, self_sizes(b), b->inputs[0]->strides, at->self_offset, b->grad);
}

/* Elements of the input that share a place share its gradient evenly. */
static kw_tensor *read_for_self(kw_scope *s, const kw_backward_call *b, const placement *at, kw_tensor *by_place) {
    if (fills_storage(b->inputs[0], at)) return kw_reshape(s, by_place, self_sizes(b));
    kw_tensor *own = places_of_self(s, b, at), *zeros = kw_new_zeros(s, own, kw_sizes(at->storage));
    kw_tensor *counts = kw_index_add(s, zeros, 0, own, kw_ones_like(s, own));
    kw_tensor *shares = kw_div(s, by_place, kw_clamp_min(s, counts, kw_int(1)));
    return kw_reshape(s, kw_index_select(s, shares, 0, own), self_sizes(b));
}

static void as_strided_formula(kw_scope *s, const kw_backward_call *b) {
    placement at = find_places(s, b, 1);
    kw_tensor *by_place = kw_index_add(s, at.storage, 0, at.view, kw_flatten(s, b->grad));
    GRADIENT(0, read_for_self(s, b, &at, by_place));
}

static void as_strided_scatter_formula(kw_scope *s, const kw_backward_call *b) {
    placement at = find_places(s, b, 2);
    kw_tensor *by_place = kw_flatten(s, b->grad);
    if (!fills_storage(b->inputs[0], &at))
        by_place = kw_index_add(s, at.storage, 0, places_of_self(s, b, &at), by_place);
    GRADIENT(0, read_for_self(s, b, &at, kw_index_fill(s, by_place, 0, at.view, kw_int(0))));
    GRADIENT(1, kw_reshape(s, kw_index_select(s, by_place, 0, at.view), b->inputs[1]->sizes));
}

const formula_row view_formulas[] = {
    ROW("alias lift_fresh clone _to_copy expand frac", identity_formula),
    ROW("view _unsafe_view squeeze unsqueeze", reshape_formula),
    ROW("t", t_formula),
    ROW("transpose", transpose_formula),
    ROW("permute", permute_formula),
    ROW("select", select_formula),
    ROW("slice", slice_formula),
    ROW("diagonal", diagonal_formula),
    ROW("view_as_complex", view_as_complex_formula),
    ROW("view_as_real", view_as_real_formula),
    ROW("split split_with_sizes", split_formula),
    ROW("unbind", unbind_formula),
    ROW("unfold", unfold_formula),
    ROW("as_strided", as_strided_formula, "strides"),
    ROW("as_strided_scatter", as_strided_scatter_formula, "strides"),
    {0},
};
