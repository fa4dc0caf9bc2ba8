/* A transposed convolution. Each input pixel is multiplied by the matrix of each tap, and then each output adds up the
 * products that fall on it. */
#include "convolution.h"
#include "tile.h"

typedef struct spreading {
    const cpu_convolution *v;
    cpu_matrix products;           /* A row for each input pixel. Its columns go by tap, and then by feature. */
    int64_t *sources[WINDOW_RANK]; /* For each output and tap along an axis: the input that falls there, or -1. */
} spreading;

static int64_t count_inputs(const cpu_convolution *v) {
    return v->batch * v->axes[0].image * v->axes[1].image * v->axes[2].image;
}

static cpu_product describe_tap(const void *context, int64_t index) {
    const spreading *job = context;
    const cpu_convolution *v = job->v;
    const cpu_matrices *m = &v->matrices;
    int64_t group = index / m->n_taps, tap = index % m->n_taps;
    return (cpu_product){count_inputs(v),
                         m->n_features,
                         m->n_channels,
                         cpu_submatrix(job->products, 0, (tap * m->n_groups + group) * m->n_features),
                         {(float *)v->image + group * m->n_channels, m->n_groups * m->n_channels, 1},
                         cpu_packed_matrix(v->packed, m, index)};
}

static int64_t *find_sources(kw_scope *s, const window_axis *axis) {
    int64_t *sources = kw_alloc(s, axis->count, axis->kernel * sizeof *sources);
    for (int64_t i = 0; sources && i < axis->count * axis->kernel; i++) sources[i] = -1;
    for (int64_t input = 0; sources && input < axis->image; input++) {
        for (int64_t tap = 0; tap < axis->kernel; tap++) {
            int64_t output = tap_position(axis, input, tap);
            if (output >= 0 && output < axis->count) sources[output * axis->kernel + tap] = input;
        }
    }
    return sources;
}

/* Appends those of the axes from `i` on. `pixel` and `tap` are numbered along the axes before it. */
static const float **find_terms(const spreading *job, const window_place *place, int i, int64_t pixel, int64_t tap,
                                const float **terms) {
    const window_axis *axis = &job->v->axes[i];
    const int64_t *sources = job->sources[i] + place->at[i] * axis->kernel;
    for (int64_t t = 0; t < axis->kernel; t++) {
        if (sources[t] < 0) continue;
        int64_t own_pixel = pixel * axis->image + sources[t], own_tap = tap * axis->kernel + t;
        if (i + 1 < WINDOW_RANK) {
            terms = find_terms(job, place, i + 1, own_pixel, own_tap, terms);
        } else {
            *terms++ = cpu_submatrix(job->products, own_pixel, own_tap * job->v->result.matrix.row).at;
        }
    }
    return terms;
}

static void add_terms(void *context, int64_t begin, int64_t end, void *scratch) {
    const spreading *job = context;
    const cpu_result *result = &job->v->result;
    const float **terms = scratch;
    window_place place = place_numbered(job->v->axes, begin);
    for (int64_t row = begin; row < end; row++, next_place(job->v->axes, &place)) {
        const float **terms_end = find_terms(job, &place, 0, place.sample, 0, terms);
        for (int64_t j = 0, n = result->matrix.row; j < n; j += LANES) {
            vec sum = vec_splat(0);
            for (const float **term = terms; term < terms_end; term++) sum += vec_load_first(*term + j, n - j, 0);
            end_vectors(&sum, 1, n - j, &result->epilogue.ending, row, 1, j, result->matrix);
        }
    }
}

void CPU_VARIANT(cpu_convolve_transposed)(kw_scope *s, const cpu_convolution *v) {
    const cpu_matrices *m = &v->matrices;
    int64_t n_features = v->result.matrix.row;
    const kw_tensor *products =
        kw_tensor_new(s, v->packed->device, KW_FLOAT32, KW_INTS(count_inputs(v), m->n_taps, n_features), NULL);
    spreading job = {v, {kw_data(products), m->n_taps * n_features, 1}};
    for (int i = 0; i < WINDOW_RANK; i++) job.sources[i] = find_sources(s, &v->axes[i]);
    cpu_multiply(s, m->n_groups * m->n_taps, describe_tap, &job);
    cpu_parallel_with_scratch(s, cpu_count_outputs(v), cpu_grain_for(n_features + m->n_taps),
                              m->n_taps * sizeof(float *), add_terms, &job);
    cpu_finish_all(&v->result);
}
