/* Random operators, which vmap sees whether or not they have a mapped argument. Only those that draw need a rule:
 * the rest decompose to them. This rule wraps its own results, as samples may share them. */
#include "batch.h"

/* Most take nothing but sizes and a dtype from their first argument. */
static bool holds_probabilities(const kw_call *c, int i) {
    return i > 0 || is_listed(c->op, ATEN_OPS("multinomial")) || !kw_op_rules(c->op);
}

static void draw_once(level_call *call) {
    kw_call *c = call->c;
    kw_scope *s = call->s;
    bool any_mapped = false;
    for (int i = 0; i < c->n_args; i++) {
        if (!is_mapped(call, i)) continue;
        const kw_tensor *sample = kw_arg_tensor(c, i);
        if (!KW_CHECK(s, !holds_probabilities(c, i),
                      "the same draw cannot serve samples that each have their own %s; use randomness \"different\"",
                      kw_op_schema(c->op)->args[i].name)) {
            return;
        }
        kw_device device = sample->device;
        set_tensor(call, i,
                   kw_empty_ex(s, kw_sizes(sample), sample->dtype, KW_NO_LAYOUT, device, kw_none(), KW_NO_FORMAT));
        any_mapped = true;
    }
    pass_on(call);
    if (!any_mapped) return;
    c->results[0] = kw_tensor_value(kw_clone(s, batch_of(call, kw_result(c, 0))));
    wrap_results(call);
}

/* It takes a vector of probabilities or a matrix of them. */
static void draw_from_rows(level_call *call) {
    kw_scope *s = call->s;
    kw_tensor *self = kw_arg_tensor(call->c, 0);
    if (!KW_CHECK(s, self->dim == 1 || self->dim == 2, "expected 1 or 2 dimensions, not %s", kw_tensor_text(s, self))) {
        return;
    }
    set_tensor(call, 0, kw_flatten_ex(s, batch_of(call, self), 0, -2));
    pass_on(call);
    kw_ints rows = with_first(s, call->level->batch_size, (kw_ints){self->sizes, self->dim - 1});
    call->c->results[0] = kw_tensor_value(kw_unflatten(s, kw_result(call->c, 0), 0, rows));
}

static void draw_for_each(level_call *call) {
    kw_call *c = call->c;
    kw_tensor *self = c->n_args > 0 ? kw_tensor_at(c->args[0], 0) : NULL;
    if (!self || !kw_op_rules(c->op)) {
        loop_over_samples(call);
    } else if (is_listed(c->op, ATEN_OPS("multinomial"))) {
        draw_from_rows(call);
    } else {
        for (int i = 0; i < c->n_args; i++) {
            if (c->args[i].tag == KW_TAG_TENSOR)
                set_tensor(call, i, batch_of_rank(call, kw_arg_tensor(c, i), self->dim));
        }
        pass_on(call);
    }
    wrap_results(call);
}

bool batch_random(level_call *call) {
    if (call->traits->is_decomposable) return false;
    switch (call->level->randomness) {
    case KW_RANDOMNESS_SAME: draw_once(call); break;
    case KW_RANDOMNESS_DIFFERENT: draw_for_each(call); break;
    default:
        kw_fail(call->s, KW_INVALID,
                "vmap's randomness is \"error\"; set it to \"same\" or \"different\" to say what each sample draws");
    }
    return true;
}
