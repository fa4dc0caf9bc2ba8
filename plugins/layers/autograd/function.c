/* Custom functions: a forward and a backward that the user writes, recorded as one node. */
#include "node.h"

#include <keyway/private/sized.h>
#include <keyway/private/transforms.h>
#include <keyway/private/values.h>

typedef struct function_state {
    kw_object object;
    node_kind kind;
    kw_function function;
    kw_object *state;
    bool keeps_null_grads;
} function_state;

static void destroy_state(kw_object *object) {
    kw_object_release(((function_state *)object)->state);
}

static const kw_type state_type = {"AutogradFunction", destroy_state};

static void differentiate_function(kw_scope *s, const node *n, kw_operand *operands) {
    const function_state *f = (const function_state *)n->state;
    const kw_operand *outputs = operands + n->n_inputs, *others = outputs + n->n_outputs;
    int64_t n_saved = n->n_operands - n->n_inputs - n->n_outputs;
    bool *needs_grad = kw_alloc(s, n->n_inputs, sizeof *needs_grad);
    kw_tensor **grads = kw_alloc(s, n->n_outputs, sizeof *grads);
    kw_tensor **saved = kw_alloc(s, n_saved, sizeof *saved);
    if (!kw_ok(s)) return;
    kw_tensor *any_grad = NULL;
    for (uint32_t i = 0; i < n->n_inputs; i++) needs_grad[i] = operands[i].needs_grad;
    for (int64_t i = 0; i < n_saved; i++) saved[i] = others[i].value;
    for (uint32_t i = 0; i < n->n_outputs; i++) any_grad = any_grad ?: outputs[i].grad;
    for (uint32_t i = 0; i < n->n_outputs; i++) {
        bool gets_zeros = !outputs[i].grad && outputs[i].dtype != KW_NO_DTYPE && !f->keeps_null_grads;
        grads[i] = gets_zeros ? zero_grad_for(s, &outputs[i], any_grad) : outputs[i].grad;
    }
    kw_function_context context = {f->state, needs_grad, {saved, n_saved}, .keeps_null_grads = f->keeps_null_grads};
    kw_tensors given = f->function.backward(s, &context, (kw_tensors){grads, n->n_outputs});
    while (given.n > n->n_inputs && !given.at[given.n - 1]) given.n--;
    if (!KW_CHECK(s, given.n == n->n_inputs, "it gave %" PRId64 " gradients for %" PRIu32 " inputs", given.n,
                  n->n_inputs)) {
        return;
    }
    for (uint32_t i = 0; i < n->n_inputs; i++) operands[i].grad = given.at[i];
}

kw_object *function_state_of(const node *n) {
    return n->kind->differentiate == differentiate_function ? ((const function_state *)n->state)->state : NULL;
}

/* One application, once its forward has run. */
typedef struct application {
    const kw_function *function;
    kw_function_context context;
    kw_tensors inputs, outputs;
} application;

static bool is_differentiable(const application *a, const kw_tensor *output) {
    return output && kw_is_inexact(output->dtype) && position_in(a->context.non_differentiable, output) < 0;
}

static void save_tensors(kw_scope *s, node *n, const application *a) {
    for (int64_t i = 0; i < a->context.saved.n; i++) {
        operand *to = &n->operands[n->n_inputs + n->n_outputs + i];
        kw_tensor *t = a->context.saved.at[i];
        int64_t output = position_in(a->outputs, t);
        bool is_input = position_in(a->inputs, t) >= 0 && position_in(a->context.dirty, t) < 0;
        if (output >= 0 && !is_input && is_differentiable(a, t)) {
            save_result(s, to, t, output);
        } else if (t) {
            edge history = history_of(t);
            to->source = kw_object_retain(history.from);
            to->output = history.output;
            save_input(s, to, t);
        }
    }
}

/* An output that is an input, or has history already, must not lose that: the caller gets a view of it. */
static kw_tensor *output_with_history(kw_scope *s, const application *a, kw_tensor *t, edge history) {
    bool is_dirty = position_in(a->context.dirty, t) >= 0;
    bool is_shared = t && !is_dirty && (t->flags & KW_REQUIRES_GRAD || position_in(a->inputs, t) >= 0);
    if (!is_differentiable(a, t)) return is_shared ? stand_in(s, t) : t;
    if (is_dirty) {
        if (check_rewritable(s, t)) rewrite_history(s, t, history);
        return t;
    }
    if (is_shared) t = kw_alias(s, t);
    set_history(s, t, history);
    seal_view(s, t, a->inputs);
    return t;
}

