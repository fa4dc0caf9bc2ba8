/* Functionalization: running code that writes to tensors so that the layers below see no write. The scope owns every
 * result.
 *
 * The code gets wrappers with the Functionalize key. A wrapper has the sizes, strides and aliasing that its tensor
 * would have, and no memory.
 * - An in-place, out= or _foreach_ call makes its usual checks, and runs as its functional counterpart. The result
 *   replaces the contents of the storage, through as_strided_scatter if it covers only a part.
 * - A view is run when its value is wanted, and again after a write. With KW_COPY_VIEWS its _copy form runs
 *   instead; conjugate and negative views, and writes through a view of another dtype, still use views.
 * - An operator that writes and has no functional form, such as a plugin's own, runs on private copies.
 * - Inputs that changed are written at the end, in values and in shape, so after a failure they are as they were.
 * - A wrapper's value cannot be written to a tensor from outside; make that an input.
 * - A custom autograd function, AOT's too, is refused on a tensor that has a history from outside. */
#pragma once

#include <keyway/hooks.h>

/* Code to functionalize or trace. Its outputs must live as long as `s`, and may be numbers or None as well as tensors.
 */
typedef struct kw_procedure {
    kw_values (*call)(kw_scope *s, kw_tensors inputs, void *data);
    void *data;
} kw_procedure;

typedef enum kw_view_policy {
    KW_REPLAY_VIEWS, /* The layers below see views, which nothing writes to. */
    KW_COPY_VIEWS    /* They see view_copy, slice_copy and so on. */
} kw_view_policy;

/* Of the plugin "functionalize". The functions below wrap it. */
typedef struct kw_functionalize_service {
    size_t struct_size;
    void (*enter)(kw_scope *s, kw_view_policy views);
    kw_tensors (*wrap)(kw_scope *s, kw_tensors inputs);
    kw_tensor *(*unwrap)(kw_scope *s, kw_tensor *t);
    kw_values (*finish)(kw_scope *s, kw_tensors inputs, kw_tensors wrappers, kw_values outputs);
    kw_values (*run)(kw_scope *s, kw_procedure f, kw_tensors inputs, kw_view_policy views);
} kw_functionalize_service;

KW_SERVICE(functionalize, "functionalize")

/* torch.func.functionalize. The only writes that reach the layers below come last, and store the inputs that `f` has
 * changed. Inputs may share storages, and gradients flow to them. No outputs after a failure. */
static inline kw_values kw_functionalize(kw_scope *s, kw_procedure f, kw_tensors inputs, kw_view_policy views) {
    kw_values none = {NULL, 0};
    return kw_functionalize_table(s) ? kw_functionalize_table(s)->run(s, f, inputs, views) : none;
}

/* Its steps. */

/* A guard, under which every new tensor has the Functionalize key, a factory's too. */
static inline void kw_enter_functionalize(kw_scope *s, kw_view_policy views) {
    if (kw_functionalize_table(s)) kw_functionalize_table(s)->enter(s, views);
}

/* Wrappers with the Functionalize key, which alias each other as `inputs` do. Writes to them leave `inputs` alone. */
static inline kw_tensors kw_to_functional(kw_scope *s, kw_tensors inputs) {
    kw_tensors none = {NULL, 0};
    return kw_functionalize_table(s) ? kw_functionalize_table(s)->wrap(s, inputs) : none;
}

/* What a wrapper holds now. Any other tensor comes back as it is. */
static inline kw_tensor *kw_from_functional(kw_scope *s, kw_tensor *t) {
    return kw_functionalize_table(s) ? kw_functionalize_table(s)->unwrap(s, t) : kw_placeholder();
}

/* Unwraps `outputs`, and then gives each input the values and the geometry of its wrapper, if they have changed. */
static inline kw_values kw_finish_functional(kw_scope *s, kw_tensors inputs, kw_tensors wrappers, kw_values outputs) {
    kw_values none = {NULL, 0};
    return kw_functionalize_table(s) ? kw_functionalize_table(s)->finish(s, inputs, wrappers, outputs) : none;
}

/* Of the plugin "functional": the same at the Python key, so that modes and subclasses may lie on either side of it.
 * A FunctionalTensor is kw_wrap around a result of kw_to_functional, and kw_push_mode takes the mode, with no state. */
typedef struct kw_functional_service {
    size_t struct_size;
    const kw_subclass *subclass;
    const kw_mode *mode;
} kw_functional_service;

KW_SERVICE(functional, "functional")
