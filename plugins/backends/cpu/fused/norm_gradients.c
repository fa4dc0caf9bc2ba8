/* The gradients of layer, group and batch norm. With z = (x - mean) rstd and h = g weight, that of the input is
 * rstd (h - mean(h) - z mean(h z)). One pass finds the sums, and another applies them. */
#include "moments.h"
#include "stage.h"

typedef struct norm {
    const float *grad, *x, *mean, *rstd, *weight;
    float *dx; /* Or NULL. */
    int64_t n; /* The length of a row, or of a channel's plane. */
    int64_t n_runs;
    float *sums; /* Of g z and of g. */
    int64_t n_parts;
} norm;

/* The sums of h (x - mean) and of h, over one run. Blocks are joined in double precision. */
static void sum_run(const float *g, const float *x, const float *weight, float mean, int64_t n, double sums[2]) {
    enum { BLOCK = 1024, WAYS = 2 };
    sums[0] = sums[1] = 0;
    for (int64_t start = 0; start < n; start += BLOCK) {
        vec aligned[WAYS] = {0}, plain[WAYS] = {0};
        for (int64_t i = start; i < cpu_min(n, start + BLOCK); i += WAYS * LANES) {
            UNROLLED for (int v = 0; v < WAYS; v++) {
                int64_t at = i + v * LANES, left = cpu_max(n - at, 0);
                vec h = vec_load_first(g + at, left, 0);
                if (weight) h *= vec_load_first(weight + at, left, 0);
                aligned[v] += h * (vec_load_first(x + at, left, mean) - mean);
                plain[v] += h;
            }
        }
        sums[0] += vec_sum_lanes(aligned[0] + aligned[1])[0];
        sums[1] += vec_sum_lanes(plain[0] + plain[1])[0];
    }
}

static void write_gradient(kw_call *c, int result, const float *values) {
    const kw_tensor *out = kw_result(c, result);
    if (out) cpu_convert(kw_data(out), out->dtype, values, KW_FLOAT32, out->numel);
}

static norm read_norm(kw_call *c, int mean_at, int weight_at, const kw_tensor **dx) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *out = kw_result(c, 0);
    *dx = out ? cpu_target(s, out, KW_FLOAT32, kw_is_contiguous(out)) : NULL;
    return (norm){cpu_floats(s, kw_arg_tensor(c, 0)),         cpu_floats(s, kw_arg_tensor(c, 1)),
                  cpu_floats(s, kw_arg_tensor(c, mean_at)),   cpu_floats(s, kw_arg_tensor(c, mean_at + 1)),
                  cpu_floats(s, kw_arg_tensor(c, weight_at)), *dx ? kw_data(*dx) : NULL};
}

/* Layer norm. Each part of the rows has its own sums for the parameters, so that those do not depend on the threads. */

static void layer_parts(void *context, int64_t begin, int64_t end) {
    const norm job = *(const norm *)context;
    for (int64_t part = begin, n = job.n; part < end; part++) {
        float *of_weight = job.sums + 2 * n * part, *of_bias = of_weight + n;
        memset(of_weight, 0, 2 * n * sizeof *of_weight);
        for (int64_t row = job.n_runs * part / job.n_parts; row < job.n_runs * (part + 1) / job.n_parts; row++) {
            const float *g = job.grad + row * n, *x = job.x + row * n, mean = job.mean[row], rstd = job.rstd[row];
            double sums[2];
            sum_run(g, x, job.weight, mean, n, sums);
            float alignment = (float)(sums[0] / (double)n) * rstd, offset = (float)(sums[1] / (double)n);
            for (int64_t i = 0; i < n; i += LANES) {
                vec own = vec_load_first(g + i, n - i, 0), z = (vec_load_first(x + i, n - i, 0) - mean) * rstd;
                vec h = job.weight ? own * vec_load_first(job.weight + i, n - i, 0) : own;
                if (job.dx) vec_store_first(job.dx + row * n + i, n - i, (h - offset - z * alignment) * rstd);
                vec_store_first(of_weight + i, n - i, vec_load_first(of_weight + i, n - i, 0) + own * z);
                vec_store_first(of_bias + i, n - i, vec_load_first(of_bias + i, n - i, 0) + own);
            }
        }
    }
}

/* (grad_out, input, normalized_shape, mean, rstd, weight, bias, output_mask) */
static void layer_norm_backward(kw_call *c) {
    enum { MOST_PARTS = 64, ROWS_A_PART = 16 };
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 1), *dx;
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    norm job = read_norm(c, 3, 5, &dx);
    job.n_runs = kw_arg_tensor(c, 3)->numel;
    job.n = x->numel / job.n_runs;
    job.n_parts = cpu_min(MOST_PARTS, (int64_t)1 << (63 - __builtin_clzll(cpu_ceil_div(job.n_runs, ROWS_A_PART))));
    job.sums = cpu_temporary(s, 2 * job.n * job.n_parts * sizeof(float));
    if (!kw_ok(s)) return;
    cpu_parallel_for(job.n_parts, cpu_grain_for(4 * x->numel / job.n_parts), layer_parts, &job);
    for (int64_t half = job.n * job.n_parts; half >= 2 * job.n; half /= 2) {
        for (int64_t i = 0; i < half; i++) job.sums[i] += job.sums[half + i];
    }
    for (int i = 0; i < 2; i++) write_gradient(c, 1 + i, job.sums + i * job.n);
    if (dx) cpu_assign(s, kw_result(c, 0), dx);
}

