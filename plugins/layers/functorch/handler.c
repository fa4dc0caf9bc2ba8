/* Routes a call to the level that must handle it. The call arrives at the highest FuncTorch key. Lower layers see it
 * only after that level has unwrapped the arguments and dispatched it again. */
#include "traits.h"
#include "transforms.h"

#include <keyway/hooks.h>
#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/private/transforms.h>
#include <stdlib.h>
#include <string.h>

/* A level handles any call that has one of its wrappers. vmap also handles random operators. grad and jvp handle every
 * other call too, so that each tensor that the function makes is a wrapper and can be written to, with two exceptions:
 *
 * - A tensor subclass may hold wrappers of a vmap that is inside the level, so its hook must unpack them first.
 * - A functionalization that began inside the level must wrap last, so it gets the call first, even that of a factory.
 */
static bool takes_part(const kw_scope *s, const frame *f, const op_traits *p, kw_tensors tensors) {
    const level *l = f->level;
    kw_keyset keys = 0;
    for (int64_t i = 0; i < tensors.n; i++) {
        if (wrapper_at(l, tensors.at[i])) return true;
        if (tensors.at[i]) keys |= tensors.at[i]->keys;
    }
    if (kw_thread_slot(s, func_keys.functionalize_slot) != f->functionalization) return false;
    if (l->kind == LEVEL_VMAP) return p->is_random;
    bool is_innermost = f == kw_thread_slot(s, func_keys.slot);
    return !kw_keyset_has(keys, func_keys.functionalize) && (is_innermost || !kw_keyset_has(keys, func_keys.python));
}

/* NULL if no level has a part in the call, or if it has failed. */
static frame *find_frame(kw_call *c, kw_tensors tensors) {
    kw_scope *s = kw_call_scope(c);
    for (int64_t i = 0; i < tensors.n; i++) check_not_escaped(s, tensors.at[i]);
    frame *f = kw_ok(s) ? kw_thread_slot(s, func_keys.slot) : NULL;
    while (f && !takes_part(s, f, c->data, tensors)) f = f->outer;
    return f;
}

bool serve_view_in_place(level_call *call) {
    kw_call *c = call->c;
    if (!call->traits->is_view_in_place || !call->traits->functional) return false;
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!wrapper_at(call->level, self)) return false;
    kw_values views = kw_invoke(call->s, call->traits->functional, (kw_values){c->args, c->n_args}, NULL);
    if (!kw_ok(call->s)) return true;
    kw_tensor_rebind(call->s, self, views.at[0].tensor);
    kw_tensor_set_slot(call->s, self, func_keys.slot, wrapper_at(call->level, views.at[0].tensor));
    kw_return(c, self);
    return true;
}

/* Whether the backend's kernel is a user's composite one, made of operators that the levels understand. */
static bool is_composite(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_key backend = kw_keyset_highest(backend_keys(c->keys));
    const kw_entry_info *entry = kw_table_entry(s, c->op, backend, backend);
    return entry && entry->registered_for == kw_find_key(s, "CompositeImplicitAutograd");
}

static void serve(kw_call *c, frame *f, const op_traits *p) {
    static void (*const by_kind[])(level_call *) = {
        [LEVEL_VMAP] = serve_vmap, [LEVEL_GRAD] = serve_grad, [LEVEL_JVP] = serve_jvp};
    if (!p->is_implicit) kw_exclude(kw_call_scope(c), func_keys.autocast, true);
    by_kind[f->level->kind](&(level_call){c, kw_call_scope(c), f, f->level, p});
}

typedef struct detour {
    kw_interceptor interceptor;
    frame *frame;
    const op_traits *traits;
} detour;

static void serve_in_place_of_backend(kw_call *c, kw_kernel kernel, kw_interceptor *self) {
    const detour *d = (const detour *)self;
    if (kw_keyset_has(c->keys, func_keys.autocast)) {
        kernel(c);
    } else {
        serve(c, d->frame, d->traits);
    }
}

