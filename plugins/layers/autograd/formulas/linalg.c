/* Factorizations and triangular systems, on which the rest of torch.linalg stands. */
#include "formula.h"

#define H(t) adjoint_of(s, t)
#define TIMES(a, b) kw_matmul(s, a, b)

static kw_tensor *gradient_of(kw_scope *s, const kw_backward_call *b, int i) {
    return b->results[i].grad ?: kw_zeros_like(s, b->results[i].value);
}

/* The Hermitian matrix that has the lower triangle of `x`. */
static kw_tensor *mirrored(kw_scope *s, kw_tensor *x) {
    kw_tensor *below = kw_tril_ex(s, x, -1);
    return kw_add(s, kw_add(s, below, H(below)), kw_diag_embed(s, kw_real(s, diagonal_of(s, x))));
}

static void cholesky_formula(kw_scope *s, const kw_backward_call *b) {
    bool is_upper = b->args[1].i;
    kw_tensor *l = is_upper ? H(b->results[0].value) : b->results[0].value, *g = is_upper ? H(b->grad) : b->grad;
    GRADIENT(0, solved_right(s, solved_left(s, H(l), true, scaled(s, mirrored(s, TIMES(H(l), g)), 0.5)), l, false));
}

/* (A, B, upper, left, unitriangular) */
static void triangular_formula(kw_scope *s, const kw_backward_call *b) {
    bool is_upper = b->args[2].i, is_left = b->args[3].i, is_unit = b->args[4].i;
    kw_tensor *of_b = kw_linalg_solve_triangular_ex(s, H(arg_tensor(b, 0)), b->grad, !is_upper, is_left, is_unit),
              *x = b->results[0].value;
    GRADIENT(1, of_b);
    GRADIENT(0, (is_upper ? kw_triu_ex : kw_tril_ex)(s, kw_neg(s, is_left ? TIMES(of_b, H(x)) : TIMES(H(x), of_b)),
                                                     is_upper ? is_unit : -is_unit));
}

/* A matrix as its leading square, and what lies to the right of that, and below. One of those is empty. */
typedef struct blocks {
    kw_tensor *square, *right, *below;
} blocks;

static blocks blocks_of(kw_scope *s, kw_tensor *x) {
    int64_t m = kw_size(s, x, -2), n = kw_size(s, x, -1), k = m < n ? m : n;
    kw_tensor *top = kw_narrow(s, x, -2, 0, k);
    return (blocks){kw_narrow(s, top, -1, 0, k), kw_narrow(s, top, -1, k, n - k),
                    kw_narrow(s, kw_narrow(s, x, -2, k, m - k), -1, 0, k)};
}

static void lu_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tuple factors = kw_lu_unpack(s, b->results[0].value, b->results[1].value);
    blocks l = blocks_of(s, factors.at[1]), u = blocks_of(s, factors.at[2]), g = blocks_of(s, b->grad);
    kw_tensor *lower = kw_sub(s, TIMES(H(l.square), g.square), TIMES(g.right, H(u.right)));
    kw_tensor *upper = kw_sub(s, TIMES(g.square, H(u.square)), TIMES(H(l.below), g.below));
    kw_tensor *core = kw_add(s, kw_tril_ex(s, lower, -1), kw_triu(s, upper));
    kw_tensor *top = kw_cat_ex(s, KW_TENSORS(solved_right(s, core, H(u.square), false), g.right), -1);
    top = solved_left(s, H(l.square), true, top);
    if (kw_size(s, g.below, -2) > 0)
        top = kw_cat_ex(s, KW_TENSORS(top, solved_right(s, g.below, H(u.square), false)), -2);
    GRADIENT(0, TIMES(factors.at[0], top));
}

static void qr_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *q = b->results[0].value;
    if (!KW_CHECK(s, q->dim >= 2 && kw_size(s, q, -1) <= kw_size(s, b->results[1].value, -1),
                  "only the reduced mode has a derivative"))
        return;
    blocks r = blocks_of(s, b->results[1].value), g = blocks_of(s, gradient_of(s, b, 1));
    kw_tensor *of_q = kw_add(s, gradient_of(s, b, 0), TIMES(TIMES(q, r.right), H(g.right)));
    kw_tensor *turn = mirrored(s, kw_sub(s, TIMES(r.square, H(g.square)), TIMES(H(of_q), q)));
    GRADIENT(0,
             kw_cat_ex(
                 s, KW_TENSORS(solved_right(s, kw_add(s, of_q, TIMES(q, turn)), H(r.square), false), TIMES(q, g.right)),
                 -1));
}

