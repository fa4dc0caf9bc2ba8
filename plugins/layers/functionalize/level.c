/* The thread's state inside functionalization, and outside it again for the calls on inner tensors. */
#include "layer.h"

static void destroy_level(kw_object *object) {
    kw_object_release(((level *)object)->outer);
}

/* A trace that began earlier must see the calls on its own tensors, which are the inner ones. */
void enter_level(kw_scope *s, kw_view_policy views) {
    static const kw_type type = {"FunctionalizeLevel", destroy_level};
    level *entered = kw_object_new(s, &type, sizeof *entered);
    if (!entered) return;
    entered->outer = kw_object_retain(kw_thread_slot(s, known.level));
    entered->excluded = kw_excluded(s);
    entered->was_traced = kw_keyset_has(kw_included(s) & ~kw_excluded(s), known.tracer);
    entered->was_included = kw_keyset_has(kw_included(s), known.functionalize);
    entered->views = views;
    kw_thread_set_slot(s, known.level, entered);
    kw_include(s, known.functionalize, true);
    kw_exclude(s, known.functionalize, false);
    kw_exclude(s, known.tracer, true);
}

/* Autograd is turned on again, because inner tensors may require gradients. Autocast is left off if it ranks higher,
 * because it has already seen the call: it must not cast the addmm that an addmm_ has become. */
void step_outside(kw_scope *s, kw_keyset pending) {
    if (!kw_keyset_has(pending, known.autocast)) kw_exclude(s, known.autocast, true);
    const level *present = kw_thread_slot(s, known.level);
    if (!present) return kw_include(s, known.functionalize, false);
    for (int i = 0; i < KW_COUNT(known.autograd); i++) {
        kw_exclude(s, known.autograd[i], kw_inference_mode(s) || kw_keyset_has(present->excluded, known.autograd[i]));
    }
    kw_exclude(s, known.tracer, !present->was_traced);
    kw_include(s, known.functionalize, present->was_included);
    kw_thread_set_slot(s, known.maker, NULL);
    kw_thread_set_slot(s, known.level, present->outer);
}

bool is_within(const kw_scope *s, const level *l) {
    for (const level *inner = kw_thread_slot(s, known.level); inner && l; inner = inner->outer) {
        if (inner->outer == l) return true;
    }
    return false;
}
