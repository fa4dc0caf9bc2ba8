/* The inverses of views: a copy of self with `src` in the place of a view, and the gradients of views. */
#include "arrange.h"
#include "aten.h"

/* Returns a copy of self with its strides and offset, on a copy of its whole storage, so that any view of self
 * has its twin. A broadcast self is made dense instead. */
static kw_tensor *return_twin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *original = self;
    kw_tensor *copy = NULL, *twin = NULL;
    if (aten_repeats_elements(self)) {
        twin = copy = kw_empty_like(s, self);
    } else {
        kw_ints whole = KW_INTS(self->storage->bytes / kw_dtype_size(self->dtype));
        original = kw_tensor_view(s, self, self->dtype, whole, NULL, 0);
        copy = kw_tensor_new(s, self->device, self->dtype, whole, NULL);
        twin = kw_tensor_view(s, copy, self->dtype, kw_sizes(self), self->strides, self->offset);
    }
    if (!c->shape_only) kw_copy_(s, copy, original);
    kw_return(c, twin);
    return twin;
}

/* Writes the `src` of (self, src, ...). */
static void write_view(kw_call *c, kw_tensor *view) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *src = kw_arg_tensor(c, 1);
    if (!KW_CHECK(s, kw_same_ints(kw_sizes(src), kw_sizes(view)),
                  "src is %s, but the part that it replaces has sizes %s", kw_tensor_text(s, src),
                  kw_ints_text(s, kw_sizes(view))))
        return;
    if (!c->shape_only) kw_copy_(s, view, src);
}

static void slice_scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    write_view(c, kw_slice_ex(s, return_twin(c), kw_arg_int(c, 2), c->args[3], c->args[4], kw_arg_int(c, 5)));
}

static void diagonal_scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    write_view(c, kw_diagonal_ex(s, return_twin(c), kw_arg_int(c, 2), kw_arg_int(c, 3), kw_arg_int(c, 4)));
}

static void as_strided_scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    write_view(c, kw_as_strided_ex(s, return_twin(c), kw_arg_ints(c, 2), kw_arg_ints(c, 3), c->args[4]));
}

static void select_scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    int64_t index = kw_arg_int(c, 3);
    kw_select(s, self, dim, index); /* For its checks. */
    if (!kw_ok(s)) return;
    if (index < 0) index += self->sizes[dim];
    kw_tensor *slice = kw_unsqueeze(s, kw_arg_tensor(c, 1), dim);
    kw_return(c, kw_slice_scatter_ex(s, self, slice, dim, kw_int(index), kw_int(index + 1), 1));
}

/* For (grad_output, input_sizes, ...). */
static kw_tensor *zero_gradient(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *zeros = aten_constant(s, grad, grad->dtype, kw_arg_ints(c, 1), kw_int(0));
    /* An empty one would keep its strides of 0. */
    return zeros->numel > 0 ? zeros : kw_new_zeros(s, grad, kw_sizes(zeros));
}

static void slice_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *zeros = zero_gradient(c);
    int64_t dim = kw_arg_int(c, 2), step = kw_arg_int(c, 5);
    kw_tensor *grad = kw_expand_as(s, kw_arg_tensor(c, 0), kw_slice_ex(s, zeros, dim, c->args[3], c->args[4], step));
    kw_return(c, kw_slice_scatter_ex(s, zeros, grad, dim, c->args[3], c->args[4], step));
}

static void select_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *zeros = zero_gradient(c);
    int64_t dim = kw_arg_int(c, 2), index = kw_arg_int(c, 3);
    kw_tensor *grad = kw_expand_as(s, kw_arg_tensor(c, 0), kw_select(s, zeros, dim, index));
    kw_return(c, kw_select_scatter(s, zeros, grad, dim, index));
}

static void diagonal_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *zeros = zero_gradient(c);
    int64_t offset = kw_arg_int(c, 2), dim1 = kw_arg_int(c, 3), dim2 = kw_arg_int(c, 4);
    kw_tensor *grad = kw_expand_as(s, kw_arg_tensor(c, 0), kw_diagonal_ex(s, zeros, offset, dim1, dim2));
    kw_return(c, kw_diagonal_scatter_ex(s, zeros, grad, offset, dim1, dim2));
}

/* Square matrices in dim1 and dim2, with self's last dimension on one of their diagonals. */
static void diag_embed(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t offset = kw_arg_int(c, 1);
    int64_t dim1 = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim + 1);
    int64_t dim2 = kw_wrap_dim(s, kw_arg_int(c, 3), self->dim + 1);
    if (!KW_CHECK(s, dim1 != dim2, "dim1 and dim2 are both %" PRId64, dim1)) return;
    int64_t distance = aten_checked_product(s, offset, offset < 0 ? -1 : 1);
    int64_t side = aten_checked_sum(s, kw_size(s, self, -1), distance);
    aten_extents sizes = {0};
    for (int64_t d = 0, next = 0; d <= self->dim; d++) {
        aten_push(&sizes, d == dim1 || d == dim2 ? side : self->sizes[next++]);
    }
    kw_return(c, kw_diagonal_backward(s, self, aten_ints(&sizes), offset, dim1, dim2));
}

ATEN_RULES(LOWERED("slice_scatter", slice_scatter), LOWERED("diagonal_scatter", diagonal_scatter),
           LOWERED("as_strided_scatter", as_strided_scatter), DECOMPOSED("select_scatter", select_scatter),
           DECOMPOSED("slice_backward", slice_backward), DECOMPOSED("select_backward", select_backward),
           DECOMPOSED("diagonal_backward", diagonal_backward), DECOMPOSED("diag_embed", diag_embed));