/* Group and batch norm. A run is the plane of one channel of one sample. */

typedef struct planes {
    norm of;
    int64_t n_channels, group_size; /* The group size is 0 for a batch norm. */
    double (*sums)[2];              /* For each plane. */
    double (*means)[2];             /* Of h (x - mean) and of h, for each statistic. */
} planes;

static int64_t statistic_of(const planes *p, int64_t plane) {
    return p->group_size ? plane / p->group_size : plane % p->n_channels;
}

static void sum_planes(void *context, int64_t begin, int64_t end) {
    const planes *p = context;
    for (int64_t i = begin, n = p->of.n; i < end; i++)
        sum_run(p->of.grad + i * n, p->of.x + i * n, NULL, p->of.mean[statistic_of(p, i)], n, p->sums[i]);
}

static void finish_planes(void *context, int64_t begin, int64_t end) {
    const planes *p = context;
    const norm job = p->of;
    for (int64_t plane = begin; plane < end; plane++) {
        int64_t own = statistic_of(p, plane);
        float mean = job.mean[own], rstd = job.rstd[own],
              scale = job.weight ? rstd * job.weight[plane % p->n_channels] : rstd;
        float slope = (float)(p->means[own][0] * rstd * rstd * rstd), offset = (float)(p->means[own][1] * rstd);
        for (int64_t i = plane * job.n, last = i + job.n; i < last; i += LANES) {
            vec centred = vec_load_first(job.x + i, last - i, 0) - mean;
            vec_store_first(job.dx + i, last - i,
                            vec_load_first(job.grad + i, last - i, 0) * scale - offset - centred * slope);
        }
    }
}

static void serve_planes(kw_call *c, int mean_at, int weight_at, int64_t group_size) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 1), *dx;
    planes p = {read_norm(c, mean_at, weight_at, &dx), x->sizes[1], group_size};
    int64_t n_planes = x->sizes[0] * p.n_channels, n_statistics = kw_arg_tensor(c, mean_at)->numel;
    p.of.n = x->numel / n_planes;
    p.sums = kw_alloc(s, n_planes, sizeof *p.sums);
    p.means = kw_alloc(s, n_statistics, sizeof *p.means);
    float *parameters = kw_alloc(s, 2 * p.n_channels, sizeof *parameters);
    if (!kw_ok(s)) return;
    cpu_parallel_for(n_planes, cpu_grain_for(2 * p.of.n), sum_planes, &p);
    for (int64_t channel = 0; channel < p.n_channels; channel++) {
        double share = (p.of.weight ? p.of.weight[channel] : 1) * (double)n_statistics / (double)x->numel,
               totals[2] = {0};
        for (int64_t i = channel; i < n_planes; i += p.n_channels) {
            int64_t own = statistic_of(&p, i);
            for (int k = 0; k < 2; k++) p.means[own][k] += p.sums[i][k] * share;
            totals[0] += p.sums[i][0] * p.of.rstd[own];
            totals[1] += p.sums[i][1];
        }
        for (int k = 0; k < 2; k++) parameters[k * p.n_channels + channel] = (float)totals[k];
    }
    for (int i = 0; i < 2; i++) write_gradient(c, 1 + i, parameters + i * p.n_channels);
    if (dx) cpu_parallel_for(n_planes, cpu_grain_for(2 * p.of.n), finish_planes, &p);
    if (dx) cpu_assign(s, kw_result(c, 0), dx);
}

static bool has_planes(const kw_tensor *x) {
    return cpu_is_fusable(x) && x->dim > 2 && kw_is_contiguous(x) && x->strides[1] >= LANES;
}

/* (grad_out, input, mean, rstd, weight, N, C, HxW, group, output_mask) */
static void group_norm_backward(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 1);
    if (cpu_accept(c, has_planes(x) && x->sizes[0] == kw_arg_int(c, 5) && x->sizes[1] == kw_arg_int(c, 6)))
        serve_planes(c, 2, 4, x->sizes[1] / kw_arg_int(c, 8));
}

/* (grad_out, input, weight, running_mean, running_var, save_mean, save_invstd, train, eps, output_mask) */
static void batch_norm_backward(kw_call *c) {
    if (cpu_accept(c, has_planes(kw_arg_tensor(c, 1)) && kw_arg_bool(c, 7))) serve_planes(c, 5, 2, 0);
}

CPU_KERNELS({"aten::native_layer_norm_backward", layer_norm_backward},
            {"aten::native_group_norm_backward", group_norm_backward},
            {"aten::native_batch_norm_backward", batch_norm_backward});
