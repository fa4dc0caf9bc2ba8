/* The FunctionHooks and Python keys: which mode or subclass handles a call, and how it passes the call on. */
#include "layer.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/registry.h>
#include <keyway/thread.h>

enum { MAX_SUBCLASSES = 32, MAX_HOOK_DEPTH = 500 };

/* The first tensor of each subclass in a call, in the order that they are asked. */
typedef struct candidates {
    kw_hook_stage stage;
    int n;
    kw_tensor *at[MAX_SUBCLASSES];
} candidates;

static kw_kernel subclass_hook(const kw_subclass *subclass, kw_hook_stage stage) {
    return stage == KW_FUNCTION_STAGE ? subclass->function : subclass->dispatch;
}

static void add_candidate(kw_scope *s, candidates *found, kw_tensor *t) {
    const kw_parts *parts = parts_of(t);
    if (!parts || !subclass_hook(parts->subclass, found->stage)) return;
    int place = found->n;
    for (int i = found->n - 1; i >= 0; i--) {
        const kw_subclass *earlier = parts_of(found->at[i])->subclass;
        if (earlier == parts->subclass) return;
        if (descends_from(parts->subclass, earlier)) place = i;
    }
    if (!KW_CHECK(s, found->n < MAX_SUBCLASSES, "a call can have up to %d subclasses", MAX_SUBCLASSES)) return;
    for (int i = found->n++; i > place; i--) found->at[i] = found->at[i - 1];
    found->at[place] = t;
}

static void find_candidates(kw_scope *s, candidates *found, kw_values values) {
    for (const kw_value *v = values.at; v < values.at + values.n; v++) {
        if (v->tag == KW_TAG_LIST) {
            find_candidates(s, found, (kw_values){v->list, v->n});
            continue;
        }
        for (int64_t i = 0; i < kw_tensor_count(*v); i++) add_candidate(s, found, kw_tensor_at(*v, i));
    }
}

bool run_hook(kw_call *c, const char *owner, kw_kernel hook, hook_frame *frame) {
    int depth = 0;
    for (const kw_scope *outer = c->scope.parent; outer; outer = outer->parent) depth++;
    if (!KW_CHECK(
            &c->scope, depth < MAX_HOOK_DEPTH,
            "calls are nested %d deep in the hook of %s; a subclass must unwrap its arguments before it calls again",
            depth, owner))
        return true;
    const void *data = c->data;
    c->data = frame;
    c->n_returned = 0;
    hook(c);
    c->data = data;
    if (!frame->shared.declined && c->n_returned == 0 && c->n_results > 0)
        kw_fail(&c->scope, KW_INTERNAL, "the hook of %s gave no result; it must return, forward or decline", owner);
    if (!frame->shared.declined) kw_check_results(c);
    return !frame->shared.declined || !kw_ok(&c->scope);
}

static void call_again(kw_call *c) {
    kw_hook_call(c, c->args);
}

/* The guards of a hook that handles the call end with the call. Those of one that declines must end before the next
 * is asked, so only then is `attempt` closed. */
static bool ask_mode(kw_call *c, kw_hook_stage stage, const kw_mode_stack *modes) {
    kw_scope attempt = kw_scope_within(&c->scope);
    hook_frame frame = {{modes->state}, call_again, stage, modes};
    set_modes(&c->scope, stage, modes->rest);
    if (run_hook(c, modes->mode->name, mode_hook(modes->mode, stage), &frame)) return true;
    kw_scope_close(&attempt);
    return false;
}

static void pass_subclasses(kw_call *c) {
    kw_hook_stage stage = ((const hook_frame *)c->data)->stage;
    kw_redispatch_with(c, NULL, kw_keyset_of(hook_keys.stage[stage]));
}

static bool ask_subclass(kw_call *c, kw_hook_stage stage, kw_tensor *t) {
    kw_scope attempt = kw_scope_within(&c->scope);
    const kw_parts *parts = parts_of(t);
    hook_frame frame = {{parts->context, parts->subclass, t}, pass_subclasses, stage};
    if (!run_hook(c, parts->subclass->name, subclass_hook(parts->subclass, stage), &frame)) {
        kw_scope_close(&attempt);
        return false;
    }
    if (stage == KW_DISPATCH_STAGE && c->n_returned == c->n_results) {
        correct_aliasing(&c->scope, c->op, c->args, c->results);
    }
    return true;
}

static void ask_subclasses(kw_call *c, const candidates *found) {
    kw_scope *s = kw_call_scope(c);
    for (int i = 0; i < found->n; i++) {
        if (!kw_ok(s) || ask_subclass(c, found->stage, found->at[i])) return;
    }
    const char *names = "";
    for (int i = 0; i < found->n; i++) {
        names = kw_format(s, "%s%s%s", names, i ? ", " : "", parts_of(found->at[i])->subclass->name);
    }
    kw_fail(s, KW_UNSUPPORTED, "every subclass among the arguments declined the call: %s", names);
}

/* False if nothing at this stage has any interest in the call. */
static bool run_stage(kw_call *c, kw_hook_stage stage) {
    kw_scope *s = kw_call_scope(c);
    const kw_mode_stack *modes = current_modes(s, stage);
    if (modes && ask_mode(c, stage, modes)) return true;

    candidates found;
    found.stage = stage;
    found.n = 0;
    find_candidates(s, &found, (kw_values){c->args, c->n_args});
    if (found.n > 0) {
        ask_subclasses(c, &found);
    } else if (modes) {
        set_modes(s, stage, modes->rest);
        call_again(c);
    }
    return found.n > 0 || modes;
}

void run_function_stage(kw_call *c) {
    if (run_stage(c, KW_FUNCTION_STAGE)) return;
    kw_redispatch_with(c, NULL, kw_keyset_of(hook_keys.stage[KW_FUNCTION_STAGE]));
}

/* The layers that have seen this call must not see it again in a hook's calls. Those that only inner tensors carry,
 * such as Conjugate, have yet to, and stay on. */
void run_dispatch_stage(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const known_sets *sets = hook_sets(s);
    kw_keyset included = kw_included(s);
    kw_set_thread_keys(s, included, kw_excluded(s) | sets->off_in_hooks | (included & sets->above_python));
    if (!run_stage(c, KW_DISPATCH_STAGE)) kw_redispatch(c);
}

void forward_call(kw_call *c) {
    ((const hook_frame *)c->data)->forward(c);
}

/* A third party's composite operator may have only a CompositeImplicitAutograd kernel, and no rules. */
static bool backend_decomposes(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_entry_info *entry = kw_table_entry(s, c->op, kw_keyset_highest(c->keys & hook_sets(s)->layouts), 0);
    return entry && entry->registered_for == kw_find_key(s, "CompositeImplicitAutograd");
}

void decompose_call(kw_call *c) {
    const hook_frame *frame = c->data;
    const kw_rules *rules = kw_op_rules(c->op);
    if (frame->modes) set_modes(&c->scope, frame->stage, frame->modes);
    if ((!rules || !rules->decomposition) && backend_decomposes(c)) {
        kw_redispatch(c);
    } else {
        kw_decompose(c);
    }
    if (frame->modes) set_modes(&c->scope, frame->stage, frame->modes->rest);
}
