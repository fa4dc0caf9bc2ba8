/* The fused softmax and norms. What is empty or unusual is declined, and so decomposed. */
#include "job.h"

#include <float.h>

static gpu_stream *accept_input(kw_call *c, gpu_kernel kernel, bool is_usual) {
    const kw_tensor *x = kw_arg_tensor(c, 0);
    if (is_usual && x->dim > 0 && x->numel > 0) return gpu_accept(c, kernel, x->dtype);
    kw_decline(c);
    return NULL;
}

static void launch_whole_lanes(gpu_job *job, int64_t dim) {
    gpu_take_lane(job, dim);
    gpu_share(job, gpu_team_for_lane(job), 0);
    gpu_launch(job);
}

/* The third argument is half_to_float, or a dtype to convert to. */
static void softmax_of_kind(kw_call *c, int kind) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    bool converts = c->args[2].tag == KW_TAG_DTYPE && kw_arg_dtype(c, 2) != x->dtype;
    gpu_stream *stream = accept_input(c, GPU_SOFTMAX, !converts);
    if (!stream || !kw_allocate_results(c)) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_SOFTMAX, x->dtype, kw_sizes(x));
    job.plan.code = kind;
    gpu_bind_all(&job, KW_TENSORS(kw_result(c, 0), x));
    launch_whole_lanes(&job, kw_wrap_dim(s, kw_arg_int(c, 1), x->dim));
}

static void softmax(kw_call *c) {
    softmax_of_kind(c, GPU_SOFTMAX_PLAIN);
}

static void safe_softmax(kw_call *c) {
    softmax_of_kind(c, GPU_SOFTMAX_SAFE);
}

static void log_softmax(kw_call *c) {
    softmax_of_kind(c, GPU_SOFTMAX_LOG);
}

/* Its input is taken as [batch, groups, length]. A group has `length / repeat` weights of its own. */
typedef struct norm {
    int kind;
    kw_tensor *out, *x, *weight, *bias, *means, *rstds;
    int64_t groups, length, repeat;
    double eps;
} norm;

/* The elements of `t`, unless it is NULL, in row-major order. */
static kw_tensor *arranged(kw_scope *s, kw_tensor *t, kw_ints sizes) {
    if (!t) return NULL;
    if (!kw_is_contiguous(t)) t = gpu_packed(s, t);
    return kw_tensor_view(s, t, t->dtype, sizes, NULL, t->offset);
}

/* The results are contiguous. */
static void normalize(kw_scope *s, gpu_stream *stream, const norm *n) {
    int64_t batch = n->x->numel / (n->groups * n->length);
    kw_ints sizes = KW_INTS(batch, n->groups, n->length), statistic_sizes = KW_INTS(batch, n->groups, 1);
    kw_ints weight_sizes = KW_INTS(n->groups, n->length / n->repeat);
    kw_tensor *const operands[] = {n->out, n->x, n->weight, n->bias, n->means, n->rstds};
    const kw_ints operand_sizes[] = {sizes, sizes, weight_sizes, weight_sizes, statistic_sizes, statistic_sizes};
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_NORM, gpu_type_for(n->x->dtype), sizes);
    for (int k = 0; k < KW_COUNT(operands); k++) gpu_bind(&job, k, arranged(s, operands[k], operand_sizes[k]));
    job.plan.code = n->kind;
    job.plan.with.repeat = n->repeat;
    gpu_set_number(&job, 0, kw_float(n->eps));
    launch_whole_lanes(&job, 2);
}

/* For the two operators whose results are (out, mean, rstd), and whose last argument is eps. */
static void normalize_centred(kw_call *c, gpu_stream *stream, int weight_at, int64_t groups, int64_t repeat) {
    norm n = {repeat == 1 ? GPU_NORM_LAYER : GPU_NORM_GROUP,
              .out = kw_result(c, 0),
              .x = kw_arg_tensor(c, 0),
              .weight = kw_arg_tensor(c, weight_at),
              .bias = kw_arg_tensor(c, weight_at + 1),
              .means = kw_result(c, 1),
              .rstds = kw_result(c, 2),
              .groups = groups,
              .repeat = repeat,
              .eps = kw_arg_float(c, c->n_args - 1)};
    n.length = n.x->numel / n.means->numel;
    normalize(kw_call_scope(c), stream, &n);
}

