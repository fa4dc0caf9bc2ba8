/* Factorizations. The shapes of those that LAPACK computes, whose matrices are column-major, and what is read off them.
 */
#include "matrices.h"

/* Returns a new result with the batch sizes `batch`, and then `own`. */
static void return_new(kw_call *c, kw_ints batch, kw_ints own, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    aten_extents sizes, order = {0};
    aten_join(&sizes, batch, own);
    aten_extend_range(&order, 0, own.n == 2 ? batch.n : sizes.n);
    if (own.n == 2) aten_extend(&order, KW_INTS(batch.n + 1, batch.n));
    kw_call_device(c);
    kw_return(c, aten_empty_in_order(s, ARG(0), dtype, aten_ints(&sizes), aten_ints(&order)));
}

#define BATCH aten_sizes_but_last(ARG(0), 2)
#define MATRIX aten_last_sizes(ARG(0), 2)
#define DIAGONAL KW_INTS(aten_shorter_side(kw_call_scope(c), ARG(0)))

/* The factors in one matrix, then the pivots if it has three results, and then LAPACK's `info`. */
static void packed_factors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value pivots = aten_arg(c, "pivot");
    if (!(pivots.tag ? aten_expect_matrices : aten_expect_systems)(s, ARG(0))) return;
    if (pivots.tag && !pivots.i) return kw_fail(s, KW_UNSUPPORTED, "LU without pivoting is not supported");
    return_new(c, BATCH, MATRIX, ARG(0)->dtype);
    if (c->n_results == 3) return_new(c, BATCH, DIAGONAL, KW_INT32);
    return_new(c, BATCH, KW_NO_INTS, KW_INT32);
}

static void geqrf(kw_call *c) {
    if (!aten_expect_matrices(kw_call_scope(c), ARG(0))) return;
    return_new(c, BATCH, MATRIX, ARG(0)->dtype);
    return_new(c, BATCH, DIAGONAL, ARG(0)->dtype);
}

static void eigh(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    aten_choice(s, "UPLO", kw_arg_string(c, 1), KW_NAMES("L", "U", "l", "u"));
    if (!aten_expect_systems(s, ARG(0))) return;
    return_new(c, BATCH, DIAGONAL, kw_real_dtype(ARG(0)->dtype));
    return_new(c, kw_arg_bool(c, 2) ? BATCH : KW_NO_INTS, kw_arg_bool(c, 2) ? MATRIX : KW_INTS(0), ARG(0)->dtype);
}

/* The vectors too, if the schema has them. */
static void eig(kw_call *c) {
    if (!aten_expect_systems(kw_call_scope(c), ARG(0))) return;
    return_new(c, BATCH, DIAGONAL, kw_promote_types(ARG(0)->dtype, KW_COMPLEX64));
    if (c->n_results == 2) return_new(c, BATCH, MATRIX, kw_promote_types(ARG(0)->dtype, KW_COMPLEX64));
}

/* (A, full_matrices, compute_uv, driver) */
static void svd(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!aten_expect_matrices(s, ARG(0))) return;
    int64_t m = MATRIX.at[0], n = MATRIX.at[1], k = DIAGONAL.at[0];
    bool is_full = kw_arg_bool(c, 1), has_vectors = kw_arg_bool(c, 2);
    return_new(c, has_vectors ? BATCH : KW_NO_INTS, has_vectors ? KW_INTS(m, is_full ? m : k) : KW_INTS(0),
               ARG(0)->dtype);
    return_new(c, BATCH, DIAGONAL, kw_real_dtype(ARG(0)->dtype));
    return_new(c, has_vectors ? BATCH : KW_NO_INTS, has_vectors ? KW_INTS(is_full ? n : k, n) : KW_INTS(0),
               ARG(0)->dtype);
}

/* (A, perhaps its pivots, B): the solution of A X = B, or unless `left` of X A = B. */
static void solution(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(0), *b = aten_arg(c, "B").tensor, *pivots = aten_arg(c, "pivots").tensor;
    bool is_left = !aten_arg(c, "left").tag || aten_arg(c, "left").i;
    if (!aten_expect_systems(s, a) || !aten_expect_matrices(s, b) || !aten_expect_dtype(s, b, "B", a->dtype)) return;
    aten_expect_sizes(s, pivots, "the pivots", aten_sizes_but_last(a, 1));
    (void)KW_CHECK(s, kw_size(s, b, is_left ? -2 : -1) == kw_size(s, a, -1), "%s and %s make no system of equations",
                   kw_tensor_text(s, a), kw_tensor_text(s, b));
    int64_t room[KW_MAX_DIMS];
    return_new(c, kw_broadcast_sizes(s, BATCH, aten_sizes_but_last(b, 2), room), aten_last_sizes(b, 2), a->dtype);
}