/* x[i][j] / (values[j] - values[i]), and 0 on the diagonal. */
static kw_tensor *over_gaps(kw_scope *s, kw_tensor *x, kw_tensor *values) {
    kw_tensor *identity = identity_like(s, values, kw_size(s, values, -1), kw_size(s, values, -1));
    kw_tensor *gaps = kw_add(s, kw_sub(s, kw_unsqueeze(s, values, -2), kw_unsqueeze(s, values, -1)), identity);
    return only_where(s, is_zero(s, identity), kw_div(s, x, gaps));
}

static kw_tensor *skew(kw_scope *s, kw_tensor *x) {
    return kw_sub(s, x, H(x));
}

static void eigh_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *v = b->args[2].i ? b->results[1].value : kw_linalg_eigh_ex(s, arg_tensor(b, 0), b->args[1].string).at[1];
    kw_tensor *inner = kw_to(s, kw_diag_embed(s, gradient_of(s, b, 0)), v->dtype),
              *of_v = b->args[2].i ? b->results[1].grad : NULL;
    if (of_v) inner = kw_add(s, inner, over_gaps(s, scaled(s, skew(s, TIMES(H(v), of_v)), 0.5), b->results[0].value));
    GRADIENT(0, TIMES(TIMES(v, inner), H(v)));
}

static void eig_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *v = b->n_results == 2 ? b->results[1].value : kw_linalg_eig(s, arg_tensor(b, 0)).at[1];
    kw_tensor *inner = kw_diag_embed(s, gradient_of(s, b, 0));
    if (b->n_results == 2 && b->results[1].grad) {
        kw_tensor *along = TIMES(H(v), b->results[1].grad),
                  *stretch = kw_unsqueeze(s, kw_real(s, diagonal_of(s, along)), -2);
        inner =
            kw_add(s, inner,
                   over_gaps(s, kw_sub(s, along, TIMES(H(v), kw_mul(s, v, stretch))), kw_conj(s, b->results[0].value)));
    }
    GRADIENT(0, kw_linalg_solve(s, H(v), TIMES(inner, H(v))));
}

/* The part of g / values that lies outside the columns of `u`. */
static kw_tensor *outside_of(kw_scope *s, kw_tensor *u, kw_tensor *g, kw_tensor *values) {
    g = kw_div(s, g, kw_unsqueeze(s, values, -2));
    return kw_sub(s, g, TIMES(u, TIMES(H(u), g)));
}

/* The vectors that only full_matrices adds are not unique, and their gradients are ignored. */
static void svd_formula(kw_scope *s, const kw_backward_call *b) {
    bool has_vectors = b->args[2].i;
    kw_tuple parts = has_vectors ? (kw_tuple){{b->results[0].value, NULL, b->results[2].value}}
                                 : kw_linalg_svd_ex(s, arg_tensor(b, 0), false, NULL);
    kw_tensor *values = b->results[1].value;
    int64_t k = kw_size(s, values, -1);
    kw_tensor *u = kw_narrow(s, parts.at[0], -1, 0, k), *v = H(kw_narrow(s, parts.at[2], -2, 0, k));
    kw_tensor *inner = kw_to(s, kw_diag_embed(s, gradient_of(s, b, 1)), u->dtype);
    if (!has_vectors || (!b->results[0].grad && !b->results[2].grad)) {
        GRADIENT(0, TIMES(TIMES(u, inner), H(v)));
        return;
    }
    kw_tensor *of_u = kw_narrow(s, gradient_of(s, b, 0), -1, 0, k),
              *of_v = H(kw_narrow(s, gradient_of(s, b, 2), -2, 0, k));
    kw_tensor *turn_u = skew(s, TIMES(H(u), of_u)), *turn_v = skew(s, TIMES(H(v), of_v));
    kw_tensor *turns =
        kw_add(s, kw_mul(s, turn_u, kw_unsqueeze(s, values, -2)), kw_mul(s, turn_v, kw_unsqueeze(s, values, -1)));
    inner = kw_add(s, inner, over_gaps(s, turns, squared(s, values)));
    if (is_complex(u->dtype))
        inner = kw_add(s, inner, kw_diag_embed(s, kw_div(s, diagonal_of(s, turn_u), scaled(s, values, 2))));
    kw_tensor *left = TIMES(u, inner);
    if (kw_size(s, u, -2) > k) left = kw_add(s, left, outside_of(s, u, of_u, values));
    kw_tensor *whole = TIMES(left, H(v));
    GRADIENT(0, kw_size(s, v, -2) > k ? kw_add(s, whole, TIMES(u, H(outside_of(s, v, of_v, values)))) : whole);
}

