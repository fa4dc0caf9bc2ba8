/* Systems of equations and inverses, from the factorizations. */
#include "matrices.h"

/* The rows of `b` in the order of the pivots, or with `undoes` back from it. */
static kw_tensor *permuted(kw_scope *s, kw_tensor *b, kw_tensor *pivots, bool undoes) {
    kw_tensor *order = kw_unsqueeze(s, kw_linalg_pivot_order(s, pivots, kw_size(s, b, -2)), -1);
    kw_tensors both = kw_broadcast_tensors(s, KW_TENSORS(b, order));
    if (!kw_ok(s)) return b;
    return undoes ? kw_scatter(s, both.at[0], -2, both.at[1], both.at[0]) : kw_gather(s, both.at[0], -2, both.at[1]);
}

/* X A = B is A^H X^H = B^H. */
static kw_tensor *solved_by_lu(kw_scope *s, kw_tensor *lu, kw_tensor *pivots, kw_tensor *b, bool is_left,
                               bool is_adjoint) {
    if (!is_left)
        return kw_resolve_conj(s, adjoint_of(s, solved_by_lu(s, lu, pivots, adjoint_of(s, b), true, !is_adjoint)));
    (void)KW_CHECK(s, kw_size(s, b, -2) == kw_size(s, lu, -1), "%s and %s make no system of equations",
                   kw_tensor_text(s, lu), kw_tensor_text(s, b));
    if (!is_adjoint)
        return solved_left(s, lu, true,
                           kw_linalg_solve_triangular_ex(s, lu, permuted(s, b, pivots, false), false, true, true));
    kw_tensor *halfway = solved_left(s, adjoint_of(s, lu), false, b);
    return permuted(s, kw_linalg_solve_triangular_ex(s, adjoint_of(s, lu), halfway, true, true, true), pivots, true);
}

GIVES(lu_solve, aten_column_major(s, solved_by_lu(s, x, ARG(1), ARG(2), kw_arg_bool(c, 3), kw_arg_bool(c, 4))))
GIVES(old_lu_solve, kw_linalg_lu_solve(s, ARG(1), ARG(2), x))

/* Whether `b` is a vector, or one for each matrix. */
static bool has_vectors(const kw_tensor *a, const kw_tensor *b) {
    return b->dim == 1 || kw_same_ints(aten_sizes_but_last(a, 1), kw_sizes(b));
}

/* The solution, the factors, the pivots and `info`. */
static kw_tuple solution_of(kw_call *c, kw_tensor *b, bool is_left) {
    kw_scope *s = kw_call_scope(c);
    aten_expect_systems(s, ARG(0));
    kw_tuple lu = kw_linalg_lu_factor_ex_ex(s, ARG(0), true, aten_arg(c, "check_errors").i);
    return TUPLE(aten_column_major(s, solved_by_lu(s, lu.at[0], lu.at[1], b, is_left, false)), lu.at[0], lu.at[1],
                 lu.at[2]);
}

static void solve_with_factors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool is_vector = has_vectors(ARG(0), ARG(1));
    kw_tuple found = solution_of(c, is_vector ? kw_unsqueeze(s, ARG(1), -1) : ARG(1), kw_arg_bool(c, 2));
    if (is_vector) found.at[0] = kw_squeeze_dim(s, found.at[0], -1);
    aten_return_all(c, found);
}

/* One that does not give `info` fails on its own. */
static void solve(kw_call *c) {
    bool checks = c->n_results == 1 || kw_arg_bool(c, 3);
    kw_tuple found = kw__linalg_solve_ex_ex(kw_call_scope(c), ARG(0), ARG(1), kw_arg_bool(c, 2), checks);
    aten_return_all(c, TUPLE(found.at[0], found.at[3]));
}

static kw_tensor *identity_for(kw_scope *s, const kw_tensor *a) {
    return identity_like(s, a, kw_size(s, a, -1), kw_size(s, a, -1));
}

static void invert(kw_call *c) {
    kw_tuple found = solution_of(c, identity_for(kw_call_scope(c), ARG(0)), true);
    aten_return_all(c, TUPLE(found.at[0], found.at[3]));
}

GIVES(inverse, kw_linalg_inv_ex_ex(s, x, true).at[0])

/* (B, A, upper, transpose, unitriangular) */
static void old_triangular_solve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(1);
    bool transposes = kw_arg_bool(c, 3);
    kw_tensor *x = kw_linalg_solve_triangular_ex(s, transposes ? kw_transpose(s, a, -2, -1) : a, ARG(0),
                                                 kw_arg_bool(c, 2) != transposes, true, kw_arg_bool(c, 4));
    aten_extents sizes;
    a = kw_clone(s, kw_expand(s, a, aten_join(&sizes, aten_sizes_but_last(x, 2), aten_last_sizes(a, 2))));
    aten_return_all(c, TUPLE(x, aten_column_major(s, a)));
}

