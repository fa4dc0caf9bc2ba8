/* Claims the four keys of hooks, and provides the service. */
#include "layer.h"

#include <keyway/inspect.h>
#include <keyway/plugin.h>
#include <stdlib.h>

known_keys hook_keys;
known_slots hook_slots;

static known_sets find_sets(kw_scope *parent) {
    kw_scope scope = kw_scope_within(parent), *s = &scope;
    known_sets sets = {0};
    const kw_key *keys;
    int64_t n_keys = kw_keys(s, &keys);
    for (int64_t i = 0; i < n_keys; i++) {
        const kw_key_info *info = kw_describe_key(s, keys[i]);
        if (info && !info->is_layer) sets.layouts |= kw_keyset_of(keys[i]);
        if (info && keys[i] == hook_keys.snapshot) sets.takes_snapshots = !info->disabled_by;
    }
    sets.grad_wrapper = kw_keyset_of(kw_find_key(s, "FuncTorchGradWrapper"));
    kw_scope_close(s);

    /* PythonDispatcher stays on, as the keys below a mode are only reached by the mode's own calls. */
    kw_key python = hook_keys.stage[KW_DISPATCH_STAGE];
    kw_keyset every_key = ~(kw_keyset)0;
    sets.above_python =
        ~(kw_keyset_below(every_key, python) | kw_keyset_of(python) | kw_keyset_of(hook_keys.dispatcher));
    sets.off_in_hooks = kw_keyset_of(hook_keys.snapshot);
    for (int i = 0; i < KW_COUNT(hook_keys.autograd); i++) sets.off_in_hooks |= kw_keyset_of(hook_keys.autograd[i]);
    sets.off_in_hooks &= sets.above_python;
    return sets;
}

const known_sets *hook_sets(kw_scope *s) {
    static const known_sets none;
    static known_sets *known;
    known_sets *found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    if (found) return found;
    known_sets sets = find_sets(s);
    known_sets *made = kw_ok(s) ? malloc(sizeof *made) : NULL;
    if (!made) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory");
        return &none;
    }
    *made = sets;
    if (__atomic_compare_exchange_n(&known, &found, made, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) return made;
    free(made);
    return found;
}

static const kw_hooks_service service = {
    .struct_size = sizeof(kw_hooks_service),
    .forward = forward_call,
    .decompose = decompose_call,
    .call_inner = call_inner,
    .return_wrapped = return_wrapped,
    .restore_call_keys = restore_call_keys,
    .push_mode = push_mode,
    .modes = current_modes,
    .set_modes = set_modes,
    .override_kernel = override_kernel,
    .wrap = wrap_parts,
    .set_subclass = set_subclass,
    .parts_of = parts_of,
    .flatten = flatten_once,
    .leaves = find_leaves,
    .with_leaves = with_leaves,
    .correct_aliasing = correct_aliasing,
};

static kw_key claim(kw_scope *s, const char *name, kw_kernel fallback) {
    kw_key key = kw_claim_layer(s, name, NULL);
    kw_register_fallback(s, key, fallback);
    return key;
}

static void init(kw_scope *s) {
    hook_keys.stage[KW_FUNCTION_STAGE] = claim(s, "FunctionHooks", run_function_stage);
    hook_keys.stage[KW_DISPATCH_STAGE] = claim(s, "Python", run_dispatch_stage);
    hook_keys.snapshot = claim(s, "PythonTLSSnapshot", take_snapshot);
    hook_keys.dispatcher = claim(s, "PythonDispatcher", run_with_overrides);

    hook_keys.hollow = kw_find_key(s, "Hollow");

    static const char *const lazy[] = {"Conjugate", "Negative"};
    static const char *const autograd[] = {"AutogradCPU", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView"};
    for (int i = 0; i < KW_COUNT(lazy); i++) hook_keys.lazy[i] = kw_find_key(s, lazy[i]);
    for (int i = 0; i < KW_COUNT(autograd); i++) hook_keys.autograd[i] = kw_find_key(s, autograd[i]);

    hook_slots.subclass = kw_find_slot(s, "subclass");
    hook_slots.modes[KW_FUNCTION_STAGE] = kw_find_slot(s, "function modes");
    hook_slots.modes[KW_DISPATCH_STAGE] = kw_find_slot(s, "dispatch modes");
    hook_slots.call_keys = kw_find_slot(s, "call keys");
    hook_slots.overrides = kw_find_slot(s, "overrides");
    kw_provide(s, "hooks", &service);
}

KW_PLUGIN(.name = "hooks", .needs = "hollow", .init = init);
