/* Shares the lanes of tensors among threads. */
#include "lanes.h"

#include "stage.h"

typedef struct lane_job {
    cpu_walk positions;
    cpu_lane lanes[CPU_MAX_WALKED];
    cpu_lane_task *task;
    const void *context;
} lane_job;

static kw_ints sizes_without(const kw_tensor *t, int64_t dim, int64_t sizes[KW_MAX_DIMS]) {
    for (int64_t d = 0; d < t->dim; d++) sizes[d] = d == dim ? 1 : t->sizes[d];
    return (kw_ints){sizes, t->dim};
}

static void visit_lanes(void *context, int64_t begin, int64_t end, void *scratch) {
    const lane_job *job = context;
    cpu_lane lanes[CPU_MAX_WALKED];
    for (int32_t k = 0; k < job->positions.n_tensors; k++) lanes[k] = job->lanes[k];
    cpu_cursor cursor;
    cpu_walk_seek(&job->positions, 0, &cursor, begin);
    for (int64_t i = begin; i < end; i++, cpu_walk_next(&job->positions, 0, &cursor)) {
        for (int32_t k = 0; k < job->positions.n_tensors; k++) lanes[k].at = cursor.at[k];
        job->task(job->context, lanes, scratch);
    }
}

static void share_lanes(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                        const void *context) {
    enum { ELEMENT_COST = 4 };
    const kw_tensor *longest = tensors.at[0];
    if (!kw_ok(s)) return;
    lane_job job;
    job.task = task;
    job.context = context;
    int64_t sizes[KW_MAX_DIMS];
    cpu_walk_init(&job.positions, sizes_without(longest, dim, sizes), tensors);
    for (int64_t k = 0; k < tensors.n; k++) {
        const kw_tensor *t = tensors.at[k];
        job.lanes[k] = (cpu_lane){NULL, t->strides[dim] * (int64_t)kw_dtype_size(t->dtype), t->sizes[dim], t->dtype};
    }
    int64_t n = longest->sizes[dim];
    cpu_parallel_with_scratch(s, longest->numel / n, cpu_grain_for(n * ELEMENT_COST), scratch_bytes, visit_lanes, &job);
}

/* Where each element of a lane has a cache line to itself, it pays to transpose the tensor, which goes by tiles. */
static kw_tensor *with_dense_lanes(kw_scope *s, kw_tensor *t, int64_t dim) {
    enum { FAR = 16, LONG = 16, MANY = 8 };
    int64_t n = t->sizes[dim];
    if (t->strides[dim] < FAR || n < LONG || t->numel / n < MANY || t->numel < CPU_GRAIN / 4) return t;
    int64_t strides[KW_MAX_DIMS], stride = n;
    for (int64_t d = t->dim - 1; d >= 0; d--) {
        strides[d] = d == dim ? 1 : stride;
        if (d != dim) stride *= t->sizes[d];
    }
    return kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), strides);
}

void cpu_for_each_lane(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                       const void *context) {
    if (!kw_ok(s) || tensors.at[0]->numel == 0) return;
    kw_tensor *staged[CPU_MAX_WALKED] = {with_dense_lanes(s, tensors.at[0], dim)};
    cpu_assign(s, staged[0], tensors.at[0]);
    for (int64_t k = 1; k < tensors.n; k++) staged[k] = with_dense_lanes(s, tensors.at[k], dim);
    share_lanes(s, (kw_tensors){staged, tensors.n}, dim, scratch_bytes, task, context);
    for (int64_t k = 1; k < tensors.n; k++) cpu_assign(s, tensors.at[k], staged[k]);
}
