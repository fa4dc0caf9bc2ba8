/* prim::map, fused::map, copies in pairs, prim::iota and prim::random. */
#include "job.h"

#include <string.h>

void gpu_assign(kw_scope *s, kw_tensor *to, kw_value from) {
    kw_prim_map(s, to, KW_EXPR_COPY, to->dtype, KW_VALUES(from));
}

kw_tensor *gpu_packed(kw_scope *s, kw_tensor *t) {
    kw_tensor *packed = kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), NULL);
    gpu_assign(s, packed, kw_tensor_value(t));
    return packed;
}

/* If the input is dense along another dimension than the result, it takes that one and the last as a matrix. */
static bool share_as_transpose(gpu_job *job, size_t element_size) {
    gpu_simplify(job, 0);
    int last = job->rank - 1, dense = last - 1;
    while (dense >= 0 && job->strides[dense][1] != 1) dense--;
    if (dense < 0 || job->strides[last][1] <= 1 || element_size > sizeof(uint64_t) ||
        gpu_min(job->sizes[dense], job->sizes[last]) < GPU_TRANSPOSED_TILE / 2)
        return false;
    gpu_matrices *matrices = &job->plan.with.matrices;
    *matrices = (gpu_matrices){job->sizes[dense], job->sizes[last]};
    memcpy(matrices->row_strides, job->strides[dense], sizeof matrices->row_strides);
    memcpy(matrices->column_strides, job->strides[last], sizeof matrices->column_strides);
    job->sizes[dense] = job->sizes[last] = 1;
    job->kernel = GPU_TRANSPOSE;
    gpu_cut_tiles(job, GPU_TRANSPOSED_TILE, GPU_TRANSPOSED_TILE);
    return true;
}

/* Bits are only moved, so this serves the dtypes that the device cannot compute in too. */
static void rearrange(kw_scope *s, kw_tensor *out, kw_tensor *input) {
    gpu_stream *stream = gpu_stream_of(s, out);
    if (!stream || out->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_COPY, KW_INT64, kw_sizes(out));
    gpu_bind_all(&job, KW_TENSORS(out, input));
    (share_as_transpose(&job, kw_dtype_size(out->dtype)) ? gpu_launch : gpu_launch_elementwise)(&job);
}

/* _foreach_copy_, for two copies that are alike and have nothing to do with each other. */
static void copy_pair(kw_call *c) {
    kw_tensors to = kw_arg_tensors(c, 0), from = kw_arg_tensors(c, 1);
    if (to.n != 2 || from.n != 2) return kw_decline(c);
    kw_tensor *const all[] = {to.at[0], to.at[1], from.at[0], from.at[1]};
    bool fits = all[0]->numel > 0;
    for (int i = 0; i < KW_COUNT(all); i++) {
        fits &= all[i]->dtype == all[0]->dtype && kw_same_device(all[i]->device, all[0]->device) &&
                kw_same_ints(kw_sizes(all[i]), kw_sizes(all[0]));
        for (int j = 0; j < i && j < to.n; j++) fits &= all[i]->storage != all[j]->storage;
        for (int d = 0; i < to.n && d < all[i]->dim; d++) fits &= all[i]->sizes[d] == 1 || all[i]->strides[d] != 0;
    }
    if (!fits) return kw_decline(c);
    gpu_stream *stream = gpu_accept(c, GPU_COPY, KW_INT64);
    if (!stream) return;
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_COPY, KW_INT64, kw_sizes(all[0]));
    gpu_bind_all(&job, KW_TENSORS(to.at[0], from.at[0], NULL, to.at[1], from.at[1]));
    gpu_launch_elementwise(&job);
}

static void evaluate(kw_call *c, kw_expression expression, kw_dtype compute, kw_values operands) {
    kw_tensor *out = kw_arg_tensor(c, 0);
    gpu_stream *stream = gpu_accept(c, GPU_MAP, compute);
    if (!stream || out->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_MAP, compute, kw_sizes(out));
    job.plan.code = expression;
    job.checks = kw_expression_divides(expression) && job.type == KW_INT64;
    gpu_bind(&job, 0, out);
    for (int k = 0; k < operands.n; k++) {
        if (operands.at[k].tag == KW_TAG_TENSOR) {
            gpu_bind(&job, k + 1, operands.at[k].tensor);
        } else {
            gpu_set_number(&job, k, operands.at[k]);
        }
    }
    /* A divisor that the host holds needs no later report. */
    if (job.checks && kw_is_number(operands.at[1])) {
        job.checks = false;
        (void)KW_CHECK(job.s, job.plan.numbers[1][0] != 0, "integer division by zero in %s", kw_dtype_name(compute));
    }
    gpu_launch_elementwise(&job);
}

static void map(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *out = kw_arg_tensor(c, 0);
    int64_t expression = kw_arg_int(c, 1);
    kw_dtype compute = kw_arg_dtype(c, 2);
    kw_values operands = kw_arg_list(c, 3);
    if (!kw_dtype_exists(compute) || !gpu_expression_text(expression, gpu_type_for(compute))) return kw_decline(c);
    int n_operands = gpu_expression_operands(expression);
    if (!KW_CHECK(s, operands.n == n_operands, "expression %" PRId64 " takes %d operands, not %" PRId64, expression,
                  n_operands, operands.n)) {
        return;
    }
    kw_tensor *first = kw_tensor_at(operands.at[0], 0);
    if (expression == KW_EXPR_COPY && first && first->dtype == compute && out->dtype == compute) {
        rearrange(s, out, first);
    } else {
        evaluate(c, expression, compute, operands);
    }
}

void gpu_apply_formula(kw_scope *s, gpu_stream *stream, kw_tensor *out, kw_tensor *product,
                       const kw_value *formula_args) {
    _Static_assert(1 + KW_MAX_FUSED_TENSORS <= GPU_OPERANDS, "a launch binds the result and every operand");
    int n_products = product != NULL;
    kw_formula formula = kw_formula_at(formula_args, n_products);
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_FORMULA, KW_FLOAT32, kw_sizes(out));
    job.formula = &formula;
    gpu_bind(&job, 0, out);
    for (int k = 0; k < formula.n_tensors; k++)
        gpu_bind(&job, k + 1, k < n_products ? product : formula_args->tensors[k - n_products]);
    gpu_launch_elementwise(&job);
}

static void map_formula(kw_call *c) {
    gpu_stream *stream = gpu_accept(c, GPU_FORMULA, KW_FLOAT32);
    if (stream && kw_allocate_results(c) && kw_result(c, 0)->numel > 0)
        gpu_apply_formula(kw_call_scope(c), stream, kw_result(c, 0), NULL, c->args);
}

/* The arguments after `out` are the numbers of prim::random. */
static void sequence(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0);
    gpu_stream *stream = gpu_accept(c, GPU_SEQUENCE, KW_INT64);
    if (!stream || out->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, kw_call_scope(c), stream, GPU_SEQUENCE, KW_INT64, kw_sizes(out));
    job.plan.code = c->n_args > 1;
    for (int i = 1; i < c->n_args; i++) gpu_set_number(&job, i - 1, c->args[i]);
    gpu_bind(&job, 0, out);
    gpu_launch_elementwise(&job);
}

const gpu_row gpu_map_rows[] = {
    {"prim::map", map},       {"fused::map", map_formula}, {"aten::_foreach_copy_", copy_pair},
    {"prim::iota", sequence}, {"prim::random", sequence},  {NULL}};
