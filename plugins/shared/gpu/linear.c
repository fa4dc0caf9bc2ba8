/* Linear layers and experts, whose weights are floats or the codes of shared/lowbit.h, and embeddings of codes. */
#include "../lowbit.h"
#include "job.h"

_Static_assert((int)GPU_PANEL == LOWBIT_PANEL && LOWBIT_GROUP % GPU_CHUNK == 0, "the kernels read codes as they lie");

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
        gpu_multiply(s, stream, out, a, b, addend);
}

static kw_tensor *as_rows(kw_scope *s, kw_tensor *t) {
    if (t->dim == 2) return t;
    if (!kw_is_contiguous(t)) t = gpu_packed(s, t);
    int64_t width = gpu_size_back(t, 1);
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

/* Weights */

typedef struct stored_weight {
    kw_tensor *elements, *scales;
    kw_ints sizes; /* Of the floats that it stands for. */
    bool has_codes;
} stored_weight;

static stored_weight weight_at(kw_call *c, int position) {
    kw_tensor *t = kw_arg_tensor(c, position);
    if (kw_op_arg_index(c->op, "scales") < 0) return (stored_weight){t, NULL, kw_sizes(t)};
    return (stored_weight){t, kw_arg_tensor(c, c->n_args - LOWBIT_SCALES), kw_arg_ints(c, c->n_args - LOWBIT_SIZES),
                           true};
}

static bool can_read(const stored_weight *w) {
    return w->elements->numel > 0 &&
           (!w->has_codes || (kw_is_contiguous(w->elements) && kw_byte_offset(w->elements) % 4 == 0 &&
                              (!w->scales || kw_is_contiguous(w->scales))));
}

/* The rows of `out` are those of the weight that `indices` names, or else all. */
static void widen(kw_scope *s, gpu_stream *stream, kw_tensor *out, const stored_weight *w, kw_tensor *indices) {
    int64_t rows = w->sizes.at[0], depth = w->sizes.at[1];
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_WIDEN, KW_FLOAT32, KW_INTS(out->numel / depth * gpu_ceil_div(depth, GPU_CHUNK)));
    gpu_bind_all(&job, KW_TENSORS(out, w->elements, w->scales, indices));
    job.plan.with.matrices = (gpu_matrices){out->numel / depth, .depth = depth, .n_choices = rows,
                                            .row_strides = {depth}, .column_strides = {1, [3] = 1}};
    job.cost = GPU_CHUNK;
    job.checks = indices != NULL;
    gpu_launch_elementwise(&job);
}

static void embedding(kw_call *c) {
    stored_weight w = weight_at(c, 0);
    kw_tensor *indices = kw_arg_tensor(c, 1);
    if (!can_read(&w) || indices->dtype != KW_INT64 || indices->numel == 0) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_WIDEN, kw_arg_dtype(c, 2));
    if (!stream || !kw_allocate_results(c)) return;
    kw_scope *s = kw_call_scope(c);
    widen(s, stream, kw_result(c, 0), &w, kw_is_contiguous(indices) ? indices : gpu_packed(s, indices));
}

/* Products of a few rows */

/* The operands are as in few_rows.cl. Rounding the rows up keeps the specialised programs few. */
static void begin_few_rows(gpu_job *job, kw_scope *s, gpu_stream *stream, const gpu_linear *linear,
                           const stored_weight *w, kw_tensor *other) {
    gpu_job_init(job, s, stream, GPU_FEW_ROWS_PRODUCT, KW_FLOAT32, kw_sizes(linear->out));
    gpu_share_matrices(job, KW_TENSORS(linear->out, linear->input, w->elements, linear->bias, w->scales, other),
                       gpu_size_back(linear->input, 1));
    gpu_cut_tiles(job, GPU_FEW_ROWS, GPU_PANEL);
    int64_t rows = job->plan.with.matrices.rows;
    job->plan.code = (rows == 1                  ? 1
                      : rows <= GPU_FEW_ROWS / 4 ? GPU_FEW_ROWS / 4
                                                 : GPU_FEW_ROWS) |
                     (w->has_codes ? GPU_HAS_CODES : 0);
    job->plan.with.matrices.n_choices = 1;
}

/* The formula's one operand as a matrix or a row; or NULL. */
static kw_tensor *operand_as_rows(kw_scope *s, const kw_value *formula_args, const kw_tensor *out) {
    kw_tensor *t = formula_args->n == 1 ? *formula_args->tensors : NULL;
    bool fits = t && kw_is_contiguous(t) && (t->numel == out->numel || t->numel == gpu_size_back(t, 1));
    return fits ? as_rows(s, t) : NULL;
}

