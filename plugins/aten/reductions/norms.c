/* Vector norms and logsumexp. */
#include "brief.h"
#include "reduction.h"

static bool check_norm_dtype(kw_scope *s, kw_dtype from, kw_dtype to) {
    return aten_check_inexact(s, from) &&
           KW_CHECK(s, kw_dtype_kind(to) == kw_dtype_kind(from) && kw_promote_types(from, to) == to,
                    "cannot take the norm of %s in %s; dtype must be of the same kind and no narrower",
                    kw_dtype_name(from), kw_dtype_name(to));
}

/* (sum |x|^p)^(1/p), and its limits. */
static kw_tensor *norm_of(kw_scope *s, kw_tensor *x, double p, kw_ints dims, bool keepdim) {
    kw_dtype real = kw_real_dtype(x->dtype);
    if (p == 0) return kw_sum_dim_intlist_ex(s, aten_cast(s, x, KW_BOOL), dims, keepdim, real);
    kw_tensor *magnitude = p == 2 && x->dtype == real ? x : kw_abs(s, x);
    if (p == INFINITY) return kw_amax_ex(s, magnitude, dims, keepdim);
    if (p == -INFINITY) return kw_amin_ex(s, magnitude, dims, keepdim);
    if (p == 1) return kw_sum_dim_intlist_ex(s, magnitude, dims, keepdim, real);
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, kw_pow_tensor_scalar(s, magnitude, kw_float(p)), dims, keepdim, real);
    return kw_pow_tensor_scalar(s, sum, kw_float(1 / p));
}

static void vector_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    double p = kw_as_float(c->args[1]);
    kw_ints dims = kw_arg_ints(c, 2);
    bool keepdim = kw_arg_bool(c, 3);
    kw_dtype dtype = kw_arg_given(c, 4) ? kw_arg_dtype(c, 4) : self->dtype;
    if (!KW_CHECK(s, c->args[1].tag != KW_TAG_COMPLEX, "ord must be real, got %s", kw_value_text(s, c->args[1])))
        return;
    if (!check_norm_dtype(s, self->dtype, dtype)) return;
    if ((p < 0 || p == INFINITY) && !aten_check_reduces_something(s, self, dims)) return;
    reduced_dims reduced = aten_reduced_dims(s, self, dims, keepdim);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, self, kw_real_dtype(dtype), aten_ints(&reduced.result), KW_CONTIGUOUS_FORMAT));
        return;
    }
    /* Every norm of one element is its magnitude, which a power might overflow. */
    if (p != 0 && reduced.count == 1) p = 1;
    kw_tensor *x = aten_cast(s, self, kw_compute_dtype(dtype));
    kw_return(c, aten_cast(s, norm_of(s, x, p, dims, keepdim), kw_real_dtype(dtype)));
}

/* The overloads have some of p, dim, keepdim and dtype. */
static void norm(kw_call *c) {
    kw_value p = aten_arg(c, "p"), dtype = aten_arg(c, "dtype");
    kw_return(c, kw_linalg_vector_norm_ex(kw_call_scope(c), ARG(0), p.tag ? p : kw_int(2), as_ints(aten_arg(c, "dim")),
                                          aten_arg(c, "keepdim").i, dtype.tag ? (kw_dtype)dtype.i : KW_NO_DTYPE));
}

GIVES(dist, kw_linalg_vector_norm_ex(s, kw_sub(s, x, ARG(1)), c->args[2], KW_NONE_INTS, false, KW_NO_DTYPE))

/* The norm of each slice along `dim`, which keeps its place. */
static kw_tensor *slice_norms(kw_scope *s, kw_tensor *x, kw_value p, int64_t dim) {
    aten_extents others = {0};
    aten_extend_range(&others, 0, dim);
    aten_extend_range(&others, dim + 1, x->dim + 1);
    return kw_squeeze_dim(
        s, kw_linalg_vector_norm_ex(s, kw_unsqueeze(s, x, -1), p, aten_ints(&others), true, KW_NO_DTYPE), -1);
}

static void norm_except_dim(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = ARG(0);
    if (kw_arg_int(c, 2) == -1) return kw_return(c, kw_norm(s, x, c->args[1], KW_NO_INTS));
    kw_return(c, slice_norms(s, x, c->args[1], kw_wrap_dim(s, kw_arg_int(c, 2), x->dim)));
}

