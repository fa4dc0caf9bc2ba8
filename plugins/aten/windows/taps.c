#include "taps.h"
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