static kw_tensors record_function(kw_scope *s, const application *a) {
    function_state *f = kw_object_new(s, &state_type, sizeof *f);
    kw_tensor **outputs = kw_alloc(s, a->outputs.n, sizeof *outputs);
    node *n = f ? new_node(s, &(node_spec){&f->kind, a->inputs, a->outputs, a->context.saved.n}) : NULL;
    if (!n) return (kw_tensors){0};
    f->kind = (node_kind){a->function->name ?: "a custom function", differentiate_function};
    f->function = *a->function;
    f->state = kw_object_retain(a->context.state);
    f->keeps_null_grads = a->context.keeps_null_grads;
    n->state = kw_object_retain(f);
    save_tensors(s, n, a);
    for (int64_t i = 0; i < a->outputs.n; i++) outputs[i] = output_with_history(s, a, a->outputs.at[i], (edge){n, i});
    return (kw_tensors){outputs, a->outputs.n};
}

static void count_dirty(kw_scope *s, const application *a) {
    for (int64_t i = 0; i < a->context.dirty.n; i++) {
        const kw_tensor *t = a->context.dirty.at[i];
        bool is_known = position_in(a->inputs, t) >= 0 && position_in(a->outputs, t) >= 0;
        if (t &&
            KW_CHECK(s, is_known, "the dirty tensor %s must be both an input and an output", kw_tensor_text(s, t))) {
            count_write(t);
        }
    }
}

/* Functionalization hides the history of its inputs, and that goes on only through operators. */
static kw_tensor *look_inside(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    if (!kw_keyset_has(t->keys, kw_find_key(s, "Functionalize")) || requires_grad(s, t) || !kw_wrapped_table(s))
        return t;
    kw_tensor *inner = kw_wrapped_table(s)->innermost(t);
    if (kw_grad_enabled(s) && requires_grad(s, inner)) {
        kw_fail(s, KW_UNSUPPORTED,
                "%s has a history outside functionalization, which cannot be followed through a custom function; "
                "define an operator, and give it a derivative with kw_register_derivative",
                kw_tensor_text(s, t));
    }
    return inner;
}

/* Runs forward first, unless the outputs are given. */
static kw_tensors set_up_and_record(kw_scope *s, application a, bool has_outputs) {
    bool *needs_grad = kw_alloc(s, a.inputs.n, sizeof *needs_grad);
    bool records = false, grad_enabled = kw_grad_enabled(s);
    for (int64_t i = 0; i < a.inputs.n && kw_ok(s); i++) {
        needs_grad[i] = grad_enabled && a.inputs.at[i] && requires_grad(s, a.inputs.at[i]);
        records |= needs_grad[i];
    }
    a.context.needs_grad = needs_grad;
    kw_set_grad_enabled(s, false);
    if (kw_ok(s) && !has_outputs) a.outputs = a.function->forward(s, &a.context, a.inputs);
    if (kw_ok(s) && a.function->setup) a.function->setup(s, &a.context, a.inputs, a.outputs);
    kw_set_grad_enabled(s, grad_enabled);
    if (kw_ok(s) && !has_outputs) count_dirty(s, &a);
    return records && kw_ok(s) ? record_function(s, &a) : a.outputs;
}

kw_tensors record_computed(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs,
                           kw_tensors outputs) {
    return set_up_and_record(s, (application){function, {state}, inputs, outputs}, true);
}

static kw_tensors apply(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs) {
    bool is_under_transform = kw_keyset_has(kw_included(s), kw_find_key(s, "FuncTorchVmapMode"));
    const kw_levels_service *levels = is_under_transform ? kw_levels_table(s) : NULL;
    kw_tensors outputs;
    if (levels && levels->apply_function(s, function, state, inputs, &outputs)) return outputs;
    kw_value inside = kw_map_tensors(s, kw_tensors_value(inputs), look_inside, NULL);
    if (levels) levels->check_custom_function(s, as_tensors(inside));
    return set_up_and_record(s, (application){function, {state}, inputs}, false);
}

kw_tensors apply_function(kw_scope *outer, const kw_function *given, kw_object *state, kw_tensors inputs) {
    kw_function function;
    READ_SIZED(function, given, backward);
    if (!KW_CHECK(outer, function.forward && function.backward, "a function needs a forward and a backward"))
        return (kw_tensors){0};
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_value outputs = kw_value_own(s, kw_tensors_value(apply(s, &function, state, inputs)));
    kw_error_context(s, "%s", function.name ?: "a custom function");
    kw_scope_close(s);
    kw_value held = kw_hold(outer, outputs);
    kw_value_release(outputs);
    return as_tensors(held);
}
