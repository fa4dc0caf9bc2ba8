/* Layer norm, and RMS norm, which is the same about a mean of 0. */
#include "moments.h"
#include "stage.h"

#include <float.h>

typedef struct layer_norm {
    const kw_tensor *input, *out; /* Contiguous. */
    int64_t n;
    const float *weight, *bias;
    const kw_tensor *means, *rstds; /* NULL for an RMS norm. */
    double eps;
} layer_norm;

/* Short rows wait on their own sums, so each pass goes over several before the next begins. */
enum { MOST_ROWS = 8, BATCH_ELEMENTS = 2048 };

/* For float32 or bfloat16. The second pass is about the first one's mean, so a large mean does not cancel the variance
 * away. */
ALWAYS_INLINE void normalize_rows(const layer_norm *job, int64_t row, int64_t n_rows, char *y, const char *x,
                                  kw_dtype dtype) {
    const float *weight = job->weight, *bias = job->bias;
    int64_t n = job->n, bytes = n * vec_element_size(dtype);
    float means[MOST_ROWS], rstds[MOST_ROWS];
    for (int64_t r = 0; r < n_rows; r++)
        means[r] = job->means ? (float)moment_about(0, false, x + r * bytes, dtype, n) : 0;
    for (int64_t r = 0; r < n_rows; r++)
        rstds[r] = (float)(1 / sqrt(moment_about(means[r], true, x + r * bytes, dtype, n) + job->eps));
    for (int64_t r = 0; r < n_rows; r++, x += bytes, y += bytes) {
        for (int64_t i = 0; i < n; i += LANES) {
            __builtin_prefetch(x + n_rows * bytes + i * vec_element_size(dtype), 0, 2);
            vec scale = weight ? vec_load_first(weight + i, n - i, 0) : vec_splat(1);
            vec shift = bias ? vec_load_first(bias + i, n - i, 0) : vec_splat(-0.0F);
            vec_write(y, dtype, i, n - i, (vec_read(x, dtype, i, n - i, 0) - means[r]) * rstds[r] * scale + shift);
        }
        store_statistic(job->means, row + r, means[r]);
        store_statistic(job->rstds, row + r, rstds[r]);
    }
}

static int64_t rows_at_a_time(const layer_norm *job) {
    return cpu_min(cpu_ceil_div(BATCH_ELEMENTS, job->n), MOST_ROWS);
}

static void normalize_items(void *context, int64_t begin, int64_t end, void *scratch) {
    const layer_norm *job = context;
    kw_dtype dtype = job->input->dtype;
    int64_t size = (int64_t)kw_dtype_size(dtype), most = rows_at_a_time(job);
    for (int64_t row = begin; row < end; row += most) {
        int64_t n_rows = cpu_min(most, end - row);
        const char *x = (char *)kw_data(job->input) + row * job->n * size;
        char *y = (char *)kw_data(job->out) + row * job->n * size;
        if (dtype == KW_BFLOAT16) {
            normalize_rows(job, row, n_rows, y, x, KW_BFLOAT16);
            continue;
        }
        char *wide = dtype == KW_FLOAT32 ? y : scratch;
        normalize_rows(job, row, n_rows, wide, cpu_load(scratch, KW_FLOAT32, x, dtype, size, n_rows * job->n),
                       KW_FLOAT32);
        cpu_store(y, dtype, size, wide, KW_FLOAT32, n_rows * job->n);
    }
}

/* The call starts with (input, normalized_shape, weight), and its results are allocated. */
static void normalize(kw_call *c, layer_norm job) {
    enum { ELEMENT_COST = 4 };
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0), *out = kw_result(c, 0);
    job.input = cpu_contiguous(s, x, x->dtype);
    job.out = cpu_target(s, out, out->dtype, kw_is_contiguous(out));
    job.weight = cpu_floats(s, kw_arg_tensor(c, 2));
    job.n = 1;
    for (uint32_t i = 0; i < c->args[1].n; i++) job.n *= c->args[1].ints[i];
    size_t scratch_bytes = x->dtype == KW_FLOAT16 ? rows_at_a_time(&job) * job.n * sizeof(float) : 0;
    cpu_parallel_with_scratch(s, x->numel / job.n, cpu_grain_for(job.n * ELEMENT_COST), scratch_bytes, normalize_items,
                              &job);
    cpu_assign(s, out, job.out);
}

static void native_layer_norm(kw_call *c) {
    if (!cpu_accept(c, cpu_is_fusable(kw_arg_tensor(c, 0)))) return;
    normalize(c, (layer_norm){.bias = cpu_floats(kw_call_scope(c), kw_arg_tensor(c, 3)),
                              kw_result(c, 1),
                              kw_result(c, 2),
                              kw_arg_float(c, 4)});
}

static void rms_norm(kw_call *c) {
    const kw_tensor *weight = kw_arg_tensor(c, 2);
    if (!cpu_accept(c, cpu_is_fusable(kw_arg_tensor(c, 0)) && (!weight || cpu_is_fusable(weight)))) return;
    normalize(c, (layer_norm){.eps = kw_arg_given(c, 3) ? kw_arg_float(c, 3) : FLT_EPSILON});
}

CPU_KERNELS({"aten::native_layer_norm", native_layer_norm}, {"aten::rms_norm", rms_norm});
