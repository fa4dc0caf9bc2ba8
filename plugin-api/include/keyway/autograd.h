/* Reverse-mode differentiation, from the `autograd` plugin. The scope owns what these return. The guards for no-grad,
 * inference mode and running below autograd are in thread.h.
 *
 * A pass runs on the calling thread, under that thread's modes and guards, newest node first. It runs only the
 * nodes that lead to the inputs asked for, and frees each node's saved tensors as it passes, unless the graph is
 * retained. Passes may nest, and several threads may run them through the same leaves at once. A graph lives as
 * long as a tensor that has it as history. With create_graph a leaf's gradient refers to the leaf, so clear it
 * afterwards, or use kw_gradients. A complex input gets the conjugate Wirtinger derivative.
 *
 * An operator with a formula, and its in-place and _copy variants, save what the formula reads. One that has only a
 * decomposition saves its inputs, unless it is linear, and backward runs the decomposition again; but if it is
 * implicit, random, a view or writes, the decomposition is recorded instead. One with neither is an error in
 * backward.
 *
 * A write raises the version of its storage, which all its views share, and backward refuses a saved tensor whose
 * version has changed. A write through a view gives new history to its base, and so to the base's other views. As
 * in PyTorch, these are errors while gradients are on:
 * - Writing to a leaf that requires a gradient, or to a view of one.
 * - Writing with history to a view that was made with gradients off, by a custom function, or as one of several
 *   (split, unbind); or using such a view after a write with history to its base.
 * - An out= call with an argument that requires a gradient.
 *
 * Outside inference mode, a tensor that was made in it cannot be written to, saved for backward, or made a leaf. */
#pragma once

#include <keyway/func.h>
#include <keyway/registry.h>
#include <keyway/runtime.h>

typedef struct kw_backward_options {
    size_t struct_size;
    kw_tensors grad_outputs; /* One for each output, or none. NULL stands for 1, if the output has one element. */
    bool retain_graph;       /* Saved tensors stay, for another pass. */
    bool create_graph;       /* The gradients have history, for higher orders. It implies retain_graph. */
    bool allow_unused;       /* An input that the outputs do not depend on gets NULL, not an error. */
} kw_backward_options;

/* Gives the gradient to go on with, or NULL to leave it as it is. It must not write to `grad`. */
typedef kw_tensor *(*kw_grad_hook)(kw_scope *s, kw_tensor *grad, kw_object *state);

/* What the two halves of a custom function share. Forward sets the lists, in memory of its scope. */
typedef struct kw_function_context {
    kw_object *state;
    const bool *needs_grad;        /* For each input. */
    kw_tensors saved;              /* Backward finds them here again, checked for writes. */
    kw_tensors dirty;              /* Inputs that forward wrote to. They must be among its outputs. */
    kw_tensors non_differentiable; /* Outputs that get no history. */
    bool keeps_null_grads;         /* Backward gets NULL, not zeros, for an output with no gradient. */
} kw_function_context;

/* One level of vmap, as a function's own rule sees it. */
typedef struct kw_function_batch {
    int64_t size;
    kw_randomness randomness;
    kw_ints in_dims;  /* For each input: 0, or KW_UNMAPPED. */
    kw_ints out_dims; /* The rule sets one for each output, in memory of its scope. */
} kw_function_batch;

/* Forward runs with gradients off. Backward gives a gradient or NULL for each input. Any list may hold NULLs. */
typedef struct kw_function {
    size_t struct_size;
    const char *name;
    kw_tensors (*forward)(kw_scope *s, kw_function_context *context, kw_tensors inputs);
    kw_tensors (*backward)(kw_scope *s, kw_function_context *context, kw_tensors grad_outputs);

    /* The rest may be NULL. With `setup`, the function works under any nest of transforms: forward only computes, and
     * this fills a context, once for each level. It may replace `state`. For jvp, `needs_grad` is NULL. */
    void (*setup)(kw_scope *s, kw_function_context *context, kw_tensors inputs, kw_tensors outputs);

    /* Gives a tangent or NULL for each output. */
    kw_tensors (*jvp)(kw_scope *s, kw_function_context *context, kw_tensors tangents);

    /* The function on whole batches. Without it, vmap maps the functions above. */
    kw_tensors (*vmap)(kw_scope *s, kw_function_context *context, kw_function_batch *batch, kw_tensors inputs);
} kw_function;

