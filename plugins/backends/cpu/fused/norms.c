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

/* The mean of x - center, or of its square. Blocks are joined in double precision. */
ALWAYS_INLINE double moment_about(float center, bool is_squared, const void *x, kw_dtype dtype, int64_t n) {
    enum { BLOCK = 2048, WAYS = 4 };
    double total = 0;
    for (int64_t i = 0; i < n;) {
        int64_t end = cpu_min(n, i + BLOCK);
        vec sums[WAYS] = {0};
        for (; i + WAYS * LANES <= end; i += WAYS * LANES) {
            UNROLLED for (int j = 0; j < WAYS; j++) {
                vec offset = vec_read(x, dtype, i + j * LANES, LANES, 0) - center;
                sums[j] += is_squared ? offset * offset : offset;
            }
        }
        for (; i < end; i += LANES) {
            vec offset = vec_first(vec_read(x, dtype, i, end - i, 0) - center, end - i);
            sums[0] += is_squared ? offset * offset : offset;
        }
        total += vec_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
    }
    return total / (double)n;
}

static void store_statistic(const kw_tensor *t, int64_t i, float value) {
    cpu_convert((char *)kw_data(t) + i * kw_dtype_size(t->dtype), t->dtype, &value, KW_FLOAT32, 1);
}

/* For float32 or bfloat16. The second pass is about the first one's mean, so a large mean does not cancel the variance
 * away. */
ALWAYS_INLINE void normalize_layer(const layer_norm *job, int64_t row, void *y, const void *x, kw_dtype dtype) {
    const float *weight = job->weight, *bias = job->bias;
    int64_t n = job->rows.n;
    float mean = (float)moment_about(0, false, x, dtype, n);
    float rstd = (float)(1 / sqrt(moment_about(mean, true, x, dtype, n) + job->eps));
    for (int64_t i = 0; i < n; i += LANES) {
        __builtin_prefetch((const char *)x + (n + i) * vec_element_size(dtype), 0, 2);
        vec scale = weight ? vec_load_first(weight + i, n - i, 0) : vec_splat(1);
        vec shift = bias ? vec_load_first(bias + i, n - i, 0) : vec_splat(0);
        vec_write(y, dtype, i, n - i, (vec_read(x, dtype, i, n - i, 0) - mean) * rstd * scale + shift);
    }
    store_statistic(job->means, row, mean);
    store_statistic(job->rstds, row, rstd);
}

static void normalize_layers(void *context, int64_t begin, int64_t end, void *scratch) {
    const layer_norm *job = context;
    const rows *r = &job->rows;
    for (int64_t i = begin; i < end; i++) {
        if (r->input->dtype == KW_BFLOAT16) {
            uint16_t *x = kw_data(r->input), *y = kw_data(r->out);
            normalize_layer(job, i, y + i * r->n, x + i * r->n, KW_BFLOAT16);
        } else {
            float *y = output_row(r, i, scratch);
            normalize_layer(job, i, y, input_row(r, i, scratch), KW_FLOAT32);
            store_row(r, i, y);
        }
    }
}

static void native_layer_norm(kw_call *c) {
    enum { ELEMENT_COST = 8 };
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
