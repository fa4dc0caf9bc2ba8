/* Resampling along one dimension: each output is a weighted sum of a few inputs, which the host works out from the
 * sizes alone. Interpolation, adaptive pooling and their gradients do this to each dimension of an image in turn. */
#pragma once

#include <keyway/tensor.h>

typedef struct aten_taps {
    int64_t n_inputs, n_outputs;
    int64_t *ends; /* For each output, where its taps end. They start where those of the one before do. */
    int64_t *sources;
    double *weights;
    int64_t n_taps;
} aten_taps;

/* With room for `most` taps in all. The scope owns the arrays: check it before adding any. */
aten_taps aten_taps_new(kw_scope *s, int64_t n_inputs, int64_t n_outputs, int64_t most);

/* The outputs come in order, and each has a tap. A source outside the input stands for its nearest element. */
static inline void aten_add_tap(aten_taps *taps, int64_t output, int64_t source, double weight) {
    int64_t last = taps->n_inputs - 1;
    taps->sources[taps->n_taps] = source < 0 ? 0 : (source > last ? last : source);
    taps->weights[taps->n_taps] = weight;
    taps->ends[output] = ++taps->n_taps;
}

/* The taps of the gradient. */
aten_taps aten_transposed_taps(kw_scope *s, const aten_taps *taps);

/* `dim` counts from the end, so it is negative. */
typedef kw_tensor *aten_resampler(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim);

/* The first is made of operators that layers understand. The second, for lowerings, is one call of fused::resample. */
aten_resampler aten_resample, aten_resample_fused;

/* Resamples each of the last `rank` dimensions, in the order that takes the least work. */
kw_tensor *aten_resample_image(kw_scope *outer, const aten_taps *taps, int rank, kw_tensor *x,
                               aten_resampler *resample);

/* What each tap reads, unweighted: `dim` becomes [taps, outputs]. An output with fewer taps repeats its last. */
kw_tensor *aten_tap_inputs(kw_scope *s, const aten_taps *taps, kw_tensor *x, int64_t dim);

/* Defines the two rules of an operator from NAME_with(c, resampler), and makes its row. */
#define RESAMPLING_RULES(name)                                                                                         \
    static void name(kw_call *c) {                                                                                     \
        name##_with(c, aten_resample);                                                                                 \
    }                                                                                                                  \
    static void lower_##name(kw_call *c) {                                                                             \
        name##_with(c, aten_resample_fused);                                                                           \
    }
#define RESAMPLING(op, name, ...)                                                                                      \
    ROW("aten::" op, .lowering = lower_##name, .decomposition = (name), .data = (__VA_ARGS__))
