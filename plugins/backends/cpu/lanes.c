/* Shares the lanes of tensors among threads. */
#include "lanes.h"

#include "stage.h"

enum { ELEMENT_COST = 8 };

/* It has one of the two tasks. */
typedef struct lane_job {
    cpu_walk positions;
    cpu_lane lanes[CPU_MAX_WALKED];
    cpu_lane_task *lane_task;
    cpu_panel_task *panel_task;
    int64_t n_side_by_side, width; /* For panels, which the first dimension of `positions` counts. */
    const void *context;
} lane_job;

static void find_lanes(lane_job *job, kw_tensors tensors, int64_t dim, const void *context) {
    const kw_tensor *longest = tensors.at[0];
    int64_t sizes[KW_MAX_DIMS];
    for (int64_t d = 0; d < longest->dim; d++) sizes[d] = d == dim ? 1 : longest->sizes[d];
    cpu_walk_init(&job->positions, (kw_ints){sizes, longest->dim}, tensors);
    for (int64_t k = 0; k < tensors.n; k++) {
        const kw_tensor *t = tensors.at[k];
        job->lanes[k] = (cpu_lane){NULL, t->strides[dim] * (int64_t)kw_dtype_size(t->dtype), t->sizes[dim], t->dtype};
    }
    job->lane_task = NULL;
    job->context = context;
}

static void visit_lanes(void *context, int64_t begin, int64_t end, void *scratch) {
    const lane_job *job = context;
    cpu_lane lanes[CPU_MAX_WALKED];
    for (int32_t k = 0; k < job->positions.n_tensors; k++) lanes[k] = job->lanes[k];
    cpu_cursor cursor;
    cpu_walk_seek(&job->positions, 0, &cursor, begin);
    for (int64_t i = begin; i < end; i++, cpu_walk_next(&job->positions, 0, &cursor)) {
        for (int32_t k = 0; k < job->positions.n_tensors; k++) lanes[k].at = cursor.at[k];
        if (job->lane_task) {
            job->lane_task(job->context, lanes, scratch);
        } else {
            int64_t width = cpu_min(job->width, job->n_side_by_side - cursor.index[0] * job->width);
            job->panel_task(job->context, lanes, width, scratch);
        }
    }
}

static void share_lanes(kw_scope *s, kw_tensors tensors, int64_t dim, size_t scratch_bytes, cpu_lane_task *task,
                        const void *context) {
    if (!kw_ok(s)) return;
    lane_job job;
    find_lanes(&job, tensors, dim, context);
    job.lane_task = task;
    int64_t grain = cpu_grain_for(job.lanes[0].n * ELEMENT_COST);
    cpu_parallel_with_scratch(s, cpu_walk_count(&job.positions, 0), grain, scratch_bytes, visit_lanes, &job);
}

static bool lie_side_by_side(const lane_job *job) {
    enum { FEWEST = 4 };
    for (int32_t k = 0; k < job->positions.n_tensors; k++) {
        if (job->positions.strides[0][k] != (int64_t)kw_dtype_size(job->lanes[k].dtype)) return false;
    }
    return job->positions.sizes[0] >= FEWEST;
}

/* How many elements repay a thread. Threads that write to the same rows take cache lines from each other. */
static int64_t panel_grain(const lane_job *job) {
    return cpu_walk_count(&job->positions, 1) > 1 ? CPU_GRAIN / 2 : 4 * CPU_GRAIN;
}

/* Panels are about equal, and a multiple of the threads in number. */
static int64_t panel_width(const lane_job *job, int64_t most, int64_t numel) {
    int64_t threads_in_row = cpu_ceil_div(cpu_team_size(numel, panel_grain(job)), cpu_walk_count(&job->positions, 1));
    int64_t n_panels = cpu_ceil_div(job->n_side_by_side, most * threads_in_row) * threads_in_row;
    return cpu_ceil_div(job->n_side_by_side, n_panels * CPU_PANEL_STEP) * CPU_PANEL_STEP;
}

static bool share_panels(kw_scope *s, kw_tensors tensors, int64_t dim, int64_t most, size_t scratch_bytes_a_lane,
                         cpu_panel_task *task, const void *context) {
    if (!kw_ok(s)) return false;
    lane_job job;
    find_lanes(&job, tensors, dim, context);
    if (!lie_side_by_side(&job)) return false;
    job.panel_task = task;
    job.n_side_by_side = job.positions.sizes[0];
    job.width = panel_width(&job, most, tensors.at[0]->numel);
    job.positions.sizes[0] = cpu_ceil_div(job.n_side_by_side, job.width);
    for (int64_t k = 0; k < tensors.n; k++) job.positions.strides[0][k] *= job.width;
    int64_t grain = cpu_ceil_div(panel_grain(&job), job.lanes[0].n * job.width);
    cpu_parallel_with_scratch(s, cpu_walk_count(&job.positions, 0), grain, job.width * scratch_bytes_a_lane,
                              visit_lanes, &job);
    return true;
}

/* A new tensor like `t`, in which `dim` is the innermost dimension or the outermost. */
static kw_tensor *rearranged(kw_scope *s, const kw_tensor *t, int64_t dim, bool is_innermost) {
    int64_t strides[KW_MAX_DIMS], stride = is_innermost ? t->sizes[dim] : 1;
    for (int64_t d = t->dim - 1; d >= 0; d--) {
        strides[d] = stride;
        if (d != dim) stride *= t->sizes[d];
    }
    strides[dim] = is_innermost ? 1 : stride;
    return kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), strides);
}

/* Where each element of a lane has a cache line to itself, it pays to transpose the tensor, which goes by tiles. */
static kw_tensor *with_dense_lanes(kw_scope *s, kw_tensor *t, int64_t dim) {
    enum { FAR = 16, LONG = 16, MANY = 8 };
    int64_t n = t->sizes[dim];
    if (t->strides[dim] < FAR || n < LONG || t->numel / n < MANY || t->numel < CPU_GRAIN / 4) return t;
    return rearranged(s, t, dim, true);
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

/* Many short lanes are worth transposing, as a task for each would cost more than its work. */
bool cpu_for_each_panel(kw_scope *s, kw_tensors tensors, int64_t dim, int64_t most, size_t scratch_bytes_a_lane,
                        cpu_panel_task *task, const void *context) {
    enum { SHORT = 16, MANY = 64 };
    const kw_tensor *input = tensors.at[0];
    if (!kw_ok(s) || input->numel == 0) return false;
    if (input->strides[dim] != 1) return share_panels(s, tensors, dim, most, scratch_bytes_a_lane, task, context);
    if (input->sizes[dim] >= SHORT || input->numel < MANY * input->sizes[dim]) return false;
    kw_tensor *staged[CPU_MAX_WALKED] = {rearranged(s, input, dim, false)};
    cpu_assign(s, staged[0], input);
    for (int64_t k = 1; k < tensors.n; k++) {
        kw_tensor *t = tensors.at[k];
        staged[k] = t->sizes[dim] == 1 && kw_is_contiguous(t) ? t : rearranged(s, t, dim, false);
    }
    share_panels(s, (kw_tensors){staged, tensors.n}, dim, most, scratch_bytes_a_lane, task, context);
    for (int64_t k = 1; k < tensors.n; k++) cpu_assign(s, tensors.at[k], staged[k]);
    return true;
}
