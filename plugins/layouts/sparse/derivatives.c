/* Derivatives of the sparse operators. A sparse input's gradient keeps to its entries. */
#include "sparse.h"

#include <keyway/autograd.h>

static kw_tensor *saved(const kw_backward_call *b, int i) {
    return b->inputs[i]->value;
}

/* `grad` at the entries of `pattern`, each once. */
static kw_tensor *masked(kw_scope *s, kw_tensor *grad, kw_tensor *pattern) {
    return kw_sparse_mask(s, grad, pattern->layout == KW_SPARSE_COO ? kw_coalesce(s, pattern) : pattern);
}

static kw_tensor *adjoint(kw_scope *s, kw_tensor *matrix) {
    return kw_t(s, kw_conj_physical(s, matrix));
}

static kw_tensor *times_conjugate(kw_scope *s, kw_tensor *t, kw_value number) {
    if (number.tag != KW_TAG_COMPLEX) return kw_mul_scalar(s, t, number);
    return kw_mul_scalar(s, t, kw_complex_value((double[]){number.floats[0], -number.floats[1]}));
}

static void pass(kw_scope *s, const kw_backward_call *b) {
    (void)s;
    b->inputs[0]->grad = b->grad;
}

static void to_dense(kw_scope *s, const kw_backward_call *b) {
    bool unmasked = b->args[2].tag == KW_TAG_BOOL && !b->args[2].i;
    b->inputs[0]->grad = is_sparse(saved(b, 0)) && !unmasked ? masked(s, b->grad, saved(b, 0)) : b->grad;
}

static void to_sparse(kw_scope *s, const kw_backward_call *b) {
    b->inputs[0]->grad = is_sparse(saved(b, 0)) ? b->grad : kw_to_dense(s, b->grad);
}

static void sparse_mask(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *grad = kw_sparse_mask(s, b->grad, saved(b, 1));
    b->inputs[0]->grad = is_sparse(saved(b, 0)) ? grad : kw_to_dense(s, grad);
}

static void values(kw_scope *s, const kw_backward_call *b) {
    b->inputs[0]->grad = kw_sparse_with_values(s, saved(b, 0), b->grad);
}

/* For an operator that builds its result from the argument "values". Duplicates each get their place's gradient. */
static void from_values(kw_scope *s, const kw_backward_call *b) {
    b->inputs[kw_op_arg_index(b->op, "values")]->grad = kw__values(s, kw_sparse_mask(s, b->grad, b->results[0].value));
}

/* Y = A B gives dA = G B^H and dB = A^H G, each only at the entries of a sparse factor. */
static void factors(kw_scope *s, const kw_backward_call *b, int first, kw_tensor *g) {
    for (int side = 0; side < 2; side++) {
        kw_operand *own = b->inputs[first + side];
        if (!own->needs_grad) continue;
        kw_tensor *other = adjoint(s, saved(b, first + !side));
        kw_tensor *left = side ? other : g, *right = side ? g : other;
        if (is_sparse(own->value) && !is_sparse(left) && !is_sparse(right)) {
            own->grad = kw_sparse_sampled_addmm_ex(s, own->value, left, right, kw_int(0), kw_int(1));
        } else {
            kw_tensor *whole = kw_sparse_mm(s, left, right);
            own->grad = is_sparse(own->value) ? masked(s, whole, own->value) : kw_to_dense(s, whole);
        }
    }
}

static void sparse_mm(kw_scope *s, const kw_backward_call *b) {
    factors(s, b, 0, b->grad);
}

static void blended(kw_scope *s, const kw_backward_call *b, kw_tensor *g) {
    if (b->inputs[0]->needs_grad) b->inputs[0]->grad = times_conjugate(s, g, b->args[3]);
    factors(s, b, 1, times_conjugate(s, g, b->args[4]));
}

static void sparse_addmm(kw_scope *s, const kw_backward_call *b) {
    blended(s, b, b->grad);
}

static void sampled_addmm(kw_scope *s, const kw_backward_call *b) {
    blended(s, b, masked(s, b->grad, saved(b, 0)));
}

static const struct {
    const char *op;
    kw_derivative derivative;
} rows[] = {
#define ROW(op, formula, reads)                                                                                        \
    {                                                                                                                  \
        op, {                                                                                                          \
            sizeof(kw_derivative), formula, reads                                                                      \
        }                                                                                                              \
    }
    ROW("aten::coalesce", pass, ""),
    ROW("aten::to_dense", to_dense, "self"),
    ROW("aten::to_sparse", to_sparse, "self"),
    ROW("aten::to_sparse.sparse_dim", to_sparse, "self"),
    ROW("aten::to_sparse_csr", to_sparse, "self"),
    ROW("aten::sparse_mask", sparse_mask, "self mask"),
    ROW("aten::values", values, "self"),
    ROW("aten::_values", values, "self"),
    ROW("sparse::with_values", from_values, "result"),
    ROW("aten::sparse_coo_tensor.indices_size", from_values, "result"),
    ROW("aten::sparse_csr_tensor.crow_col_value_size", from_values, "result"),
    ROW("aten::_sparse_mm", sparse_mm, "sparse dense"),
    ROW("aten::_sparse_addmm", sparse_addmm, "mat1 mat2"),
    ROW("aten::sparse_sampled_addmm", sampled_addmm, "self mat1 mat2"),
};

void register_derivatives(kw_scope *s) {
    for (int64_t i = 0; i < KW_COUNT(rows); i++) kw_register_derivative(s, rows[i].op, &rows[i].derivative);
}
