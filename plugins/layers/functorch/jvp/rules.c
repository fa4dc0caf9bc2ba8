/* The tangents of a call's results. There is no table of forward formulas: a linear operator is its own derivative,
 * and the others are differentiated by autograd's formulas. */
#include "dual.h"
#include "transforms.h"

#include <keyway/autograd.h>
#include <keyway/private/transforms.h>

enum { NO_ARGUMENT = -1 };

static kw_tensor *tangent_or_zero(kw_scope *s, kw_tensor *t, void *l) {
    return t ? tangent_of(s, l, t) ?: zero_tangent(s, unwrap(l, t)) : NULL;
}

static kw_tensor *zero(kw_scope *s, kw_tensor *t, void *l) {
    return t ? zero_tangent(s, unwrap(l, t)) : NULL;
}

/* The operator on the tangents of all but the argument `held`, or on that of `only` and zeros. */
static kw_tensor *apply_linear(level_call *call, int held, int only) {
    const kw_call *c = call->c;
    const kw_param *params = kw_op_schema(c->op)->args;
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) {
        args[i] = call->args[i];
        if (i == held || has_word("index indices condition mask", params[i].name)) continue;
        if (kw_tensor_count(args[i]) > 0) {
            bool is_varied = only == NO_ARGUMENT || only == i;
            args[i] = kw_map_tensors(call->s, c->args[i], is_varied ? tangent_or_zero : zero, call->level);
        } else if (has_word("value", params[i].name)) {
            args[i] = kw_int(0);
        }
    }
    kw_value result;
    kw_dispatch(call->s, c->op, args, c->n_args, &result, 1);
    return result.tensor;
}

static kw_tensor *sum_of(kw_scope *s, kw_tensor *a, kw_tensor *b) {
    return a && b ? kw_add(s, a, b) : a ?: b;
}

/* d(a b + c) = (da b + dc) + a db. */
static kw_tensor *product_tangent(level_call *call, int a) {
    const kw_call *c = call->c;
    int b = a + 1;
    bool others_vary = false;
    for (int i = 0; i < c->n_args; i++) others_vary |= i != b && has_tangent(call->level, kw_tensor_at(c->args[i], 0));
    kw_tensor *with_b_held = others_vary ? apply_linear(call, b, NO_ARGUMENT) : NULL;
    kw_tensor *with_a_held = has_tangent(call->level, kw_arg_tensor(c, b)) ? apply_linear(call, a, b) : NULL;
    return sum_of(call->s, with_b_held, with_a_held);
}

/* With an operand broadcast to the result, its Jacobian is diagonal, so it is its own transpose. */
static kw_tensor *pointwise_tangent(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    kw_tensor *result = kw_result(c, 0);
    kw_tensor *sum = NULL;
    for (int i = 0, nth = -1; i < c->n_args && kw_ok(s); i++) {
        if (c->args[i].tag != KW_TAG_TENSOR) continue;
        nth++;
        kw_tensor *tangent = tangent_of(s, call->level, kw_arg_tensor(c, i));
        if (!tangent) continue;
        kw_value operand = call->args[i];
        bool needs_grad[KW_MAX_ARGS] = {false};
        needs_grad[nth] = true;
        call->args[i] = kw_tensor_value(like_result(s, operand.tensor, result));
        tangent = like_result(s, tangent, result);
        kw_tensors grads = kw_call_vjp(s, c->op, call->args, KW_TENSORS(result), KW_TENSORS(tangent), needs_grad);
        call->args[i] = operand;
        if (kw_ok(s)) sum = sum_of(s, sum, grads.at[nth]);
    }
    return sum;
}

typedef struct transposition {
    level_call *call;
    kw_tensors results;
    const bool *needs_grad;
} transposition;

static kw_tensors call_vjp(kw_scope *s, kw_tensors cotangents, void *data) {
    const transposition *t = data;
    return kw_call_vjp(s, t->call->c->op, t->call->args, t->results, cotangents, t->needs_grad);
}

/* The vector-Jacobian product u -> J^H u is linear, so its own, at any u, is t -> J t. */
static kw_tensors transposed_tangents(level_call *call, kw_tensors results) {
    kw_scope *s = call->s;
    kw_tensors inputs = argument_tensors(call->c);
    kw_tensor **tangents = kw_alloc(s, inputs.n, sizeof *tangents);
    bool *needs_grad = kw_alloc(s, inputs.n, sizeof *needs_grad);
    kw_tensor **cotangents = kw_alloc(s, results.n, sizeof *cotangents);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        tangents[i] = tangent_of(s, call->level, inputs.at[i]);
        needs_grad[i] = tangents[i] != NULL;
    }
    for (int64_t i = 0; i < results.n && kw_ok(s); i++) {
        if (results.at[i] && kw_is_inexact(results.at[i]->dtype)) cotangents[i] = kw_zeros_like(s, results.at[i]);
    }
    kw_closure transposed = {NULL};
    transposition product = {call, results, needs_grad};
    vjp(s, (kw_closure){call_vjp, &product}, (kw_tensors){cotangents, results.n}, &transposed);
    return kw_apply(s, transposed, (kw_tensors){tangents, inputs.n});
}

static bool any_has_kind(kw_tensors tensors, kw_kind kind) {
    for (int64_t i = 0; i < tensors.n; i++) {
        if (tensors.at[i] && kw_dtype_kind(tensors.at[i]->dtype) == kind) return true;
    }
    return false;
}

kw_tensors result_tangents(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    kw_tensors results = result_tensors(c);
    bool gives_complex = any_has_kind(results, KW_KIND_COMPLEX);
    if (!gives_complex && !any_has_kind(results, KW_KIND_FLOAT)) return (kw_tensors){NULL, 0};
    kw_tensor *tangent;
    if (call->traits->first_factor >= 0) {
        tangent = product_tangent(call, call->traits->first_factor);
    } else if (call->traits->is_linear) {
        tangent = apply_linear(call, NO_ARGUMENT, NO_ARGUMENT);
    } else if (!kw_has_formula(s, c->op)) {
        kw_fail(s, KW_UNSUPPORTED, "jvp needs it to have a derivative or a decomposition, and it has neither");
        return (kw_tensors){NULL, 0};
    } else if (call->traits->is_pointwise && !gives_complex && !any_has_kind(argument_tensors(c), KW_KIND_COMPLEX)) {
        tangent = pointwise_tangent(call);
    } else {
        return transposed_tangents(call, results);
    }
    return kw_outputs(s, KW_TENSORS(tangent));
}
