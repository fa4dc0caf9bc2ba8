/* Norms, powers and other functions of a matrix. */
#include "matrices.h"

/* The greatest, or for a negative order the least: sum of a column (1), singular value (2), or sum of a row (infinity).
 */
static kw_tensor *matrix_norm_of(kw_scope *s, kw_tensor *x, kw_value ord, kw_dtype dtype) {
    kw_ints last = KW_INTS(-1);
    if (ord.tag == KW_TAG_STRING && aten_choice(s, "ord", ord.string, KW_NAMES("fro", "nuc")) == 0)
        return kw_linalg_vector_norm_ex(s, x, kw_int(2), KW_INTS(-2, -1), false, dtype);
    double order = ord.tag == KW_TAG_STRING ? 2 : kw_as_float(ord);
    (void)KW_CHECK(s, fabs(order) == 1 || fabs(order) == 2 || isinf(order), "a matrix has no norm of the order %g",
                   order);
    kw_tensor *sizes = fabs(order) == 2
                           ? kw_linalg_svdvals(s, dtype == KW_NO_DTYPE ? x : aten_cast(s, x, dtype))
                           : kw_linalg_vector_norm_ex(s, x, kw_int(1), isinf(order) ? last : KW_INTS(-2), false, dtype);
    bool is_zero = order > 0 && x->numel == 0; /* amax would refuse, but a sum of nothing is 0. */
    return ord.tag == KW_TAG_STRING || is_zero ? sum_over(s, sizes, -1)
                                               : (order > 0 ? kw_amax_ex : kw_amin_ex)(s, sizes, last, false);
}

static void return_matrix_norm(kw_call *c, kw_value ord, kw_ints dims) {
    kw_scope *s = kw_call_scope(c);
    kw_value dtype = aten_arg(c, "dtype");
    if (!KW_CHECK(s, dims.n == 2 && ARG(0)->dim >= 2, "it takes two dimensions, not %s of %s", kw_ints_text(s, dims),
                  kw_tensor_text(s, ARG(0))))
        return;
    uint64_t reduced = kw_dim_mask(s, dims, ARG(0)->dim);
    kw_tensor *norms = matrix_norm_of(s, kw_movedim_intlist(s, ARG(0), dims, KW_INTS(-2, -1)), ord,
                                      dtype.tag ? (kw_dtype)dtype.i : KW_NO_DTYPE);
    for (int d = 0; d < ARG(0)->dim && aten_arg(c, "keepdim").i; d++)
        norms = reduced >> d & 1 ? kw_unsqueeze(s, norms, d) : norms;
    kw_return(c, norms);
}

static void matrix_norm(kw_call *c) {
    kw_value ord = aten_arg(c, "ord"), dims = aten_arg(c, "dim");
    if (dims.tag || aten_expect_rank(kw_call_scope(c), ARG(0), "the input", 2, 2))
        return_matrix_norm(c, ord.tag ? ord : kw_string_value("nuc"), dims.tag ? as_ints(dims) : KW_INTS(0, 1));
}

static void vector_or_matrix_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_ints dims = kw_arg_ints(c, 2);
    bool has_order = kw_arg_given(c, 1), has_dims = kw_arg_given(c, 2);
    int64_t rank = has_dims ? dims.n : has_order ? ARG(0)->dim : 1;
    if (!KW_CHECK(s, rank == 1 || rank == 2, "a norm is over 1 or 2 dimensions, not %" PRId64, rank)) return;
    if (has_order && rank == 2) return matrix_norm(c);
    kw_return(c, kw_linalg_vector_norm_ex(s, ARG(0), has_order ? c->args[1] : kw_int(2), dims, kw_arg_bool(c, 3),
                                          kw_arg_dtype(c, 4)));
}

static void condition_number(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    kw_value ord = kw_arg_given(c, 1) ? c->args[1] : kw_int(2);
    if (!aten_expect_matrices(s, x)) return;
    if (x->numel == 0) return kw_return(c, kw_new_zeros(s, kw_real(s, x), aten_sizes_but_last(x, 2)));
    if (kw_is_number(ord) && fabs(kw_as_float(ord)) == 2) {
        kw_tensor *values = kw_linalg_svdvals(s, x);
        int64_t top = kw_as_float(ord) > 0 ? 0 : -1;
        return kw_return(c, kw_div(s, kw_select(s, values, -1, top), kw_select(s, values, -1, -1 - top)));
    }
    kw_tuple inverse = kw_linalg_inv_ex(s, x);
    kw_tensor *is_regular = is_zero(s, inverse.at[1]);
    inverse.at[0] = only_where(s, kw_unsqueeze(s, kw_unsqueeze(s, is_regular, -1), -1), inverse.at[0]);
    kw_tensor *product =
        kw_mul(s, matrix_norm_of(s, x, ord, KW_NO_DTYPE), matrix_norm_of(s, inverse.at[0], ord, KW_NO_DTYPE));
    kw_return(c, kw_where_scalarother(s, is_regular, product, kw_float(INFINITY)));
}

