/* prim::gather, prim::scatter and prim::sort. */
#include "job.h"

static gpu_axis axis_of(const kw_tensor *t, int64_t dim) {
    return (gpu_axis){dim, t->sizes[dim], t->strides[dim]};
}

/* `checks` is false for indices that a kernel has made. */
static void gather_into(kw_scope *s, kw_tensor *out, kw_tensor *input, int64_t dim, kw_tensor *index, bool checks) {
    gpu_stream *stream = gpu_stream_of(s, out);
    if (!stream || out->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_COPY, KW_INT64, kw_sizes(out));
    gpu_bind_all(&job, KW_TENSORS(out, input, index));
    job.strides[dim][1] = 0;
    job.plan.with.axis = axis_of(input, dim);
    job.checks = checks;
    gpu_launch_elementwise(&job);
}

static void gather(kw_call *c) {
    gather_into(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_int(c, 2), kw_arg_tensor(c, 3),
                true);
}

/* The passes write to `indices` and to a spare tensor in turn, and start so that the last one writes to `indices`. */
static void sort(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *values = kw_arg_tensor(c, 0), *indices = kw_arg_tensor(c, 1), *input = kw_arg_tensor(c, 2);
    int64_t dim = kw_arg_int(c, 3);
    gpu_stream *stream = gpu_accept(c, GPU_SORT, input->dtype);
    if (!stream || input->numel == 0) return;
    int n_merges = 0;
    while ((int64_t)GPU_RANKED << n_merges < input->sizes[dim]) n_merges++;
    kw_tensor *spare = n_merges > 0 ? kw_tensor_new(s, input->device, KW_INT64, kw_sizes(input), NULL) : NULL;
    kw_tensor *orders[] = {indices, spare};
    for (int pass = 0; pass <= n_merges; pass++) {
        int to = (n_merges - pass) % 2;
        gpu_job job;
        gpu_job_init(&job, s, stream, GPU_SORT, input->dtype, kw_sizes(input));
        gpu_bind_all(&job, KW_TENSORS(orders[to], input, orders[1 - to]));
        job.plan.code = kw_arg_bool(c, 4);
        job.plan.with.sorted_run = pass > 0 ? (int64_t)GPU_RANKED << (pass - 1) : 0;
        gpu_take_lane(&job, dim);
        gpu_share_freely(&job);
        gpu_launch(&job);
    }
    gather_into(s, values, input, dim, indices, false);
}

/* With one work-item for each lane, a few long lanes would leave a GPU idle. */
static bool is_worth_sorting(const gpu_device *device, const kw_tensor *index, int64_t dim) {
    enum { LONG_LANE = 1024 };
    int64_t length = index->sizes[dim];
    return device->group_size > 1 && length > LONG_LANE && index->numel / length < length;
}

/* Sorts each distinct lane of `index` once, and leaves both results to be broadcast. */
static kw_tensor *sort_indices(kw_scope *s, kw_tensor **index, int64_t dim) {
    const kw_tensor *given = *index;
    int64_t sizes[KW_MAX_DIMS];
    for (int d = 0; d < given->dim; d++) sizes[d] = d != dim && given->strides[d] == 0 ? 1 : given->sizes[d];
    kw_ints distinct = {sizes, given->dim};
    kw_tensor *lanes = kw_tensor_view(s, given, KW_INT64, distinct, given->strides, given->offset);
    kw_tensor *order = kw_tensor_new(s, given->device, KW_INT64, distinct, NULL);
    *index = kw_tensor_new(s, given->device, KW_INT64, distinct, NULL);
    kw_prim_sort(s, *index, order, lanes, dim, false);
    return order;
}

static void scatter_into(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_reduction reduction, kw_tensor *source,
                         int64_t dim, kw_tensor *index) {
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_SCATTER, reduction == KW_REDUCE_REPLACE ? KW_INT64 : out->dtype, kw_sizes(index));
    kw_tensor *order = is_worth_sorting(stream->device, index, dim) ? sort_indices(s, &index, dim) : NULL;
    if (!kw_ok(s)) return;
    gpu_bind_all(&job, KW_TENSORS(out, source, index, order));
    job.plan.code = reduction;
    job.plan.with.axis = axis_of(out, dim);
    job.checks = true;
    gpu_take_lane(&job, dim);
    if (order) {
        gpu_share_freely(&job);
    } else {
        gpu_share(&job, 1, 0);
    }
    gpu_launch(&job);
}

/* A 16-bit total is rounded once, at the end. index_put gives a view whose elements may share memory, so all that the
 * view spans is widened, and viewed in the same way. */
static void scatter_widely(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_reduction reduction, kw_tensor *source,
                           int64_t dim, kw_tensor *index) {
    int64_t last = 0;
    for (int d = 0; d < out->dim; d++) last += (out->sizes[d] - 1) * out->strides[d];
    kw_ints span = KW_INTS(out->numel > 0 ? last + 1 : 0);
    kw_tensor *narrow = kw_tensor_view(s, out, out->dtype, span, NULL, out->offset);
    kw_tensor *wide = kw_tensor_new(s, out->device, KW_FLOAT32, span, NULL);
    gpu_assign(s, wide, kw_tensor_value(narrow));
    kw_tensor *totals = kw_tensor_view(s, wide, KW_FLOAT32, kw_sizes(out), out->strides, 0);
    scatter_into(s, stream, totals, reduction, source, dim, index);
    gpu_assign(s, narrow, kw_tensor_value(wide));
}

static void scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *out = kw_arg_tensor(c, 0), *source = kw_arg_tensor(c, 2), *index = kw_arg_tensor(c, 4);
    int64_t reduction = kw_arg_int(c, 1), dim = kw_arg_int(c, 3);
    bool replaces = reduction == KW_REDUCE_REPLACE;
    if (!replaces && !gpu_can_reduce(reduction, out->dtype)) return kw_decline(c);
    gpu_stream *stream = replaces ? gpu_stream_of(s, out) : gpu_accept(c, GPU_SCATTER, out->dtype);
    if (!stream || index->numel == 0) return;
    bool widens = !replaces && kw_compute_dtype(out->dtype) != out->dtype;
    (widens ? scatter_widely : scatter_into)(s, stream, out, reduction, source, dim, index);
}

const gpu_row gpu_indexing_rows[] = {
    {"prim::gather", gather}, {"prim::scatter", scatter}, {"prim::sort", sort}, {NULL}};