/* What the graph keeps in place of a saved tensor, and how it gets the tensor back. Both run with gradients off. */
typedef struct kw_saved_tensor_hooks {
    size_t struct_size;
    kw_object *(*pack)(kw_scope *s, kw_tensor *t, kw_object *state);
    kw_tensor *(*unpack)(kw_scope *s, kw_object *packed, kw_object *state);
} kw_saved_tensor_hooks;

/* A tensor argument or result, as a formula sees it. */
typedef struct kw_operand {
    kw_tensor *value; /* NULL unless the formula reads it. */
    kw_tensor *grad;  /* Given for a result, where NULL is zero. The formula sets it for an input. */
    kw_ints sizes;
    const int64_t *strides; /* With `offset`, only for an input of a formula that reads "strides". */
    int64_t offset;
    kw_device device;
    kw_dtype dtype; /* KW_NO_DTYPE where there was no tensor. */
    bool needs_grad;
} kw_operand;

/* One call of an operator, to be differentiated. */
typedef struct kw_backward_call {
    const kw_op *op;
    const kw_value *args;      /* Tensors that the formula does not read are None, or NULL in a list. */
    kw_operand *const *inputs; /* One for each argument; for a list, the first of a run. */
    const kw_operand *results; /* Lists flattened. */
    int64_t n_results;
    kw_tensor *grad; /* That of the first result. */
    const void *data;
} kw_backward_call;

typedef struct kw_derivative {
    size_t struct_size;

    /* Sets the `grad` of each input that needs one. It is then summed over the dimensions that the input was broadcast
     * along, and converted to the input's dtype and device. NULL differentiates the operator's decomposition. */
    void (*formula)(kw_scope *s, const kw_backward_call *b);

    /* What to save, separated by spaces: arguments by name, "result", "result1" and so on, and "strides". "a:b" saves b
     * only if a needs a gradient, and "!a:b" only if the bool a is false. */
    const char *reads;

    const void *data;
    bool first_result_only; /* The other results are not differentiable. */
} kw_derivative;

/* Gives an operator its derivative, which must outlive the registration. A plugin's init may call this. */
static inline kw_registration *kw_register_derivative(kw_scope *s, const char *op, const kw_derivative *derivative) {
    return kw_register_property(s, op, "derivative", derivative);
}

/* The functions below wrap this table. */
typedef struct kw_autograd_service {
    size_t struct_size;
    bool (*requires_grad)(kw_scope *s, kw_tensor *t);
    void (*set_requires_grad)(kw_scope *s, kw_tensor *t, bool required);
    const char *(*grad_fn_name)(kw_scope *s, kw_tensor *t);
    kw_tensor *(*tensor_grad)(kw_scope *s, kw_tensor *t);
    void (*set_tensor_grad)(kw_scope *s, kw_tensor *t, kw_tensor *grad);
    void (*retain_grad)(kw_scope *s, kw_tensor *t);
    kw_object *(*add_grad_hook)(kw_scope *s, kw_tensor *t, kw_grad_hook hook, kw_object *state);
    void (*remove_grad_hook)(kw_scope *s, kw_object *handle);
    void (*backward)(kw_scope *s, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *options);
    kw_tensors (*gradients)(kw_scope *s, kw_tensors outputs, kw_tensors inputs, const kw_backward_options *options);
    kw_tensors (*apply_function)(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs);
    void (*set_saved_tensor_hooks)(kw_scope *s, const kw_saved_tensor_hooks *hooks, kw_object *state);
} kw_autograd_service;

KW_SERVICE(autograd, "autograd")

/* Tensor.requires_grad. KW_REQUIRES_GRAD alone lags for a view whose base has since been given history. */
static inline bool kw_requires_grad(kw_scope *s, kw_tensor *t) {
    if ((t->flags & KW_REQUIRES_GRAD) || !(t->flags & KW_IS_VIEW)) return (t->flags & KW_REQUIRES_GRAD) != 0;
    return kw_autograd_table(s) && kw_autograd_table(s)->requires_grad(s, t);
}

