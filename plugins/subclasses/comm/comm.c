/* CommTensor: the result of a collective in flight, which waits for it at its first use. */
#include <keyway/hooks.h>
#include <keyway/plugin.h>
#include <pthread.h>
#include <string.h>

/* Shared by a CommTensor and its aliases. */
typedef struct flight {
    kw_object object;
    pthread_mutex_t lock;
    bool has_landed;
} flight;

static void dispatch_comm(kw_call *c);

static const kw_subclass comm_subclass = {sizeof(kw_subclass), "CommTensor", .dispatch = dispatch_comm};

static kw_tensor *wait_and_unwrap(kw_scope *s, kw_tensor *t, void *data) {
    (void)data;
    if (!kw_is_instance(s, t, &comm_subclass)) return t;
    const kw_parts *parts = kw_parts_of(s, t);
    flight *state = parts->context;
    kw_tensor *inner = parts->inner.at[0];
    pthread_mutex_lock(&state->lock);
    if (!state->has_landed) {
        kw_tensor *landed = kw_c10d_functional_wait_tensor(s, inner);
        if (landed->storage != inner->storage) kw_copy_(s, inner, landed);
        state->has_landed = kw_ok(s);
    }
    pthread_mutex_unlock(&state->lock);
    return inner;
}

/* Asking for a size is no use of the values, nor is taking an alias, as autograd does to save a tensor. */
static void dispatch_comm(kw_call *c) {
    const char *name = kw_op_name(c->op);
    if (strcmp(name, "aten::alias") == 0 || strcmp(name, "aten::detach") == 0 || strstr(name, "aten::sym_") == name) {
        kw_values aliased = kw_hook_call_inner(c, 0);
        return kw_hook_return_wrapped(c, &aliased, 1);
    }
    kw_value args[KW_MAX_ARGS];
    for (int i = 0; i < c->n_args; i++) args[i] = kw_map_tensors(kw_call_scope(c), c->args[i], wait_and_unwrap, NULL);
    kw_hook_call(c, args);
}

static void wait_later(kw_call *c) {
    static const kw_type type = {"Flight"};
    kw_scope *s = kw_call_scope(c);
    flight *state = kw_object_new(s, &type, sizeof *state);
    if (!state) return;
    state->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    kw_below_inplace_or_view(s);
    kw_return(c, kw_wrap(s, (kw_parts){&comm_subclass, KW_TENSORS(kw_alias(s, kw_arg_tensor(c, 0))), state}));
}

static void init(kw_scope *s) {
    kw_register_kernel(s, "group::wait_later", kw_find_key(s, "Dense"), wait_later);
}

KW_PLUGIN(.name = "comm", .needs = "collectives hooks", .init = init);
