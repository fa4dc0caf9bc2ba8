/* The matrix products that lower to prim::matmul, and the vector products made of them. */
#include "aten.h"
#include "formula.h"

static const int MATRICES = 2, BATCHES = 3;

static bool check_rank(kw_scope *s, const kw_tensor *t, const char *name, int rank) {
    return KW_CHECK(s, t->dim == rank, "%s must be %d-D, but is %s", name, rank, kw_tensor_text(s, t));
}

/* Checks a b, for operands of the rank in c->data, and allocates it. */
static kw_tensor *allocate_product(kw_call *c, const kw_tensor *a, const kw_tensor *b) {
    kw_scope *s = kw_call_scope(c);
    int rank = *(const int *)c->data;
    if (!check_rank(s, a, "the first factor", rank) || !check_rank(s, b, "the second factor", rank)) {
        return kw_placeholder();
    }
    bool fits = a->sizes[rank - 1] == b->sizes[rank - 2] && (rank == MATRICES || a->sizes[0] == b->sizes[0]);
    (void)KW_CHECK(s, fits, "%s and %s cannot be multiplied: their sizes do not match", kw_tensor_text(s, a),
                   kw_tensor_text(s, b));
    aten_expect_dtype(s, b, "the second factor", a->dtype);
    (void)KW_CHECK(s, a->dtype != KW_BOOL || a->numel == 0 || b->numel == 0, "bool matrices cannot be multiplied");
    int64_t sizes[] = {a->sizes[0], a->sizes[rank - 2], b->sizes[rank - 1]};
    return aten_empty(s, a, a->dtype, (kw_ints){sizes + BATCHES - rank, rank}, KW_CONTIGUOUS_FORMAT);
}

static kw_tensor *as_batch(kw_scope *s, kw_tensor *t) {
    if (t->dim != MATRICES) return t;
    const int64_t strides[] = {t->numel, t->strides[0], t->strides[1]};
    return kw_tensor_view(s, t, t->dtype, KW_INTS(1, t->sizes[0], t->sizes[1]), strides, t->offset);
}

static void multiply_into(kw_scope *s, kw_tensor *out, kw_tensor *a, kw_tensor *b, bool accumulate) {
    if (out->numel > 0) kw_prim_matmul(s, as_batch(s, out), as_batch(s, a), as_batch(s, b), accumulate);
}

static void product(kw_call *c) {
    kw_tensor *a = kw_arg_tensor(c, 0);
    kw_tensor *b = kw_arg_tensor(c, 1);
    kw_tensor *out = allocate_product(c, a, b);
    kw_return(c, out);
    if (!c->shape_only) multiply_into(kw_call_scope(c), out, a, b, false);
}

/* alpha or beta as a product of this dtype takes it: integers truncate it. */
static kw_value coefficient(kw_scope *s, kw_value number, kw_dtype dtype) {
    if (number.tag == KW_TAG_COMPLEX && number.floats[1] != 0) {
        (void)KW_CHECK(s, kw_dtype_kind(dtype) == KW_KIND_COMPLEX, "the coefficient %s cannot scale %s matrices",
                       kw_value_text(s, number), kw_dtype_name(dtype));
        return number;
    }
    if (kw_is_inexact(dtype)) return kw_float(kw_as_float(number));
    int64_t truncated;
    kw_store_element(KW_INT64, &truncated, number);
    return kw_int(truncated);
}

static bool equals(kw_value number, double x) {
    return number.tag != KW_TAG_COMPLEX && kw_as_float(number) == x;
}

/* beta * addend + alpha * a b. A term whose coefficient is 0 is not read, so its NaNs do not spread. */
static void add_product(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *addend = kw_arg_tensor(c, 0);
    kw_tensor *a = kw_arg_tensor(c, 1);
    kw_tensor *b = kw_arg_tensor(c, 2);
    kw_tensor *out = allocate_product(c, a, b);
    aten_expect_dtype(s, addend, "the addend", out->dtype);
    aten_expect_expandable(s, addend, "the addend", kw_sizes(out));
    kw_value beta = coefficient(s, c->args[3], out->dtype);
    kw_value alpha = coefficient(s, c->args[4], out->dtype);
    kw_return(c, out);
    if (c->shape_only || out->numel == 0) return;

    if (equals(alpha, 1) && (equals(beta, 0) || equals(beta, 1))) {
        if (equals(beta, 1)) kw_copy_(s, out, addend);
        multiply_into(s, out, a, b, equals(beta, 1));
        return;
    }
    kw_tensor *sum = aten_widen(s, kw_zero_(s, out));
    if (!equals(alpha, 0)) {
        kw_tensor *wide_a = aten_widen(s, a);
        multiply_into(s, sum, wide_a, aten_widen(s, b), false);
        kw_mul__scalar(s, sum, alpha);
    }
    if (!equals(beta, 0)) kw_add__ex(s, sum, addend, beta);
    if (sum != out) kw_copy_(s, out, sum);
}

static void mv(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *matrix = kw_arg_tensor(c, 0);
    kw_tensor *vector = kw_arg_tensor(c, 1);
    if (!check_rank(s, matrix, "the matrix", 2) || !check_rank(s, vector, "the vector", 1)) return;
    kw_tensor *column = kw_mm(s, matrix, kw_unsqueeze(s, vector, 1));
    kw_return(c, kw_squeeze_dim(s, column, 1));
}

static void addmv(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *addend = kw_arg_tensor(c, 0), *matrix = kw_arg_tensor(c, 1), *vector = kw_arg_tensor(c, 2);
    if (!check_rank(s, matrix, "the matrix", 2) || !check_rank(s, vector, "the vector", 1)) return;
    aten_expect_expandable(s, addend, "the addend", KW_INTS(matrix->sizes[0]));
    kw_tensor *row = kw_unsqueeze(s, vector, 0);
    kw_tensor *sum = kw_addmm_ex(s, addend, row, kw_t(s, matrix), c->args[3], c->args[4]);
    kw_return(c, kw_squeeze_dim(s, sum, 0));
}

static bool check_vectors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    return check_rank(s, kw_arg_tensor(c, 0), "the first vector", 1) &&
           check_rank(s, kw_arg_tensor(c, 1), "the second vector", 1);
}

static void dot(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_vectors(c) ||
        !aten_expect_sizes(s, kw_arg_tensor(c, 1), "the second vector", kw_sizes(kw_arg_tensor(c, 0))))
        return;
    kw_tensor *row = kw_unsqueeze(s, kw_arg_tensor(c, 0), 0);
    kw_tensor *column = kw_unsqueeze(s, kw_arg_tensor(c, 1), 1);
    kw_return(c, kw_squeeze(s, kw_mm(s, row, column)));
}

static void outer(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!check_vectors(c)) return;
    kw_tensor *a = kw_arg_tensor(c, 0);
    kw_tensor *column = kw_reshape(s, a, KW_INTS(a->numel, 1));
    kw_return(c, kw_mul(s, column, kw_arg_tensor(c, 1)));
}

ATEN_RULES(LOWERED("mm", product, &MATRICES), LOWERED("bmm", product, &BATCHES),
           LOWERED("addmm", add_product, &MATRICES), LOWERED("baddbmm", add_product, &BATCHES), DECOMPOSED("mv", mv),
           DECOMPOSED("addmv", addmv), DECOMPOSED("dot", dot), DECOMPOSED("outer", outer));
