/* The shape rule and lowering of the pointwise operators: promotion, broadcasting, strides, and writing to a target. */
#include "make.h"
#include "map.h"
#include "pointwise.h"

void pointwise_replace(const kw_call *c, pointwise_plan *plan, int i, kw_value operand) {
    for (int k = 0; k < KW_MAX_OPERANDS && k < c->n_args; k++) plan->replaced[k] = plan->operands[k];
    plan->operands = plan->replaced;
    plan->replaced[i] = operand;
}

static inline bool is_like(const kw_value *input, const kw_tensor *model) {
    const kw_tensor *t = input->tensor;
    return input->tag == KW_TAG_TENSOR && (t->flags & (KW_IS_CONTIGUOUS | KW_IS_WRAPPED_NUMBER)) == KW_IS_CONTIGUOUS &&
           t->dtype == model->dtype && kw_same_device(t->device, model->device) &&
           kw_same_ints(kw_sizes(t), kw_sizes(model));
}

/* The first input, if they are all contiguous tensors of one dtype, device and shape; else NULL. */
static inline const kw_tensor *model_of_all(kw_values inputs) {
    const kw_tensor *model = inputs.at[0].tensor;
    if (inputs.at[0].tag != KW_TAG_TENSOR || !kw_is_contiguous(model) || model->flags & KW_IS_WRAPPED_NUMBER)
        return NULL;
    for (int64_t i = 1; i < inputs.n; i++) {
        if (!is_like(&inputs.at[i], model)) return NULL;
    }
    return model;
}

static kw_dtype common_dtype(kw_values inputs) {
    const kw_tensor *first = kw_tensor_at(inputs.at[0], 0);
    for (int64_t i = 0; i < inputs.n; i++) {
        const kw_tensor *t = kw_tensor_at(inputs.at[i], 0);
        if (!t || t->dtype != first->dtype || (t->flags & KW_IS_WRAPPED_NUMBER)) return kw_result_type(inputs);
    }
    return first->dtype;
}

static void plan_call(kw_call *c, const pointwise_operator *op, pointwise_plan *plan) {
    plan->expression = op->expression;
    plan->operands = c->args;
    plan->inputs = (kw_values){c->args, pointwise_rows[op->expression].n_inputs};
    plan->common = common_dtype(plan->inputs);
    plan->contiguous = false;
    if (op->refine) op->refine(c, plan);
}

typedef struct dtypes {
    kw_dtype compute, result;
} dtypes;

static dtypes choose_dtypes(kw_scope *s, const pointwise_plan *plan) {
    const pointwise_row *row = &pointwise_rows[plan->expression];
    kw_dtype common = plan->common;
    if ((row->dtypes & INEXACT) && kw_dtype_kind(common) < KW_KIND_FLOAT) common = kw_default_dtype();
    if (!(row->kinds >> kw_dtype_kind(common) & 1)) kw_fail(s, KW_INVALID, "not defined for %s", kw_dtype_name(common));
    dtypes chosen = {row->dtypes & ROUNDED ? common : kw_compute_dtype(common), common};
    if (row->dtypes & TRUTH) chosen.result = KW_BOOL;
    if (row->dtypes & MAGNITUDE) chosen.result = kw_real_dtype(common);
    for (int i = row->n_inputs; i < row->n_operands; i++) {
        if (kw_is_number(plan->operands[i])) aten_check_fits(s, plan->operands[i], chosen.compute);
    }
    return chosen;
}

/* The usual call needs no broadcasting and no choice of device or strides: its tensors are contiguous, on one
 * device, and 0-dim or of one shape. Returns one that has that shape, or NULL for any other call. */
static const kw_tensor *usual_model(kw_values inputs) {
    const kw_tensor *model = NULL;
    for (int64_t i = 0; i < inputs.n; i++) {
        if (inputs.at[i].tag != KW_TAG_TENSOR) continue;
        const kw_tensor *t = inputs.at[i].tensor;
        if (!kw_is_contiguous(t)) return NULL;
        if (model && !kw_same_device(t->device, model->device) && !(t->flags & KW_IS_WRAPPED_NUMBER)) return NULL;
        if (!model || (model->dim == 0 && t->dim > 0)) {
            model = t;
        } else if (t->dim > 0 && !kw_same_ints(kw_sizes(t), kw_sizes(model))) {
            return NULL;
        }
    }
    return model;
}

typedef struct geometry {
    kw_device device;
    kw_ints sizes;
    const int64_t *strides; /* NULL if contiguous. */
    int64_t size_room[KW_MAX_DIMS], stride_room[KW_MAX_DIMS];
} geometry;

