#include "normalize.h"
#include "formula.h"

kw_dtype aten_parameter_dtype(kw_scope *s, const kw_tensor *input, kw_tensors parameters) {
    aten_expect_float(s, input, "the input");
    kw_dtype dtype = input->dtype;
    for (int64_t i = 0; i < parameters.n; i++) {
        if (parameters.at[i] && parameters.at[i]->dtype == kw_compute_dtype(input->dtype))
            dtype = parameters.at[i]->dtype;
    }
    for (int64_t i = 0; i < parameters.n; i++)
        aten_expect_dtype(s, parameters.at[i], "each parameter and statistic", dtype);
    return dtype;
}

kw_tensor *aten_norm_operand(kw_scope *s, kw_tensor *t, kw_ints sizes) {
    return t ? aten_reshaped(s, aten_widen(s, t), sizes) : NULL;
}

static kw_tensor *average(kw_scope *s, const aten_norm *n, kw_tensor *t) {
    return kw_mean_dim_ex(s, t, aten_ints(&n->dims), true, KW_NO_DTYPE);
}

kw_tensor *aten_rstd(kw_scope *s, kw_tensor *variance, double eps) {
    return kw_rsqrt(s, kw_add_scalar(s, variance, kw_float(eps)));
}

/* Centring first keeps the variance accurate where the mean is large. */
void aten_measure(kw_scope *s, aten_norm *n, double eps) {
    /* PyTorch takes the mean of nothing to be 0 here. */
    n->mean =
        n->x->numel > 0 ? average(s, n, n->x) : kw_sum_dim_intlist_ex(s, n->x, aten_ints(&n->dims), true, KW_NO_DTYPE);
    n->centred = kw_sub(s, n->x, n->mean);
    n->variance = average(s, n, kw_mul(s, n->centred, n->centred));
    n->rstd = aten_rstd(s, n->variance, eps);
}

static kw_tensor *centred(kw_scope *s, const aten_norm *n) {
    return n->centred ? n->centred : kw_sub(s, n->x, n->mean);
}

kw_tensor *aten_normalize(kw_scope *s, const aten_norm *n) {
    kw_tensor *scale = n->weight ? kw_mul(s, n->rstd, n->weight) : n->rstd;
    kw_tensor *deviation = centred(s, n);
    return n->bias ? kw_addcmul(s, n->bias, deviation, scale) : kw_mul(s, deviation, scale);
}

/* With z = (x - mean) rstd and h = g weight: dx = rstd (h - mean(h) - z mean(h z)). Statistics that were given
 * do not depend on x, which leaves rstd h. */
static kw_tensor *input_gradient(kw_scope *s, const aten_norm *n, kw_tensor *g, kw_tensor *z) {
    kw_tensor *h = n->weight ? kw_mul(s, g, n->weight) : g;
    if (n->dims.n > 0) {
        kw_tensor *alignment = average(s, n, kw_mul(s, h, z));
        kw_tensor *centred_h = kw_sub(s, h, average(s, n, h));
        h = kw_addcmul_ex(s, centred_h, z, alignment, kw_int(-1));
    }
    return kw_mul(s, h, n->rstd);
}

static kw_tensor *parameter_gradient(kw_scope *s, kw_tensor *terms, const aten_norm_gradients *results) {
    kw_ints dims = results->shared_dims;
    kw_tensor *sums = dims.n > 0 ? kw_sum_dim_intlist(s, terms, dims) : kw_clone(s, terms);
    return aten_finish(s, kw_reshape(s, sums, results->parameter_sizes), results->parameter_dtype,
                       KW_CONTIGUOUS_FORMAT);
}

void aten_return_norm_gradients(kw_call *c, const aten_norm *n, kw_tensor *grad, const aten_norm_gradients *results) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *input = results->input;
    const int64_t *wanted = results->wanted.at;
    if (!KW_CHECK(s, results->wanted.n == 3, "output_mask must have 3 items, not %" PRId64, results->wanted.n)) return;
    if (c->shape_only) {
        kw_return(c, wanted[0] ? aten_empty(s, input, input->dtype, kw_sizes(input), results->format) : NULL);
        for (int i = 1; i < 3; i++) {
            kw_dtype dtype = results->parameter_dtype;
            kw_return(c,
                      wanted[i] ? aten_empty(s, input, dtype, results->parameter_sizes, KW_CONTIGUOUS_FORMAT) : NULL);
        }
        return;
    }
    kw_tensor *g = aten_norm_operand(s, grad, kw_sizes(n->x));
    kw_tensor *z = kw_mul(s, centred(s, n), n->rstd);
    kw_tensor *dx = wanted[0] ? kw_reshape(s, input_gradient(s, n, g, z), kw_sizes(input)) : NULL;
    kw_return(c, dx ? aten_finish(s, dx, input->dtype, results->format) : NULL);
    kw_return(c, wanted[1] ? parameter_gradient(s, kw_mul(s, g, z), results) : NULL);
    kw_return(c, wanted[2] ? parameter_gradient(s, g, results) : NULL);
}
