/* PythonDispatcher: one thread's replacements for single slots of operators' tables. The tables stay as they are; a
 * call of such an operator has its hops intercepted. */
#include "layer.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/thread.h>

/* A list, newest first, that never changes. */
typedef struct override {
    kw_object object;
    const kw_op *op;
    kw_key key;
    kw_kernel hook;
    void *state;
    struct override *older;
} override;

static void destroy_override(kw_object *object) {
    kw_object_release(((override *)object)->state);
    kw_object_release(((override *)object)->older);
}

static const kw_type override_type = {"Override", destroy_override};

void override_kernel(kw_scope *s, const kw_op *op, kw_key key, kw_kernel hook, void *state) {
    kw_keyset reachable = kw_keyset_below(kw_keyset_of(key), hook_keys.dispatcher);
    if (!KW_CHECK(s, op && hook, "an override needs an operator and a hook") ||
        !KW_CHECK(s, kw_keyset_highest(reachable), "%s is not a runtime key below PythonDispatcher",
                  kw_key_name(key))) {
        return;
    }
    override *made = kw_object_new(s, &override_type, sizeof *made);
    if (!made) return;
    override *older = kw_thread_slot(s, hook_slots.overrides);
    *made = (override){made->object, op, key, hook, kw_object_retain(state), kw_object_retain(older)};
    kw_thread_set_slot(s, hook_slots.overrides, made);
    kw_include(s, hook_keys.dispatcher, true);
}

/* Key 0 finds any override of the operator. */
static const override *find_override(const override *list, const kw_op *op, kw_key key) {
    for (; list; list = list->older) {
        if (list->op == op && (!key || list->key == key || list->key == kw_key_on(key, 0))) break;
    }
    return list;
}

typedef struct watch {
    kw_interceptor interceptor;
    const override *overrides;
    kw_keyset ahead; /* The keys that the call has yet to pass, those that it will fall through included. */
} watch;

typedef struct override_frame {
    hook_frame frame;
    watch *watch;
    kw_kernel kernel;
    const void *kernel_data;
} override_frame;

static void intercept(kw_call *c, kw_kernel kernel, kw_interceptor *self);

static void resume(kw_call *c) {
    const override_frame *paused = c->data;
    c->data = paused->kernel_data;
    c->n_returned = 0;
    intercept(c, paused->kernel, &paused->watch->interceptor);
    c->data = paused;
}

/* The next override at or above the key whose kernel is about to run. */
static const override *next_due(kw_call *c, watch *w) {
    const override *due = NULL;
    while (!due && kw_keyset_has(w->ahead, kw_call_key(c))) {
        kw_key key = kw_keyset_highest(w->ahead);
        w->ahead = kw_keyset_below(w->ahead, key);
        due = find_override(w->overrides, c->op, key);
    }
    return due;
}

static void intercept(kw_call *c, kw_kernel kernel, kw_interceptor *self) {
    watch *w = (watch *)self;
    kw_keyset ahead = w->ahead; /* A layer may redispatch more than once. */
    const override *due = next_due(c, w);
    override_frame paused = {{{due ? due->state : NULL}, resume}, w, kernel, c->data};
    if (!due) {
        kernel(c);
    } else if (!run_hook(c, "an override", due->hook, &paused.frame)) {
        c->n_returned = 0;
        intercept(c, kernel, self);
    }
    w->ahead = ahead;
}

void run_with_overrides(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const override *overrides = find_override(kw_thread_slot(s, hook_slots.overrides), c->op, 0);
    if (!overrides) {
        kw_redispatch(c);
        return;
    }
    kw_keyset keys = (kw_argument_keys(s, c->op, c->args) | kw_included(s)) & ~kw_excluded(s);
    watch w = {{intercept}, overrides, kw_keyset_below(keys, hook_keys.dispatcher)};
    kw_redispatch_through(c, &w.interceptor);
}