static kw_tensor *solved_by_cholesky(kw_scope *s, kw_tensor *factor, bool is_upper, kw_tensor *b) {
    kw_tensor *lower = is_upper ? adjoint_of(s, factor) : factor;
    return solved_left(s, adjoint_of(s, lower), true, solved_left(s, lower, false, b));
}

GIVES(cholesky_solve, solved_by_cholesky(s, ARG(1), kw_arg_bool(c, 2), x))
GIVES(cholesky_inverse, solved_by_cholesky(s, x, kw_arg_bool(c, 1), identity_for(s, x)))

/* A tolerance is a number or a tensor, for each matrix. */
static kw_tensor *tolerance(kw_scope *s, kw_value given, double otherwise) {
    if (given.tag == KW_TAG_TENSOR) return kw_unsqueeze(s, given.tensor, -1);
    return kw_scalar(s, given.tag ? given.f : otherwise);
}

/* Which singular values, or eigenvalues, are more than rounding errors. */
static kw_tensor *are_significant(kw_scope *s, const kw_tensor *a, kw_tensor *values, kw_value absolute,
                                  kw_value relative) {
    kw_tensor *sizes = kw_abs(s, values);
    if (sizes->numel == 0) return is_above(s, sizes, 0);
    kw_tensor *least = tolerance(s, absolute, 0),
              *share = tolerance(s, relative, aten_epsilon(a->dtype) * (double)aten_longer_side(s, a));
    if (absolute.tag && !relative.tag)
        share = except_where(s, is_above(s, least, 0), kw_mul(s, kw_ones_like(s, sizes), share));
    return kw_gt(s, sizes, kw_maximum(s, kw_mul(s, kw_amax_ex(s, sizes, KW_INTS(-1), true), share), least));
}

static kw_tensor *significant_in_call(kw_call *c, kw_tensor *values) {
    kw_value tol = aten_arg(c, "tol"), rcond = aten_arg(c, "rcond");
    return are_significant(kw_call_scope(c), ARG(0), values, tol.tag ? tol : aten_arg(c, "atol"),
                           tol.tag     ? kw_float(0)
                           : rcond.tag ? rcond
                                       : aten_arg(c, "rtol"));
}

static void pseudoinverse(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool is_hermitian = aten_arg(c, "hermitian").i;
    kw_tuple parts = is_hermitian ? kw_linalg_eigh(s, ARG(0)) : kw_linalg_svd_ex(s, ARG(0), false, NULL);
    if (is_hermitian) parts = TUPLE(parts.at[1], parts.at[0], adjoint_of(s, parts.at[1]));
    kw_tensor *inverses = quotient_or_zero(s, significant_in_call(c, parts.at[1]), parts.at[1]);
    kw_return(c, kw_matmul(s, kw_mul(s, adjoint_of(s, parts.at[2]), kw_unsqueeze(s, inverses, -2)),
                           adjoint_of(s, parts.at[0])));
}

/* The other overloads come to the one that has a derivative of its own. */
static void pseudoinverse_by_tolerances(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value given[] = {aten_arg(c, "atol"), aten_arg(c, "rcond").tag ? aten_arg(c, "rcond") : aten_arg(c, "rtol")};
    kw_tensor *tolerances[2];
    for (int i = 0; i < 2; i++)
        tolerances[i] = kw_is_number(given[i])
                            ? aten_constant(s, ARG(0), kw_real_dtype(ARG(0)->dtype), KW_NO_INTS, given[i])
                            : given[i].tensor;
    kw_return(c,
              kw_linalg_pinv_atol_rtol_tensor_ex(s, ARG(0), tolerances[0], tolerances[1], aten_arg(c, "hermitian").i));
}

GIVES(matrix_rank,
      sum_over(s,
               significant_in_call(c, aten_arg(c, "hermitian").i ? kw_linalg_eigvalsh(s, x) : kw_linalg_svdvals(s, x)),
               -1))

/* For a matrix of full rank. */
static kw_tensor *solved_by_qr(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    bool is_tall = kw_size(s, a, -2) >= kw_size(s, a, -1);
    kw_tuple qr = kw_linalg_qr(s, is_tall ? a : adjoint_of(s, a));
    if (is_tall) return solved_left(s, qr.at[1], true, kw_matmul(s, adjoint_of(s, qr.at[0]), b));
    return kw_matmul(s, qr.at[0], solved_left(s, adjoint_of(s, qr.at[1]), false, b));
}

/* (A, B, rcond, driver). Every driver gives the solution of least norm. They differ in which other results are empty.
 */
