/* The rules of variants that have none of their own. They find their source by c->op, since c->data belongs
 * to the operator's row. */
#include "variants.h"
#include <keyway/ops.h>
#include <keyway/private/op_lists.h>
#include <keyway/private/values.h>

/* Fills `args` for `op`: these, then its defaults. */
static void pad_with_defaults(const kw_op *op, const kw_value *given, int64_t n_given, kw_value *args) {
    const kw_schema *schema = kw_op_schema(op);
    for (int64_t i = 0; i < schema->n_args; i++) args[i] = i < n_given ? given[i] : schema->args[i].default_value;
}

static void call_with(kw_scope *s, const kw_op *op, const kw_value *args, kw_value *results) {
    const kw_schema *schema = kw_op_schema(op);
    kw_dispatch(s, op, args, schema->n_args, results, schema->n_results);
}

/* The target stands in for a dtype or device that is not given, as in sum.out and cumsum_. */
static void take_options_from(kw_scope *s, const kw_tensor *target, const kw_op *source, int64_t n_given,
                              kw_value *args) {
    const kw_schema *schema = kw_op_schema(source);
    for (int32_t i = 0; i < schema->n_args; i++) {
        const kw_param *param = &schema->args[i];
        if (param->tag == KW_TAG_DEVICE && args[i].tag == KW_TAG_NONE) args[i] = kw_device_value(target->device);
        if (param->tag != KW_TAG_DTYPE || !param->optional) continue;
        if (args[i].tag == KW_TAG_NONE || i >= n_given) args[i] = kw_dtype_value(target->dtype);
        if (!KW_CHECK(s, args[i].i == target->dtype, "the dtype %s was asked for, but the target is %s",
                      kw_value_text(s, args[i]), kw_tensor_text(s, target))) {
            return;
        }
    }
}

/* Only a pointwise operator may write exactly over any input. Others may over a lone input of an out= call. */
static void check_overlaps(kw_scope *s, const variant *v, const kw_tensor *target, kw_values inputs) {
    kw_check_writable(s, target, (kw_values){NULL, 0}, true);
    for (int64_t i = v->kind == VARIANT_IN_PLACE; i < inputs.n; i++) {
        bool same_is_fine = v->is_pointwise || (v->kind == VARIANT_OUT && inputs.at[i].tag == KW_TAG_TENSOR);
        kw_check_writable(s, target, (kw_values){&inputs.at[i], 1}, same_is_fine);
    }
}

/* Operators that promote their inputs also convert their result, and coin tosses become any dtype. The others need its
 * exact dtype, or for a reduction the complex one. */
static bool check_dtype(kw_scope *s, const variant *v, const kw_tensor *result, const kw_tensor *target) {
    const kw_param *first = kw_op_schema(v->op)->args;
    if (is_listed(v->op, ATEN_OPS("bernoulli"))) return kw_ok(s);
    if (kw_op_has_tag(v->source, "reduction") && kw_real_dtype(target->dtype) == result->dtype) return kw_ok(s);
    bool promotes = v->is_pointwise || (first->tag == KW_TAG_TENSOR && first->list_depth > 0);
    return KW_CHECK(s, promotes ? kw_can_cast(result->dtype, target->dtype) : result->dtype == target->dtype,
                    "the result is %s, which cannot be written to %s", kw_dtype_name(result->dtype),
                    kw_tensor_text(s, target));
}

static void resize_like(kw_scope *s, kw_tensor *target, const kw_tensor *result) {
    if (kw_same_ints(kw_sizes(target), kw_sizes(result))) return;
    kw_resize_(s, target, kw_sizes(result));
    if (!kw_is_contiguous(result) && kw_is_dense(result))
        kw_as_strided_(s, target, kw_sizes(result), kw_strides(result));
}

