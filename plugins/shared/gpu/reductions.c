/* prim::reduce, prim::arg_reduce and prim::scan. A long lane is cut into pieces, whose totals are the input of another
 * pass. That shares the work out, and sums as accurately as pairs would. No result depends on timing. */
#include "job.h"

#include <math.h>

enum { PIECE = 128 }; /* The most elements that one work-item combines in a row. */

typedef struct fold {
    kw_scope *s;
    gpu_stream *stream;
    kw_reduction reduction;
    kw_dtype type;
} fold;

static bool accept_fold(kw_call *c, gpu_kernel kernel, int64_t reduction, kw_dtype dtype, fold *f) {
    if (!gpu_can_reduce(reduction, dtype)) {
        kw_decline(c);
        return false;
    }
    *f = (fold){kw_call_scope(c), gpu_accept(c, kernel, dtype), (kw_reduction)reduction, gpu_type_for(dtype)};
    return f->stream != NULL;
}

/* A pass along `dim` of `input`, which is the operand 1. */
static void start_pass(gpu_job *job, const fold *f, gpu_kernel kernel, const kw_tensor *input, kw_dtype via,
                       int64_t dim) {
    gpu_job_init(job, f->s, f->stream, kernel, via, kw_sizes(input));
    job->type = f->type;
    job->plan.code = f->reduction;
    gpu_bind(job, 1, input);
    gpu_take_lane(job, dim);
}

/* For a result whose size is known only once the lanes are shared. */
static void bind_late(gpu_job *job, int k, const kw_tensor *t, int64_t dim) {
    gpu_bind(job, k, t);
    job->plan.steps[k] = job->strides[dim][k];
}

static int64_t longest_to_reduce(const kw_tensor *out, const kw_tensor *input, int64_t *n_left) {
    int64_t dim = 0, size = 0;
    *n_left = 0;
    for (int d = 0; d < out->dim; d++) {
        if (out->sizes[d] == input->sizes[d]) continue;
        ++*n_left;
        if (input->sizes[d] > size) size = input->sizes[dim = d];
    }
    return dim;
}

static void reduce_in_passes(const fold *f, kw_tensor *out, kw_tensor *input) {
    for (kw_dtype via = out->dtype; input != out && kw_ok(f->s); via = f->type) {
        int64_t n_left, dim = longest_to_reduce(out, input, &n_left);
        gpu_job job;
        start_pass(&job, f, GPU_REDUCE, input, via, dim);
        gpu_share(&job, gpu_team_for_lane(&job), PIECE);
        input = n_left == 1 && job.plan.n_pieces == 1 ? out : gpu_resized(f->s, input, f->type, dim, job.plan.n_pieces);
        bind_late(&job, 0, input, dim);
        gpu_launch(&job);
    }
}

static kw_value identity(kw_reduction reduction, kw_dtype dtype) {
    if (reduction == KW_REDUCE_SUM || reduction == KW_REDUCE_PRODUCT) return kw_int(reduction == KW_REDUCE_PRODUCT);
    bool is_max = reduction == KW_REDUCE_MAX;
    if (kw_is_inexact(dtype)) return kw_float(is_max ? -INFINITY : INFINITY);
    if (!kw_dtypes[dtype].is_signed) return kw_int(is_max ? 0 : -1);
    return kw_int((is_max ? INT64_MIN : INT64_MAX) >> (64 - 8 * kw_dtype_size(dtype)));
}

/* Views of the two in which dimensions are merged where they can be, since each one to reduce costs a pass. */
static void merge_dims(const fold *f, kw_tensor **out, kw_tensor **input) {
    gpu_job job;
    gpu_job_init(&job, f->s, f->stream, GPU_REDUCE, f->type, kw_sizes(*input));
    gpu_bind_all(&job, KW_TENSORS(*out, *input));
    gpu_simplify(&job, 1);
    kw_tensor **operands[] = {out, input};
    for (int k = 0; k < KW_COUNT(operands); k++) {
        int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS];
        for (int d = 0; d < job.rank; d++) {
            strides[d] = job.strides[d][k];
            sizes[d] = operands[k] == out && strides[d] == 0 ? 1 : job.sizes[d];
        }
        const kw_tensor *t = *operands[k];
        *operands[k] = kw_tensor_view(f->s, t, t->dtype, (kw_ints){sizes, job.rank}, strides, t->offset);
    }
}

static void reduce(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *input = kw_arg_tensor(c, 2);
    fold f;
    if (!accept_fold(c, GPU_REDUCE, kw_arg_int(c, 1), out->dtype, &f)) return;
    if (input->numel == 0) return gpu_assign(f.s, out, identity(f.reduction, out->dtype));
    if (input->numel == out->numel) return gpu_assign(f.s, out, kw_tensor_value(input));
    merge_dims(&f, &out, &input);
    reduce_in_passes(&f, out, input);
}

static void arg_reduce(kw_call *c) {
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 3);
    int64_t dim = kw_arg_int(c, 4);
    fold f;
    if (!accept_fold(c, GPU_ARG_REDUCE, kw_arg_int(c, 2), input->dtype, &f) || input->numel == 0) return;
    for (kw_tensor *origins = NULL; origins != indices && kw_ok(f.s);) {
        gpu_job job;
        start_pass(&job, &f, GPU_ARG_REDUCE, input, f.type, dim);
        gpu_share(&job, gpu_team_for_lane(&job), PIECE);
        bind_late(&job, 3, origins, dim);
        int64_t n = job.plan.n_pieces;
        origins = n == 1 ? indices : gpu_resized(f.s, input, KW_INT64, dim, n);
        input = n == 1 ? values : gpu_resized(f.s, input, f.type, dim, n);
        bind_late(&job, 0, input, dim);
        bind_late(&job, 2, origins, dim);
        gpu_launch(&job);
    }
}

/* A piece starts from the scan of the totals of those before it. */
static void scan_in_pieces(const fold *f, kw_tensor *out, kw_tensor *input, int64_t dim) {
    gpu_job job;
    kw_tensor *carries = NULL;
    if (input->sizes[dim] > PIECE) {
        start_pass(&job, f, GPU_REDUCE, input, out->dtype, dim);
        gpu_share(&job, 1, PIECE);
        carries = gpu_resized(f->s, input, f->type, dim, job.plan.n_pieces);
        bind_late(&job, 0, carries, dim);
        gpu_launch(&job);
        if (kw_ok(f->s)) scan_in_pieces(f, carries, carries, dim);
    }
    start_pass(&job, f, GPU_SCAN, input, out->dtype, dim);
    gpu_share(&job, 1, PIECE);
    bind_late(&job, 0, out, dim);
    bind_late(&job, 2, carries, dim);
    gpu_launch(&job);
}

static void scan(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0);
    fold f;
    if (!accept_fold(c, GPU_SCAN, kw_arg_int(c, 1), out->dtype, &f) || out->numel == 0) return;
    /* As on the CPU, a running total is kept in double precision, where the device has it. */
    if (f.stream->device->has_float64 && kw_is_inexact(f.type)) f.type = kw_promote_types(f.type, KW_FLOAT64);
    scan_in_pieces(&f, out, kw_arg_tensor(c, 2), kw_arg_int(c, 3));
}

const gpu_row gpu_reduction_rows[] = {
    {"prim::reduce", reduce}, {"prim::arg_reduce", arg_reduce}, {"prim::scan", scan}, {NULL}};