/* If the call has wrappers of a level that has ended, runs it without them and returns true. */
static bool call_without_ended(kw_call *c, kw_tensors tensors) {
    int64_t i = 0;
    while (i < tensors.n && without_ended(&c->scope, tensors.at[i], NULL) == tensors.at[i]) i++;
    if (i == tensors.n) return false;
    kw_value args = kw_map_tensors(&c->scope, kw_list_value((kw_values){c->args, c->n_args}), without_ended, NULL);
    kw_hook_call(c, args.list);
    return true;
}

/* A user's own kernel takes the wrappers: a batching rule, or else one that applies a custom function. */
static kw_keyset key_of_own_kernel(const kw_call *c, const frame *f) {
    const op_traits *p = c->data;
    if (p->has_batched_kernel && f->level->kind == LEVEL_VMAP &&
        !(kw_excluded(&c->scope) & kw_keyset_of(func_keys.batched)))
        return kw_keyset_of(func_keys.batched);
    kw_keyset autograd = kw_keyset_of(func_keys.autograd) & ~kw_excluded(&c->scope);
    return p->has_autograd_kernel && f->level->kind != LEVEL_VMAP ? autograd : 0;
}

/* Autocast runs before the level, for two reasons. It must choose a dtype by the operator that the function called, not
 * by those that a batching rule calls. And the level must differentiate the casts. */
static void handle(kw_call *c) {
    kw_tensors tensors = argument_tensors(c);
    if (call_without_ended(c, tensors)) return;
    frame *f = find_frame(c, tensors);
    kw_keyset autocast = c->keys & kw_keyset_of(func_keys.autocast);
    if (!f) {
        c->keys &= ~(kw_keyset_of(func_keys.vmap_mode) | kw_keyset_of(func_keys.batched) |
                     kw_keyset_of(func_keys.grad_wrapper));
        kw_redispatch(c);
    } else if (key_of_own_kernel(c, f) || (!kw_op_rules(c->op) && is_composite(c))) {
        c->keys = (key_of_own_kernel(c, f) ?: autocast) | backend_keys(c->keys);
        kw_redispatch(c);
    } else if (autocast) {
        detour d = {{serve_in_place_of_backend}, f, c->data};
        c->keys = autocast | backend_keys(c->keys);
        kw_redispatch_through(c, &d.interceptor);
    } else {
        serve(c, f, c->data);
    }
}

static op_traits traits_of(const kw_op *op) {
    const kw_rules *rules = kw_op_rules(op);
    const kw_schema *schema = kw_op_schema(op);
    bool is_in_place = schema->n_args > 0 && schema->args[0].written && schema->args[0].list_depth == 0;
    bool is_decomposable = rules && rules->decomposition;
    int8_t first_factor = (int8_t)(kw_op_has_tag(op, "product") ? 0 : kw_op_has_tag(op, "added_product") ? 1 : -1);
    return (op_traits){.batching = find_batch_family(op),
                       .first_factor = first_factor,
                       .is_linear = first_factor >= 0 || kw_op_has_tag(op, "linear"),
                       .functional = is_in_place ? kw_op_property(op, "functional") : NULL,
                       .has_batched_kernel = kw_has_kernel(op, func_keys.batched),
                       .has_autograd_kernel = !rules && kw_has_kernel(op, func_keys.autograd),
                       .is_implicit = is_decomposable && kw_op_has_tag(op, "implicit"),
                       .is_decomposable = is_decomposable,
                       .is_random = kw_op_has_tag(op, "random"),
                       .is_pointwise = kw_op_has_tag(op, "pointwise"),
                       .is_factory = kw_op_has_tag(op, "factory"),
                       .is_view_in_place = kw_op_has_tag(op, "inplace_view")};
}

