/* jvp, and the level that carries its tangents along with the values. */
#include "dual.h"
#include "transforms.h"

#include <keyway/autograd.h>
#include <keyway/private/transforms.h>

static bool any_has_tangent(const level_call *call) {
    kw_tensors tensors = argument_tensors(call->c);
    for (int64_t i = 0; i < tensors.n; i++) {
        if (has_tangent(call->level, tensors.at[i])) return true;
    }
    return false;
}

static void pass_on_values(level_call *call) {
    step_out(call);
    pass_on(call);
    wrap_results(call);
}

/* A view is linked to its parent even while that has no tangent, as a write to either may bring one. */
static void serve_view(level_call *call) {
    kw_tensor *parent = kw_arg_tensor(call->c, 0);
    pass_on_values(call);
    if (!kw_ok(call->s) || is_listed(call->c->op, ATEN_OPS("detach view.dtype"))) return;
    if (!wrapper_at(call->level, parent)) parent = wrap_captured(call->s, call->level, parent);
    if (kw_ok(call->s)) link_views(call, parent);
}

/* It is the only write with a rule: the others become their functional operators, and then a copy. */
static void serve_copy(level_call *call) {
    kw_tensor *target = kw_arg_tensor(call->c, 0);
    step_out(call);
    kw_tensor *tangent = tangent_of(call->s, call->level, kw_arg_tensor(call->c, 1));
    pass_on(call);
    wrap_results(call);
    set_tangent(call->s, call->level, target, tangent);
}

/* The target is cloned, as an outer level may save it for backward. */
static void serve_in_place(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    kw_tensor *target = kw_arg_tensor(c, 0);
    kw_value before = kw_tensor_value(kw_clone(s, target));
    for (int i = 0; i < c->n_args; i++) {
        bool is_target = c->args[i].tag == KW_TAG_TENSOR && c->args[i].tensor == target;
        call->args[i] = is_target ? before : c->args[i];
    }
    kw_values results = kw_invoke(s, call->traits->functional, (kw_values){call->args, c->n_args}, NULL);
    if (!kw_ok(s)) return;
    kw_tensor *result = results.at[0].tensor;
    if (KW_CHECK(s, kw_same_ints(kw_sizes(result), kw_sizes(target)) && kw_can_cast(result->dtype, target->dtype),
                 "the result is %s, which cannot be written in place to %s", kw_tensor_text(s, result),
                 kw_tensor_text(s, target))) {
        kw_return(c, kw_copy_(s, target, result));
    }
}

static void serve_write(level_call *call) {
    kw_call *c = call->c;
    const kw_tensor *captured = find_target(c, is_captured, call->level);
    bool is_copy = is_listed(c->op, ATEN_OPS("copy_"));
    if (!is_copy && !call->traits->functional && call->traits->is_decomposable) {
        kw_decompose(c);
    } else if (captured) {
        refuse_captured_target(call->s, call->level, captured);
    } else if (is_copy) {
        serve_copy(call);
    } else if (call->traits->functional && !call->traits->is_view_in_place) {
        serve_in_place(call);
    } else {
        kw_fail(call->s, KW_UNSUPPORTED, "jvp cannot follow its write, as it has no functional form");
    }
}

static void serve_by_rule(level_call *call) {
    step_out(call);
    pass_on(call);
    kw_tensors tangents = result_tangents(call);
    wrap_results(call);
    kw_tensors results = result_tensors(call->c);
    for (int64_t i = 0; i < results.n && i < tangents.n; i++) {
        set_tangent(call->s, call->level, results.at[i], tangents.at[i]);
    }
}

/* The statistics of a group norm have tangents, which its formula leaves out. */
static bool has_whole_formula(const level_call *call) {
    return kw_has_formula(call->s, call->c->op) && !is_listed(call->c->op, ATEN_OPS("native_group_norm"));
}

void serve_jvp(level_call *call) {
    kw_call *c = call->c;
    const op_traits *p = call->traits;
    const kw_schema *schema = kw_op_schema(c->op);
    if (serve_view_in_place(call)) return;
    if (p->is_implicit) return kw_decompose(c);
    if (schema->is_view) return serve_view(call);
    if (p->is_factory || !any_has_tangent(call)) return pass_on_values(call);
    if (schema->writes) return serve_write(call);
    if (!p->is_linear && p->is_decomposable && !has_whole_formula(call)) return kw_decompose(c);
    serve_by_rule(call);
}

kw_tensor *make_dual(kw_scope *s, level *l, kw_tensor *primal, kw_tensor *tangent, int64_t i) {
    bool fits =
        !tangent || (primal && kw_is_inexact(primal->dtype) && kw_same_ints(kw_sizes(primal), kw_sizes(tangent)));
    if (!KW_CHECK(s, fits, "tangent %" PRId64 " is %s, which needs a float or complex primal of its sizes, not %s", i,
                  kw_tensor_text(s, tangent), kw_tensor_text(s, primal))) {
        return primal;
    }
    kw_tensor *t = wrap(s, l, primal);
    set_tangent(s, l, t, tangent);
    return t;
}

kw_tensors jvp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_tensors tangents, kw_tensors *output_tangents) {
    kw_scope scope = kw_scope_within(caller), *s = &scope;
    (void)KW_CHECK(s, tangents.n == primals.n, "jvp got %" PRId64 " tangents for %" PRId64 " primals", tangents.n,
                   primals.n);
    level *l = level_new(s, LEVEL_JVP);
    kw_tensor **duals = kw_alloc(s, primals.n, sizeof *duals);
    for (int64_t i = 0; i < primals.n && kw_ok(s); i++) duals[i] = make_dual(s, l, primals.at[i], tangents.at[i], i);

    kw_scope inside = kw_scope_within(s);
    enter_level(&inside, l);
    kw_tensors outputs = close_keeping(&inside, kw_apply(&inside, f, (kw_tensors){duals, primals.n}));

    int64_t n = outputs.n;
    kw_tensor **both = kw_alloc(s, 2 * n, sizeof *both);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        both[i] = unwrap(l, outputs.at[i]);
        if (both[i]) both[n + i] = tangent_of(s, l, outputs.at[i]) ?: kw_zeros_like(s, both[i]);
    }
    kw_tensors kept = close_keeping(s, (kw_tensors){both, 2 * n});
    *output_tangents = (kw_tensors){kept.n > 0 ? kept.at + n : NULL, kept.n / 2};
    return (kw_tensors){kept.at, kept.n / 2};
}
