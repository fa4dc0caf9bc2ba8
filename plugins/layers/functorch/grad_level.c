/* A grad level: autograd keeps history on the level's wrappers, and so apart from that of every other level. */
#include "jvp/dual.h"
#include "transforms.h"

#include <keyway/autograd.h>
#include <keyway/private/transforms.h>

/* The tensor that was inside stays as it is, as it may be the caller's. */
static void view_in_place(level_call *call, const kw_op *view) {
    kw_values views = kw_invoke(call->s, view, (kw_values){call->args, call->c->n_args}, NULL);
    if (!kw_ok(call->s)) return;
    wrapper *w = wrapper_at(call->level, kw_arg_tensor(call->c, 0));
    kw_release(w->value);
    w->value = kw_retain(views.at[0].tensor);
    kw_return(call->c, w->value);
}

static void mark_views_captured(level_call *call) {
    kw_tensors views = result_tensors(call->c);
    for (int64_t i = 0; i < views.n; i++) {
        if (views.at[i]) wrapper_at(call->level, views.at[i])->is_captured = true;
    }
}

static void run_outside(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_scope guards = kw_scope_within(s);
    frame *f = kw_thread_slot(s, func_keys.slot);
    level_call call = {c, &guards, f, f->level};
    const kw_schema *schema = kw_op_schema(c->op);
    step_out(&call);
    const kw_op *view =
        schema->writes && kw_op_has_tag(c->op, "inplace_view") ? kw_op_property(c->op, "functional") : NULL;
    c->n_returned = 0;
    if (view) {
        view_in_place(&call, view);
    } else {
        pass_on(&call);
    }
    wrap_results(&call);
    if (schema->is_view && is_captured(f->level, kw_arg_tensor(c, 0))) mark_views_captured(&call);
    kw_value results = kw_value_own(&guards, kw_list_value((kw_values){c->results, c->n_results}));
    kw_scope_close(&guards);
    for (int i = 0; i < c->n_results; i++) c->results[i] = kw_ok(s) ? kw_hold(s, results.list[i]) : kw_none();
    kw_value_release(results);
}

/* Any history that a tensor from outside has belongs to an outer level. */
kw_tensor *lift(kw_scope *s, kw_tensor *t, void *l) {
    bool is_ready = !t || wrapper_at(l, t) || (t->flags & KW_IS_WRAPPED_NUMBER);
    return is_ready ? t : wrap_captured(s, l, t);
}

static kw_tensor *lower_target(kw_scope *s, kw_tensor *t, void *data) {
    const level_call *call = data;
    kw_tensors given = argument_tensors(call->c);
    kw_tensors lifted = tensors_in(s, (kw_values){call->args, call->c->n_args});
    for (int64_t i = 0; i < lifted.n; i++) {
        if (lifted.at[i] == t) return given.at[i];
    }
    return t;
}

static void check_targets(level_call *call) {
    kw_scope *s = call->s;
    const kw_tensor *target = find_target(call->c, is_captured, call->level);
    if (!target || !kw_grad_enabled(s)) return;
    kw_tensors tensors = argument_tensors(call->c);
    for (int64_t i = 0; i < tensors.n; i++) {
        kw_tensor *t = tensors.at[i];
        if (wrapper_at(call->level, t) && kw_requires_grad(s, t)) refuse_captured_target(s, call->level, target);
    }
}

void serve_grad(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    const kw_value *given = c->args;
    if (call->traits->is_implicit) return kw_decompose(c);
    if (call->traits->is_view_in_place && !wrapper_at(call->level, kw_arg_tensor(c, 0))) {
        step_out(call);
        return pass_on(call);
    }
    if (!call->traits->is_decomposable || call->traits->functional) check_targets(call);
    step_back_in(call);
    for (int i = 0; i < c->n_args; i++) call->args[i] = kw_map_tensors(s, given[i], lift, call->level);
    if (!kw_ok(s)) return;
    c->args = call->args;
    if (kw_excluded(s) & kw_keyset_of(func_keys.autograd)) {
        run_outside(c);
    } else {
        kw_record_call(c, run_outside);
    }
    c->args = given;
    for (int i = 0; i < c->n_results && kw_ok(s); i++) {
        if (kw_op_schema(c->op)->results[i].written)
            c->results[i] = kw_map_tensors(s, c->results[i], lower_target, call);
    }
}

/* Whether any level but `recorder` follows the derivative of `t`, or autograd does outside them all. */
static bool is_followed_elsewhere(kw_scope *s, const level *recorder, kw_tensor *t) {
    while (t) {
        const wrapper *w = kw_tensor_slot(t, func_keys.slot);
        if (w && has_tangent(w->level, t)) return true;
        if (!wrapper_at(recorder, t) && kw_grad_enabled(s) && kw_requires_grad(s, t)) return true;
        t = w ? w->value : NULL;
    }
    return false;
}

/* Its node goes on the outermost wrappers, and its forward runs with gradients off for every level. */
void check_custom_function(kw_scope *s, kw_tensors inputs) {
    const frame *f = kw_thread_slot(s, func_keys.slot);
    for (int64_t i = 0; f && i < inputs.n; i++) {
        if (!is_followed_elsewhere(s, f->level->kind == LEVEL_GRAD ? f->level : NULL, inputs.at[i])) continue;
        kw_fail(s, KW_UNSUPPORTED,
                "inside %s, the derivative of input %" PRId64 " cannot be followed through a custom function "
                "that fills its context in forward; do that in a separate setup",
                level_name(f->level), i);
    }
}
