/* From tensors to launches. */
#include "job.h"

#include <string.h>

/* A general program is several times slower than a specialised one, but one build serves every call. */
static int64_t specialize_from;

void gpu_jobs_init(kw_scope *s, const char *section) {
    specialize_from = kw_setting_int(s, section, "specialize_from", 0, INT64_MAX, 1 << 15);
}

gpu_stream *gpu_stream_of(kw_scope *s, const kw_tensor *t) {
    return kw_ok(s) ? kw_current_stream(s, t->device)->handle : NULL;
}

bool gpu_computes(const gpu_device *device, kw_dtype dtype) {
    return kw_dtype_kind(dtype) != KW_KIND_OPAQUE && (device->has_float64 || kw_real_dtype(dtype) != KW_FLOAT64);
}

gpu_stream *gpu_accept(kw_call *c, gpu_kernel kernel, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    kw_device device = kw_call_device(c);
    gpu_stream *stream = kw_ok(s) ? kw_current_stream(s, device)->handle : NULL;
    if (!stream) return NULL;
    bool can = gpu_computes(stream->device, dtype) && gpu_kernel_has_type(kernel, gpu_type_for(dtype));
    for (int i = 0; i < c->n_args; i++) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            can = can && (!t || (gpu_computes(stream->device, t->dtype) && !(t->flags & KW_IS_HOST)));
        }
    }
    if (!can) kw_decline(c);
    return can ? stream : NULL;
}

static int64_t with_byte(int64_t bytes, int k, int64_t byte) {
    return (bytes & ~((int64_t)UINT8_MAX << 8 * k)) | byte << 8 * k;
}

void gpu_job_init(gpu_job *job, kw_scope *s, gpu_stream *stream, gpu_kernel kernel, kw_dtype dtype, kw_ints sizes) {
    memset(job, 0, offsetof(gpu_job, sizes));
    job->s = s;
    job->stream = stream;
    job->kernel = kernel;
    job->type = gpu_type_for(dtype);
    job->cost = 1;
    job->buffers[GPU_OPERANDS] = stream->fault;
    job->plan.via = dtype;
    job->plan.length = 1;
    for (int k = 0; k < GPU_OPERANDS; k++) job->plan.dtypes = with_byte(job->plan.dtypes, k, GPU_ABSENT);
    job->rank = (int32_t)sizes.n;
    for (int d = 0; d < job->rank; d++) job->sizes[d] = sizes.at[d];
    memset(job->strides, 0, job->rank * sizeof job->strides[0]);
}

void gpu_bind(gpu_job *job, int k, const kw_tensor *t) {
    if (!t || !kw_ok(job->s)) return;
    job->buffers[k] = t->storage->memory;
    job->plan.offsets[k] = t->offset;
    job->plan.dtypes = with_byte(job->plan.dtypes, k, t->dtype);
    for (int back = 1; back <= t->dim && back <= job->rank; back++) {
        job->strides[job->rank - back][k] = t->sizes[t->dim - back] == 1 ? 0 : t->strides[t->dim - back];
    }
}

void gpu_bind_all(gpu_job *job, kw_tensors operands) {
    for (int k = 0; k < operands.n; k++) gpu_bind(job, k, operands.at[k]);
}

void gpu_set_number(gpu_job *job, int k, kw_value number) {
    union {
        _Complex double any;
        uint32_t singles[2];
        int64_t doubles[2];
    } narrow = {0}, wide = {0};
    kw_dtype via = (kw_dtype)job->plan.via;
    kw_store_element(via, &narrow, number);
    kw_store_element(job->type, &wide, kw_load_element(job->s, via, &narrow));
    for (int part = 0; part < 2; part++) {
        job->plan.numbers[k][part] = kw_real_dtype(job->type) == KW_FLOAT32 ? wide.singles[part] : wide.doubles[part];
    }
}

static void copy_dim(gpu_job *job, int to, int from) {
    job->sizes[to] = job->sizes[from];
    memmove(job->strides[to], job->strides[from], sizeof job->strides[0]);
}

static void swap_dims(gpu_job *job, int a, int b) {
    int64_t size = job->sizes[a], strides[GPU_OPERANDS];
    memcpy(strides, job->strides[a], sizeof strides);
    copy_dim(job, a, b);
    job->sizes[b] = size;
    memcpy(job->strides[b], strides, sizeof strides);
}

static bool can_merge(const gpu_job *job, int outer, int inner) {
    for (int k = 0; k < GPU_OPERANDS; k++) {
        if (job->strides[outer][k] != job->strides[inner][k] * job->sizes[inner]) return false;
    }
    return true;
}

