/* The factorizations, and the solvers that read them. Their shape rules make the results column-major. */
#include "batch.h"

#include <keyway/ops.h>
#include <keyway/private/values.h>
#include <keyway/thread.h>
#include <string.h>

static bool flag(const kw_call *c, const char *name) {
    return arg_named(c->op, c->args, name).i;
}

static bool is_complex(const lapack_call *l) {
    return kw_dtype_kind(l->dtype) == KW_KIND_COMPLEX;
}

/* For a routine that overwrites its input, which becomes the first result. */
static bool start_in_place(kw_call *c, int input) {
    if (kw_allocate_results(c)) cpu_assign(kw_call_scope(c), kw_result(c, 0), kw_arg_tensor(c, input));
    return kw_ok(kw_call_scope(c));
}

static void clear_triangle(const lapack_call *l, bool is_upper) {
    size_t size = kw_dtype_size(l->dtype);
    for (size_t j = 0, n = l->n; j < n; j++)
        memset((char *)l->at[0] + (j * n + (is_upper ? 0 : j + 1)) * size, 0, (is_upper ? j : n - j - 1) * size);
}

static void serve_cholesky(lapack_call *l) {
    LAPACK(l, flag(l->c, "upper") ? "U" : "L", &l->n, l->at[0], &l->n, &l->info);
    clear_triangle(l, !flag(l->c, "upper"));
}

static void serve_lu(lapack_call *l) {
    LAPACK(l, &l->m, &l->n, l->at[0], &l->m, l->at[1], &l->info);
}

static void serve_ldl(lapack_call *l) {
    LAPACK(l, "L", &l->n, l->at[0], &l->n, l->at[1], l->work, &l->n_work, &l->info);
    clear_triangle(l, true);
}

static void serve_qr(lapack_call *l) {
    LAPACK(l, &l->m, &l->n, l->at[0], &l->m, l->at[1], l->work, &l->n_work, &l->info);
}

/* The data is the job, less its operands. The last result is `info`, if the operator can be told to check that. */
static void factorize(kw_call *c) {
    lapack_job job = *(const lapack_job *)c->data;
    if (!start_in_place(c, 0)) return;
    for (int i = 0; i < c->n_results; i++) job.operands[i] = kw_result(c, i);
    if (kw_op_arg_index(c->op, "check_errors") >= 0) job.info = kw_result(c, c->n_results - 1);
    if (!flag(c, "check_errors")) job.failure = NULL;
    if (flag(c, "hermitian")) job.complex_name = "hetrf";
    lapack_run(c, &job);
}

static void serve_reflections(lapack_call *l) {
    int k = (int)cpu_size_back(kw_arg_tensor(l->c, 1), 1);
    LAPACK(l, &l->m, &l->n, &k, l->at[0], &l->m, l->at[1], l->work, &l->n_work, &l->info);
}

static void householder_product(kw_call *c) {
    if (!start_in_place(c, 0)) return;
    const kw_tensor *tau = cpu_contiguous(kw_call_scope(c), kw_arg_tensor(c, 1), kw_result(c, 0)->dtype);
    lapack_run(c, &(lapack_job){"orgqr", "ungqr", serve_reflections, true, {kw_result(c, 0), tau}});
}

static void serve_reflected(lapack_call *l) {
    bool is_left = flag(l->c, "left");
    int k = (int)cpu_size_back(kw_arg_tensor(l->c, 1), 1);
    LAPACK(l, is_left ? "L" : "R",
           !flag(l->c, "transpose") ? "N"
           : is_complex(l)          ? "C"
                                    : "T",
           &l->m, &l->n, &k, l->at[1], is_left ? &l->m : &l->n, l->at[2], l->at[0], &l->m, l->work, &l->n_work,
           &l->info);
}

static void ormqr(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!start_in_place(c, 2)) return;
    const kw_tensor *x = kw_result(c, 0), *packed = lapack_copy(s, kw_arg_tensor(c, 0), x);
    lapack_run(
        c, &(lapack_job){
               "ormqr", "unmqr", serve_reflected, true, {x, packed, cpu_contiguous(s, kw_arg_tensor(c, 1), x->dtype)}});
}

/* Solvers */

static void solve_one(lapack_call *l, bool is_row_major) {
    static const float single_one[2] = {1};
    static const double double_one[2] = {1};
    bool is_left = flag(l->c, "left");
    LAPACK(l, is_left ? "L" : "R", flag(l->c, "upper") != is_row_major ? "U" : "L", is_row_major ? "T" : "N",
           flag(l->c, "unitriangular") ? "U" : "N", &l->m, &l->n,
           kw_real_dtype(l->dtype) == KW_FLOAT32 ? (const void *)single_one : double_one, l->at[1],
           is_left ? &l->m : &l->n, l->at[0], &l->m);
}

