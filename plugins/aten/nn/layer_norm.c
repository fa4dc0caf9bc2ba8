/* Normalization over the last dimensions: layer_norm and rms_norm. */
#include "aten.h"
#include "formula.h"
#include "normalize.h"
#include <float.h>

/* Checks the sizes, and sets n->dims and the sizes of the statistics. */
static bool check_layer(kw_scope *s, const kw_tensor *x, kw_ints shape, kw_tensor *weight, kw_tensor *bias,
                        aten_norm *n, aten_extents *statistic_sizes) {
    if (!KW_CHECK(s, shape.n > 0 && kw_same_ints(aten_last_sizes(x, shape.n), shape),
                  "normalized_shape must be one or more of the last sizes of %s, not %s", kw_tensor_text(s, x),
                  kw_ints_text(s, shape))) {
        return false;
    }
    aten_extend_range(&n->dims, x->dim - shape.n, x->dim);
    aten_join(statistic_sizes, aten_sizes_but_last(x, shape.n), KW_NO_INTS);
    for (int64_t i = 0; i < shape.n; i++) aten_push(statistic_sizes, 1);
    return aten_expect_sizes(s, weight, "the weight", shape) && aten_expect_sizes(s, bias, "the bias", shape);
}

static void native_layer_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *weight = kw_arg_tensor(c, 2);
    kw_tensor *bias = kw_arg_tensor(c, 3);
    aten_norm n = {0};
    aten_extents statistic_sizes;
    kw_dtype dtype = aten_parameter_dtype(s, x, KW_TENSORS(weight, bias));
    if (!check_layer(s, x, kw_arg_ints(c, 1), weight, bias, &n, &statistic_sizes)) return;
    if (c->shape_only) {
        kw_return(c, aten_empty(s, x, x->dtype, kw_sizes(x), KW_CONTIGUOUS_FORMAT));
        for (int i = 0; i < 2; i++)
            kw_return(c, aten_empty(s, x, dtype, aten_ints(&statistic_sizes), KW_CONTIGUOUS_FORMAT));
        return;
    }
    n.x = aten_widen(s, x);
    n.weight = aten_widen(s, weight);
    n.bias = aten_widen(s, bias);
    aten_measure(s, &n, kw_arg_float(c, 4));
    kw_return(c, aten_finish(s, aten_normalize(s, &n), x->dtype, KW_CONTIGUOUS_FORMAT));
    kw_return(c, aten_finish(s, n.mean, dtype, KW_CONTIGUOUS_FORMAT));
    kw_return(c, aten_finish(s, n.rstd, dtype, KW_CONTIGUOUS_FORMAT));
}

static void layer_norm(kw_call *c) {
    kw_tuple results = kw_native_layer_norm(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_ints(c, 1),
                                            kw_arg_tensor(c, 2), kw_arg_tensor(c, 3), kw_arg_float(c, 4));
    kw_return(c, results.at[0]);
}

static void native_layer_norm_backward(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *grad = kw_arg_tensor(c, 0);
    kw_tensor *x = kw_arg_tensor(c, 1);
    kw_ints shape = kw_arg_ints(c, 2);
    kw_tensor *mean = kw_arg_tensor(c, 3);
    kw_tensor *rstd = kw_arg_tensor(c, 4);
    kw_tensor *weight = kw_arg_tensor(c, 5);
    kw_tensor *bias = kw_arg_tensor(c, 6);
    aten_norm n = {0};
    aten_extents statistic_sizes, shared_dims = {0};
    kw_dtype dtype = aten_parameter_dtype(s, x, KW_TENSORS(weight, bias, mean, rstd));
    if (!check_layer(s, x, shape, weight, bias, &n, &statistic_sizes)) return;
    aten_expect_sizes(s, grad, "grad_out", kw_sizes(x));
    aten_expect_dtype(s, grad, "grad_out", x->dtype);
    int64_t n_rows = aten_volume(aten_ints(&statistic_sizes));
    (void)KW_CHECK(s, mean->numel == n_rows && rstd->numel == n_rows,
                   "mean %s and rstd %s must each have %" PRId64 " elements", kw_tensor_text(s, mean),
                   kw_tensor_text(s, rstd), n_rows);
    if (!c->shape_only) {
        n.x = aten_widen(s, x);
        n.weight = aten_widen(s, weight);
        n.mean = aten_norm_operand(s, mean, aten_ints(&statistic_sizes));
        n.rstd = aten_norm_operand(s, rstd, aten_ints(&statistic_sizes));
    }
    aten_extend_range(&shared_dims, 0, x->dim - shape.n);
    aten_norm_gradients results = {kw_arg_ints(c, 7), x, KW_CONTIGUOUS_FORMAT, dtype, shape, aten_ints(&shared_dims)};
    aten_return_norm_gradients(c, &n, grad, &results);
}

/* The mean is taken to be 0, so the variance is the mean square. */
static void rms_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *weight = kw_arg_tensor(c, 2);
    aten_norm n = {0};
    aten_extents statistic_sizes;
    if (!kw_is_inexact(x->dtype)) aten_expect_float(s, x, "the input");
    if (!check_layer(s, x, kw_arg_ints(c, 1), weight, NULL, &n, &statistic_sizes)) return;
    if (c->shape_only) return kw_return(c, aten_empty(s, x, x->dtype, kw_sizes(x), kw_suggested_format(x)));
    double precision = kw_real_dtype(x->dtype) == KW_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    n.centred = aten_widen(s, x);
    n.weight = weight;
    n.variance = kw_mean_dim_ex(s, kw_mul(s, n.centred, n.centred), aten_ints(&n.dims), true, KW_NO_DTYPE);
    n.rstd = aten_rstd(s, n.variance, kw_arg_given(c, 3) ? kw_arg_float(c, 3) : precision);
    kw_return(c, aten_finish_like(s, aten_normalize(s, &n), x));
}

ATEN_RULES(SHAPED("native_layer_norm", native_layer_norm), DECOMPOSED("layer_norm", layer_norm),
           SHAPED_AND_PLANNED("native_layer_norm_backward", native_layer_norm_backward), SHAPED("rms_norm", rms_norm));