void gpu_simplify(gpu_job *job, int guide) {
    int n = 0;
    for (int d = 0; d < job->rank; d++) {
        if (job->sizes[d] == 1) continue;
        copy_dim(job, n, d);
        for (int at = n++; at > 0 && job->strides[at - 1][guide] < job->strides[at][guide]; at--) {
            swap_dims(job, at - 1, at);
        }
    }
    job->rank = 0;
    for (int d = 0; d < n; d++) {
        if (job->rank > 0 && can_merge(job, job->rank - 1, d)) job->sizes[d] *= job->sizes[--job->rank];
        copy_dim(job, job->rank++, d);
    }
}

void gpu_take_lane(gpu_job *job, int64_t dim) {
    job->plan.length = job->sizes[dim];
    memcpy(job->plan.steps, job->strides[dim], sizeof job->plan.steps);
    job->sizes[dim] = 1;
}

int64_t gpu_count_lanes(const gpu_job *job) {
    int64_t n = 1;
    for (int d = 0; d < job->rank; d++) n *= job->sizes[d];
    return n;
}

enum { WARP = 32 };

/* Small work is spread thin, to end soon. In large work, more elements each repay finding the lane. */
static int64_t elements_each(const gpu_job *job) {
    enum { ENOUGH_WORK_ITEMS = 1 << 16, MOST = 16 };
    int64_t each = 1, fair = gpu_count_lanes(job) * job->plan.length / ENOUGH_WORK_ITEMS;
    while (each < MOST && 2 * each <= fair) each *= 2;
    return each;
}

/* Neighbours read neighbouring elements, so a team is a whole warp if the lane has room for one. */
static int64_t team_for_length(const gpu_job *job) {
    int64_t size = 1, each = elements_each(job);
    while (size < job->stream->device->group_size && size * (size < WARP ? 1 : each) < job->plan.length) size *= 2;
    return size;
}

int64_t gpu_team_for_lane(const gpu_job *job) {
    enum { ENOUGH_LANES = 4096 };
    for (int d = 0; d < job->rank && gpu_count_lanes(job) >= ENOUGH_LANES; d++) {
        if (job->sizes[d] >= WARP && job->strides[d][1] < job->plan.steps[1]) return 1;
    }
    return team_for_length(job);
}

void gpu_share(gpu_job *job, int64_t team_size, int64_t each) {
    job->plan.team_size = team_size;
    job->plan.piece_length = each > 0 ? team_size * each : job->plan.length;
    job->plan.n_pieces = gpu_ceil_div(job->plan.length, job->plan.piece_length);
}

void gpu_share_freely(gpu_job *job) {
    enum { CPU_PIECE = 4096 };
    gpu_share(job, team_for_length(job), job->stream->device->group_size == 1 ? CPU_PIECE : elements_each(job));
}

void gpu_launch_elementwise(gpu_job *job) {
    gpu_simplify(job, 0);
    if (job->rank > 0) gpu_take_lane(job, job->rank - 1);
    gpu_share_freely(job);
    gpu_launch(job);
}

void gpu_cut_tiles(gpu_job *job, int64_t tile_rows, int64_t tile_columns) {
    enum { PRODUCTS_AN_ELEMENT = 32 }; /* About as many take as long as one element of a map. */
    const gpu_matrices *m = &job->plan.with.matrices;
    job->cost = m->rows * m->columns * (1 + m->depth / PRODUCTS_AN_ELEMENT);
    job->plan.team_size = job->stream->device->group_size;
    job->plan.n_pieces = gpu_ceil_div(m->rows, tile_rows) * gpu_ceil_div(m->columns, tile_columns);
}

void gpu_share_matrices(gpu_job *job, kw_tensors operands, int64_t depth) {
    gpu_matrices *matrices = &job->plan.with.matrices;
    gpu_bind_all(job, operands);
    for (int k = 0; k < operands.n; k++) {
        matrices->row_strides[k] = gpu_stride_back(operands.at[k], 2);
        matrices->column_strides[k] = gpu_stride_back(operands.at[k], 1);
    }
    matrices->columns = job->sizes[--job->rank];
    matrices->rows = job->sizes[--job->rank];
    matrices->depth = depth;
    gpu_cut_tiles(job, GPU_TILE, GPU_TILE);
}