/* It holds wherever the rank stays the same, which the derivative of the singular vectors does not. */
static void pinv_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *a = arg_tensor(b, 0), *p = b->results[0].value, *g = b->grad;
    /* No product is larger than A. */
    bool is_wide = kw_size(s, a, -2) < kw_size(s, a, -1);
    if (is_wide) a = H(a), p = H(p), g = H(g);
    kw_tensor *left = TIMES(H(g), TIMES(p, H(p))), *turn = TIMES(p, H(g));
    left = kw_sub(s, left, TIMES(a, TIMES(p, left)));
    turn = kw_sub(s, kw_sub(s, turn, TIMES(turn, TIMES(p, a))), H(turn));
    kw_tensor *sum = kw_add(s, left, TIMES(H(p), turn));
    GRADIENT(0, is_wide ? H(sum) : sum);
}

static void inverse_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *y = b->results[0].value;
    GRADIENT(0, kw_neg(s, TIMES(TIMES(H(y), b->grad), H(y))));
}

/* (A, B, left), which gives its factors too. They have no history, so a higher order starts again from A. */
static void solve_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *x = b->results[0].value, *g = b->grad;
    kw_ints systems = {self_sizes(b).at, self_sizes(b).n - 1};
    bool is_left = b->args[2].i, is_vector = b->inputs[1]->sizes.n == 1 || kw_same_ints(systems, b->inputs[1]->sizes);
    if (is_vector) x = kw_unsqueeze(s, x, -1), g = kw_unsqueeze(s, g, -1);
    kw_tuple lu = kw_grad_enabled(s) ? kw_linalg_lu_factor_ex(s, arg_tensor(b, 0))
                                     : (kw_tuple){{b->results[1].value, b->results[2].value}};
    kw_tensor *of_b = kw_linalg_lu_solve_ex(s, lu.at[0], lu.at[1], g, is_left, true);
    GRADIENT(0, is_left ? TIMES(kw_neg(s, of_b), H(x)) : TIMES(H(x), kw_neg(s, of_b)));
    GRADIENT(1, is_vector ? kw_squeeze_dim(s, of_b, -1) : of_b);
}

/* The logarithm of the determinant has the slope A^-H. Its imaginary part turns the sign. */
static void slogdet_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *g = gradient_of(s, b, 1), *sign = b->results[0].value;
    if (is_complex(sign->dtype)) g = kw_complex(s, g, kw_imag(s, times(s, gradient_of(s, b, 0), sign)));
    GRADIENT(0, kw_mul(s, kw_unsqueeze(s, kw_unsqueeze(s, g, -1), -1), H(kw_linalg_inv_ex(s, arg_tensor(b, 0)).at[0])));
}

/* From the gradient of L L^H to that of its factor. As in PyTorch, the other triangle is not cleared. */
static kw_tensor *factor_gradient(kw_scope *s, kw_tensor *g, kw_tensor *factor, bool is_upper) {
    g = kw_neg(s, kw_add(s, g, H(g)));
    return is_upper ? TIMES(factor, g) : TIMES(g, factor);
}

static void cholesky_solve_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *of_b = kw_cholesky_solve_ex(s, b->grad, arg_tensor(b, 1), b->args[2].i);
    GRADIENT(0, of_b);
    GRADIENT(1, factor_gradient(s, TIMES(of_b, H(b->results[0].value)), arg_tensor(b, 1), b->args[2].i));
}

OF_SELF(cholesky_inverse_formula, factor_gradient(s, TIMES(TIMES(y, g), y), x, b->args[1].i))

static void cross_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, kw_linalg_cross_ex(s, conjugate(s, arg_tensor(b, 1)), b->grad, b->args[2].i));
    GRADIENT(1, kw_linalg_cross_ex(s, b->grad, conjugate(s, arg_tensor(b, 0)), b->args[2].i));
}

