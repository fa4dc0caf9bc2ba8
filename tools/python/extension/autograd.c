/* The autograd layer's service, with hooks and custom functions in Python. */
#include "binding.h"

#include <keyway/autograd.h>

static kw_value requires_grad(kw_scope *s, const kw_value *args) {
    return kw_bool(kw_requires_grad(s, args[0].tensor));
}

static kw_value set_requires_grad(kw_scope *s, const kw_value *args) {
    kw_set_requires_grad(s, args[0].tensor, args[1].i);
    return kw_none();
}

static kw_value grad_fn_name(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_grad_fn_name(s, args[0].tensor));
}

static kw_value tensor_grad(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_tensor_grad(s, args[0].tensor));
}

static kw_value set_tensor_grad(kw_scope *s, const kw_value *args) {
    kw_set_tensor_grad(s, args[0].tensor, args[1].tensor);
    return kw_none();
}

static kw_value retain_grad(kw_scope *s, const kw_value *args) {
    kw_retain_grad(s, args[0].tensor);
    return kw_none();
}

static kw_tensor *run_grad_hook(kw_scope *s, kw_tensor *grad, kw_object *state) {
    kw_value changed = call_python(s, unbox(state), KW_VALUES(kw_tensor_value(grad)));
    bool fits = KW_CHECK(s, changed.tag == KW_TAG_TENSOR || changed.tag == KW_TAG_NONE,
                         "a gradient hook must return a tensor or None, not %s", kw_value_text(s, changed));
    return fits ? changed.tensor : NULL;
}

static kw_value add_grad_hook(kw_scope *s, const kw_value *args) {
    grad_hooks = grad_hooks ?: kw_grad_hooks_table(s);
    return kw_object_value(kw_add_grad_hook(s, args[0].tensor, run_grad_hook, args[1].object));
}

static kw_value remove_grad_hook(kw_scope *s, const kw_value *args) {
    if (KW_CHECK(s, args[0].tag == KW_TAG_OBJECT, "no hook was given")) kw_remove_grad_hook(s, args[0].object);
    return kw_none();
}

/* Of (outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused). */
static kw_backward_options options_in(const kw_value *args) {
    return (kw_backward_options){sizeof(kw_backward_options), as_tensors(args[2]), args[3].i, args[4].i, args[5].i};
}

static kw_value backward(kw_scope *s, const kw_value *args) {
    kw_backward_options options = options_in(args);
    kw_backward_ex(s, as_tensors(args[0]), as_tensors(args[1]), &options);
    return kw_none();
}

static kw_value gradients(kw_scope *s, const kw_value *args) {
    kw_backward_options options = options_in(args);
    return kw_tensors_value(kw_gradients(s, as_tensors(args[0]), as_tensors(args[1]), &options));
}

/* The state of one application of a custom function. */
typedef struct python_function {
    kw_object object;
    kw_function function;
    kw_object *forward;  /* (inputs) -> (outputs, saved, dirty, non_differentiable, keeps_null_grads) */
    kw_object *backward; /* (saved, grad_outputs) -> gradients */
    char name[];
} python_function;

static void destroy_function(kw_object *object) {
    kw_object_release(((python_function *)object)->backward);
}

static const kw_type function_type = {"PythonFunction", destroy_function};

static kw_tensors run_forward(kw_scope *s, kw_function_context *context, kw_tensors inputs) {
    const python_function *own = (python_function *)context->state;
    kw_value lists = call_python(s, unbox(own->forward), KW_VALUES(kw_tensors_value(inputs)));
    context->saved = tensors_of(s, item_of(s, lists, 1));
    context->dirty = tensors_of(s, item_of(s, lists, 2));
    context->non_differentiable = tensors_of(s, item_of(s, lists, 3));
    context->keeps_null_grads = item_of(s, lists, 4).i;
    return tensors_of(s, item_of(s, lists, 0));
}

static kw_tensors run_backward(kw_scope *s, kw_function_context *context, kw_tensors grad_outputs) {
    const python_function *own = (python_function *)context->state;
    kw_values args = KW_VALUES(kw_tensors_value(context->saved), kw_tensors_value(grad_outputs));
    return tensors_of(s, call_python(s, unbox(own->backward), args));
}

/* (name, forward, backward, inputs). The history keeps only `backward`. */
static kw_value apply_function(kw_scope *s, const kw_value *args) {
    size_t name_bytes = strlen(args[0].string) + 1;
    python_function *made = kw_object_new(s, &function_type, sizeof *made + name_bytes);
    if (!made) return kw_none();
    memcpy(made->name, args[0].string, name_bytes);
    made->function = (kw_function){sizeof(kw_function), made->name, run_forward, run_backward};
    made->forward = args[1].object;
    made->backward = kw_object_retain(args[2].object);
    return kw_tensors_value(kw_apply_function(s, &made->function, &made->object, as_tensors(args[3])));
}

const service autograd_services[] = {
    {"requires_grad", "t", requires_grad},      {"set_requires_grad", "tb", set_requires_grad},
    {"grad_fn_name", "t", grad_fn_name},        {"tensor_grad", "t", tensor_grad},
    {"set_tensor_grad", "tu", set_tensor_grad}, {"retain_grad", "t", retain_grad},
    {"add_grad_hook", "tp", add_grad_hook},     {"remove_grad_hook", "v", remove_grad_hook},
    {"backward", "TTUbbb", backward, LONG},     {"gradients", "TTUbbb", gradients, LONG},
    {"apply_function", "sppU", apply_function}, {NULL},
};
