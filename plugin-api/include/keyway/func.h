/* Function transforms, as in torch.func. The plugin "functorch" serves these calls. They nest in any order, and the
 * scope owns every result.
 *
 * The function sees one sample: sizes, dimensions, type promotion and autocast all go by that. It may write in
 * place, through views too. These are errors:
 * - Reading the memory of one of its tensors. Under the derivatives, kw_item works.
 * - Using one of vmap's tensors after it has ended. Return the tensor instead.
 * - Under vmap, writing mapped values to a tensor that all samples share. new_zeros and zeros_like of a mapped
 *   tensor are mapped.
 * - Under vmap, turning mapped values into a number, a size or a branch: item, nonzero, a mapped mask, cond.
 * - Under vmap, drawing random numbers, unless `randomness` allows it. jacfwd runs the function once, so all its
 *   columns have the same draws.
 * - Under a derivative, writing differentiated values to a tensor that was neither made by an operator in the
 *   function nor differentiated by. Clone it first.
 * - Applying a custom autograd function that has no `setup` under anything but an innermost grad, vjp or jacrev, or
 *   one that has no `jvp` under jvp.
 *
 * Under vmap a result may have other strides than a sample would, so prefer reshape to view. detach stops every
 * derivative. Turning gradients off inside the function stops the reverse ones; turning them off outside stops only
 * the history of the results.
 *
 * Autocast sees a call before the transforms do; modes, tracing and the other layers see it unwrapped. So the key
 * FuncTorchVmapMode must be above Autograd, Autocast, Conjugate, Negative and ZeroTensor, as it is in both presets. */
#pragma once

#include <keyway/runtime.h>
#include <keyway/tensor.h>

/* A function from tensors to tensors. NULL inputs and outputs pass through every transform. */
typedef struct kw_closure {
    /* The list that it returns must live as long as `s`: see kw_outputs. */
    kw_tensors (*call)(kw_scope *s, kw_tensors inputs, void *data);
    void *data;
    kw_object *owner; /* Keeps `data` alive, or is NULL. Retain it to use the function after its scope has closed. */
} kw_closure;

/* Calls `f`. No outputs once the scope has failed. */
static inline kw_tensors kw_apply(kw_scope *s, kw_closure f, kw_tensors inputs) {
    kw_tensors none = {NULL, 0};
    if (!KW_CHECK(s, f.call, "no function was given")) return none;
    kw_tensors outputs = f.call(s, inputs, f.data);
    return kw_ok(s) ? outputs : none;
}

/* A copy of a list that the scope owns: return kw_outputs(s, KW_TENSORS(loss)). */
static inline kw_tensors kw_outputs(kw_scope *s, kw_tensors tensors) {
    kw_value held = kw_hold(s, kw_tensors_value(tensors));
    kw_tensors list = {held.tensors, held.n};
    return list;
}

/* One of a function's outputs; the placeholder if there is no such one, which is an error. */
static inline kw_tensor *kw_output(kw_scope *s, kw_tensors outputs, int64_t i) {
    bool exists = KW_CHECK(s, i >= 0 && i < outputs.n, "there is no output %" PRId64 " among %" PRId64, i, outputs.n);
    return exists ? outputs.at[i] : kw_placeholder();
}

/* What a random operator does under vmap. */
typedef enum kw_randomness { KW_RANDOMNESS_ERROR, KW_RANDOMNESS_SAME, KW_RANDOMNESS_DIFFERENT } kw_randomness;

/* In place of a dimension: an input that all samples share, or an output that they do. */
#define KW_UNMAPPED INT64_MIN

/* A list of dimensions has one for each tensor, or one for them all. An empty list means 0. */
typedef struct kw_vmap_options {
    size_t struct_size;
    kw_ints in_dims;
    kw_ints out_dims;
    kw_randomness randomness;
    int64_t chunk_size; /* The most samples to run at a time, which bounds the memory. 0 is all. */
} kw_vmap_options;