/* An in-place or out= call: nothing is written until every result has passed its checks. */
static void compute_then_copy(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const variant *v = aten_variant_of(c->op);
    int n_targets = kw_op_schema(v->source)->n_results;
    kw_values inputs = {c->args, v->kind == VARIANT_OUT ? c->n_args - n_targets : c->n_args};
    const kw_value *targets = v->kind == VARIANT_OUT ? c->args + inputs.n : c->args;
    kw_call_device(c); /* Refuses a target on another device, which copy_ would take. */
    for (int i = 0; i < n_targets; i++) check_overlaps(s, v, targets[i].tensor, inputs);

    kw_value args[KW_MAX_ARGS];
    kw_value results[KW_MAX_ARGS];
    pad_with_defaults(v->source, inputs.at, inputs.n, args);
    /* Autograd may save the input, which is about to change. */
    if (v->kind == VARIANT_IN_PLACE && kw_op_has_tag(c->op, "implicit") && kw_grad_enabled(s))
        args[0] = kw_tensor_value(kw_clone(s, args[0].tensor));
    take_options_from(s, targets[0].tensor, v->source, inputs.n, args);
    call_with(s, v->source, args, results);
    for (int i = 0; i < n_targets && kw_ok(s); i++) {
        const kw_tensor *result = results[i].tensor;
        const kw_tensor *target = targets[i].tensor;
        if (!check_dtype(s, v, result, target) ||
            !KW_CHECK(s, v->kind == VARIANT_OUT || kw_same_ints(kw_sizes(result), kw_sizes(target)),
                      "the result has the shape %s, which cannot be written in place to %s",
                      kw_ints_text(s, kw_sizes(result)), kw_tensor_text(s, target))) {
            return;
        }
    }
    for (int i = 0; i < n_targets && kw_ok(s); i++) {
        kw_tensor *target = targets[i].tensor;
        /* A sequence fills a target of any shape that has room for just that many. */
        if (is_listed(v->op, ATEN_OPS("arange linspace logspace range")) && results[i].tensor->numel == target->numel)
            results[i].tensor = kw_view(s, results[i].tensor, kw_sizes(target));
        resize_like(s, target, results[i].tensor);
        kw_return(c, results[i].tensor == target ? target : kw_copy_(s, target, results[i].tensor));
    }
}

/* The view's own rule runs on this call, whose arguments are the same, so no layer sees a second operator. */
static void view_in_place(kw_call *c) {
    const kw_rules *view = kw_op_rules(aten_variant_of(c->op)->source);
    c->data = view->data;
    view->lowering(c);
    kw_tensor_rebind(kw_call_scope(c), kw_arg_tensor(c, 0), kw_result(c, 0));
    c->results[0] = c->args[0];
}

static kw_tensor *contiguous_copy(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_clone_ex(s, t, KW_CONTIGUOUS_FORMAT);
}

static void view_then_clone(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_op *view = aten_variant_of(c->op)->source;
    kw_value args[KW_MAX_ARGS];
    kw_value views;
    pad_with_defaults(view, c->args, c->n_args, args);
    /* Unlike its view, a copy may reinterpret a tensor with a lazy bit. Under vmap no layer has resolved that yet. */
    if (kw_op_arg_index(view, "storage_offset") < 0) {
        args[0] = kw_tensor_value(kw_resolve_neg(s, kw_resolve_conj(s, args[0].tensor)));
    }
    call_with(s, view, args, &views);
    kw_return_value(c, kw_map_tensors(s, views, contiguous_copy, NULL));
}

static kw_value item_of(kw_value v, int64_t i) {
    if (!can_list_tensors(v)) return v;
    return v.tag == KW_TAG_TENSORS ? kw_tensor_value(v.tensors[i]) : v.list[i];
}

static void for_each(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_op *op = aten_variant_of(c->op)->source;
    uint32_t n = c->args[0].n;
    if (!KW_CHECK(s, n > 0, "the list of tensors is empty")) return;
    for (int a = 1; a < c->n_args; a++) {
        if (!KW_CHECK(s, !can_list_tensors(c->args[a]) || c->args[a].n == n,
                      "the lists have %" PRIu32 " and %" PRIu32 " items", n, c->args[a].n)) {
            return;
        }
    }
    kw_tensor **results = kw_alloc(s, n, sizeof *results);
    kw_value args[KW_MAX_ARGS];
    pad_with_defaults(op, c->args, c->n_args, args);
    for (uint32_t i = 0; i < n && kw_ok(s); i++) {
        for (int a = 0; a < c->n_args; a++) args[a] = item_of(c->args[a], i);
        kw_value result;
        call_with(s, op, args, &result);
        results[i] = result.tensor;
    }
    if (c->n_results > 0) kw_return_value(c, kw_tensors_value((kw_tensors){results, n}));
}

void aten_derive_rules(const kw_op *op, kw_rules *rules) {
    const variant *v = aten_variant_of(op);
    /* A copy is what the other variants end in. */
    if (!v || rules->decomposition || rules->metadata_only || kw_op_has_tag(op, "copy")) return;
    switch (v->kind) {
    case VARIANT_IN_PLACE:
    case VARIANT_OUT: rules->decomposition = compute_then_copy; break;
    case VARIANT_COPY: rules->decomposition = view_then_clone; break;
    case VARIANT_EACH: rules->decomposition = for_each; break;
    case VARIANT_IN_PLACE_VIEW:
        rules->shape = rules->lowering = view_in_place;
        rules->metadata_only = true;
        break;
    }
}