static void matrix_power(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    int64_t n = kw_arg_int(c, 1);
    if (!aten_expect_square(s, ARG(0))) return;
    kw_tensor *x = n < 0 ? kw_linalg_inv(s, ARG(0)) : ARG(0), *power = NULL;
    if (n == 0) power = kw_copy_(s, kw_clone(s, x), identity_like(s, x, kw_size(s, x, -1), kw_size(s, x, -1)));
    for (uint64_t bits = n < 0 ? -(uint64_t)n : (uint64_t)n; bits > 0; bits >>= 1) {
        if (bits & 1) power = power ? kw_matmul(s, power, x) : x;
        if (bits > 1) x = kw_matmul(s, x, x);
    }
    kw_return(c, n == 0 || n == 1 ? kw_clone_ex(s, power, KW_CONTIGUOUS_FORMAT) : power);
}

/* Horner's rule in the fourth power of x, so that `n_terms` cost a quarter as many products. */
static kw_tensor *exponential_series(kw_scope *s, kw_tensor *x, int n_terms) {
    kw_tensor *powers[5] = {identity_like(s, x, kw_size(s, x, -1), kw_size(s, x, -1)), x}, *sum = NULL;
    for (int k = 2; k <= 4; k++) powers[k] = kw_matmul(s, powers[k - 1], x);
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (int k = n_terms - 1; k >= 0; k--, kw_scope_reset_keeping(t, KW_TENSORS(sum))) {
        if (sum && k % 4 == 3) sum = kw_matmul(t, sum, powers[4]);
        sum = sum ? kw_add_ex(t, sum, powers[k % 4], kw_float(1 / tgamma(k + 1)))
                  : scaled(t, powers[3], 1 / tgamma(k + 1));
    }
    return aten_leave(s, t, sum);
}

/* The series of a matrix that is halved until its norm is under 3, and then squared as often. */
static void matrix_exp(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, ARG(0));
    if (!aten_expect_systems(s, x)) return;
    kw_return(c, aten_empty(s, x, ARG(0)->dtype, kw_sizes(x), KW_CONTIGUOUS_FORMAT));
    if (c->shape_only || x->numel == 0) return;
    kw_tensor *halvings = kw_ceil(
        s, plus(s, kw_log2(s, kw_linalg_matrix_norm_ex(s, x, kw_int(1), KW_INTS(-2, -1), true, KW_NO_DTYPE)), -1.5));
    halvings = kw_relu(s, kw_nan_to_num_ex(s, halvings, kw_float(0), kw_float(0), kw_float(0)));
    x = kw_mul(s, x, kw_exp2(s, kw_neg(s, halvings)));
    kw_tensor *sum = exponential_series(s, x, kw_real_dtype(x->dtype) == KW_FLOAT64 ? 28 : 20);
    int most_halvings = (int)kw_as_float(kw_item(s, kw_max(s, halvings)));
    kw_scope turn = kw_scope_within(s), *t = &turn;
    for (int k = 0; k < most_halvings && kw_ok(t); k++, kw_scope_reset_keeping(t, KW_TENSORS(sum)))
        sum = kw_where(t, is_above(t, halvings, k), kw_matmul(t, sum, sum), sum);
    kw_copy_(t, kw_result(c, 0), sum);
    kw_scope_close(t);
}

static void hermitian_root(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tuple parts = kw_linalg_eigh(s, ARG(0));
    kw_tensor *roots = kw_unsqueeze(s, kw_sqrt(s, kw_relu(s, parts.at[0])), -2);
    kw_return(c, kw_matmul(s, kw_mul(s, parts.at[1], roots), adjoint_of(s, parts.at[1])));
}

/* (x, N, perhaps increasing): the powers of each element, from the 0th. */
static void vandermonde(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_unsqueeze(s, aten_with_a_dim(s, ARG(0)), -1);
    int64_t n = kw_arg_given(c, 1) ? kw_arg_int(c, 1) : kw_size(s, x, -2);
    if (!KW_CHECK(s, n >= 0, "N must not be negative, but is %" PRId64, n)) return;
    aten_extents sizes = aten_sizes_with(x, x->dim - 1, n);
    kw_tensor *powers =
        kw_constant_pad_nd_ex(s, kw_cumprod(s, kw_expand(s, x, aten_ints(&sizes)), -1), KW_INTS(1, 0), kw_int(1));
    powers = kw_contiguous(s, kw_narrow(s, powers, -1, 0, n));
    kw_return(c, c->n_args == 3 && !kw_arg_bool(c, 2) ? kw_flip(s, powers, KW_INTS(-1)) : powers);
}

GIVES(trace, aten_expect_rank(s, x, "the input", 2, 2) ? kw_sum(s, kw_diagonal(s, x)) : x)

ATEN_RULES(DECOMPOSED("linalg_norm", vector_or_matrix_norm), DECOMPOSED("linalg_norm.ord_str", matrix_norm),
           DECOMPOSED("linalg_matrix_norm", matrix_norm), DECOMPOSED("linalg_matrix_norm.str_ord", matrix_norm),
           DECOMPOSED("nuclear_norm", matrix_norm), DECOMPOSED("nuclear_norm.dim", matrix_norm),
           DECOMPOSED("linalg_cond", condition_number), DECOMPOSED("linalg_cond.p_str", condition_number),
           DECOMPOSED("linalg_matrix_power", matrix_power), LOWERED("linalg_matrix_exp", matrix_exp),
           DECOMPOSED("linalg_matrix_sqrth", hermitian_root), DECOMPOSED("linalg_vander", vandermonde),
           DECOMPOSED("vander", vandermonde), DECOMPOSED("trace", trace));
