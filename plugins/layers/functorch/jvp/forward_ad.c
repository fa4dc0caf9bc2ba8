/* PyTorch's forward_ad: a jvp level that a block of code enters, and in which it makes its own dual tensors. */
#include "dual.h"
#include "transforms.h"

static const frame *innermost_jvp(const kw_scope *s) {
    const frame *f = kw_thread_slot(s, func_keys.slot);
    while (f && f->level->kind != LEVEL_JVP) f = f->outer;
    return f;
}

void enter_dual_level(kw_scope *s) {
    level *l = KW_CHECK(s, !innermost_jvp(s), "a dual level cannot be nested in another; use jvp for higher orders")
                   ? level_new(s, LEVEL_JVP)
                   : NULL;
    if (!l) return;
    l->is_dual = true;
    enter_level(s, l);
}

kw_tensor *attach_tangent(kw_scope *s, kw_tensor *primal, kw_tensor *tangent) {
    const frame *f = kw_thread_slot(s, func_keys.slot);
    if (!KW_CHECK(s, f && f == innermost_jvp(s), "a dual tensor can only be made directly inside a dual level") ||
        !KW_CHECK(s, !has_tangent(f->level, primal), "%s has a tangent already", kw_tensor_text(s, primal))) {
        return kw_placeholder();
    }
    leave_frame(s, f);
    return make_dual(s, f->level, unwrap(f->level, primal), unwrap(f->level, tangent), 0);
}

kw_tuple unpack_dual(kw_scope *s, kw_tensor *t) {
    const frame *f = innermost_jvp(s);
    if (!f) return (kw_tuple){{without_ended(s, t, NULL)}};
    leave_frame(s, f);
    return (kw_tuple){{unwrap(f->level, t), tangent_of(s, f->level, t)}};
}

kw_tensor *with_history(kw_tensor *t) {
    t = without_ended(NULL, t, NULL);
    const wrapper *w = t ? kw_tensor_slot(t, func_keys.slot) : NULL;
    return w && w->level->is_dual ? with_history(w->value) : t;
}
