/* A thread's stacks of modes, and PythonTLSSnapshot. Snapshots of a thread share its stacks, so none ever changes:
 * pushing makes a new one that shares what it can with the old. */
#include "layer.h"

#include <keyway/private/library.h>
#include <keyway/thread.h>

static void destroy_stack(kw_object *object) {
    kw_mode_stack *stack = (kw_mode_stack *)object;
    kw_object_release(stack->state);
    kw_object_release((void *)stack->rest);
}

static const kw_type stack_type = {"ModeStack", destroy_stack};

static const kw_mode_stack *on_top(kw_scope *s, const kw_mode *mode, void *state, const kw_mode_stack *rest) {
    kw_mode_stack *stack = kw_object_new(s, &stack_type, sizeof *stack);
    if (!stack) return NULL;
    stack->mode = mode;
    stack->state = kw_object_retain(state);
    stack->rest = kw_object_retain((void *)rest);
    return stack;
}

static const kw_mode_stack *inserted(kw_scope *s, const kw_mode *mode, void *state, const kw_mode_stack *stack) {
    if (!stack || stack->mode->depth >= mode->depth) return on_top(s, mode, state, stack);
    return on_top(s, stack->mode, stack->state, inserted(s, mode, state, stack->rest));
}

const kw_mode_stack *current_modes(const kw_scope *s, kw_hook_stage stage) {
    return kw_thread_slot(s, hook_slots.modes[stage]);
}

void set_modes(kw_scope *s, kw_hook_stage stage, const kw_mode_stack *stack) {
    bool was_on = current_modes(s, stage) != NULL, is_on = stack != NULL;
    kw_thread_set_slot(s, hook_slots.modes[stage], (void *)stack);
    if (was_on == is_on) return;
    kw_include(s, hook_keys.stage[stage], is_on);
    if (stage == KW_DISPATCH_STAGE && hook_sets(s)->takes_snapshots) kw_include(s, hook_keys.snapshot, is_on);
}

void push_mode(kw_scope *s, const kw_mode *mode, void *state) {
    if (!KW_CHECK(s, mode && mode->name && (mode->function || mode->dispatch), "a mode needs a name and a hook"))
        return;
    for (kw_hook_stage stage = KW_FUNCTION_STAGE; stage <= KW_DISPATCH_STAGE; stage++) {
        if (mode_hook(mode, stage)) set_modes(s, stage, inserted(s, mode, state, current_modes(s, stage)));
    }
}

typedef struct call_keys {
    kw_object object;
    kw_keyset included, excluded;
} call_keys;

static const kw_type call_keys_type = {"CallKeys", NULL};

/* The calls that layers make on the way down keep the outermost call's snapshot. */
void take_snapshot(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    call_keys *keys = kw_thread_slot(s, hook_slots.call_keys) ? NULL : kw_object_new(s, &call_keys_type, sizeof *keys);
    if (keys) {
        keys->included = kw_included(s);
        keys->excluded = kw_excluded(s);
        kw_thread_set_slot(s, hook_slots.call_keys, keys);
    }
    kw_redispatch(c);
}

void restore_call_keys(kw_scope *s) {
    const call_keys *keys = kw_thread_slot(s, hook_slots.call_keys);
    if (!kw_require_key(s, hook_keys.snapshot) ||
        !KW_CHECK(s, keys, "there are no keys to restore: no dispatch hook is running, or they are restored already")) {
        return;
    }
    /* These two follow the stack of modes, which stays as it is now. */
    kw_keyset of_modes = kw_keyset_of(hook_keys.stage[KW_DISPATCH_STAGE]) | kw_keyset_of(hook_keys.snapshot);
    kw_set_thread_keys(s, (keys->included & ~of_modes) | (kw_included(s) & of_modes), keys->excluded);
    kw_thread_set_slot(s, hook_slots.call_keys, NULL);
}