/* (self, vec1, vec2, beta, alpha) */
static void addr_formula(kw_scope *s, const kw_backward_call *b) {
    GRADIENT(0, times_number(s, b->grad, b->args[3]));
    for (int i = 1; i <= 2; i++) {
        if (!b->inputs[i]->needs_grad) continue;
        kw_tensor *other = conjugate(s, kw_to(s, arg_tensor(b, 3 - i), b->grad->dtype));
        GRADIENT(i, times_number(s, kw_mv(s, i == 1 ? b->grad : kw_t(s, b->grad), other), b->args[4]));
    }
}

/* exp [[A^H, g], [0, A^H]] has the gradient in its top right block. */
static void matrix_exp_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *a = H(arg_tensor(b, 0));
    int64_t n = kw_size(s, a, -1);
    kw_tensor *block =
        kw_cat_ex(s, KW_TENSORS(kw_cat_ex(s, KW_TENSORS(a, b->grad), -1), kw_constant_pad_nd(s, a, KW_INTS(n, 0))), -2);
    GRADIENT(0, blocks_of(s, kw_narrow(s, kw_linalg_matrix_exp(s, block), -2, 0, n)).right);
}

/* det(A) times the inverse's adjoint. A pivot of 0 is made tiny, which leaves that product as it is. */
static void determinant_formula(kw_scope *s, const kw_backward_call *b) {
    kw_tensor *a = arg_tensor(b, 0);
    int64_t n = kw_size(s, a, -1);
    kw_tuple packed = kw_linalg_lu_factor_ex(s, a);
    kw_tensor *pivots = diagonal_of(s, packed.at[0]), *size = kw_abs(s, kw_detach(s, pivots));
    kw_tensor *tiny = scaled(s,
                             kw_add(s, kw_sum_dim_intlist_ex(s, size, KW_INTS(-1), true, KW_NO_DTYPE),
                                    kw_all_dim_ex(s, is_zero(s, size), -1, true)),
                             kw_real_dtype(a->dtype) == KW_FLOAT64 ? 0x1p-60 : 0x1p-30);
    kw_tensor *lu = kw_add(s, packed.at[0], kw_diag_embed(s, only_where(s, is_zero(s, size), tiny)));
    kw_tensor *unmoved = kw_cumsum(s, kw_ones_like(s, packed.at[1]), -1);
    pivots = diagonal_of(s, lu);
    kw_tensor *determinant =
        kw_prod_dim_int(s, kw_where(s, kw_eq(s, packed.at[1], unmoved), pivots, kw_neg(s, pivots)), -1);
    kw_tensor *factor = kw_unsqueeze(s, kw_unsqueeze(s, times(s, b->grad, determinant), -1), -1);
    GRADIENT(0, kw_linalg_lu_solve_ex(s, lu, packed.at[1], kw_mul(s, factor, identity_like(s, a, n, n)), true, true));
}

const formula_row linalg_formulas[] = {
    ROW("linalg_cholesky_ex", cholesky_formula, "result", .first_result_only = true),
    ROW("linalg_solve_triangular", triangular_formula, "self result"),
    ROW("linalg_lu_factor_ex", lu_formula, "result result1", .first_result_only = true),
    ROW("_linalg_det", determinant_formula, "A", .first_result_only = true),
    ROW("_linalg_slogdet", slogdet_formula, "A result"),
    ROW("linalg_inv_ex", inverse_formula, "result", .first_result_only = true),
    ROW("_linalg_solve_ex", solve_formula, "A result result1 result2", .first_result_only = true),
    ROW("cholesky_solve", cholesky_solve_formula, "input2 input2:result"),
    ROW("cholesky_inverse", cholesky_inverse_formula, "self result"),
    ROW("linalg_cross", cross_formula, "self:other other:self"),
    ROW("addr", addr_formula, "vec1:vec2 vec2:vec1"),
    ROW("linalg_qr", qr_formula, "result result1"),
    ROW("_linalg_eigh", eigh_formula, "!compute_v:A result result1"),
    ROW("linalg_eig", eig_formula, "result result1"),
    ROW("_linalg_eigvals", eig_formula, "self result"),
    ROW("_linalg_svd", svd_formula, "!compute_uv:A result result1 result2"),
    ROW("linalg_pinv", pinv_formula, "self result"),
    ROW("linalg_matrix_exp", matrix_exp_formula, "self result"),
    {0},
};