static void serve_by_columns(lapack_call *l) {
    solve_one(l, false);
}

static void serve_by_rows(lapack_call *l) {
    solve_one(l, true);
}

/* The system is only read, so it is not copied where it is dense. */
static void solve_triangular(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!start_in_place(c, 1)) return;
    const kw_tensor *x = kw_result(c, 0), *a = kw_arg_tensor(c, 0);
    bool has_batch = kw_same_ints((kw_ints){a->sizes, a->dim - 2}, (kw_ints){x->sizes, x->dim - 2});
    kw_below_layers(s);
    bool by_rows = has_batch && kw_is_contiguous(a);
    if (!by_rows && !(has_batch && kw_is_contiguous(kw_mt(s, kw_arg_tensor(c, 0))))) a = lapack_copy(s, a, x);
    lapack_run(c, &(lapack_job){"trsm", NULL, by_rows ? serve_by_rows : serve_by_columns, .operands = {x, a}});
}

/* A pair of equal negative pivots stands for a block of two rows. LAPACK would follow any others out of bounds. */
static bool are_ldl_pivots(const int32_t *pivots, int n) {
    for (int i = 0; i < n; i++) {
        if (pivots[i] == 0 || pivots[i] > n || pivots[i] < -n) return false;
        if (pivots[i] < 0 && (++i == n || pivots[i] != pivots[i - 1])) return false;
    }
    return true;
}

static void serve_ldl_solve(lapack_call *l) {
    l->info = !are_ldl_pivots(l->at[2], l->m);
    if (l->info == 0) LAPACK(l, "L", &l->m, &l->n, l->at[1], &l->m, l->at[2], l->at[0], &l->m, &l->info);
}

static void ldl_solve(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!start_in_place(c, 2)) return;
    const kw_tensor *x = kw_result(c, 0),
                    *pivots = kw_tensor_new(s, x->device, KW_INT32, (kw_ints){x->sizes, x->dim - 1}, NULL);
    cpu_assign(s, pivots, kw_arg_tensor(c, 1));
    lapack_run(c, &(lapack_job){"sytrs", flag(c, "hermitian") ? "hetrs" : NULL, serve_ldl_solve,
                                .operands = {x, lapack_copy(s, kw_arg_tensor(c, 0), x), pivots},
                                .failure = "has pivots that are not valid"});
}

static void pivot_order(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *given = cpu_contiguous(s, kw_arg_tensor(c, 0), KW_INT32);
    if (!kw_allocate_results(c)) return;
    const int32_t *pivot = kw_data(given);
    int64_t m = kw_arg_int(c, 1), *order = kw_data(kw_result(c, 0));
    for (const int64_t *end = order + kw_result(c, 0)->numel; order < end; order += m) {
        for (int64_t i = 0; i < m; i++) order[i] = i;
        for (int64_t i = 0; i < cpu_size_back(given, 1); i++, pivot++) {
            if (!KW_CHECK(s, *pivot >= 1 && *pivot <= m, "a pivot must be from 1 to %" PRId64 ", not %d", m, *pivot))
                return;
            int64_t displaced = order[i];
            order[i] = order[*pivot - 1];
            order[*pivot - 1] = displaced;
        }
    }
}

/* Spectra */

#define NO_CONVERGENCE "is ill-conditioned, so the algorithm does not converge"

static void serve_eigh(lapack_call *l) {
    const char *job = flag(l->c, "compute_v") ? "V" : "N", *triangle = kw_arg_string(l->c, 1);
    if (is_complex(l))
        return LAPACK(l, job, triangle, &l->n, l->at[0], &l->n, l->at[1], l->work, &l->n_work, l->real_work, &l->n_work,
                      l->integer_work, &l->n_work, &l->info);
    LAPACK(l, job, triangle, &l->n, l->at[0], &l->n, l->at[1], l->work, &l->n_work, l->integer_work, &l->n_work,
           &l->info);
}

static void eigh(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!kw_allocate_results(c)) return;
    const kw_tensor *a = kw_arg_tensor(c, 0), *vectors = flag(c, "compute_v") ? kw_result(c, 1) : lapack_copy(s, a, a);
    if (flag(c, "compute_v")) cpu_assign(s, vectors, a);
    lapack_run(
        c, &(lapack_job){"syevd", "heevd", serve_eigh, true, {vectors, kw_result(c, 0)}, .failure = NO_CONVERGENCE});
}

/* LAPACK would complain of others in print, or never end. */
static const kw_tensor *finite_copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0);
    kw_below_layers(s);
    (void)KW_CHECK(s, kw_is_nonzero(s, kw_all(s, kw_isfinite(s, a))), "the matrix has an infinity or a NaN");
    return lapack_copy(s, a, a);
}

