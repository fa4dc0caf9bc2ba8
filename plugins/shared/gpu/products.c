/* The kernels that work on tiles of matrices: prim::matmul, addmm and scaled_dot_product_attention. */
#include "job.h"

#include <math.h>

/* The size and stride of the dimension `back` from the end, where 1 is the last, as broadcasting sees them. */
static int64_t size_back(const kw_tensor *t, int back) {
    return t && back <= t->dim ? t->sizes[t->dim - back] : 1;
}

static int64_t stride_back(const kw_tensor *t, int back) {
    return size_back(t, back) == 1 ? 0 : t->strides[t->dim - back];
}

/* Binds the operands, of which the first is the result, and gives each tile of each of its matrices to a group. */
static void share_tiles(gpu_job *job, kw_tensors operands, int64_t depth) {
    enum { PRODUCTS_AN_ELEMENT = 32 }; /* About as many take as long as one element of a map. */
    gpu_matrices *matrices = &job->plan.with.matrices;
    gpu_bind_all(job, operands);
    for (int k = 0; k < operands.n; k++) {
        matrices->row_strides[k] = stride_back(operands.at[k], 2);
        matrices->column_strides[k] = stride_back(operands.at[k], 1);
    }
    matrices->columns = job->sizes[--job->rank];
    matrices->rows = job->sizes[--job->rank];
    matrices->depth = depth;
    job->cost = matrices->rows * matrices->columns * depth / PRODUCTS_AN_ELEMENT;
    job->plan.team_size = job->stream->device->group_size;
    job->plan.n_pieces = gpu_ceil_div(matrices->rows, GPU_TILE) * gpu_ceil_div(matrices->columns, GPU_TILE);
}

static kw_tensor *as_batch(kw_scope *s, kw_tensor *t) {
    if (t->dim == 3) return t;
    return kw_tensor_view(s, t, t->dtype, KW_INTS(1, t->sizes[0], t->sizes[1]),
                          KW_INTS(0, t->strides[0], t->strides[1]).at, t->offset);
}

static bool multiply_in_library(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *a, kw_tensor *b,
                                kw_tensor *addend) {
    const gpu_driver *driver = stream->device->driver;
    if (!driver->multiply || a->numel == 0) return false;
    gpu_product product = {as_batch(s, out), as_batch(s, a), as_batch(s, b), addend != NULL};
    if (!kw_ok(s) || !driver->multiplies(stream, &product)) return false;
    if (addend && addend != out) gpu_assign(s, out, kw_tensor_value(addend));
    if (kw_ok(s)) driver->multiply(s, stream, &product);
    return true;
}

/* out = addend + a b. The addend broadcasts to `out`, and may be `out` or NULL. */
static void multiply(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *a, kw_tensor *b, kw_tensor *addend) {
    if (out->numel == 0 || multiply_in_library(s, stream, out, a, b, addend)) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_MATMUL, out->dtype, kw_sizes(out));
    share_tiles(&job, KW_TENSORS(out, a, b, addend), size_back(a, 1));
    gpu_launch(&job);
}

static void matmul(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *addend = kw_arg_bool(c, 3) ? out : NULL;
    gpu_stream *stream = gpu_accept(c, GPU_MATMUL, out->dtype);
    if (stream) multiply(kw_call_scope(c), stream, out, kw_arg_tensor(c, 1), kw_arg_tensor(c, 2), addend);
}

static void addmm(kw_call *c) {
    for (int factor = 3; factor <= 4; factor++) {
        if (c->args[factor].tag == KW_TAG_COMPLEX || kw_arg_float(c, factor) != 1) return kw_decline(c);
    }
    kw_tensor *a = kw_arg_tensor(c, 1);
    gpu_stream *stream = gpu_accept(c, GPU_MATMUL, a->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    multiply(kw_call_scope(c), stream, kw_result(c, 0), a, kw_arg_tensor(c, 2), kw_arg_tensor(c, 0));
}

enum { OUT, QUERY, KEY, VALUE, MASK };

/* Where several query heads share one of the keys and values, the heads become two dimensions: the groups, and the
 * heads of a group, along which the keys and values stay put. */
static void group_heads(gpu_job *job, int64_t n_groups) {
    int groups = job->rank - 1, members = job->rank++;
    int64_t group_size = job->sizes[groups] / n_groups;
    job->sizes[groups] = n_groups;
    job->sizes[members] = group_size;
    for (int k = 0; k < GPU_OPERANDS; k++) {
        bool is_shared = k == KEY || k == VALUE;
        job->strides[members][k] = is_shared ? 0 : job->strides[groups][k];
        if (!is_shared) job->strides[groups][k] *= group_size;
    }
}

static void scaled_dot_product_attention(kw_call *c) {
    kw_tensor *query = kw_arg_tensor(c, 0), *key = kw_arg_tensor(c, 1), *value = kw_arg_tensor(c, 2);
    int64_t n_groups = size_back(key, 3), depth = size_back(query, 1);
    bool is_empty = query->numel == 0 || key->numel == 0 || value->numel == 0;
    if (is_empty || kw_arg_float(c, 4) != 0 || n_groups != size_back(value, 3)) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_ATTENTION, query->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    kw_tensor *out = kw_result(c, 0);
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_ATTENTION, KW_FLOAT32, kw_sizes(out));
    share_tiles(&job, KW_TENSORS(out, query, key, value, kw_arg_tensor(c, 3)), size_back(key, 2));
    job.plan.with.matrices.n_keys = size_back(key, 2);
    job.plan.with.matrices.depth = depth;
    if (n_groups > 1) group_heads(&job, n_groups);
    job.plan.code = kw_arg_bool(c, 5);
    gpu_set_number(&job, 0, kw_arg_given(c, 6) ? c->args[6] : kw_float(1 / sqrt((double)depth)));
    gpu_launch(&job);
}

const gpu_row gpu_product_rows[] = {{"prim::matmul", matmul},
                                    {"aten::addmm", addmm},
                                    {"aten::scaled_dot_product_attention", scaled_dot_product_attention},
                                    {NULL}};
