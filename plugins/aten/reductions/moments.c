/* Means, variances and standard deviations. */
#include "arrange.h"
#include "formula.h"
#include "reduction.h"

#include <math.h>

static void mean_dims(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    bool keepdim = kw_arg_bool(c, 2);
    kw_dtype dtype = kw_arg_given(c, 3) ? kw_arg_dtype(c, 3) : self->dtype;
    if (!aten_check_inexact(s, dtype)) return;
    reduced_dims reduced = aten_reduced_dims(s, self, dims, keepdim);
    if (c->shape_only) {
        kw_return(c, aten_empty(s, self, dtype, aten_ints(&reduced.result), KW_CONTIGUOUS_FORMAT));
        return;
    }
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, self, dims, keepdim, kw_compute_dtype(dtype));
    kw_return(c, aten_cast(s, kw_div_scalar(s, sum, kw_int(reduced.count)), dtype));
}

static void mean_all(kw_call *c) {
    kw_return(c, kw_mean_dim_ex(kw_call_scope(c), kw_arg_tensor(c, 0), KW_NO_INTS, false, kw_arg_dtype(c, 1)));
}

static kw_tensor *squared_magnitude(kw_scope *s, kw_tensor *x) {
    if (kw_dtype_kind(x->dtype) != KW_KIND_COMPLEX) return kw_mul(s, x, x);
    kw_tensor *parts = kw_view_as_real(s, x);
    return kw_sum_dim_intlist(s, kw_mul(s, parts, parts), KW_INTS(-1));
}

/* var = sum |x - mean|^2 / max(0, n - correction). Two passes, as one would cancel when the mean is large. */
static void return_spread(kw_call *c, bool takes_root) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    double correction = kw_arg_given(c, 2) ? kw_as_float(c->args[2]) : 1;
    bool keepdim = kw_arg_bool(c, 3);
    if (!aten_check_inexact(s, self->dtype)) return;
    reduced_dims reduced = aten_reduced_dims(s, self, dims, keepdim);
    kw_tensor *x = aten_widen(s, self);
    kw_tensor *mean = kw_mean_dim_ex(s, x, dims, true, KW_NO_DTYPE);
    kw_tensor *deviation = kw_sub(s, x, mean);
    kw_tensor *sum = kw_sum_dim_intlist_ex(s, squared_magnitude(s, deviation), dims, keepdim, KW_NO_DTYPE);
    double freedom = reduced.count > 0 ? fmax(0, (double)reduced.count - correction) : 0;
    kw_tensor *variance = kw_div_scalar(s, sum, kw_float(freedom));
    kw_return(c, aten_cast(s, takes_root ? kw_sqrt(s, variance) : variance, kw_real_dtype(self->dtype)));
    if (c->n_results == 2) kw_return(c, aten_cast(s, aten_reshaped(s, mean, aten_ints(&reduced.result)), self->dtype));
}

static void variance(kw_call *c) {
    return_spread(c, false);
}

static void standard_deviation(kw_call *c) {
    return_spread(c, true);
}

/* (self, unbiased) and (self, dim, unbiased, keepdim) call the overload that the row names. */
static void with_correction(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool has_dims = c->n_args == 4;
    kw_value correction = kw_int(kw_arg_bool(c, has_dims ? 2 : 1));
    kw_values args = has_dims ? KW_VALUES(c->args[0], c->args[1], correction, c->args[3])
                              : KW_VALUES(c->args[0], kw_none(), correction, kw_bool(false));
    kw_values results = kw_invoke(s, kw_op_named(s, c->data), args, NULL);
    for (int64_t i = 0; i < results.n; i++) kw_return(c, results.at[i].tensor);
}

ATEN_RULES(SHAPED("mean.dim", mean_dims), DECOMPOSED("mean", mean_all), DECOMPOSED("var.correction", variance),
           DECOMPOSED("var_mean.correction", variance), DECOMPOSED("std.correction", standard_deviation),
           DECOMPOSED("std_mean.correction", standard_deviation),
           DECOMPOSED("var", with_correction, "aten::var.correction"),
           DECOMPOSED("var.dim", with_correction, "aten::var.correction"),
           DECOMPOSED("var_mean.dim", with_correction, "aten::var_mean.correction"),
           DECOMPOSED("std", with_correction, "aten::std.correction"),
           DECOMPOSED("std.dim", with_correction, "aten::std.correction"),
           DECOMPOSED("std_mean.dim", with_correction, "aten::std_mean.correction"));
