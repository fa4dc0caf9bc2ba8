/* fused::resample. In the order of their memory, the input and the result are both [outer, along dim, inner]. */
#include "convert.h"
#include "simd.h"
#include "stage.h"

typedef struct resampling {
    const float *input;
    float *out;
    int64_t n_inputs, n_outputs, inner, n_rows;
    const int64_t *ends, *sources;
    const float *weights;
} resampling;

enum { ABREAST = 4, BAND = 32 };

/* For `count` vectors, which hold `n` elements. The sum starts at -0, which adds nothing even to a zero's sign. */
ALWAYS_INLINE void blend_vectors(const resampling *r, float *out, const float *input, int64_t first, int64_t end,
                                 int count, int64_t n) {
    vec sums[ABREAST];
    UNROLLED for (int v = 0; v < count; v++) sums[v] = vec_splat(first < end ? -0.0F : 0);
    for (int64_t t = first; t < end; t++) {
        const float *run = input + r->sources[t] * r->inner;
        UNROLLED for (int v = 0; v < count; v++) sums[v] +=
            vec_load_first(run + v * LANES, n - v * LANES, 0) * r->weights[t];
    }
    UNROLLED for (int v = 0; v < count; v++) vec_store_first(out + v * LANES, n - v * LANES, sums[v]);
}

/* The last vector of a run overlaps the one before. */
ALWAYS_INLINE void blend_runs(const resampling *r, float *out, const float *input, int64_t begin, int64_t end) {
    for (int64_t i = begin, first = i > 0 ? r->ends[i - 1] : 0; i < end; first = r->ends[i++]) {
        float *run = out + i * r->inner;
        int64_t j = 0;
        for (; j + ABREAST * LANES <= r->inner; j += ABREAST * LANES)
            blend_vectors(r, run + j, input + j, first, r->ends[i], ABREAST, ABREAST * LANES);
        for (; j < r->inner && r->inner >= LANES; j += LANES) {
            int64_t at = cpu_min(j, r->inner - LANES);
            blend_vectors(r, run + at, input + at, first, r->ends[i], 1, LANES);
        }
        if (r->inner < LANES) blend_vectors(r, run, input, first, r->ends[i], 1, r->inner);
    }
}

static void blend_elements(const resampling *r, float *out, const float *input, int64_t begin, int64_t end) {
    for (int64_t i = begin, t = i > 0 ? r->ends[i - 1] : 0; i < end; i++) {
        float sum = t < r->ends[i] ? -0.0F : 0;
        for (; t < r->ends[i]; t++) sum += input[r->sources[t]] * r->weights[t];
        out[i] = sum;
    }
}

/* An item is one output along the dimension. */
static void resample_items(void *context, int64_t begin, int64_t end) {
    const resampling r = *(const resampling *)context;
    for (int64_t outer = begin / r.n_outputs; outer * r.n_outputs < end; outer++) {
        const float *input = r.input + outer * r.n_inputs * r.inner;
        float *out = r.out + outer * r.n_outputs * r.inner;
        int64_t first = cpu_max(begin - outer * r.n_outputs, 0), last = cpu_min(end - outer * r.n_outputs, r.n_outputs);
        r.inner == 1 ? blend_elements(&r, out, input, first, last) : blend_runs(&r, out, input, first, last);
    }
}

/* Along the innermost dimension, a band of rows is transposed, so that vectors run across them. */
static void resample_bands(void *context, int64_t begin, int64_t end, void *scratch) {
    resampling r = *(const resampling *)context;
    r.inner = BAND;
    float *input = scratch, *out = input + r.n_inputs * BAND;
    for (int64_t row = begin * BAND; row < end * BAND; row += BAND) {
        int64_t first = cpu_min(row, r.n_rows - BAND), size = sizeof(float);
        cpu_plane from = {(char *)(r.input + first * r.n_inputs), r.n_inputs * size, size};
        cpu_move(&(cpu_plane){(char *)input, size, BAND * size}, &from, size, r.n_inputs, BAND);
        blend_runs(&r, out, input, 0, r.n_outputs);
        cpu_plane to = {(char *)(r.out + row * r.n_outputs), size, r.n_outputs * size};
        cpu_move(&to, &(cpu_plane){(char *)(out + row - first), BAND * size, size}, size, BAND - (row - first),
                 r.n_outputs);
    }
}

/* Transposing costs about an eighth of what a tap does. */
static bool suits_bands(const resampling *r) {
    enum { LONGEST = 1 << 13 };
    int64_t moved = r->n_inputs + r->n_outputs;
    return r->inner == 1 && r->n_rows >= BAND && moved <= LONGEST &&
           moved < 4 * (r->ends[r->n_outputs - 1] + r->n_outputs);
}

static void resample(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    const kw_tensor *out = kw_result(c, 0), *target = cpu_target_with(s, out, out->strides);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), x->dim), strides[KW_MAX_DIMS];
    resampling r = {.n_inputs = x->sizes[dim],
                    out->sizes[dim],
                    out->strides[dim],
                    x->numel / x->sizes[dim],
                    c->args[2].ints,
                    c->args[3].ints};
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
    int64_t cost = c->args[3].n + r.n_outputs;
    if (suits_bands(&r)) {
        cpu_parallel_with_scratch(s, cpu_ceil_div(r.n_rows, BAND), cpu_grain_for(BAND * cost),
                                  (r.n_inputs + r.n_outputs) * BAND * sizeof(float), resample_bands, &r);
    } else {
        cpu_parallel_for(out->numel / r.inner, cpu_grain_for(r.inner * cost / r.n_outputs), resample_items, &r);
    }
    cpu_assign(s, out, target);
}

CPU_KERNELS({"fused::resample", resample});
