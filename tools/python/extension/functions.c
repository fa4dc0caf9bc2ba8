/* Custom autograd functions in Python. The state is an object of keyway/autograd/function.py, and each part of the
 * function calls its method of that name. */
#include "binding.h"

#include <keyway/autograd.h>

/* [context, saved, dirty, non_differentiable, keeps_null_grads] */
static void read_context(kw_scope *s, kw_function_context *context, kw_value marks) {
    context->state = object_in(s, item_of(s, marks, 0), "PythonObject");
    context->saved = tensors_of(s, item_of(s, marks, 1));
    context->dirty = tensors_of(s, item_of(s, marks, 2));
    context->non_differentiable = tensors_of(s, item_of(s, marks, 3));
    context->keeps_null_grads = item_of(s, marks, 4).i;
}

/* None for jvp. */
static kw_value needs_of(kw_scope *s, const kw_function_context *context, int64_t n) {
    kw_value *needs = context->needs_grad ? kw_alloc(s, n, sizeof *needs) : NULL;
    for (int64_t i = 0; needs && i < n; i++) needs[i] = kw_bool(context->needs_grad[i]);
    return kw_list_value((kw_values){needs, needs ? n : -1});
}

static kw_tensors forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    kw_value made =
        call_method(s, context->state, "forward", KW_VALUES(kw_tensors_value(inputs), needs_of(s, context, inputs.n)));
    if (item_of(s, made, 1).tag) read_context(s, context, item_of(s, made, 1));
    return tensors_of(s, item_of(s, made, 0));
}

static void setup(kw_scope *s, kw_function_context *context, kw_tensors inputs, kw_tensors outputs) {
    kw_values args = KW_VALUES(kw_tensors_value(inputs), kw_tensors_value(outputs), needs_of(s, context, inputs.n));
    read_context(s, context, call_method(s, context->state, "setup", args));
}

static kw_tensors backward(kw_scope *s, kw_function_context *context, kw_tensors grads) {
    kw_values args = KW_VALUES(kw_tensors_value(context->saved), kw_tensors_value(grads));
    return tensors_of(s, call_method(s, context->state, "_backward", args));
}

/* It also gives the marks, which a function with no setup has only made in forward. */
static kw_tensors jvp(kw_scope *s, kw_function_context *context, kw_tensors tangents) {
    kw_values args = KW_VALUES(kw_tensors_value(context->saved), kw_tensors_value(tangents));
    kw_value found = call_method(s, context->state, "_jvp", args);
    if (item_of(s, found, 1).tag) read_context(s, context, item_of(s, found, 1));
    return tensors_of(s, item_of(s, found, 0));
}

static kw_tensors vmap(kw_scope *s, kw_function_context *context, kw_function_batch *batch, kw_tensors inputs) {
    kw_value made = call_method(s, context->state, "vmap",
                                KW_VALUES(kw_int(batch->size), kw_int(batch->randomness), kw_ints_value(batch->in_dims),
                                          kw_tensors_value(inputs)));
    kw_value listed = item_of(s, made, 1);
    int64_t *dims = kw_alloc(s, listed.n, sizeof *dims);
    for (int64_t i = 0; dims && i < listed.n; i++) dims[i] = item_of(s, listed, i).i;
    batch->out_dims = (kw_ints){dims, listed.n};
    return tensors_of(s, item_of(s, made, 0));
}

/* (name, application, inputs, has_setup, has_jvp, has_vmap). The name lives as long as the contexts' class. */
static kw_value apply_function(kw_scope *s, const kw_value *args) {
    kw_function function = {sizeof function,        args[0].string,         forward, backward, args[3].i ? setup : NULL,
                            args[4].i ? jvp : NULL, args[5].i ? vmap : NULL};
    return kw_tensors_value(kw_apply_function(s, &function, args[1].object, as_tensors(args[2])));
}

const service function_services[] = {
    {"apply_function", "spUbbb", apply_function},
    {NULL},
};
