/* Putting data and mask together and taking them apart, each the other's derivative. */
#include "rules.h"

#include <keyway/autograd.h>
#include <keyway/func.h>
#include <keyway/keyway.h>

static kw_tensor *inner(kw_scope *s, const kw_tensor *t, int index) {
    const kw_parts *parts = kw_parts_of(s, t);
    return parts ? parts->inner.at[index] : kw_placeholder();
}

/* The inner tensors are aliases of its own, as an in-place view changes them. */
static kw_tensor *join(kw_scope *s, kw_tensor *data, kw_tensor *mask) {
    kw_tensor *own_data = kw_detach(s, data);
    return kw_wrap(s, (kw_parts){&masked_subclass, KW_TENSORS(own_data, kw_detach(s, mask))});
}

static kw_tensors join_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    context->saved = kw_outputs(s, KW_TENSORS(inputs.at[1]));
    return kw_outputs(s, KW_TENSORS(join(s, inputs.at[0], inputs.at[1])));
}

static kw_tensors join_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    kw_tensor *hidden = kw_logical_not(s, context->saved.at[0]);
    return kw_outputs(s, KW_TENSORS(kw_masked_fill(s, filled(s, grads.at[0], kw_int(0)), hidden, kw_int(0)), NULL));
}

static kw_tensors data_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    context->saved = kw_outputs(s, KW_TENSORS(kw_detach(s, inner(s, inputs.at[0], 1))));
    return kw_outputs(s, KW_TENSORS(kw_detach(s, inner(s, inputs.at[0], 0))));
}

static kw_tensors data_backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    return kw_outputs(s, KW_TENSORS(with_mask(s, grads.at[0], context->saved.at[0])));
}

static bool records(kw_scope *s, kw_tensor *t) {
    return kw_grad_enabled(s) && kw_requires_grad(s, t);
}

static kw_tensor *apply(kw_scope *s, const kw_function *function, kw_tensors inputs) {
    return kw_output(s, kw_apply_function(s, function, NULL, inputs), 0);
}

kw_tensor *with_mask(kw_scope *s, kw_tensor *data, kw_tensor *mask) {
    static const kw_function function = {sizeof function, "MaskedTensor", join_forward, join_backward};
    return records(s, data) ? apply(s, &function, KW_TENSORS(data, mask)) : join(s, data, mask);
}

kw_tensor *data_of(kw_scope *s, kw_tensor *t) {
    static const kw_function function = {sizeof function, "MaskedData", data_forward, data_backward};
    if (!is_masked(s, t)) return t;
    return records(s, t) ? apply(s, &function, KW_TENSORS(t)) : inner(s, t, 0);
}

kw_tensor *mask_of(kw_scope *s, kw_tensor *t) {
    if (is_masked(s, t)) return inner(s, t, 1);
    return kw_ones_like_ex(s, t, KW_BOOL, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), KW_NO_FORMAT);
}

kw_tensor *filled(kw_scope *s, kw_tensor *t, kw_value fill) {
    if (!is_masked(s, t)) return t;
    kw_tensor *hidden = kw_logical_not(s, inner(s, t, 1));
    return kw_masked_fill(s, data_of(s, t), hidden, fill);
}

static kw_tensor *refuse_masked(kw_scope *s, kw_tensor *t, void *name) {
    if (is_masked(s, t)) kw_fail(s, KW_UNSUPPORTED, "its argument `%s` cannot be a MaskedTensor", (const char *)name);
    return t;
}

kw_value call_with_first(kw_call *c, kw_value first) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[KW_MAX_ARGS] = {first};
    for (int i = 1; i < c->n_args; i++) {
        args[i] = kw_map_tensors(s, c->args[i], refuse_masked, (void *)kw_op_schema(c->op)->args[i].name);
    }
    kw_value result;
    kw_dispatch(s, c->op, args, c->n_args, &result, 1);
    return kw_ok(s) ? result : kw_tensor_value(kw_placeholder());
}
