/* The triangles and diagonals of matrices. */
#include "arrange.h"
#include "aten.h"

/* Zeroes the elements [i, j] for which is_outside(j, i + diagonal). */
static void keep_triangle(kw_call *c, kw_tensor *(*is_outside)(kw_scope *s, kw_tensor *a, kw_tensor *b)) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t diagonal = kw_arg_int(c, 1);
    if (!KW_CHECK(s, self->dim >= 2, "expected at least 2 dimensions, got %s", kw_tensor_text(s, self))) return;
    int64_t n_rows = kw_size(s, self, -2), n_columns = kw_size(s, self, -1);
    /* A diagonal further out would do the same, and might overflow. */
    if (diagonal > n_columns) diagonal = n_columns;
    if (diagonal < -n_rows) diagonal = -n_rows;
    kw_tensor *border = kw_unsqueeze(s, aten_range(s, self, diagonal, diagonal + n_rows), 1);
    kw_tensor *outside = is_outside(s, aten_range(s, self, 0, n_columns), border);
    kw_return(c, kw_contiguous(s, kw_masked_fill(s, self, outside, kw_int(0))));
}

static void tril(kw_call *c) {
    keep_triangle(c, kw_gt);
}

static void triu(kw_call *c) {
    keep_triangle(c, kw_lt);
}

/* A vector's diagonal matrix, or a matrix's diagonal. */
static void diag(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, x->dim == 1 || x->dim == 2, "expected a vector or a matrix, not %s", kw_tensor_text(s, x))) return;
    kw_return(c, (x->dim == 1 ? kw_diag_embed_ex : kw_diagonal_copy_ex)(s, x, kw_arg_int(c, 1), -2, -1));
}

ATEN_RULES(DECOMPOSED("diag", diag), DECOMPOSED("tril", tril), DECOMPOSED("triu", triu));
