/* Operators of vectors' lengths and directions. */
#include "aten.h"
#include "extents.h"
#include "formula.h"

static kw_tensor *length_along(kw_scope *s, kw_tensor *x, kw_ints dims) {
    return kw_linalg_vector_norm_ex(s, x, kw_int(2), dims, true, KW_NO_DTYPE);
}

/* g v / |v|, with a length for each index along `dim`, or for a `dim` of -1, one for all of v. */
static void weight_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *v = kw_arg_tensor(c, 0);
    kw_tensor *g = kw_arg_tensor(c, 1);
    bool is_whole = kw_arg_int(c, 2) == -1;
    int64_t kept = is_whole ? -1 : kw_wrap_dim(s, kw_arg_int(c, 2), v->dim);
    aten_extents dims = {0};
    aten_extend_range(&dims, 0, kept);
    aten_extend_range(&dims, kept + 1, v->dim);
    kw_tensor *wide = aten_finish(s, v, kw_compute_dtype(v->dtype), KW_CONTIGUOUS_FORMAT);
    kw_tensor *length = dims.n > 0 ? length_along(s, wide, aten_ints(&dims)) : kw_abs(s, wide);
    bool is_flat = !is_whole && (kept == 0 || kept == v->dim - 1) && g->numel == length->numel;
    kw_tensor *scale = kw_div(s, is_flat ? kw_reshape(s, g, kw_sizes(length)) : g, length);
    kw_tensor *w = kw_mul(s, wide, scale);
    kw_return(c, aten_cast(s, w, kw_result_type(KW_VALUES(c->args[0], c->args[1]))));
}

static kw_tensor *direction(kw_scope *s, kw_tensor *x, int64_t dim, double eps) {
    kw_tensor *length = kw_clamp_min(s, length_along(s, x, KW_INTS(dim)), kw_float(eps));
    return kw_div(s, x, length);
}

static void cosine_similarity(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_dtype dtype = kw_result_type(KW_VALUES(c->args[0], c->args[1]));
    int64_t dim = kw_arg_int(c, 2);
    double eps = kw_arg_float(c, 3);
    (void)KW_CHECK(s, kw_dtype_kind(dtype) == KW_KIND_FLOAT,
                   "the inputs must promote to a floating-point dtype, not %s", kw_dtype_name(dtype));
    (void)KW_CHECK(s, eps >= 0, "eps must not be negative, but is %g", eps);
    int64_t common[KW_MAX_DIMS];
    kw_ints sizes = kw_broadcast_sizes(s, kw_sizes(kw_arg_tensor(c, 0)), kw_sizes(kw_arg_tensor(c, 1)), common);
    kw_tensor *units[2];
    for (int i = 0; i < 2; i++) {
        kw_tensor *wide = aten_cast(s, kw_arg_tensor(c, i), kw_compute_dtype(dtype));
        units[i] = direction(s, kw_expand(s, wide, sizes), dim, eps);
    }
    kw_tensor *cosines = kw_sum_dim_intlist(s, kw_mul(s, units[0], units[1]), KW_INTS(dim));
    kw_return(c, aten_cast(s, cosines, dtype));
}

static void pairwise_distance(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *difference = kw_sub(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1));
    kw_tensor *nudged = kw_add_scalar(s, difference, c->args[3]);
    kw_return(c, kw_linalg_vector_norm_ex(s, nudged, c->args[2], KW_INTS(-1), kw_arg_bool(c, 4), KW_NO_DTYPE));
}

ATEN_RULES(DECOMPOSED("pairwise_distance", pairwise_distance), DECOMPOSED("_weight_norm", weight_norm),
           DECOMPOSED("cosine_similarity", cosine_similarity));