/* The product of the reflections I - tau v v^H is I - V T V^H, where T = (I + diag(tau) striu(V^H V))^-1 diag(tau).
 * This gives that product, or its adjoint, times `b`. */
static kw_tensor *reflected(kw_scope *s, kw_tensor *packed, kw_tensor *tau, kw_tensor *b, bool is_adjoint) {
    int64_t k = kw_size(s, tau, -1);
    kw_tensor *v = kw_add(s, kw_tril_ex(s, kw_narrow(s, packed, -1, 0, k), -1),
                          identity_like(s, packed, kw_size(s, packed, -2), k));
    kw_tensor *factors = kw_unsqueeze(s, tau, -1), *system = kw_mul(s, factors, kw_matmul(s, adjoint_of(s, v), v));
    kw_tensor *along = kw_matmul(s, adjoint_of(s, v), b);
    along = is_adjoint
                ? times(s, kw_linalg_solve_triangular_ex(s, adjoint_of(s, system), along, false, true, true), factors)
                : kw_linalg_solve_triangular_ex(s, system, kw_mul(s, factors, along), true, true, true);
    return kw_sub(s, b, kw_matmul(s, v, along));
}

static void householder_product(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = ARG(0), *tau = ARG(1);
    if (!aten_expect_matrices(s, a) || !aten_expect_dtype(s, tau, "tau", a->dtype)) return;
    int64_t m = MATRIX.at[0], n = MATRIX.at[1], k = kw_size(s, tau, -1);
    aten_extents sizes;
    if (!KW_CHECK(s, m >= n && n >= k, "%s must be tall, with a column for each tau", kw_tensor_text(s, a)) ||
        !aten_expect_sizes(s, tau, "tau", aten_join(&sizes, BATCH, KW_INTS(k))))
        return;
    if (c->shape_only) return return_new(c, BATCH, MATRIX, a->dtype);
    kw_return(c, aten_column_major(s, reflected(s, a, tau, identity_like(s, a, m, n), false)));
}

/* The first `n` columns of Q. */
static kw_tensor *orthogonal_factor(kw_scope *s, kw_tensor *packed, kw_tensor *tau, int64_t n) {
    return kw_linalg_householder_product(s, kw_constant_pad_nd(s, packed, KW_INTS(0, n - kw_size(s, packed, -1))), tau);
}

static void qr(kw_call *c) {
    enum { REDUCED, COMPLETE, ONLY_R };
    kw_scope *s = kw_call_scope(c);
    int mode = aten_choice(s, "mode", kw_arg_string(c, 1), KW_NAMES("reduced", "complete", "r"));
    kw_tuple packed = kw_geqrf(s, ARG(0));
    int64_t k = mode == COMPLETE ? kw_size(s, ARG(0), -2) : aten_shorter_side(s, ARG(0));
    kw_return(c, mode == ONLY_R ? kw_new_empty(s, ARG(0), KW_INTS(0))
                                : orthogonal_factor(s, packed.at[0], packed.at[1], k));
    kw_return(c, aten_column_major(s, kw_triu(s, kw_narrow(s, packed.at[0], -2, 0, k))));
}

/* (reflections, tau, other, left, transpose) */
static void ormqr(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *other = ARG(2);
    bool is_left = kw_arg_bool(c, 3);
    if (!aten_expect_matrices(s, ARG(0)) || !aten_expect_matrices(s, other)) return;
    for (int i = 1; i <= 2; i++) aten_expect_dtype(s, ARG(i), "each tensor", ARG(0)->dtype);
    aten_extents sizes;
    int64_t k = kw_size(s, ARG(1), -1);
    aten_expect_sizes(s, ARG(1), "tau", aten_join(&sizes, BATCH, KW_INTS(k)));
    if (!KW_CHECK(s,
                  k <= DIAGONAL.at[0] && kw_size(s, other, is_left ? -2 : -1) == MATRIX.at[0] &&
                      kw_same_ints(BATCH, aten_sizes_but_last(other, 2)),
                  "the reflections in %s cannot be applied to %s", kw_tensor_text(s, ARG(0)), kw_tensor_text(s, other)))
        return;
    if (c->shape_only) return return_new(c, BATCH, aten_last_sizes(other, 2), other->dtype);
    kw_tensor *product =
        reflected(s, ARG(0), ARG(1), is_left ? other : adjoint_of(s, other), kw_arg_bool(c, 4) == is_left);
    kw_return(c, aten_column_major(s, is_left ? product : kw_resolve_conj(s, adjoint_of(s, product))));
}

