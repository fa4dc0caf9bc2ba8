/* What the plugins `autograd` and `functorch` ask of each other. */
#pragma once

#include <keyway/autograd.h>

/* The functions below wrap this table. */
typedef struct kw_formulas_service {
    size_t struct_size;
    void (*record_call)(kw_call *c, kw_kernel below);
    bool (*has_formula)(kw_scope *s, const kw_op *op);
    kw_tensors (*call_vjp)(kw_scope *s, const kw_op *op, const kw_value *args, kw_tensors results, kw_tensors grads,
                           const bool *needs_grad);

    /* The second half of kw_apply_function, for outputs that have been computed: the function's setup, and the node. */
    kw_tensors (*record_function)(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs,
                                  kw_tensors outputs);
} kw_formulas_service;

KW_SERVICE(formulas, "autograd")

/* For a transform that keeps history on wrappers of its own. Does for `c` all that the Autograd and ADInplaceOrView
 * kernels do, with `below` in place of the redispatch; `below` gives a written argument back as the same tensor. An
 * operator with no formula goes through kw_decompose instead, if there is anything to record. This, and backward,
 * call `alias` and `clone` on wrappers, and need wrappers of the same level back. */
static inline void kw_record_call(kw_call *c, kw_kernel below) {
    if (kw_formulas_table(&c->scope)) kw_formulas_table(&c->scope)->record_call(c, below);
}

/* Whether the operator, or its functional counterpart, is differentiated without its decomposition. */
static inline bool kw_has_formula(kw_scope *s, const kw_op *op) {
    return kw_formulas_table(s) && kw_formulas_table(s)->has_formula(s, op);
}

/* The vector-Jacobian product of one call that writes nothing. `results` and `grads` have an item for each tensor
 * result; `needs_grad` and the answer have one for each tensor in `args` as kw_tensor_count counts them, so none for a
 * None. NULL is a zero gradient. A formula only calls operators, so the tensors need no history. */
static inline kw_tensors kw_call_vjp(kw_scope *s, const kw_op *op, const kw_value *args, kw_tensors results,
                                     kw_tensors grads, const bool *needs_grad) {
    kw_tensors none = {NULL, 0};
    return kw_formulas_table(s) ? kw_formulas_table(s)->call_vjp(s, op, args, results, grads, needs_grad) : none;
}

/* For `n_aux`: the auxiliary outputs begin with the first NULL one. */
enum { AUX_FROM_NULL = INT32_MIN };

typedef struct kw_levels_service {
    size_t struct_size;

    /* For autograd: fails if a transform would lose a derivative through a custom function of these inputs. */
    void (*check_custom_function)(kw_scope *s, kw_tensors inputs);

    /* False, with nothing done, unless the thread's innermost level can serve the function. */
    bool (*apply_function)(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs,
                           kw_tensors *outputs);

    /* Whether `t` is a wrapper of the thread's innermost level. */
    bool (*is_wrapped)(kw_scope *s, const kw_tensor *t);

    /* PyTorch's forward_ad. The first is a guard. */
    void (*enter_dual_level)(kw_scope *s);
    kw_tensor *(*make_dual)(kw_scope *s, kw_tensor *primal, kw_tensor *tangent);
    kw_tuple (*unpack_dual)(kw_scope *s, kw_tensor *t);

    /* The tensor that has the history of `t`: inside the wrappers of forward_ad, and of levels that have ended. */
    kw_tensor *(*with_history)(kw_tensor *t);

    /* For printing: [the tensor inside, the level's place on the stack from 1, whether it is a batch], or None. */
    kw_value (*describe_wrapper)(kw_scope *s, kw_tensor *t);
} kw_levels_service;

KW_SERVICE(levels, "functorch")

typedef struct kw_wrapped_service {
    size_t struct_size;

    /* The tensor that holds the numbers behind a wrapper, or the first on the way that has a history. */
    kw_tensor *(*innermost)(kw_tensor *t);
} kw_wrapped_service;

KW_SERVICE(wrapped, "functionalize")
