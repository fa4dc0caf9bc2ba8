/* Views that reorder, add or drop dimensions. */
#include "geometry.h"
#include <keyway/ops.h>

static void return_swapped(kw_call *c, int64_t a, int64_t b) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    geometry g;
    start_at(&g, self);
    for (int64_t d = 0; d < self->dim; d++) {
        int64_t from = d == a || d == b ? a + b - d : d;
        add_dim(&g, self->sizes[from], self->strides[from]);
    }
    return_view(c, &g);
}

static void transpose(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t rank = kw_arg_tensor(c, 0)->dim;
    int64_t a = kw_wrap_dim(s, kw_arg_int(c, 1), rank);
    int64_t b = kw_wrap_dim(s, kw_arg_int(c, 2), rank);
    return_swapped(c, a, b);
}

static void transpose_matrix(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, self->dim <= 2, "expected at most 2 dimensions, but got %s", kw_tensor_text(s, self))) return;
    return_swapped(c, 0, self->dim == 2);
}

static void permute(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    kw_dim_mask(s, dims, self->dim);
    if (!KW_CHECK(s, dims.n == self->dim, "the order %s must name each dimension of %s once", kw_ints_text(s, dims),
                  kw_tensor_text(s, self))) {
        return;
    }
    geometry g;
    start_at(&g, self);
    for (int64_t d = 0; d < dims.n; d++) {
        int64_t from = kw_wrap_dim(s, dims.at[d], self->dim);
        add_dim(&g, self->sizes[from], self->strides[from]);
    }
    return_view(c, &g);
}

/* An argument that is an int in one overload and an int[] in another. */
static kw_ints dims_of(const kw_call *c, int i) {
    return c->args[i].tag == KW_TAG_INT ? (kw_ints){&c->args[i].i, 1} : kw_arg_ints(c, i);
}

static void squeeze(kw_call *c) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    uint64_t dropped = c->n_args > 1 ? kw_dim_mask(kw_call_scope(c), dims_of(c, 1), self->dim) : UINT64_MAX;
    for (int64_t d = 0; d < self->dim; d++) {
        if (self->sizes[d] != 1) dropped &= ~(1ULL << d);
    }
    geometry g;
    start_from(&g, self, dropped);
    return_view(c, &g);
}

static void unsqueeze(kw_call *c) {
    const kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(kw_call_scope(c), kw_arg_int(c, 1), self->dim + 1);
    geometry g;
    start_at(&g, self);
    for (int64_t d = 0; d < self->dim; d++) {
        if (d == dim) add_dim(&g, 1, self->sizes[d] * self->strides[d]);
        add_dim(&g, self->sizes[d], self->strides[d]);
    }
    if (dim == self->dim) add_dim(&g, 1, 1);
    return_view(c, &g);
}

/* The dimensions that do not move keep their order in the places that are left. */
static void movedim(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints from = dims_of(c, 1);
    kw_ints to = dims_of(c, 2);
    uint64_t moved = kw_dim_mask(s, from, self->dim);
    uint64_t taken = kw_dim_mask(s, to, self->dim);
    if (!KW_CHECK(s, from.n == to.n, "source %s and destination %s differ in length", kw_ints_text(s, from),
                  kw_ints_text(s, to))) {
        return;
    }
    if (self->dim == 0) return kw_return(c, kw_alias(s, self));
    int64_t order[KW_MAX_DIMS];
    for (int64_t i = 0; i < to.n; i++)
        order[kw_wrap_dim(s, to.at[i], self->dim)] = kw_wrap_dim(s, from.at[i], self->dim);
    for (int64_t d = 0, staying = 0; d < self->dim; d++) {
        if (taken >> d & 1) continue;
        while (moved >> staying & 1) staying++;
        order[d] = staying++;
    }
    kw_return(c, kw_permute(s, self, (kw_ints){order, self->dim}));
}

static void swapaxes(kw_call *c) {
    kw_return(c, kw_transpose(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_int(c, 1), kw_arg_int(c, 2)));
}

static void reverse_dims(kw_call *c) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t order[KW_MAX_DIMS];
    for (int64_t d = 0; d < self->dim; d++) order[d] = self->dim - 1 - d;
    kw_return(c, kw_permute(kw_call_scope(c), self, (kw_ints){order, self->dim}));
}

static kw_tensor *matrices_transposed(kw_scope *s, kw_tensor *t) {
    if (t->dim == 0) return t;
    if (!KW_CHECK(s, t->dim > 1, "expected a matrix or a batch of them, but got %s", kw_tensor_text(s, t))) return t;
    return kw_transpose(s, t, -2, -1);
}

static void transpose_batch(kw_call *c) {
    kw_return(c, matrices_transposed(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void adjoint(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_conj(s, matrices_transposed(s, kw_arg_tensor(c, 0))));
}

ATEN_RULES(METADATA("transpose.int", transpose), METADATA("t", transpose_matrix), METADATA("permute", permute),
           METADATA("squeeze", squeeze), METADATA("squeeze.dim", squeeze), METADATA("squeeze.dims", squeeze),
           METADATA("unsqueeze", unsqueeze), DECOMPOSED("movedim.int", movedim), DECOMPOSED("movedim.intlist", movedim),
           DECOMPOSED("moveaxis.int", movedim), DECOMPOSED("moveaxis.intlist", movedim),
           DECOMPOSED("swapaxes", swapaxes), DECOMPOSED("swapdims", swapaxes), DECOMPOSED("numpy_T", reverse_dims),
           DECOMPOSED("mT", transpose_batch), DECOMPOSED("mH", adjoint), DECOMPOSED("adjoint", adjoint));
