/* The kernels that work on tiles of matrices: prim::matmul, addmm, fused::linear and scaled_dot_product_attention. */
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

static kw_tensor *transposed(kw_scope *s, const kw_tensor *t) {
    return kw_tensor_view(s, t, t->dtype, KW_INTS(t->sizes[1], t->sizes[0]), KW_INTS(t->strides[1], t->strides[0]).at,
                          t->offset);
}

static bool apply_in_library(kw_scope *s, gpu_stream *stream, const gpu_linear *linear) {
    const gpu_driver *driver = stream->device->driver;
    return driver->apply_linear && kw_ok(s) && linear->input->numel > 0 && linear->out->numel > 0 &&
           driver->apply_linear(s, stream, linear);
}

static void addmm(kw_call *c) {
    for (int factor = 3; factor <= 4; factor++) {
        if (c->args[factor].tag == KW_TAG_COMPLEX || kw_arg_float(c, factor) != 1) return kw_decline(c);
    }
    kw_tensor *a = kw_arg_tensor(c, 1);
    gpu_stream *stream = gpu_accept(c, GPU_MATMUL, a->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    kw_scope *s = kw_call_scope(c);
    kw_tensor *out = kw_result(c, 0), *b = kw_arg_tensor(c, 2), *addend = kw_arg_tensor(c, 0);
    bool is_bias = addend->dim == 1 && addend->numel == out->sizes[1];
    if (!is_bias || !apply_in_library(s, stream, &(gpu_linear){out, a, transposed(s, b), addend}))
        multiply(s, stream, out, a, b, addend);
}

static kw_tensor *as_rows(kw_scope *s, kw_tensor *t) {
    if (t->dim == 2) return t;
    if (!kw_is_contiguous(t)) t = gpu_packed(s, t);
    int64_t width = size_back(t, 1);
    return kw_tensor_view(s, t, t->dtype, KW_INTS(t->numel / width, width), NULL, t->offset);
}

/* Whether the formula is one that libraries have: a GELU, or a residual. Their ReLU need not keep a NaN. */
static bool read_epilogue(kw_scope *s, const kw_value *formula_args, kw_tensor *out, gpu_linear *linear) {
    kw_formula f = kw_formula_at(formula_args, 1);
    if (f.n_steps != 1 || out->dtype != linear->input->dtype || f.steps->dtype != out->dtype) return false;
    const int64_t *sources = f.steps->sources, expression = f.steps->expression;
    linear->has_gelu = expression == KW_EXPR_GELU_TANH && sources[0] == 0;
    if (linear->has_gelu) return true;
    if (f.n_tensors != 2 || sources[0] + sources[1] != 1 || sources[1] < 0) return false;
    bool adds = expression == KW_EXPR_ADD ||
                (expression == KW_EXPR_ADD_SCALED && f.numbers.n == 1 && sources[2] == 2 && *f.numbers.at == 1);
    kw_tensor *other = *formula_args->tensors;
    if (adds && other->dtype == out->dtype && kw_is_contiguous(other) && kw_same_ints(kw_sizes(other), kw_sizes(out)))
        linear->residual = as_rows(s, other);
    return linear->residual != NULL;
}

static void fused_linear(kw_call *c) {
    enum { FORMULA = 3 };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0), *weight = kw_arg_tensor(c, 1);
    if (weight->dtype != x->dtype || x->numel == 0 || weight->numel == 0) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_MATMUL, x->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    kw_tensor *out = kw_result(c, 0);
    kw_tensor *product = out->dtype == x->dtype ? out : kw_tensor_new(s, out->device, x->dtype, kw_sizes(out), NULL);
    const gpu_linear plain = {as_rows(s, product), as_rows(s, x), weight, kw_arg_tensor(c, 2)};
    gpu_linear whole = plain;
    if (!kw_ok(s) || (read_epilogue(s, c->args + FORMULA, out, &whole) && apply_in_library(s, stream, &whole))) return;
    if (!(plain.bias && apply_in_library(s, stream, &plain)) && kw_ok(s))
        multiply(s, stream, plain.out, plain.input, transposed(s, weight), plain.bias);
    if (kw_formula_at(c->args + FORMULA, 1).n_steps > 0) gpu_apply_formula(s, stream, out, product, c->args + FORMULA);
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
                                    {"fused::linear", fused_linear},
                                    {"aten::scaled_dot_product_attention", scaled_dot_product_attention},
                                    {NULL}};