/* Only CUDA's buffers are addresses, which show their alignment. */
static bool can_pack(const gpu_job *job) {
    enum { WIDEST_VECTOR = 16 };
    const gpu_plan *plan = &job->plan;
    bool is_copy = job->kernel == GPU_COPY && plan->with.axis.size == 0; /* And not a gather. */
    bool can = (is_copy || job->kernel == GPU_MAP || job->kernel == GPU_FORMULA) &&
               job->stream->device->driver->language == GPU_CUDA_C && plan->length % GPU_PACK == 0 &&
               plan->piece_length % (plan->team_size * GPU_PACK) == 0;
    for (int k = 0; can && k < GPU_OPERANDS; k++) {
        if (plan->steps[k] == 0) continue;
        can =
            plan->steps[k] == 1 && plan->offsets[k] % GPU_PACK == 0 && (uintptr_t)job->buffers[k] % WIDEST_VECTOR == 0;
        for (int d = 0; d < job->rank; d++) can &= job->strides[d][k] % GPU_PACK == 0;
    }
    return can && !job->checks;
}

static gpu_step step_of(const kw_formula *f, int64_t i) {
    gpu_step step = {(int16_t)f->steps[i].expression, (int16_t)f->steps[i].dtype};
    for (int k = 0; k < KW_MAX_OPERANDS && f->steps[i].sources[k] >= 0; k++) {
        int64_t source = f->steps[i].sources[k], number = source - f->n_tensors, earlier = number - f->numbers.n;
        step.sources[k] = (int8_t)(number < 0 ? source + 1 : earlier < 0 ? 0 : earlier - i);
        if (step.sources[k] == 0) memcpy(&step.numbers[k], &(float){(float)f->numbers.at[number]}, sizeof(float));
    }
    return step;
}

static void choose_variant(const gpu_job *job, gpu_variant *variant) {
    const gpu_plan *plan = &job->plan;
    *variant = (gpu_variant){job->kernel, job->type, .n_formula_steps = job->formula ? job->formula->n_steps : 0};
    for (int64_t i = 0; i < variant->n_formula_steps; i++) variant->formula[i] = step_of(job->formula, i);
    double work = (double)gpu_count_lanes(job) * (double)plan->length * (double)job->cost;
    if (work < (double)specialize_from) return;
    variant->is_specialised = true;
    variant->is_packed = can_pack(job);
    variant->code = plan->code;
    variant->via = plan->via;
    variant->dtypes = plan->dtypes;
    variant->team_size = plan->team_size;
    for (int k = 0; k < GPU_OPERANDS; k++) {
        variant->steps = with_byte(variant->steps, k, gpu_min(plan->steps[k], GPU_ANY_STEP));
    }
}

/* Launches the plan for each position of the first `n_outer` dimensions, for which it has no room. */
static void launch_over(gpu_job *job, void *kernel, int n_outer) {
    gpu_plan *plan = &job->plan;
    if (n_outer > 0) {
        const int64_t size = job->sizes[n_outer - 1], *strides = job->strides[n_outer - 1];
        for (int64_t i = 0; i < size; i++) {
            launch_over(job, kernel, n_outer - 1);
            for (int k = 0; k < GPU_OPERANDS; k++) plan->offsets[k] += strides[k];
        }
        for (int k = 0; k < GPU_OPERANDS; k++) plan->offsets[k] -= size * strides[k];
        return;
    }
    const gpu_device *device = job->stream->device;
    int64_t n_groups = gpu_ceil_div(plan->n_teams, device->group_size / plan->team_size);
    for (plan->first_group = 0; kw_ok(job->s) && plan->first_group < n_groups;
         plan->first_group += device->max_groups) {
        int64_t count = gpu_min(device->max_groups, n_groups - plan->first_group);
        device->driver->launch(job->s, job->stream, kernel, count, job->buffers, plan);
    }
}

void gpu_launch(gpu_job *job) {
    if (!kw_ok(job->s)) return;
    gpu_simplify(job, 0);
    gpu_variant variant;
    choose_variant(job, &variant);
    void *kernel = gpu_program(job->s, job->stream->device, &variant);
    if (!kernel) return;
    gpu_plan *plan = &job->plan;
    plan->rank = gpu_min(job->rank, GPU_RANK);
    plan->n_teams = plan->n_pieces;
    for (int d = 0; d < plan->rank; d++) {
        plan->sizes[d] = job->sizes[job->rank - 1 - d];
        memcpy(plan->strides[d], job->strides[job->rank - 1 - d], sizeof plan->strides[d]);
        plan->n_teams *= plan->sizes[d];
    }
    launch_over(job, kernel, job->rank - (int)plan->rank);
    if (job->checks) __atomic_store_n(&job->stream->may_fault, true, __ATOMIC_RELEASE);
}

kw_tensor *gpu_resized(kw_scope *s, const kw_tensor *t, kw_dtype dtype, int64_t dim, int64_t size) {
    int64_t sizes[KW_MAX_DIMS];
    for (int d = 0; d < t->dim; d++) sizes[d] = d == dim ? size : t->sizes[d];
    return kw_tensor_new(s, t->device, dtype, (kw_ints){sizes, t->dim}, NULL);
}