/* (self, p, dim, maxnorm) */
static void renorm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = aten_widen(s, ARG(0));
    double most = kw_arg_float(c, 3);
    (void)KW_CHECK(s, kw_arg_float(c, 1) > 0 && most >= 0, "p must be positive, and maxnorm not negative");
    aten_expect_rank(s, x, "the input", 2, KW_MAX_DIMS - 1);
    kw_tensor *norms = slice_norms(s, x, c->args[1], kw_wrap_dim(s, kw_arg_int(c, 2), x->dim));
    kw_tensor *shrunk = scaled(s, kw_reciprocal(s, plus(s, norms, 1e-7)), most);
    kw_tensor *factors = kw_where_scalarother(s, is_above(s, norms, most), shrunk, kw_int(1));
    kw_return(c, aten_finish(s, kw_mul(s, x, factors), ARG(0)->dtype, KW_CONTIGUOUS_FORMAT));
}

/* (v, g, dim) */
static void weight_norm_parts(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *v = aten_widen(s, ARG(0)),
              *norms = slice_norms(s, v, kw_int(2), kw_wrap_dim(s, kw_arg_int(c, 2), v->dim));
    kw_return(c, aten_cast(s, kw_mul(s, v, kw_div(s, kw_reshape(s, ARG(1), kw_sizes(norms)), norms)), ARG(0)->dtype));
    kw_return(c, kw_reshape(s, norms, kw_sizes(ARG(1))));
}

/* (grad, v, g, norms, dim) */
static void weight_norm_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = aten_widen(s, ARG(0)), *v = aten_widen(s, ARG(1));
    kw_tensor *norms = slice_norms(s, v, kw_int(2), kw_wrap_dim(s, kw_arg_int(c, 4), v->dim)),
              *unit = kw_div(s, v, norms);
    kw_tensor *along = kw_sum_to_size(s, kw_mul(s, grad, unit), kw_sizes(norms));
    kw_tensor *gain = kw_div(s, kw_reshape(s, ARG(2), kw_sizes(norms)), norms);
    kw_return(c, aten_cast(s, kw_mul(s, kw_sub(s, grad, kw_mul(s, unit, along)), gain), ARG(1)->dtype));
    kw_return(c, aten_cast(s, kw_reshape(s, along, kw_sizes(ARG(2))), ARG(2)->dtype));
}

/* The largest real part, or 0 where that is infinite. The result does not depend on it, so it has no gradient. */
static kw_tensor *exponent_shift(kw_scope *s, kw_tensor *x, kw_ints dims) {
    kw_tensor *largest = kw_amax_ex(s, kw_real(s, kw_detach(s, x)), dims, true);
    return kw_masked_fill(s, largest, kw_isinf(s, largest), kw_int(0));
}

/* log sum exp x = m + log sum exp (x - m), where m keeps exp from overflowing. */
static void logsumexp(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    bool keepdim = kw_arg_bool(c, 2);
    kw_dtype dtype = kw_is_inexact(self->dtype) ? self->dtype : kw_default_dtype();
    kw_tensor *x = aten_cast(s, self, kw_compute_dtype(dtype));
    kw_tensor *shift = x->numel > 0 ? exponent_shift(s, x, dims) : NULL;
    kw_tensor *powers = kw_exp(s, shift ? kw_sub(s, x, shift) : x);
    kw_tensor *result = kw_log(s, kw_sum_dim_intlist_ex(s, powers, dims, keepdim, KW_NO_DTYPE));
    if (shift) result = kw_add(s, result, aten_reshaped(s, shift, kw_sizes(result)));
    kw_return(c, aten_cast(s, result, dtype));
}

ATEN_RULES(SHAPED("linalg_vector_norm", vector_norm), DECOMPOSED("norm.ScalarOpt_dim", norm),
           DECOMPOSED("norm.Scalar", norm), DECOMPOSED("norm.ScalarOpt_dtype", norm),
           DECOMPOSED("norm.ScalarOpt_dim_dtype", norm), DECOMPOSED("frobenius_norm.dim", norm),
           DECOMPOSED("dist", dist), DECOMPOSED("norm_except_dim", norm_except_dim), DECOMPOSED("renorm", renorm),
           DECOMPOSED("_weight_norm_interface", weight_norm_parts),
           DECOMPOSED("_weight_norm_interface_backward", weight_norm_backward), DECOMPOSED("logsumexp", logsumexp));
