/* The autograd layer's service, with hooks in Python. */
#include "binding.h"

#include <keyway/private/transforms.h>

/* The tensor that has the history of `t`. */
static kw_tensor *followed(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    static kw_keyset wrapper_key;
    if (!wrapper_key) wrapper_key = kw_keyset_of(kw_find_key(s, "FuncTorchGradWrapper"));
    return t && t->keys & wrapper_key && kw_levels_table(s) ? kw_levels_table(s)->with_history(t) : t;
}

static kw_tensors all_followed(kw_scope *s, kw_value tensors) {
    return as_tensors(kw_map_tensors(s, tensors, followed, NULL));
}

static kw_value requires_grad(kw_scope *s, const kw_value *args) {
    return kw_bool(kw_requires_grad(s, followed(s, args[0].tensor, NULL)));
}

static kw_value set_requires_grad(kw_scope *s, const kw_value *args) {
    kw_set_requires_grad(s, followed(s, args[0].tensor, NULL), args[1].i);
    return kw_none();
}

static kw_value grad_fn_name(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_grad_fn_name(s, followed(s, args[0].tensor, NULL)));
}

static kw_value tensor_grad(kw_scope *s, const kw_value *args) {
    return kw_tensor_value(kw_tensor_grad(s, followed(s, args[0].tensor, NULL)));
}

static kw_value set_tensor_grad(kw_scope *s, const kw_value *args) {
    kw_set_tensor_grad(s, followed(s, args[0].tensor, NULL), args[1].tensor);
    return kw_none();
}

static kw_value retain_grad(kw_scope *s, const kw_value *args) {
    kw_retain_grad(s, followed(s, args[0].tensor, NULL));
    return kw_none();
}

static kw_tensor *run_grad_hook(kw_scope *s, kw_tensor *grad, kw_object *state) {
    kw_value changed = call_python(s, unbox(state), KW_VALUES(kw_tensor_value(grad)));
    bool fits = KW_CHECK(s, changed.tag == KW_TAG_TENSOR || changed.tag == KW_TAG_NONE,
                         "a gradient hook must return a tensor or None, not %s", kw_value_text(s, changed));
    return fits ? changed.tensor : NULL;
}

static kw_value add_grad_hook(kw_scope *s, const kw_value *args) {
    hooked_history = hooked_history ?: kw_history_table(s);
    return kw_object_value(kw_add_grad_hook(s, followed(s, args[0].tensor, NULL), run_grad_hook, args[1].object));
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
    kw_backward_ex(s, all_followed(s, args[0]), all_followed(s, args[1]), &options);
    return kw_none();
}

static kw_value gradients(kw_scope *s, const kw_value *args) {
    kw_backward_options options = options_in(args);
    return kw_tensors_value(kw_gradients(s, all_followed(s, args[0]), all_followed(s, args[1]), &options));
}

static kw_object *pack(kw_scope *s, kw_tensor *t, kw_object *hooks) {
    return object_in(s, call_method(s, hooks, "_pack", KW_VALUES(kw_tensor_value(t))), "PythonObject");
}

static kw_tensor *unpack(kw_scope *s, kw_object *packed, kw_object *hooks) {
    return kw_tensor_at(call_method(s, hooks, "_unpack", KW_VALUES(kw_object_value(packed))), 0);
}

static kw_value set_saved_tensor_hooks(kw_scope *s, const kw_value *args) {
    static const kw_saved_tensor_hooks hooks = {sizeof hooks, pack, unpack};
    kw_set_saved_tensor_hooks(s, &hooks, args[0].object);
    return kw_none();
}

#define HISTORY_FACT(name, value)                                                                                      \
    static kw_value name(kw_scope *s, const kw_value *args) {                                                          \
        const kw_history_service *history = kw_history_table(s);                                                       \
        return kw_ok(s) ? (value) : kw_none();                                                                         \
    }
HISTORY_FACT(tensor_version, kw_int((int64_t)history->version(args[0].tensor)))
HISTORY_FACT(tensor_data, kw_tensor_value(history->data(s, args[0].tensor)))
HISTORY_FACT(edge_of, history->edge_of(s, followed(s, args[0].tensor, NULL)))
HISTORY_FACT(next_edges, history->next_edges(s, args[0].object))
HISTORY_FACT(node_name, kw_string_value(history->node_name(args[0].object)))
HISTORY_FACT(node_state,
             kw_object_value(unbox(history->node_state(args[0].object)) ? history->node_state(args[0].object) : NULL))
HISTORY_FACT(saved, history->saved(s, args[0].object, args[1].string[0] ? args[1].string : NULL))

const service autograd_services[] = {
    {"requires_grad", "t", requires_grad},
    {"set_requires_grad", "tb", set_requires_grad},
    {"grad_fn_name", "t", grad_fn_name},
    {"tensor_grad", "t", tensor_grad},
    {"set_tensor_grad", "tu", set_tensor_grad},
    {"retain_grad", "t", retain_grad},
    {"add_grad_hook", "tp", add_grad_hook},
    {"remove_grad_hook", "v", remove_grad_hook},
    {"backward", "TTUbbb", backward, LONG},
    {"gradients", "TTUbbb", gradients, LONG},
    {"set_saved_tensor_hooks", "p", set_saved_tensor_hooks, GUARD},
    {"tensor_version", "t", tensor_version},
    {"tensor_data", "t", tensor_data},
    {"edge_of", "t", edge_of},
    {"next_edges", "o", next_edges},
    {"node_name", "o", node_name},
    {"node_state", "o", node_state},
    {"saved", "os", saved},
    {NULL},
};
