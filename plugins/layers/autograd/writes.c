/* The ADInplaceOrView kernel: counts writes, and notes what each view is a view of. */
#include "graph/effects.h"
#include "plan.h"

#include <keyway/private/library.h>

/* The count goes up before the write: a call that fails may have written in part, and what the keys below save is
 * then saved at its final version. */
static void count_writes(kw_call *c, const plan *p) {
    kw_scope *s = kw_call_scope(c);
    FOR_EACH_BIT(i, p->written_args) {
        for (int64_t j = 0; j < kw_tensor_count(c->args[i]); j++) {
            const kw_tensor *t = kw_tensor_at(c->args[i], j);
            if (!t) continue;
            if (!KW_CHECK(s, !(t->flags & KW_IS_INFERENCE) || kw_inference_mode(s),
                          "an inplace update to the inference tensor %s is not allowed outside inference mode; "
                          "clone it first",
                          kw_tensor_text(s, t))) {
                return;
            }
            count_write(t);
        }
    }
}

/* As in PyTorch, running statistics may be inference tensors. */
static void count_hidden_writes(kw_call *c) {
    FOR_EACH_BIT(i, effects_of(c->op, c->args).written) count_write(kw_arg_tensor(c, (int)i));
}

static void track_results(kw_call *c, const plan *p) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_value views = c->results[0];
    if (self->flags & KW_IS_INFERENCE) return;
    const kw_tensor *base = kw_tensor_base(self) ?: self;
    for (int64_t i = 0; i < kw_tensor_count(views); i++) {
        kw_tensor *t = kw_tensor_at(views, i);
        if (!t || t == self) continue;
        if (kw_is_inexact(self->dtype)) {
            track_view(s, t, p->functional, (kw_values){c->args, c->n_args}, views.tag != KW_TAG_TENSOR);
        } else if (t->dtype == base->dtype) {
            kw_tensor_set_base(t, base); /* Integers have no history to replay. */
        }
    }
}

/* A view that changes its own geometry is one step further from its base. A resized one is no longer part of it. */
static void track_inplace_view(kw_call *c, const plan *p) {
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!(self->flags & KW_IS_VIEW)) return;
    if (!p->functional_schema->is_view) return forget_view(&c->scope, self);
    track_view(&c->scope, self, p->functional, (kw_values){c->args, c->n_args}, false);
}

void track_call(kw_call *c, const plan *p, kw_kernel below) {
    if (p->written_args && !p->is_detach) count_writes(c, p);
    if (p->has_hidden_writes) count_hidden_writes(c);
    if (kw_ok(&c->scope)) below(c);
    if (!kw_ok(&c->scope) || c->n_returned != c->n_results) return;
    if (p->is_tracked_view) track_results(c, p);
    if (p->is_inplace_view && !p->is_detach) track_inplace_view(c, p);
}

/* The usual view is of a plain tensor outside any graph, and needs nothing but to know its base. */
void view_kernel(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_redispatch(c);
    if (!kw_ok(s) || c->n_returned != 1) return;
    const kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *t = c->results[0].tensor;
    bool is_usual = c->results[0].tag == KW_TAG_TENSOR && t != self && t->keys == self->keys &&
                    t->dtype == self->dtype && kw_is_inexact(t->dtype) &&
                    !(self->flags & (KW_IS_VIEW | KW_REQUIRES_GRAD | KW_IS_INFERENCE));
    if (__builtin_expect(is_usual && kw_grad_enabled(s) && is_plain(s, self), 1)) return kw_tensor_set_base(t, self);
    track_results(c, c->data);
}

void inplace_or_view_kernel(kw_call *c) {
    track_call(c, c->data, kw_redispatch);
}
