/* FunctionalTensor and FunctionalTensorMode: the Functionalize layer, entered again from the Python key. Modes above
 * this one see writes, and those below it see none. */
#include <keyway/functionalize.h>
#include <keyway/plugin.h>

static kw_key functionalize_key;

static void dispatch_functional(kw_call *c);

static const kw_subclass functional_subclass = {sizeof(kw_subclass), "FunctionalTensor",
                                                .dispatch = dispatch_functional};
static const kw_mode functional_mode = {sizeof(kw_mode), "FunctionalTensorMode", .dispatch = dispatch_functional,
                                        .depth = KW_FUNCTIONAL_DEPTH};

static kw_tensor *unwrap(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    return kw_is_instance(s, t, &functional_subclass) ? kw_parts_of(s, t)->inner.at[0] : t;
}

static kw_tensor *wrap(kw_scope *s, kw_tensor *t, void *unused) {
    (void)unused;
    bool is_functional = kw_keyset_has(t->keys, functionalize_key);
    return is_functional ? kw_wrap(s, (kw_parts){&functional_subclass, KW_TENSORS(t)}) : t;
}

static void dispatch_functional(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) args[i] = kw_map_tensors(s, c->args[i], unwrap, NULL);
    kw_enter_functionalize(s, KW_REPLAY_VIEWS);
    kw_hook_call(c, args);
    for (int i = 0; i < c->n_results && kw_ok(s); i++) c->results[i] = kw_map_tensors(s, c->results[i], wrap, NULL);
    kw_correct_aliasing(s, c->op, c->args, c->results);
}

static const kw_functional_service service = {sizeof service, &functional_subclass, &functional_mode};

static void init(kw_scope *s) {
    functionalize_key = kw_find_key(s, "Functionalize");
    kw_provide(s, "functional", &service);
}

KW_PLUGIN(.name = "functional", .needs = "functionalize hooks", .init = init);