/* For a real matrix, the two vectors of a conjugate pair come as a column of real parts and one of imaginary parts. */
/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type. */
#define DEFINE_JOIN(T)                                                                                                 \
    static void join_parts_##T(const lapack_call *l, const T *real, const T *imaginary, const T *columns) {            \
        for (size_t j = 0, n = l->n; j < n; j++) {                                                                     \
            ((T _Complex *)l->at[1])[j] = __builtin_complex(real[j], imaginary[j]);                                    \
            const T *first = columns + (j - (imaginary[j] < 0)) * n;                                                   \
            for (size_t i = 0; l->at[2] && i < n; i++) {                                                               \
                T part = imaginary[j] == 0 ? 0 : imaginary[j] > 0 ? first[n + i] : -first[n + i];                      \
                ((T _Complex *)l->at[2])[j * n + i] = __builtin_complex(first[i], part);                               \
            }                                                                                                          \
        }                                                                                                              \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_JOIN(float)
DEFINE_JOIN(double)

static void serve_eig(lapack_call *l) {
    const char *job = l->at[2] ? "V" : "N";
    if (is_complex(l))
        return LAPACK(l, "N", job, &l->n, l->at[0], &l->n, l->at[1], NULL, &l->n, l->at[2], &l->n, l->work, &l->n_work,
                      l->real_work, &l->info);
    void *real = l->real_work, *imaginary = (char *)real + l->n * kw_dtype_size(l->dtype), *columns = l->integer_work;
    LAPACK(l, "N", job, &l->n, l->at[0], &l->n, real, imaginary, NULL, &l->n, columns, &l->n, l->work, &l->n_work,
           &l->info);
    if (l->info == 0 && l->dtype == KW_FLOAT32) join_parts_float(l, real, imaginary, columns);
    if (l->info == 0 && l->dtype == KW_FLOAT64) join_parts_double(l, real, imaginary, columns);
}

static void eig(kw_call *c) {
    if (!kw_allocate_results(c)) return;
    lapack_run(c, &(lapack_job){"geev",
                                NULL,
                                serve_eig,
                                true,
                                {finite_copy(c), kw_result(c, 0), c->n_results > 1 ? kw_result(c, 1) : NULL},
                                .failure = NO_CONVERGENCE});
}

static void serve_svd(lapack_call *l) {
    bool is_full = flag(l->c, "full_matrices");
    const char *job = !flag(l->c, "compute_uv") ? "N" : is_full ? "A" : "S";
    const int *height = is_full ? &l->n : &l->k;
    if (is_complex(l))
        return LAPACK(l, job, &l->m, &l->n, l->at[0], &l->m, l->at[2], l->at[1], &l->m, l->at[3], height, l->work,
                      &l->n_work, l->real_work, l->integer_work, &l->info);
    LAPACK(l, job, &l->m, &l->n, l->at[0], &l->m, l->at[2], l->at[1], &l->m, l->at[3], height, l->work, &l->n_work,
           l->integer_work, &l->info);
}

static void svd(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!kw_allocate_results(c)) return;
    const kw_tensor *a = finite_copy(c);
    /* Any basis suits an empty matrix. */
    for (int i = 0; i <= 2 && a->numel == 0; i += 2) {
        kw_tensor *basis = kw_result(c, i);
        if (basis->numel > 0) kw_fill_(s, kw_diagonal_ex(s, kw_zero_(s, basis), 0, -2, -1), kw_int(1));
    }
    lapack_run(c, &(lapack_job){"gesdd",
                                NULL,
                                serve_svd,
                                true,
                                {a, kw_result(c, 0), kw_result(c, 1), kw_result(c, 2)},
                                .failure = NO_CONVERGENCE});
}

static const lapack_job cholesky = {"potrf", .serve = serve_cholesky, .failure = "is not positive-definite"},
                        lu = {"getrf", .serve = serve_lu, .failure = "is singular"},
                        ldl = {"sytrf", .serve = serve_ldl, .needs_work = true, .failure = "is singular"},
                        qr = {"geqrf", .serve = serve_qr, .needs_work = true};

CPU_KERNELS({"aten::linalg_cholesky_ex", factorize, &cholesky}, {"aten::linalg_lu_factor_ex", factorize, &lu},
            {"aten::linalg_ldl_factor_ex", factorize, &ldl}, {"aten::geqrf", factorize, &qr},
            {"aten::linalg_householder_product", householder_product}, {"aten::ormqr", ormqr},
            {"aten::linalg_solve_triangular", solve_triangular}, {"aten::linalg_ldl_solve", ldl_solve},
            {"linalg::pivot_order", pivot_order}, {"aten::_linalg_eigh", eigh}, {"aten::linalg_eig", eig},
            {"aten::_linalg_eigvals", eig}, {"aten::_linalg_svd", svd});
