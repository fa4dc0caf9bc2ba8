/* Shares the lanes of tensors among threads. */
#include "lanes.h"

typedef struct lane_job {
    cpu_walk positions;
    cpu_lane lanes[CPU_MAX_WALKED];
    cpu_lane_task *task;
    const void *context;
} lane_job;

kw_ints cpu_sizes_without(const kw_tensor *t, int64_t dim, int64_t sizes[KW_MAX_DIMS]) {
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

void cpu_for_each_lane(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                       const void *context) {
    enum { ELEMENT_COST = 4 };
    const kw_tensor *longest = tensors.at[0];
    if (!kw_ok(s) || longest->numel == 0) return;
    lane_job job;
    job.task = task;
    job.context = context;
    int64_t sizes[KW_MAX_DIMS];
    cpu_walk_init(&job.positions, cpu_sizes_without(longest, dim, sizes), tensors);
    for (int64_t k = 0; k < tensors.n; k++) {
        const kw_tensor *t = tensors.at[k];
        job.lanes[k] = (cpu_lane){NULL, t->strides[dim] * (int64_t)kw_dtype_size(t->dtype), t->sizes[dim], t->dtype};
    }
    int64_t n = longest->sizes[dim];
    cpu_parallel_with_scratch(s, longest->numel / n, cpu_grain_for(n * ELEMENT_COST), scratch_bytes, visit_lanes, &job);
}