/* Returns whether it has applied the formula too, and written to `out` in place of the linear's own result. */
static bool apply_to_few_rows(kw_scope *s, gpu_stream *stream, gpu_linear linear, const stored_weight *w,
                              kw_tensor *out, const kw_value *formula_args) {
    kw_formula formula = kw_formula_at(formula_args, 1);
    kw_tensor *other = operand_as_rows(s, formula_args, out);
    bool is_whole = formula.n_tensors == 1 || other;
    if (is_whole) linear.out = as_rows(s, out);
    if (!kw_ok(s)) return true;
    gpu_job job;
    begin_few_rows(&job, s, stream, &linear, w, other);
    job.formula = is_whole ? &formula : NULL;
    gpu_launch(&job);
    return is_whole;
}

/* A library is faster, unless the product is so small that the launch of its formula would count. */
static bool suits_few_rows(const gpu_stream *stream, const gpu_linear *linear, const stored_weight *w,
                           bool has_formula) {
    enum { SMALL_PRODUCT = 1 << 24 };
    if (linear->input->sizes[0] > GPU_FEW_ROWS ||
        !gpu_kernel_has_type(GPU_FEW_ROWS_PRODUCT, gpu_type_for(linear->input->dtype)))
        return false;
    if (w->has_codes) return true;
    if (!stream->device->driver->apply_linear) return stream->device->group_size > 1;
    return has_formula && linear->input->sizes[0] * w->elements->numel <= SMALL_PRODUCT;
}

static void apply_linear(kw_call *c) {
    enum { FORMULA = 3 };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    stored_weight w = weight_at(c, 1);
    bool is_few = x->numel <= GPU_FEW_ROWS * gpu_size_back(x, 1), has_formula = c->args[FORMULA + 2].n > 0;
    /* Codes are not rounded to 16 bits. */
    bool dtypes_fit = w.has_codes ? is_few || x->dtype == KW_FLOAT32 : w.elements->dtype == x->dtype;
    if (!dtypes_fit || x->numel == 0 || !can_read(&w)) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, w.has_codes ? GPU_WIDEN : GPU_MATMUL, x->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    if (w.has_codes && !is_few) {
        kw_tensor *wide = kw_tensor_new(s, x->device, KW_FLOAT32, w.sizes, NULL);
        if (kw_ok(s)) widen(s, stream, wide, &w, NULL);
        w = (stored_weight){wide, NULL, w.sizes};
    }
    kw_tensor *out = kw_result(c, 0);
    kw_tensor *product = out->dtype == x->dtype ? out : kw_tensor_new(s, out->device, x->dtype, kw_sizes(out), NULL);
    const gpu_linear plain = {as_rows(s, product), as_rows(s, x), w.elements, kw_arg_tensor(c, 2)};
    gpu_linear whole = plain;
    if (!kw_ok(s) ||
        (!w.has_codes && read_epilogue(s, c->args + FORMULA, out, &whole) && apply_in_library(s, stream, &whole)))
        return;
    if (suits_few_rows(stream, &plain, &w, has_formula)) {
        if (apply_to_few_rows(s, stream, plain, &w, out, c->args + FORMULA)) return;
    } else if (!(plain.bias && apply_in_library(s, stream, &plain)) && kw_ok(s)) {
        gpu_multiply(s, stream, plain.out, plain.input, transposed(s, w.elements), plain.bias);
    }
    if (has_formula) gpu_apply_formula(s, stream, out, product, c->args + FORMULA);
}

/* A matrix or a vector as a batch of matrices of one row. */
static kw_tensor *apart(kw_scope *s, const kw_tensor *t) {
    bool is_matrix = t->dim == 2;
    return kw_tensor_view(s, t, t->dtype, KW_INTS(t->sizes[0], 1, is_matrix ? t->sizes[1] : 1),
                          KW_INTS(t->strides[0], 0, is_matrix ? t->strides[1] : 0).at, t->offset);
}

/* Each row is a product of its own. */
static void experts(kw_call *c) {
    enum { WEIGHT_OPERAND = 2, SCALES_OPERAND = 4 };
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    stored_weight w = weight_at(c, 1);
    if (x->numel == 0 || !can_read(&w)) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_FEW_ROWS_PRODUCT, x->dtype);
    if (!stream || !kw_allocate_results(c)) return;
    kw_tensor *choices = apart(s, kw_arg_tensor(c, 2));
    gpu_linear linear = {apart(s, kw_result(c, 0)), apart(s, x)};
    if (!kw_ok(s)) return;
    gpu_job job;
    begin_few_rows(&job, s, stream, &linear, &w, choices);
    job.strides[0][WEIGHT_OPERAND] = job.strides[0][SCALES_OPERAND] = 0;
    job.plan.with.matrices.n_choices = w.sizes.at[0];
    job.plan.with.matrices.expert_stride = w.elements->strides[0];
    job.plan.code |= GPU_CHOOSES | (kw_arg_bool(c, 3) ? GPU_MAY_ABSTAIN : 0);
    job.checks = true;
    gpu_launch(&job);
}

const gpu_row gpu_linear_rows[] = {{"aten::addmm", addmm},
                                   {"fused::experts", experts},
                                   {"fused::linear", apply_linear},
                                   {"lowbit::embedding", embedding},
                                   {"lowbit::experts", experts},
                                   {"lowbit::linear", apply_linear},
                                   {NULL}};