/* Which of the m rows each row of L U is. Pivot i names, from 1, the row that was exchanged with row i. */
static void pivot_order(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (aten_expect_rank(s, ARG(0), "the pivots", 1, KW_MAX_DIMS) &&
        aten_expect_dtype(s, ARG(0), "the pivots", KW_INT32) &&
        KW_CHECK(s, kw_size(s, ARG(0), -1) <= kw_arg_int(c, 1), "there are more pivots than rows"))
        return_new(c, aten_sizes_but_last(ARG(0), 1), KW_INTS(kw_arg_int(c, 1)), KW_INT64);
}

/* (LU, pivots, unpack_data, unpack_pivots) */
static void lu_unpack(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *packed = ARG(0);
    if (!aten_expect_rank(s, packed, "LU", 2, KW_MAX_DIMS)) return;
    int64_t m = MATRIX.at[0], k = DIAGONAL.at[0];
    kw_tuple parts = {0};
    if (kw_arg_bool(c, 3)) {
        kw_tensor *order = kw_unsqueeze(s, kw_linalg_pivot_order(s, ARG(1), m), -2);
        parts.at[0] = aten_cast(s, kw_eq(s, kw_unsqueeze(s, aten_range(s, packed, 0, m), 1), order), packed->dtype);
    }
    if (kw_arg_bool(c, 2)) {
        parts.at[1] = kw_add(s, kw_tril_ex(s, kw_narrow(s, packed, -1, 0, k), -1), identity_like(s, packed, m, k));
        parts.at[2] = kw_triu(s, kw_narrow(s, packed, -2, 0, k));
    }
    for (int i = 0; i < 3; i++) kw_return(c, parts.at[i] ?: kw_new_empty(s, packed, KW_INTS(0)));
}

static void lu(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple packed = kw_linalg_lu_factor_ex_ex(s, ARG(0), kw_arg_bool(c, 1), false);
    aten_return_all(c, kw_lu_unpack(s, packed.at[0], packed.at[1]));
}

/* The product of U's diagonal, negated for each exchange of rows. Gives the factors too if the schema has them. */
static void determinant(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!aten_expect_systems(s, ARG(0))) return;
    /* PyTorch's derivatives count on this choice. */
    bool transposes = kw_is_contiguous(ARG(0)) && !is_complex(ARG(0)->dtype);
    kw_tuple packed = kw_linalg_lu_factor_ex(s, transposes ? adjoint_of(s, ARG(0)) : ARG(0));
    kw_tensor *diagonal = diagonal_of(s, packed.at[0]);
    diagonal = kw_where(s, kw_eq(s, packed.at[1], aten_range(s, diagonal, 1, DIAGONAL.at[0] + 1)), diagonal,
                        kw_neg(s, diagonal));
    if (!c->data) return aten_return_all(c, TUPLE(kw_prod_dim_int(s, diagonal, -1), packed.at[0], packed.at[1]));
    kw_tensor *logarithm = sum_over(s, kw_log(s, kw_abs(s, diagonal)), -1);
    aten_return_all(c, TUPLE(kw_prod_dim_int(s, kw_sgn(s, diagonal), -1), logarithm, packed.at[0], packed.at[1]));
}

static void logdet(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple parts = kw__linalg_slogdet(s, ARG(0));
    kw_return(c, kw_add(s, kw_log(s, parts.at[0]), parts.at[1]));
}

/* Functions that are an operator above with some arguments fixed, or some results left out. */
#define FIRST_RESULTS(name, ...)                                                                                       \
    static void name(kw_call *c) {                                                                                     \
        kw_scope *s = kw_call_scope(c);                                                                                \
        aten_return_all(c, __VA_ARGS__);                                                                               \
    }