static void find_geometry(kw_call *c, const pointwise_plan *plan, const kw_tensor *target, geometry *g) {
    g->strides = NULL;
    const kw_tensor *model = usual_model(plan->inputs);
    if (model && (!target || kw_same_device(target->device, model->device))) {
        g->device = model->device;
        g->sizes = kw_sizes(model);
        return;
    }
    g->device = kw_call_device(c);
    g->sizes = KW_NO_INTS;
    for (int64_t i = 0; i < plan->inputs.n; i++) {
        const kw_tensor *t = kw_tensor_at(plan->inputs.at[i], 0);
        if (t) g->sizes = kw_broadcast_sizes(kw_call_scope(c), g->sizes, kw_sizes(t), g->size_room);
    }
    if (plan->contiguous || !kw_ok(kw_call_scope(c))) return;
    kw_strides_like(g->sizes, plan->inputs, g->stride_room);
    g->strides = g->stride_room;
}

static bool is_among(const kw_tensor *t, kw_values values) {
    for (int64_t i = 0; i < values.n; i++) {
        if (kw_tensor_at(values.at[i], 0) == t) return true;
    }
    return false;
}

/* An `out` that is also read is no more resized than the target of an in-place call. */
static void prepare_target(kw_scope *s, kw_tensor *target, kw_values inputs, const geometry *g, kw_dtype result) {
    bool has_sizes = kw_same_ints(kw_sizes(target), g->sizes);
    if (!KW_CHECK(s, kw_same_device(target->device, g->device), "cannot write a result on %s to a tensor on %s",
                  kw_device_text(s, g->device), kw_device_text(s, target->device)) ||
        !KW_CHECK(s, kw_can_cast(result, target->dtype) && kw_dtype_kind(target->dtype) != KW_KIND_OPAQUE,
                  "cannot write a result of dtype %s to a tensor of dtype %s", kw_dtype_name(result),
                  kw_dtype_name(target->dtype)) ||
        !KW_CHECK(s, has_sizes || !is_among(target, inputs), "cannot write a result of sizes %s over its input %s",
                  kw_ints_text(s, g->sizes), kw_tensor_text(s, target))) {
        return;
    }
    if (kw_check_writable(s, target, inputs, true) && !has_sizes) aten_resize_out(s, target, g->sizes, g->strides);
}

/* Whether map may write to `target` as it reads: it allows no overlap but the exact one. */
static bool is_safe_to_write(const kw_tensor *target, kw_values operands) {
    for (int64_t i = 0; i < operands.n; i++) {
        const kw_tensor *t = kw_tensor_at(operands.at[i], 0);
        if (t && t != target && t->storage == target->storage && kw_may_overlap(t, target)) return false;
    }
    return true;
}

static __attribute__((noinline)) void serve_any_call(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const pointwise_operator *op = c->data;
    pointwise_plan plan;
    plan_call(c, op, &plan);
    if (!kw_ok(s)) return;
    dtypes dtype = choose_dtypes(s, &plan);
    kw_tensor *target = op->target < 0 ? NULL : kw_arg_tensor(c, op->target);
    geometry g;
    find_geometry(c, &plan, target, &g);
    if (target) prepare_target(s, target, plan.inputs, &g, dtype.result);
    kw_tensor *out = target ? target : kw_tensor_new(s, g.device, dtype.result, g.sizes, g.strides);
    kw_return(c, out);
    if (c->shape_only || !kw_ok(s)) return;

    kw_values operands = {plan.operands, pointwise_rows[plan.expression].n_operands};
    if (!target || (target->dtype == dtype.result && is_safe_to_write(target, operands))) {
        aten_map(s, out, plan.expression, dtype.compute, operands);
        return;
    }
    /* The values wrap and round as the result's own dtype does, before they are converted. */
    kw_tensor *staged = kw_tensor_new(s, g.device, dtype.result, g.sizes, g.strides);
    aten_map(s, staged, plan.expression, dtype.compute, operands);
    aten_map(s, target, KW_EXPR_COPY, target->dtype, KW_VALUES(kw_tensor_value(staged)));
}

static __attribute__((noinline)) void compute_on_floats(kw_call *c, kw_tensor *out) {
    kw_expression expression = ((const pointwise_operator *)c->data)->on_floats;
    const pointwise_row *row = &pointwise_rows[expression];
    kw_dtype compute = row->dtypes & ROUNDED ? out->dtype : kw_compute_dtype(out->dtype);
    aten_map(kw_call_scope(c), out, expression, compute, (kw_values){c->args, row->n_inputs});
}

/* The commonest call is on floats that are all alike, and has nothing to promote, broadcast or check. */
void pointwise_rule(kw_call *c) {
    const pointwise_operator *op = c->data;
    if (op->on_floats < 0 || (op->refine && (c->args[2].tag != KW_TAG_INT || c->args[2].i != 1)))
        return serve_any_call(c);
    const kw_tensor *model = model_of_all((kw_values){c->args, pointwise_rows[op->on_floats].n_inputs});
    if (!model || kw_dtype_kind(model->dtype) != KW_KIND_FLOAT) return serve_any_call(c);
    kw_tensor *out = kw_tensor_new(kw_call_scope(c), model->device, model->dtype, kw_sizes(model), NULL);
    kw_return(c, out);
    if (!c->shape_only && kw_ok(kw_call_scope(c))) compute_on_floats(c, out);
}
