#include "taps.h"
#include "aten.h"
#include "extents.h"
#include "formula.h"

aten_taps aten_taps_new(kw_scope *s, int64_t n_inputs, int64_t n_outputs, int64_t n_taps) {
    aten_taps taps = {n_inputs, n_outputs, n_taps};
    taps.sources = kw_alloc(s, n_outputs, n_taps * sizeof *taps.sources);
    taps.weights = kw_alloc(s, n_outputs, n_taps * sizeof *taps.weights);
    return taps;
}

static kw_tensor *sources_of(kw_scope *s, const aten_taps *taps, const kw_tensor *like) {
    return aten_table(s, like, taps->sources, KW_INT64, KW_INT64, KW_INTS(taps->n_taps * taps->n_outputs));
}

/* [n_taps, n_outputs], with a 1 for each dimension after `dim`. */
static kw_tensor *weights_of(kw_scope *s, const aten_taps *taps, const kw_tensor *like, int64_t dim) {
    aten_extents sizes = {2, {taps->n_taps, taps->n_outputs}};
    for (int64_t i = dim; i < -1; i++) aten_push(&sizes, 1);
    return aten_table(s, like, taps->weights, KW_FLOAT64, like->dtype, aten_ints(&sizes));
}

kw_tensor *aten_tap_inputs(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    kw_tensor *picked = kw_index_select(s, x, dim, sources_of(s, taps, x));
    return kw_unflatten(s, picked, dim, KW_INTS(taps->n_taps, taps->n_outputs));
}

kw_tensor *aten_resample(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    if (taps->n_taps == 1) return kw_index_select(s, x, dim, sources_of(s, taps, x));
    kw_tensor *by_tap = aten_tap_inputs(s, taps, x, dim);
    kw_tensor *terms = kw_mul(s, by_tap, weights_of(s, taps, x, dim));
    return kw_sum_dim_intlist(s, terms, KW_INTS(dim - 1));
}

kw_tensor *aten_resample_adjoint(kw_scope *s, const aten_taps *taps, kw_tensor *grad, int64_t dim) {
    kw_tensor *weights = weights_of(s, taps, grad, dim);
    kw_tensor *by_tap = kw_mul(s, kw_unsqueeze(s, grad, dim - 1), weights);
    kw_tensor *terms = kw_flatten_ex(s, by_tap, dim - 1, dim);
    aten_extents sizes;
    aten_join(&sizes, aten_sizes_but_last(grad, -dim), KW_INTS(taps->n_inputs));
    aten_extend(&sizes, aten_last_sizes(grad, -dim - 1));
    kw_tensor *zeros = kw_new_zeros(s, grad, aten_ints(&sizes));
    return kw_index_add(s, zeros, dim, sources_of(s, taps, grad), terms);
}

kw_tensor *aten_resample_fused(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim) {
    int64_t n = kw_ok(s) ? taps->n_taps * taps->n_outputs : 0;
    if (n == 0) return aten_resample(s, taps, x, dim);
    return kw_fused_resample(s, x, dim, taps->n_outputs, (kw_ints){taps->sources, n}, (kw_floats){taps->weights, n});
}

static void resample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim), size = kw_arg_int(c, 2);
    kw_ints sources = kw_arg_ints(c, 3);
    bool fits = x->dim > 0 && size > 0 && sources.n >= size && sources.n % size == 0 && sources.n == c->args[4].n;
    for (int64_t i = 0; fits && i < sources.n; i++) fits = sources.at[i] >= 0 && sources.at[i] < x->sizes[dim];
    if (!KW_CHECK(s, fits, "the sources and weights do not resample %s to %" PRId64, kw_tensor_text(s, x), size))
        return;
    if (sources.n > size) aten_expect_float(s, x, "an input that is blended");
    aten_extents sizes = aten_sizes_with(x, dim, size), order;
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(x), KW_VALUES(c->args[0]), strides);
    aten_stride_order(&order, (kw_ints){strides, x->dim});
    if (c->shape_only) return kw_return(c, aten_empty_in_order(s, x, x->dtype, aten_ints(&sizes), aten_ints(&order)));
    aten_taps taps = {x->sizes[dim], size, sources.n / size, (int64_t *)sources.at, (double *)c->args[4].floats};
    kw_return(c, aten_finish_in_order(s, aten_resample(s, &taps, x, dim - x->dim), x->dtype, aten_ints(&order)));
}

ATEN_RULES(FUSED("resample", resample));
