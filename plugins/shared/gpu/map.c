/* prim::map, fused::map, prim::iota and prim::random. */
#include "job.h"

void gpu_assign(kw_scope *s, kw_tensor *to, kw_value from) {
    kw_prim_map(s, to, KW_EXPR_COPY, to->dtype, KW_VALUES(from));
}

kw_tensor *gpu_packed(kw_scope *s, kw_tensor *t) {
    kw_tensor *packed = kw_tensor_new(s, t->device, t->dtype, kw_sizes(t), NULL);
    gpu_assign(s, packed, kw_tensor_value(t));
    return packed;
}

/* Bits are only moved, so this serves the dtypes that the device cannot compute in too. */
static void rearrange(kw_scope *s, kw_tensor *out, kw_tensor *input) {
    gpu_stream *stream = gpu_stream_of(s, out);
    if (!stream || out->numel == 0) return;
    gpu_job job;
    gpu_job_init(&job, s, stream, GPU_COPY, KW_INT64, kw_sizes(out));
    gpu_bind_all(&job, KW_TENSORS(out, input));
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
    {"prim::map", map}, {"fused::map", map_formula}, {"prim::iota", sequence}, {"prim::random", sequence}, {NULL}};