static void least_squares(kw_call *c) {
    enum { GELS, GELSY };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(0), *b = ARG(1);
    int driver = aten_choice(s, "driver", kw_arg_string(c, 3) ?: "gelsy", KW_NAMES("gels", "gelsy", "gelsd", "gelss"));
    if (!aten_expect_matrices(s, a)) return;
    bool is_vector = has_vectors(a, b);
    if (is_vector) b = kw_unsqueeze(s, b, -1);
    kw_value rcond = kw_arg_float(c, 2) < 0 ? kw_float(aten_epsilon(a->dtype)) : c->args[2];
    kw_tensor *x = driver == GELS ? solved_by_qr(s, a, b)
                                  : kw_matmul(s, kw_linalg_pinv_atol_rtol_float_ex(s, a, kw_none(), rcond, false), b);
    aten_extents sizes;
    kw_tensor *each =
        kw_expand(s, kw_detach(s, a), aten_join(&sizes, aten_sizes_but_last(x, 2), aten_last_sizes(a, 2)));
    kw_tensor *values = driver == GELS ? kw_new_empty(s, kw_real(s, each), KW_INTS(0)) : kw_linalg_svdvals(s, each);
    kw_tensor *rank = sum_over(s, are_significant(s, a, values, kw_none(), rcond), -1);
    bool has_residuals =
        driver != GELSY && kw_size(s, a, -2) > kw_size(s, a, -1) &&
        (driver == GELS || kw_is_nonzero(s, kw_all(s, kw_eq_scalar(s, rank, kw_int(kw_size(s, a, -1))))));
    kw_return(c, is_vector ? kw_squeeze_dim(s, x, -1) : x);
    kw_return(c, has_residuals ? sum_over(s, squared(s, kw_abs(s, kw_sub(s, kw_matmul(s, a, x), b))), -2)
                               : kw_new_empty(s, values, KW_INTS(0)));
    kw_return(c, driver == GELS ? kw_new_empty(s, rank, KW_INTS(0)) : rank);
    kw_return(c, driver > GELSY ? values : kw_new_empty(s, values, KW_INTS(0)));
}

static void tensor_inverse(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    int64_t n = kw_arg_int(c, 1);
    if (!KW_CHECK(s, n > 0 && n <= x->dim, "ind must be from 1 to %d, not %" PRId64, x->dim, n)) return;
    kw_ints first = {x->sizes, n}, rest = aten_last_sizes(x, x->dim - n);
    aten_extents sizes;
    kw_tensor *inverse = kw_linalg_inv(s, kw_reshape(s, x, KW_INTS(aten_volume(first), aten_volume(rest))));
    kw_return(c, kw_reshape(s, inverse, aten_join(&sizes, rest, first)));
}

static void tensor_solve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_extents last = {0};
    aten_extend_range(&last, -kw_arg_ints(c, 2).n, 0);
    kw_tensor *a = kw_movedim_intlist(s, ARG(0), kw_arg_ints(c, 2), aten_ints(&last)), *b = ARG(1);
    if (!aten_expect_rank(s, a, "A", b->dim, KW_MAX_DIMS)) return;
    kw_ints sizes = aten_last_sizes(a, a->dim - b->dim);
    kw_return(
        c, kw_reshape(s, kw_linalg_solve(s, kw_reshape(s, a, KW_INTS(b->numel, aten_volume(sizes))), aten_flat(s, b)),
                      sizes));
}

ATEN_RULES(DECOMPOSED("linalg_lu_solve", lu_solve), DECOMPOSED("lu_solve", old_lu_solve),
           DECOMPOSED("linalg_solve", solve), DECOMPOSED("linalg_solve_ex", solve),
           DECOMPOSED("_linalg_solve_ex", solve_with_factors), DECOMPOSED("linalg_inv", inverse),
           DECOMPOSED("linalg_inv_ex", invert), DECOMPOSED("triangular_solve", old_triangular_solve),
           DECOMPOSED("cholesky_solve", cholesky_solve), DECOMPOSED("cholesky_inverse", cholesky_inverse),
           DECOMPOSED("linalg_pinv.atol_rtol_tensor", pseudoinverse),
           DECOMPOSED("linalg_pinv.atol_rtol_float", pseudoinverse_by_tolerances),
           DECOMPOSED("linalg_pinv", pseudoinverse_by_tolerances),
           DECOMPOSED("linalg_pinv.rcond_tensor", pseudoinverse_by_tolerances),
           DECOMPOSED("pinverse", pseudoinverse_by_tolerances), DECOMPOSED("linalg_matrix_rank", matrix_rank),
           DECOMPOSED("linalg_matrix_rank.tol_tensor", matrix_rank),
           DECOMPOSED("linalg_matrix_rank.atol_rtol_float", matrix_rank),
           DECOMPOSED("linalg_matrix_rank.atol_rtol_tensor", matrix_rank), DECOMPOSED("linalg_lstsq", least_squares),
           DECOMPOSED("linalg_tensorinv", tensor_inverse), DECOMPOSED("linalg_tensorsolve", tensor_solve));