/* The derivative of the values needs the vectors, which cost less now than in a second factorization. */
static bool will_need_vectors(kw_scope *s, const kw_tensor *a) {
    return a->flags & KW_REQUIRES_GRAD && kw_grad_enabled(s);
}

FIRST_RESULTS(cholesky, kw_linalg_cholesky_ex_ex(s, ARG(0), kw_arg_bool(c, 1), true))
FIRST_RESULTS(lu_factor, kw_linalg_lu_factor_ex_ex(s, ARG(0), kw_arg_bool(c, 1), true))
FIRST_RESULTS(ldl_factor, kw_linalg_ldl_factor_ex_ex(s, ARG(0), kw_arg_bool(c, 1), true))
FIRST_RESULTS(symmetric_eigen,
              kw__linalg_eigh_ex(s, ARG(0), kw_arg_string(c, 1), c->n_results == 2 || will_need_vectors(s, ARG(0))))
FIRST_RESULTS(singular_vectors, kw__linalg_svd_ex(s, ARG(0), kw_arg_bool(c, 1), true, NULL))
GIVES(singular_values, kw__linalg_svd_ex(s, x, false, will_need_vectors(s, x), NULL).at[1])
GIVES(eigenvalues, will_need_vectors(s, x) ? kw_linalg_eig(s, x).at[0] : kw__linalg_eigvals(s, x))

/* (self, some, compute_uv). It gives V itself, and zeros in place of vectors that were not asked for. */
static void old_svd(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple parts = kw__linalg_svd_ex(s, ARG(0), !kw_arg_bool(c, 1), kw_arg_bool(c, 2), NULL);
    aten_extents sizes;
    for (int64_t i = 0; i < 2 && kw_ok(s) && !kw_arg_bool(c, 2); i++)
        parts.at[2 * i] = kw_new_zeros(s, ARG(0), aten_join(&sizes, BATCH, KW_INTS(MATRIX.at[i], MATRIX.at[i])));
    aten_return_all(c, TUPLE(parts.at[0], parts.at[1], adjoint_of(s, parts.at[2])));
}

static void polar(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple parts = kw_linalg_svd_ex(s, ARG(0), false, NULL);
    kw_tensor *stretched = kw_mul(s, adjoint_of(s, parts.at[2]), kw_unsqueeze(s, parts.at[1], -2));
    aten_return_all(c, TUPLE(kw_matmul(s, parts.at[0], parts.at[2]), kw_matmul(s, stretched, parts.at[2])));
}

static void check_errors(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw__assert_async_msg(s, kw_all(s, is_zero(s, ARG(0))),
                         kw_format(s, "%s: a matrix is singular, or not positive-definite", kw_arg_string(c, 1)));
}

ATEN_RULES(ON_HOST("linalg_cholesky_ex", packed_factors), ON_HOST("linalg_lu_factor_ex", packed_factors),
           ON_HOST("linalg_ldl_factor_ex", packed_factors), ON_HOST("geqrf", geqrf), ON_HOST("_linalg_eigh", eigh),
           ON_HOST("linalg_eig", eig), ON_HOST("_linalg_eigvals", eig), ON_HOST("_linalg_svd", svd),
           ON_HOST("linalg_solve_triangular", solution), ON_HOST("linalg_ldl_solve", solution),
           ROW("linalg::pivot_order", .shape = pivot_order), SHAPED("linalg_householder_product", householder_product),
           DECOMPOSED("linalg_qr", qr), SHAPED("ormqr", ormqr), DECOMPOSED("lu_unpack", lu_unpack),
           DECOMPOSED("linalg_lu", lu), DECOMPOSED("_linalg_det", determinant),
           DECOMPOSED("_linalg_slogdet", determinant, &(const bool){true}), DECOMPOSED("logdet", logdet),
           DECOMPOSED("linalg_cholesky", cholesky), DECOMPOSED("linalg_lu_factor", lu_factor),
           DECOMPOSED("linalg_ldl_factor", ldl_factor), DECOMPOSED("linalg_eigh", symmetric_eigen),
           DECOMPOSED("linalg_eigvalsh", symmetric_eigen), DECOMPOSED("linalg_svd", singular_vectors),
           DECOMPOSED("linalg_svdvals", singular_values), DECOMPOSED("linalg_eigvals", eigenvalues),
           DECOMPOSED("svd", old_svd), DECOMPOSED("linalg_polar", polar),
           DECOMPOSED("_linalg_check_errors", check_errors));