typedef struct kw_func_options {
    size_t struct_size;
    kw_ints argnums;    /* The inputs to differentiate by. An empty list means the first. */
    int64_t n_aux;      /* So many of the last outputs are not differentiated, and follow the derivatives. */
    bool with_value;    /* The other outputs follow the derivatives too, ahead of those. */
    int64_t chunk_size; /* The most rows of jacrev to find at a time. 0 is all. */
} kw_func_options;

typedef enum kw_func_kind { KW_FUNC_GRAD, KW_FUNC_JACREV, KW_FUNC_JACFWD, KW_FUNC_HESSIAN } kw_func_kind;

typedef struct kw_func_service {
    size_t struct_size;
    kw_closure (*vmap)(kw_scope *s, kw_closure f, const kw_vmap_options *options);
    kw_closure (*derivative)(kw_scope *s, kw_func_kind kind, kw_closure f, const kw_func_options *options);
    kw_tensors (*vjp)(kw_scope *s, kw_closure f, kw_tensors primals, kw_closure *pullback);
    kw_tensors (*jvp)(kw_scope *s, kw_closure f, kw_tensors primals, kw_tensors tangents, kw_tensors *output_tangents);
    int64_t (*loop_count)(void);
} kw_func_service;

KW_SERVICE(func, "functorch")

/* f over every slice of its inputs, with the results stacked. Options may be NULL, here and below, and are copied. */
static inline kw_closure kw_func_vmap(kw_scope *s, kw_closure f, const kw_vmap_options *options) {
    const kw_func_service *func = kw_func_table(s);
    return func ? func->vmap(s, f, options) : f;
}

/* One of the four functions below, by its kind. */
static inline kw_closure kw_func_derivative(kw_scope *s, kw_func_kind kind, kw_closure f,
                                            const kw_func_options *options) {
    const kw_func_service *func = kw_func_table(s);
    return func ? func->derivative(s, kind, f, options) : f;
}

/* The gradients of f's one 0-dim output, one for each of `argnums`. */
static inline kw_closure kw_func_grad(kw_scope *s, kw_closure f, const kw_func_options *options) {
    return kw_func_derivative(s, KW_FUNC_GRAD, f, options);
}

/* For each output, a Jacobian for each of `argnums`, with the output's sizes followed by the input's. */
static inline kw_closure kw_func_jacrev(kw_scope *s, kw_closure f, const kw_func_options *options) {
    return kw_func_derivative(s, KW_FUNC_JACREV, f, options);
}

/* The same in forward mode, which is cheaper where there are fewer inputs than outputs. */
static inline kw_closure kw_func_jacfwd(kw_scope *s, kw_closure f, const kw_func_options *options) {
    return kw_func_derivative(s, KW_FUNC_JACFWD, f, options);
}

/* jacfwd of jacrev. */
static inline kw_closure kw_func_hessian(kw_scope *s, kw_closure f, const kw_func_options *options) {
    return kw_func_derivative(s, KW_FUNC_HESSIAN, f, options);
}

/* f's outputs. `*pullback` takes a cotangent or NULL for each of them, any number of times, and gives a gradient for
 * each primal: NULL for one that is neither float nor complex. */
static inline kw_tensors kw_func_vjp(kw_scope *s, kw_closure f, kw_tensors primals, kw_closure *pullback) {
    const kw_func_service *func = kw_func_table(s);
    kw_tensors none = {NULL, 0};
    *pullback = f;
    return func ? func->vjp(s, f, primals, pullback) : none;
}

/* f's outputs, and their tangents for a tangent or NULL for each primal. */
static inline kw_tensors kw_func_jvp(kw_scope *s, kw_closure f, kw_tensors primals, kw_tensors tangents,
                                     kw_tensors *output_tangents) {
    const kw_func_service *func = kw_func_table(s);
    kw_tensors none = {NULL, 0};
    *output_tangents = none;
    return func ? func->jvp(s, f, primals, tangents, output_tangents) : none;
}

/* How many calls, in the whole process, vmap has run sample by sample for want of a rule. That loop cannot run on
 * an empty batch. Of the built-in operators, only randperm with different draws needs it. */
static inline int64_t kw_vmap_loop_count(kw_scope *s) {
    const kw_func_service *func = kw_func_table(s);
    return func ? func->loop_count() : 0;
}
