/* Group norm, and batch norm outside training. Both find a scale and a shift for each channel, which a map applies. */
#include "map/formula.h"
#include "moments.h"
#include "stage.h"

/* Of one channel over a block of pixels. */
typedef struct moments {
    float *means, *variances;
} moments;

typedef struct survey {
    const float *image;
    int64_t n_channels, n_pixels;
    int64_t block, n_blocks; /* Of a sample. They do not depend on the threads. */
    moments found;           /* [sample, block, channel] */
} survey;

enum { ABREAST = 4 };

/* One pass will do for a short block, if it is about the block's first pixel. */
ALWAYS_INLINE void survey_vectors(const survey *job, const float *x, int64_t n_pixels, int64_t at, int count,
                                  int64_t n) {
    vec first[ABREAST], sums[ABREAST] = {0}, squares[ABREAST] = {0};
    UNROLLED for (int v = 0; v < count; v++) first[v] = vec_load_first(x + v * LANES, n - v * LANES, 0);
    for (int64_t i = 0; i < n_pixels; i++, x += job->n_channels) {
        UNROLLED for (int v = 0; v < count; v++) {
            vec offset = vec_load_first(x + v * LANES, n - v * LANES, 0) - first[v];
            sums[v] += offset;
            squares[v] += offset * offset;
        }
    }
    UNROLLED for (int v = 0; v < count; v++) {
        vec mean = sums[v] / (float)n_pixels;
        vec_store_first(job->found.means + at + v * LANES, n - v * LANES, first[v] + mean);
        vec_store_first(job->found.variances + at + v * LANES, n - v * LANES,
                        squares[v] / (float)n_pixels - mean * mean);
    }
}

static int64_t pixels_in(const survey *job, int64_t block) {
    return cpu_min(job->block, job->n_pixels - block * job->block);
}

static void survey_blocks(void *context, int64_t begin, int64_t end) {
    const survey *job = context;
    for (int64_t i = begin; i < end; i++) {
        int64_t block = i % job->n_blocks, n = job->n_channels, j = 0;
        const float *x = job->image + (i / job->n_blocks * job->n_pixels + block * job->block) * n;
        for (; j + ABREAST * LANES <= n; j += ABREAST * LANES)
            survey_vectors(job, x + j, pixels_in(job, block), i * n + j, ABREAST, ABREAST * LANES);
        for (; j < n; j += LANES) survey_vectors(job, x + j, pixels_in(job, block), i * n + j, 1, n - j);
    }
}

static void survey_planes(void *context, int64_t begin, int64_t end) {
    const survey *job = context;
    for (int64_t i = begin; i < end; i++) {
        const float *x = job->image + i * job->n_pixels;
        job->found.means[i] = (float)moment_about(0, false, x, KW_FLOAT32, job->n_pixels);
        job->found.variances[i] = (float)moment_about(job->found.means[i], true, x, KW_FLOAT32, job->n_pixels);
    }
}

static survey survey_channels(kw_scope *s, const kw_tensor *x, int64_t batch, int64_t n_channels) {
    enum { BLOCK = 64 };
    bool is_channels_last = x->dim > 2 && x->sizes[1] == n_channels && n_channels > 1 && x->strides[1] == 1;
    survey job = {is_channels_last ? kw_data(cpu_channels_last(s, x, true)) : cpu_floats(s, x), n_channels,
                  x->numel / (batch * n_channels)};
    job.block = is_channels_last ? BLOCK : job.n_pixels;
    job.n_blocks = cpu_ceil_div(job.n_pixels, job.block);
    size_t bytes = batch * job.n_blocks * n_channels * sizeof(float);
    job.found = (moments){cpu_temporary(s, bytes), cpu_temporary(s, bytes)};
    if (kw_ok(s) && is_channels_last)
        cpu_parallel_for(batch * job.n_blocks, cpu_grain_for(BLOCK * n_channels), survey_blocks, &job);
    if (kw_ok(s) && !is_channels_last)
        cpu_parallel_for(batch * n_channels, cpu_grain_for(job.n_pixels), survey_planes, &job);
    return job;
}

/* Over some channels of a sample: the mean of x - center, or of its square. */
static double join_moments(const survey *job, int64_t sample, int64_t first, int64_t n, double center,
                           bool is_squared) {
    double total = 0;
    for (int64_t block = 0; block < job->n_blocks; block++) {
        int64_t at = (sample * job->n_blocks + block) * job->n_channels + first;
        double sum = 0;
        for (int64_t j = at; j < at + n; j++) {
            double offset = job->found.means[j] - center;
            sum += is_squared ? job->found.variances[j] + offset * offset : offset;
        }
        total += sum * (double)pixels_in(job, block);
    }
    return total / (double)(n * job->n_pixels);
}

typedef struct grouping {
    int64_t batch, n_channels, n_groups;
    const kw_tensor *weight, *bias;
    double eps;
    const kw_tensor *scales, *shifts; /* Contiguous float32. */
    const kw_tensor *means, *rstds;   /* Or NULL. */
} grouping;

