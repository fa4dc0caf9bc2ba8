/* fused::resample. In the order of their memory, the input and the result are both [outer, along dim, inner]. */
#include "simd.h"
#include "stage.h"

typedef struct resampling {
    const float *input;
    float *out;
    int64_t n_inputs, n_outputs, inner, n_taps;
    const int64_t *sources;
    const float *weights;
} resampling;

/* With a constant count of taps, their sources and weights stay in registers. */
ALWAYS_INLINE void blend_runs(const resampling *r, float *out, const float *input, int64_t i, int64_t n_taps) {
    for (int64_t j = 0; j < r->inner; j += LANES) {
        vec sum = vec_load_first(input + r->sources[i] * r->inner + j, r->inner - j, 0) * r->weights[i];
        for (int64_t t = 1, at = i + r->n_outputs; t < n_taps; t++, at += r->n_outputs) {
            sum += vec_load_first(input + r->sources[at] * r->inner + j, r->inner - j, 0) * r->weights[at];
        }
        vec_store_first(out + j, r->inner - j, sum);
    }
}

static void blend_elements(const resampling *r, float *out, const float *input, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) out[i] = input[r->sources[i]] * r->weights[i];
    for (int64_t at = r->n_outputs; at < r->n_taps * r->n_outputs; at += r->n_outputs) {
        for (int64_t i = first; i < end; i++) out[i] += input[r->sources[at + i]] * r->weights[at + i];
    }
}

/* An item is one output along the dimension. */
static void resample_items(void *context, int64_t begin, int64_t end) {
    const resampling r = *(const resampling *)context;
    for (int64_t outer = begin / r.n_outputs; outer * r.n_outputs < end; outer++) {
        const float *input = r.input + outer * r.n_inputs * r.inner;
        float *out = r.out + outer * r.n_outputs * r.inner;
        int64_t i = cpu_max(begin - outer * r.n_outputs, 0), last = cpu_min(end - outer * r.n_outputs, r.n_outputs);
        if (r.inner == 1) blend_elements(&r, out, input, i, last);
        for (; r.inner > 1 && i < last; i++) {
            if (r.n_taps == 1) blend_runs(&r, out + i * r.inner, input, i, 1);
            if (r.n_taps == 2) blend_runs(&r, out + i * r.inner, input, i, 2);
            if (r.n_taps > 2) blend_runs(&r, out + i * r.inner, input, i, r.n_taps);
        }
    }
}

static void resample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    const kw_tensor *out = kw_result(c, 0), *target = cpu_target_with(s, out, out->strides);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim), strides[KW_MAX_DIMS];
    resampling r = {
        .n_inputs = x->sizes[dim], out->sizes[dim], out->strides[dim], c->args[3].n / out->sizes[dim], c->args[3].ints};
    for (int32_t d = 0; d < x->dim; d++) {
        bool is_outer = d != dim && out->strides[d] >= r.inner;
        strides[d] = is_outer ? out->strides[d] / r.n_outputs * r.n_inputs : out->strides[d];
    }
    const kw_tensor *input = cpu_target_with(s, x, strides);
    cpu_assign(s, input, x);
    float *weights = cpu_temporary(s, c->args[4].n * sizeof *weights);
    if (!kw_ok(s)) return;
    for (uint32_t i = 0; i < c->args[4].n; i++) weights[i] = (float)c->args[4].floats[i];
    r.input = kw_data(input);
    r.out = kw_data(target);
    r.weights = weights;
    cpu_parallel_for(out->numel / r.inner, cpu_grain_for(r.inner * r.n_taps), resample_items, &r);
    cpu_assign(s, out, target);
}

CPU_KERNELS({"fused::resample", resample});
