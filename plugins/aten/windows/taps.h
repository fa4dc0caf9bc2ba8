/* Resampling along one dimension: each output is a weighted sum of a few inputs, which the host works out from
 * the sizes alone. Interpolation and adaptive pooling do this to each dimension of an image in turn. */
#pragma once

#include <keyway/tensor.h>

typedef struct aten_taps {
    int64_t n_inputs, n_outputs;
    int64_t n_taps;   /* For each output. A single tap has the weight 1. */
    int64_t *sources; /* [n_taps][n_outputs] */
    double *weights;  /* The same. */
} aten_taps;

/* The scope owns the arrays. Check it before filling them. */
aten_taps aten_taps_new(kw_scope *s, int64_t n_inputs, int64_t n_outputs, int64_t n_taps);

static inline void aten_set_tap(aten_taps *taps, int64_t output, int64_t tap, int64_t source, double weight) {
    int64_t at = tap * taps->n_outputs + output;
    int64_t last = taps->n_inputs - 1;
    taps->sources[at] = source < 0 ? 0 : (source > last ? last : source);
    taps->weights[at] = weight;
}

/* `dim` counts from the end, so it is negative. */
typedef kw_tensor *aten_resampler(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim);

/* The first is made of operators that layers understand. The second, for lowerings, is one call of fused::resample. */
aten_resampler aten_resample, aten_resample_fused;

kw_tensor *aten_resample_adjoint(kw_scope *s, const aten_taps *taps, kw_tensor *grad, int64_t dim);

/* What each tap reads, unweighted: `dim` becomes [n_taps, n_outputs]. */
kw_tensor *aten_tap_inputs(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim);