static void find_group_scales(kw_scope *s, const kw_tensor *x, const grouping *g) {
    const float *weight = cpu_floats(s, g->weight), *bias = cpu_floats(s, g->bias);
    survey job = survey_channels(s, x, g->batch, g->n_channels);
    float *scales = kw_data(g->scales), *shifts = kw_data(g->shifts);
    for (int64_t i = 0, n = g->n_channels / g->n_groups; kw_ok(s) && i < g->batch * g->n_groups; i++) {
        int64_t sample = i / g->n_groups, first = i % g->n_groups * n;
        double mean = join_moments(&job, sample, first, n, 0, false);
        double rstd = 1 / sqrt(join_moments(&job, sample, first, n, mean, true) + g->eps);
        store_statistic(g->means, i, (float)mean);
        store_statistic(g->rstds, i, (float)rstd);
        for (int64_t j = first; j < first + n; j++, scales++, shifts++) {
            *scales = (float)(weight ? rstd * weight[j] : rstd);
            *shifts = (float)((bias ? bias[j] : 0) - mean * *scales);
        }
    }
}

static void group_scales(kw_call *c) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x))) return;
    find_group_scales(kw_call_scope(c), x,
                      &(grouping){x->sizes[0], x->sizes[1], kw_arg_int(c, 1), kw_arg_tensor(c, 2), kw_arg_tensor(c, 3),
                                  kw_arg_float(c, 4), kw_result(c, 0), kw_result(c, 1)});
}

/* It broadcasts along the images of `x`. */
static kw_tensor *new_for_channels(kw_scope *s, const kw_tensor *x, int64_t batch) {
    int64_t sizes[KW_MAX_DIMS] = {batch, x->sizes[1]};
    for (int32_t d = 2; d < x->dim; d++) sizes[d] = 1;
    return kw_tensor_new(s, x->device, KW_FLOAT32, (kw_ints){sizes, x->dim}, NULL);
}

/* The result is (x - mean) scale + shift. There may be no mean. */
static void normalize(kw_call *c, const kw_tensor *mean, const kw_tensor *scale, const kw_tensor *shift) {
    enum { X, SCALE, SHIFT, MEAN, ONE, CENTRED };
    static const kw_step steps[] = {{KW_EXPR_SUB, KW_FLOAT32, {X, MEAN, -1, -1}},
                                    {KW_EXPR_ADDCMUL, KW_FLOAT32, {SHIFT, CENTRED, SCALE, ONE}}};
    if (!kw_ok(kw_call_scope(c))) return;
    cpu_formula formula;
    cpu_formula_init(&formula, &(kw_formula){ONE, {&(double){1}, 1}, steps, KW_COUNT(steps)}, mean ? 0 : 1);
    kw_value operands[] = {c->args[0], kw_tensor_value(scale), kw_tensor_value(shift), kw_tensor_value(mean)};
    cpu_map map = cpu_formula_map(&formula, kw_result(c, 0), (kw_values){operands, mean ? ONE : MEAN});
    cpu_map_tiles(&map);
}

/* (input, weight, bias, N, C, HxW, group, eps) */
static void native_group_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (!cpu_accept(c, cpu_is_fusable(x) && x->dim >= 2 && x->sizes[0] == kw_arg_int(c, 3) &&
                           x->sizes[1] == kw_arg_int(c, 4)))
        return;
    grouping g = {x->sizes[0],
                  x->sizes[1],
                  kw_arg_int(c, 6),
                  kw_arg_tensor(c, 1),
                  kw_arg_tensor(c, 2),
                  kw_arg_float(c, 7),
                  new_for_channels(s, x, x->sizes[0]),
                  new_for_channels(s, x, x->sizes[0]),
                  kw_result(c, 1),
                  kw_result(c, 2)};
    find_group_scales(s, x, &g);
    normalize(c, NULL, g.scales, g.shifts);
}

/* (input, weight, bias, running_mean, running_var, ..., eps) */
static void native_batch_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    bool is_training = c->args[5].tag == KW_TAG_BOOL && kw_arg_bool(c, 5);
    if (!cpu_accept(c, cpu_is_fusable(x) && !is_training)) return;
    const float *weight = cpu_floats(s, kw_arg_tensor(c, 1)), *bias = cpu_floats(s, kw_arg_tensor(c, 2));
    const float *running_mean = cpu_floats(s, kw_arg_tensor(c, 3)), *variance = cpu_floats(s, kw_arg_tensor(c, 4));
    const kw_tensor *mean = new_for_channels(s, x, 1), *scale = new_for_channels(s, x, 1),
                    *shift = new_for_channels(s, x, 1);
    float eps = (float)kw_arg_float(c, c->n_args - 1);
    for (int64_t k = 0; kw_ok(s) && k < x->sizes[1]; k++) {
        store_statistic(mean, k, running_mean[k]);
        store_statistic(scale, k, (weight ? weight[k] : 1) / sqrtf(variance[k] + eps));
        store_statistic(shift, k, bias ? bias[k] : 0);
    }
    normalize(c, mean, scale, shift);
}

CPU_KERNELS({"fused::group_scales", group_scales}, {"aten::native_group_norm", native_group_norm},
            {"aten::native_batch_norm", native_batch_norm}, {"aten::_native_batch_norm_legit", native_batch_norm},
            {"aten::_native_batch_norm_legit_no_training", native_batch_norm});
