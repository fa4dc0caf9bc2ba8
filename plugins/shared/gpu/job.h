/* Planning a launch. A job starts as a space of positions, over which each operand has strides. One dimension is then
 * taken as the lane, the lanes are shared out, and the job is launched. See kernels/plan.h. */
#pragma once

#include "programs.h"

#include <keyway/shapes.h>

typedef struct gpu_job {
    kw_scope *s;
    gpu_stream *stream;
    gpu_kernel kernel;
    kw_dtype type;
    bool checks;               /* The kernel may report a fault. */
    int64_t cost;              /* Of a position of the lane, in elements; it decides when to specialise. */
    const kw_formula *formula; /* Of the kernels that take one. */
    gpu_plan plan;
    void *buffers[GPU_BUFFERS];
    int32_t rank;
    int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS][GPU_OPERANDS];
} gpu_job;

static inline int64_t gpu_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t gpu_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* The size and stride of the dimension `back` from the end, where 1 is the last, as broadcasting sees them. */
static inline int64_t gpu_size_back(const kw_tensor *t, int back) {
    return t && back <= t->dim ? t->sizes[t->dim - back] : 1;
}

static inline int64_t gpu_stride_back(const kw_tensor *t, int back) {
    return gpu_size_back(t, back) == 1 ? 0 : t->strides[t->dim - back];
}

void gpu_jobs_init(kw_scope *s, const char *section);

/* The current stream of the tensor's device. NULL once the scope has failed. */
gpu_stream *gpu_stream_of(kw_scope *s, const kw_tensor *t);

/* The type in which kernels compute on elements of `dtype`. */
static inline kw_dtype gpu_type_for(kw_dtype dtype) {
    return kw_is_inexact(dtype) ? kw_compute_dtype(dtype) : KW_INT64;
}

/* Complex numbers have no order. */
static inline bool gpu_can_reduce(int64_t reduction, kw_dtype dtype) {
    int64_t last = kw_dtype_kind(dtype) == KW_KIND_COMPLEX ? KW_REDUCE_PRODUCT : KW_REDUCE_MIN;
    return reduction >= KW_REDUCE_SUM && reduction <= last;
}

/* Whether the device can do arithmetic on `dtype`. */
bool gpu_computes(const gpu_device *device, kw_dtype dtype);

/* The stream for a call that `kernel` can compute in the type for `dtype`, on all its tensors. Otherwise it declines
 * the call, and gives NULL. */
gpu_stream *gpu_accept(kw_call *c, gpu_kernel kernel, kw_dtype dtype);

/* Starts a job whose inputs pass through `dtype`, over `sizes`, none of which is 0. */
void gpu_job_init(gpu_job *job, kw_scope *s, gpu_stream *stream, gpu_kernel kernel, kw_dtype dtype, kw_ints sizes);

/* Makes `t`, unless it is NULL, the operand k. Its last dimensions are the job's, and one of size 1 is broadcast. */
void gpu_bind(gpu_job *job, int k, const kw_tensor *t);

/* The same for the operands 0, 1, ... */
void gpu_bind_all(gpu_job *job, kw_tensors operands);

/* Converts a number as an input would be. */
void gpu_set_number(gpu_job *job, int k, kw_value number);

/* Drops the dimensions of size 1, orders the rest from the outermost by the strides of the operand `guide`, and merges
 * those that every operand allows. */
void gpu_simplify(gpu_job *job, int guide);

void gpu_take_lane(gpu_job *job, int64_t dim);

/* For elementwise work: takes the best lane, cuts it and launches. */
void gpu_launch_elementwise(gpu_job *job);

int64_t gpu_count_lanes(const gpu_job *job);

/* A team for reading the operand 1: one work-item, if its neighbours can read the neighbouring lanes instead. */
int64_t gpu_team_for_lane(const gpu_job *job);

/* Cuts lanes into pieces of which each member of a team gets `each` elements; or, for 0, leaves them whole. */
void gpu_share(gpu_job *job, int64_t team_size, int64_t each);

/* The same, for work in which no element depends on another. */
void gpu_share_freely(gpu_job *job);

/* Gives each tile of the plan's result to a group. */
void gpu_cut_tiles(gpu_job *job, int64_t tile_rows, int64_t tile_columns);

/* Binds the operands as matrices, of which the first is the result and takes the job's last two dimensions, and cuts
 * that into tiles of GPU_TILE. */
void gpu_share_matrices(gpu_job *job, kw_tensors operands, int64_t depth);

void gpu_launch(gpu_job *job);

/* A new contiguous tensor like `t`, but for its dtype and its size along `dim`. */
kw_tensor *gpu_resized(kw_scope *s, const kw_tensor *t, kw_dtype dtype, int64_t dim, int64_t size);

/* out = the formula of `product`, unless that is NULL, and then the operands. */
void gpu_apply_formula(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *product,
                       const kw_value *formula_args);

/* to = from, broadcast and converted. */
void gpu_assign(kw_scope *s, kw_tensor *to, kw_value from);

/* products.c. out = addend + a b. The addend broadcasts to `out`, and may be `out` or NULL. */
void gpu_multiply(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *a, kw_tensor *b, kw_tensor *addend);

/* The kernels of a file, ended by a row of NULL. */
typedef struct gpu_row {
    const char *op;
    kw_kernel kernel;
} gpu_row;

extern const gpu_row gpu_attention_rows[], gpu_indexing_rows[], gpu_linear_rows[], gpu_map_rows[], gpu_norm_rows[],
    gpu_pooling_rows[], gpu_product_rows[], gpu_reduction_rows[];