/* Makes a float or complex tensor with no history a leaf, or a leaf a plain tensor again. Returns `t`. */
static inline kw_tensor *kw_set_requires_grad(kw_scope *s, kw_tensor *t, bool required) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->set_requires_grad(s, t, required);
    return t;
}

/* The operator or function that made `t`; NULL for a leaf, and for a tensor with no history. */
static inline const char *kw_grad_fn_name(kw_scope *s, kw_tensor *t) {
    return kw_autograd_table(s) ? kw_autograd_table(s)->grad_fn_name(s, t) : NULL;
}

/* PyTorch's `.grad`: the sum of what kw_backward has given `t`, or NULL. */
static inline kw_tensor *kw_tensor_grad(kw_scope *s, kw_tensor *t) {
    return kw_autograd_table(s) ? kw_autograd_table(s)->tensor_grad(s, t) : NULL;
}

/* Replaces `.grad`. NULL clears it. */
static inline void kw_set_tensor_grad(kw_scope *s, kw_tensor *t, kw_tensor *grad) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->set_tensor_grad(s, t, grad);
}

/* Makes kw_backward fill the `.grad` of a tensor that is not a leaf. */
static inline void kw_retain_grad(kw_scope *s, kw_tensor *t) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->retain_grad(s, t);
}

/* Hooks run in the order given, once the gradient of `t` is whole. `state` may be NULL, and is retained. The result is
 * a handle for kw_remove_grad_hook. Neither may be called while another thread runs backward through `t`. */
static inline kw_object *kw_add_grad_hook(kw_scope *s, kw_tensor *t, kw_grad_hook hook, kw_object *state) {
    return kw_autograd_table(s) ? kw_autograd_table(s)->add_grad_hook(s, t, hook, state) : NULL;
}

/* Takes the hook of a handle off its tensor. */
static inline void kw_remove_grad_hook(kw_scope *s, kw_object *handle) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->remove_grad_hook(s, handle);
}

/* Adds the gradients to the `.grad` of `inputs`, or with none, of every leaf. `options` may be NULL. */
static inline void kw_backward_ex(kw_scope *s, kw_tensors outputs, kw_tensors inputs,
                                  const kw_backward_options *options) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->backward(s, outputs, inputs, options);
}

/* loss.backward(): adds the gradient of a one-element tensor to the `.grad` of every leaf. */
static inline void kw_backward(kw_scope *s, kw_tensor *loss) {
    kw_tensors outputs = {&loss, 1}, every_leaf = {NULL, 0};
    kw_backward_ex(s, outputs, every_leaf, NULL);
}

/* torch.autograd.grad: one gradient for each input, and none after a failure. No `.grad` changes. */
static inline kw_tensors kw_gradients(kw_scope *s, kw_tensors outputs, kw_tensors inputs,
                                      const kw_backward_options *options) {
    kw_tensors none = {NULL, 0};
    return kw_autograd_table(s) ? kw_autograd_table(s)->gradients(s, outputs, inputs, options) : none;
}

/* Runs a custom function, and gives its outputs history. The history retains `state`, which may be NULL; `function`
 * must live as long as that does. No outputs after a failure. */
static inline kw_tensors kw_apply_function(kw_scope *s, const kw_function *function, kw_object *state,
                                           kw_tensors inputs) {
    kw_tensors none = {NULL, 0};
    return kw_autograd_table(s) ? kw_autograd_table(s)->apply_function(s, function, state, inputs) : none;
}

/* A guard: the hooks get every tensor that this thread saves for backward, and writes to those go unchecked. NULL is no
 * hooks. They must outlive the graphs, which retain `state`. */
static inline void kw_set_saved_tensor_hooks(kw_scope *s, const kw_saved_tensor_hooks *hooks, kw_object *state) {
    if (kw_autograd_table(s)) kw_autograd_table(s)->set_saved_tensor_hooks(s, hooks, state);
}