/* Like the tables that they go into, traits are never freed, so equal ones are shared. */
static const op_traits *shared_traits(op_traits wanted) {
    enum { TRAITS_BYTES = offsetof(op_traits, is_view_in_place) + sizeof(bool) }; /* Without the padding. */
    static struct kept {
        op_traits traits;
        struct kept *older;
    } * newest;
    for (const struct kept *each = newest; each; each = each->older) {
        if (memcmp(&each->traits, &wanted, TRAITS_BYTES) == 0) return &each->traits;
    }
    struct kept *made = malloc(sizeof *made);
    if (!made) return NULL;
    *made = (struct kept){wanted, newest};
    newest = made;
    return &made->traits;
}

/* Tables are made under the registry's lock, so the keys of one can share their traits. */
static kw_choice choose(const kw_op *op, kw_key key, const void *data) {
    static const kw_op *last_op;
    static uint64_t last_version;
    static const op_traits *last_traits;
    (void)key, (void)data;
    if (op != last_op || kw_tables_version() != last_version || !last_traits)
        last_traits = shared_traits(traits_of(op));
    last_op = op;
    last_version = kw_tables_version();
    if (!last_traits) return (kw_choice){NULL};
    return (kw_choice){handle, last_traits};
}

static kw_key claim(kw_scope *s, const char *name, const kw_layer *layer) {
    kw_key key = kw_claim_layer(s, name, layer);
    kw_register(s, &(kw_kernel_spec){sizeof(kw_kernel_spec), .key = key, .choose = choose});
    return key;
}

static bool is_wrapped(kw_scope *s, const kw_tensor *t) {
    const frame *f = kw_thread_slot(s, func_keys.slot);
    return f && wrapper_at(f->level, t);
}

static kw_value describe_wrapper(kw_scope *s, kw_tensor *t) {
    const wrapper *w = kw_tensor_slot(t, func_keys.slot);
    if (!w) return kw_none();
    int64_t place = 0;
    for (const frame *f = kw_thread_slot(s, func_keys.slot); f; f = f->outer) place += place || f->level == w->level;
    kw_values facts = KW_VALUES(kw_tensor_value(w->value), kw_int(place), kw_bool(w->level->kind == LEVEL_VMAP));
    return kw_hold(s, kw_list_value(facts));
}

static void init(kw_scope *s) {
    static const kw_func_service service = {sizeof service, vmap, derivative, vjp, jvp, loop_count};
    static const kw_levels_service levels = {sizeof levels, check_custom_function, apply_at_level,
                                             is_wrapped,    enter_dual_level,      attach_tangent,
                                             unpack_dual,   with_history,          describe_wrapper};
    const kw_layer first = {sizeof first, .must_be_above = "Autograd Autocast"};
    func_keys = (struct func_keys){.vmap_mode = claim(s, "FuncTorchVmapMode", &first),
                                   .batched = claim(s, "FuncTorchBatched", NULL),
                                   .grad_wrapper = claim(s, "FuncTorchGradWrapper", NULL),

                                   .autograd = kw_find_key(s, "Autograd"),
                                   .in_place_or_view = kw_find_key(s, "ADInplaceOrView"),
                                   .autocast = kw_find_key(s, "Autocast"),
                                   .python = kw_find_key(s, "Python"),
                                   .functionalize = kw_find_key(s, "Functionalize"),
                                   .conjugate = kw_find_key(s, "Conjugate"),
                                   .negative = kw_find_key(s, "Negative"),
                                   .zero_tensor = kw_find_key(s, "ZeroTensor"),
                                   .functionalize_slot = kw_find_slot(s, "functionalize"),
                                   .slot = kw_find_slot(s, "functorch")};
    static const char *const layouts[KW_COUNT(func_keys.layouts)] = {"CPU",    "Sparse",    "SparseCsr",
                                                                     "Mkldnn", "Quantized", "NestedTensor"};
    for (int64_t i = 0; i < KW_COUNT(layouts); i++) func_keys.layouts[i] = kw_find_key(s, layouts[i]);
    kw_provide(s, "func", &service);
    kw_provide(s, "levels", &levels);
}

KW_PLUGIN(.name = "functorch", .needs = "aten", .init = init);