static void native_layer_norm(kw_call *c) {
    gpu_stream *stream = accept_input(c, GPU_NORM, true);
    if (stream && kw_allocate_results(c)) normalize_centred(c, stream, 2, 1, 1);
}

static void native_group_norm(kw_call *c) {
    gpu_stream *stream = accept_input(c, GPU_NORM, kw_suggested_format(kw_arg_tensor(c, 0)) == KW_CONTIGUOUS_FORMAT);
    if (stream && kw_allocate_results(c)) normalize_centred(c, stream, 1, kw_arg_int(c, 6), kw_arg_int(c, 5));
}

/* It has no shape rule, so a call that is wrong is left to its decomposition to refuse. */
static void rms_norm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 2);
    kw_ints shape = kw_arg_ints(c, 1);
    bool fits =
        shape.n > 0 && shape.n <= x->dim && kw_same_ints(shape, (kw_ints){x->sizes + x->dim - shape.n, shape.n});
    bool weight_fits = !weight || (weight->dtype == x->dtype && kw_same_ints(shape, kw_sizes(weight)));
    gpu_stream *stream = accept_input(c, GPU_NORM, fits && weight_fits && kw_is_contiguous(x));
    if (!stream) return;
    kw_tensor *out = kw_tensor_new(s, x->device, x->dtype, kw_sizes(x), NULL);
    norm n = {GPU_NORM_RMS, out, x, weight, .groups = 1, .length = 1, .repeat = 1};
    for (int64_t d = 0; d < shape.n; d++) n.length *= shape.at[d];
    n.eps = kw_arg_given(c, 3) ? kw_arg_float(c, 3) : x->dtype == KW_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    normalize(s, stream, &n);
    kw_return(c, out);
}

/* The arguments are (input, weight, bias, running_mean, running_var, ..., eps). */
static void native_batch_norm(kw_call *c) {
    enum { N_OF_CHANNELS = 4 };
    kw_tensor *x = kw_arg_tensor(c, 0);
    bool is_training = c->args[5].tag == KW_TAG_BOOL && kw_arg_bool(c, 5);
    gpu_stream *stream = accept_input(c, GPU_BATCH_NORM, !is_training);
    if (!stream || !kw_allocate_results(c)) return;
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_BATCH_NORM, gpu_type_for(x->dtype), kw_sizes(x));
    gpu_bind_all(&job, KW_TENSORS(kw_result(c, 0), x));
    int64_t channels[KW_MAX_DIMS];
    for (int d = 0; d < x->dim; d++) channels[d] = d == 1 ? x->sizes[d] : 1;
    for (int i = 1; i <= N_OF_CHANNELS; i++) {
        gpu_bind(&job, i + 1, arranged(job.s, kw_arg_tensor(c, i), (kw_ints){channels, x->dim}));
    }
    gpu_set_number(&job, 0, c->args[c->n_args - 1]);
    gpu_launch_elementwise(&job);
}

const gpu_row gpu_norm_rows[] = {{"aten::_softmax", softmax},
                                 {"aten::_safe_softmax", safe_softmax},
                                 {"aten::_log_softmax", log_softmax},
                                 {"aten::native_layer_norm", native_layer_norm},
                                 {"aten::native_group_norm", native_group_norm},
                                 {"aten::rms_norm", rms_norm},
                                 {"aten::native_batch_norm", native_batch_norm},
                                 {"aten::_native_batch_norm_legit", native_batch_norm},
                                 {"aten::_native_batch_norm_legit_no_training", native_batch_norm},
                                 {NULL}};
