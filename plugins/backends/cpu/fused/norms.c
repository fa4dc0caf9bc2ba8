/* Layer norm, and batch norm outside training. */
#include "convert.h"
#include "simd.h"
#include "stage.h"

/* Rows of `n` adjacent elements of any dtype that is computed in float32. */
typedef struct rows {
    const kw_tensor *input, *out;
    int64_t n;
} rows;

/* These two use `buffer` unless the rows are float32. */
static const float *input_row(const rows *r, int64_t i, float *buffer) {
    int64_t size = (int64_t)kw_dtype_size(r->input->dtype);
    return cpu_load(buffer, KW_FLOAT32, (char *)kw_data(r->input) + i * r->n * size, r->input->dtype, size, r->n);
}

static float *output_row(const rows *r, int64_t i, float *buffer) {
    return r->out->dtype == KW_FLOAT32 ? (float *)kw_data(r->out) + i * r->n : buffer;
}

static void store_row(const rows *r, int64_t i, const float *y) {
    int64_t size = (int64_t)kw_dtype_size(r->out->dtype);
    cpu_store((char *)kw_data(r->out) + i * r->n * size, r->out->dtype, size, y, KW_FLOAT32, r->n);
}

typedef struct layer_norm {
    rows rows;
    const float *weight, *bias;
    const kw_tensor *means, *rstds;
    double eps;
} layer_norm;

/* The means of x - center and of its square. Blocks are joined in double precision. */
ALWAYS_INLINE void moments_about(float center, const float *x, int64_t n, double moments[2]) {
    enum { BLOCK = 1024 };
    double sum = 0, squares = 0;
    for (int64_t start = 0; start < n; start += BLOCK) {
        vec block_sum = vec_splat(0), block_squares = vec_splat(0);
        for (int64_t i = start; i < cpu_min(n, start + BLOCK); i += LANES) {
            vec offset = vec_load_first(x + i, n - i, center) - center;
            block_sum += offset;
            block_squares += offset * offset;
        }
        sum += vec_sum_lanes(block_sum)[0];
        squares += vec_sum_lanes(block_squares)[0];
    }
    moments[0] = sum / (double)n;
    moments[1] = squares / (double)n;
}

static void store_statistic(const kw_tensor *t, int64_t i, float value) {
    cpu_convert((char *)kw_data(t) + i * kw_dtype_size(t->dtype), t->dtype, &value, KW_FLOAT32, 1);
}

/* The second pass is about the first one's mean, so a large mean does not cancel the variance away. */
static void normalize_layers(void *context, int64_t begin, int64_t end, void *scratch) {
    const layer_norm *job = context;
    const float *weight = job->weight, *bias = job->bias;
    int64_t n = job->rows.n;
    for (int64_t i = begin; i < end; i++) {
        const float *x = input_row(&job->rows, i, scratch);
        float *y = output_row(&job->rows, i, scratch);
        double moments[2];
        moments_about(0, x, n, moments);
        float mean = (float)moments[0];
        moments_about(mean, x, n, moments);
        float rstd = (float)(1 / sqrt(moments[1] + job->eps));
#pragma omp simd
        for (int64_t j = 0; j < n; j++) y[j] = (x[j] - mean) * rstd * (weight ? weight[j] : 1) + (bias ? bias[j] : 0);
        store_row(&job->rows, i, y);
        store_statistic(job->means, i, mean);
        store_statistic(job->rstds, i, rstd);
    }
}

static void native_layer_norm(kw_call *c) {
    enum { ELEMENT_COST = 4 };
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    layer_norm job = {.means = kw_result(c, 1), .rstds = kw_result(c, 2), .eps = kw_arg_float(c, 4)};
    int64_t n_rows = job.means->numel, n = x->numel / n_rows;
    job.rows = (rows){cpu_contiguous(s, x, x->dtype), kw_result(c, 0), n};
    job.weight = cpu_floats(s, kw_arg_tensor(c, 2));
    job.bias = cpu_floats(s, kw_arg_tensor(c, 3));
    cpu_parallel_with_scratch(s, n_rows, cpu_grain_for(n * ELEMENT_COST), n * sizeof(float), normalize_layers, &job);
}

/* y = (x - mean) scale + bias. A row is one channel of an image, or else has each channel once. */
typedef struct batch_norm {
    rows rows;
    int64_t n_channels;
    bool is_channels_last;
    const float *mean, *scale, *bias;
} batch_norm;

static void normalize_channels(void *context, int64_t begin, int64_t end, void *scratch) {
    const batch_norm *job = context;
    const float *mean = job->mean, *scale = job->scale, *bias = job->bias;
    int64_t n = job->rows.n;
    for (int64_t i = begin; i < end; i++) {
        const float *x = input_row(&job->rows, i, scratch);
        float *y = output_row(&job->rows, i, scratch);
        int64_t k = i % job->n_channels;
        if (job->is_channels_last) {
#pragma omp simd
            for (int64_t j = 0; j < n; j++) y[j] = (x[j] - mean[j]) * scale[j] + bias[j];
        } else {
#pragma omp simd
            for (int64_t j = 0; j < n; j++) y[j] = (x[j] - mean[k]) * scale[k] + bias[k];
        }
        store_row(&job->rows, i, y);
    }
}

/* The arguments are (input, weight, bias, running_mean, running_var, ..., eps). */
static void read_channels(kw_call *c, batch_norm *job) {
    kw_scope *s = kw_call_scope(c);
    const float *weight = cpu_floats(s, kw_arg_tensor(c, 1)), *bias = cpu_floats(s, kw_arg_tensor(c, 2));
    const float *variance = cpu_floats(s, kw_arg_tensor(c, 4));
    job->mean = cpu_floats(s, kw_arg_tensor(c, 3));
    job->bias = bias ? bias : kw_alloc(s, job->n_channels, sizeof(float));
    float *scale = kw_alloc(s, job->n_channels, sizeof(float)), eps = (float)kw_arg_float(c, c->n_args - 1);
    if (!kw_ok(s)) return;
    for (int64_t k = 0; k < job->n_channels; k++) scale[k] = (weight ? weight[k] : 1) / sqrtf(variance[k] + eps);
    job->scale = scale;
}

static void native_batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    bool is_training = c->args[5].tag == KW_TAG_BOOL && kw_arg_bool(c, 5);
    if (!cpu_accept(c, cpu_is_fusable(x) && !is_training)) return;
    const kw_tensor *out = kw_result(c, 0);
    if (!kw_same_ints(kw_strides(x), kw_strides(out))) {
        cpu_assign(s, out, x);
        x = out;
    }
    batch_norm job = {.n_channels = x->sizes[1]};
    int64_t image = x->numel / (x->sizes[0] * x->sizes[1]);
    job.is_channels_last = image == 1 || !kw_is_contiguous(out);
    job.rows = (rows){x, out, job.is_channels_last ? job.n_channels : image};
    read_channels(c, &job);
    int64_t n = job.rows.n;
    cpu_parallel_with_scratch(s, x->numel / n, cpu_grain_for(n), n * sizeof(float), normalize_channels, &job);
}

CPU_KERNELS({"aten::native_layer_norm", native_layer_norm}, {"aten::native_batch_norm", native_batch_norm},
            {"aten::_native_batch_norm_legit", native_batch_norm},
            {"aten::_native_batch_norm_legit_no_training", native_batch_norm});
