/* The call path: from arguments to a key set, to a kernel, and back with the results. */
#include "arguments.h"

#include <string.h>

kw_key kw_call_key(const kw_call *c) {
    return c->internal_entry->key;
}

static void notify(kw_call *c, kw_hop hop, const kw_entry *entry) {
    for (const kw_registration *r = newest_registration(OBSERVER); r; r = r->older) {
        if (in_force(r)) r->observer(c, hop, &entry->info, (void *)r->data);
    }
}

static void run_narrowed(kw_call *c) {
    const kw_entry *entry = c->internal_entry;
    keys.backends[entry->table->backend].hooks->run_kernel(c, entry->kernel);
}

static bool is_narrowing_kernel(const kw_entry *entry) {
    int b = entry->table->backend;
    return narrowed_dtypes(b) && entry->info.registered_for == make_key(ID_Dense, b) && !entry->info.is_fallback;
}

static void run_kernel(kw_call *c, kw_kernel kernel) {
    if (c->internal_flags & INTERCEPTED) {
        c->internal_interceptor->hop(c, kernel, c->internal_interceptor);
    } else {
        kernel(c);
    }
}

/* For calls that are observed or may involve several devices. A backend's kernel is spared checking that its
 * tensors share a device, and runs with that one current. */
static __attribute__((noinline)) void watched_hop(kw_call *c, kw_hop hop) {
    const kw_entry *entry = c->internal_entry;
    notify(c, hop, entry);
    if (keys.functionalities[id_of(entry->key)].traits & LAYOUT) {
        kw_device device = kw_call_device(c);
        if (backend_of(device.key) == entry->table->backend) {
            if (keys.backends[entry->table->backend].lost) kw_require_device(&c->scope, device);
            set_switch(&c->scope, CURRENT_DEVICE + entry->table->backend - 1, device.index);
        }
    }
    if (kw_ok(&c->scope)) run_kernel(c, is_narrowing_kernel(entry) ? run_narrowed : entry->kernel);
    notify(c, KW_HOP_RETURN, entry);
}

static inline void run_entry(kw_call *c, const kw_entry *entry, kw_hop hop) {
    c->internal_entry = entry;
    c->data = entry->data;
    if (unlikely(c->internal_flags & WATCHED)) {
        watched_hop(c, hop);
    } else {
        entry->kernel(c);
    }
}

static COLD void clear_results(kw_value *results, int64_t n) {
    for (int64_t i = 0; i < n; i++) results[i] = kw_none();
}

/* Empties the call's scope, and gives the caller the results or the error. */
static __attribute__((noinline)) void settle(kw_call *c) {
    kw_scope *s = &c->scope;
    if (unlikely(c->n_returned != c->n_results)) {
        kw_fail(s, KW_INTERNAL, "the %s kernel of \"%s\" gave %d results, but the schema has %d",
                kw_key_name(kw_call_key(c)), c->internal_entry->info.plugin ?: "", c->n_returned, c->n_results);
    }
    kw_value held[KW_MAX_ARGS];
    int n = 0;
    for (; n < c->n_results && kw_ok(s); n++) {
        kw_value *v = &c->results[n];
        held[n] = v->tag == KW_TAG_TENSOR ? stack_reference(s->thread, v->tensor) : (*v = kw_value_own(s, *v));
    }
    unwind(s->thread, s->mark);
    for (int i = 0; i < n; i++) push(s, held[i]);
    if (kw_ok(s)) return;
    unwind(s->thread, s->mark);
    clear_results(c->results, c->n_results);
    error_leaves_op(s, c->op);
    kw_error_move(s->parent, s);
}

static COLD void refuse(kw_scope *s, const kw_op *op, const kw_value *args, int64_t n_args, kw_value *results,
                        int64_t n_results) {
    if (KW_CHECK(s, op, "no operator was given")) refuse_arguments(s, op, args, n_args, n_results);
    clear_results(results, n_results);
}

/* Most kernels make their one result first, and it then changes hands where it lies. The cheapest calls, where a jump
 * shows most, return an argument, so they get the straight path. */
static inline bool settle_quickly(kw_call *c) {
    kw_thread *thread = c->scope.thread;
    size_t mark = c->scope.mark;
    if (unlikely(!kw_ok(&c->scope))) return false;
    if (unlikely(c->n_results != 1)) return c->n_results == 0 && c->n_returned == 0 && thread->top == mark;
    if (unlikely(c->n_returned != 1 || c->results->tag != KW_TAG_TENSOR)) return false;
    kw_tensor *result = c->results->tensor;
    if (unlikely(thread->top != mark)) {
        if (unlikely(entry_at(thread, mark)->tensor != result)) return false;
        if (likely(thread->top == mark + ENTRY_BYTES)) return true;
        unwind(thread, mark + ENTRY_BYTES);
        return kw_ok(&c->scope);
    }
    if (unlikely(!has_room(thread) || ((tensor *)result)->home != thread)) return false;
    put(thread, reference_at_home((tensor *)result));
    return true;
}

static inline kw_keyset call_keys(const kw_thread *thread, const table *found, kw_keyset set) {
    return (set | thread->switches[INCLUDED] | found->always) & ~thread->switches[EXCLUDED] & found->live;
}

static __attribute__((noinline)) void run_any_call(kw_call *c, const definition *d, kw_keyset allowed) {
    kw_keyset set = argument_keys(c->scope.thread, d, c->args);
    const table *found = set ? find_table(c->scope.parent, c->op, top_backend(set)) : NULL;
    if (unlikely(!found)) return refuse(c->scope.parent, c->op, c->args, c->n_args, c->results, c->n_results);
    c->keys = call_keys(c->scope.thread, found, set) & allowed;
    if (set & found->watching) c->internal_flags |= WATCHED;
    run_entry(c, top_entry(found, c->keys), KW_HOP_CALL);
    if (unlikely(!settle_quickly(c))) settle(c);
}

static inline bool add_tensor_keys(const kw_value *v, kw_keyset *set) {
    if (unlikely(v->tag != KW_TAG_TENSOR)) return false;
    *set |= v->tensor->keys;
    return true;
}

/* The keys of the usual call, which is given no list, Device or Layout. False for any other. */
static inline bool usual_keys(const kw_thread *thread, const definition *d, const kw_value *args, kw_keyset *set) {
    *set = 0;
    if (likely(d->has_one_key_arg)) return add_tensor_keys(&args[0], set);
    if (likely(d->tensor_args & 1) && !add_tensor_keys(&args[0], set)) return false;
    if (likely(d->tensor_args & 2) && !add_tensor_keys(&args[1], set)) return false;
    if (unlikely(d->later_args)) {
        FOR_EACH_BIT(i, d->later_args) {
            bool is_left_out = args[i].tag == KW_TAG_NONE && !(d->tensor_args >> i & 1);
            if (!is_left_out && !add_tensor_keys(&args[i], set)) return false;
        }
    }
    if (unlikely(!(*set & BACKEND_BITS))) *set = with_defaults(thread, *set);
    return true;
}

/* Sets the keys of a call that nothing watches, and finds its first entry. False for any other call.
 * It guesses the first backend, and then that no layer has work, so that the processor can read the table and the entry
 * without waiting for the tensors' keys. */
static inline bool find_entry(kw_call *c, const kw_thread *thread, const kw_op *op, kw_keyset set,
                              const kw_entry **entry) {
    const table *found = LOAD(op->tables[0]);
    c->keys = call_keys(thread, found, set);
    if (likely(c->keys == found->direct)) {
        *entry = top_entry(found, DENSE_BIT);
        return true;
    }
    if (unlikely(!(set & BACKEND_BITS))) return false;
    if (unlikely(set & found->watching)) {
        found = LOAD(op->tables[__builtin_ctzll(set)]);
        if (unlikely(set & found->watching)) return false;
        c->keys = call_keys(thread, found, set);
    }
    *entry = top_entry(found, c->keys);
    return true;
}

_Static_assert(offsetof(kw_call, internal_entry) == offsetof(kw_call, n_args) + sizeof((definition){0}.call_counts),
               "call_counts must cover these fields");

void kw_dispatch(kw_scope *s, const kw_op *op, const kw_value *args, int64_t n_args, kw_value *results,
                 int64_t n_results) {
    if (unlikely(!kw_ok(s) || !op)) return refuse(s, op, args, n_args, results, n_results);
    const definition *d = LOAD(op->definition);
    if (unlikely(d->n_args != n_args || d->n_results != n_results)) {
        return refuse(s, op, args, n_args, results, n_results);
    }
    kw_thread *thread = s->thread;
    kw_call c; /* Filled field by field, as clearing it first costs a tenth of the call. */
    c.scope = (kw_scope){thread, thread->top, NULL, s};
    c.op = op;
    c.args = args;
    c.results = results;
    memcpy((char *)&c + offsetof(kw_call, n_args), d->call_counts, sizeof d->call_counts);
    kw_keyset set;
    const kw_entry *entry;
    if (unlikely(!usual_keys(thread, d, args, &set) || !find_entry(&c, thread, op, set, &entry))) {
        return run_any_call(&c, d, UINT64_MAX);
    }
    c.internal_entry = entry;
    c.data = entry->data;
    entry->kernel(&c);
    if (unlikely(!settle_quickly(&c))) settle(&c);
}

static inline __attribute__((always_inline)) void dispatch_call(kw_call c, kw_scope *s, kw_keyset allowed) {
    const definition *d = LOAD(c.op->definition);
    if (unlikely(!kw_ok(s) || d->n_args != c.n_args || d->n_results != c.n_results)) {
        return refuse(s, c.op, c.args, c.n_args, c.results, c.n_results);
    }
    c.scope = (kw_scope){s->thread, s->thread->top, NULL, s};
    run_any_call(&c, d, allowed);
}

void kw_dispatch_into(kw_scope *s, const kw_op *op, kw_values args, kw_values allocated, kw_value *results) {
    dispatch_call((kw_call){.op = op,
                            args.at,
                            results,
                            .n_args = (uint8_t)args.n,
                            (uint8_t)allocated.n,
                            .internal_flags = PREALLOCATED,
                            .internal_results = allocated.at},
                  s, UINT64_MAX);
}

void kw_dispatch_within(kw_scope *s, const kw_op *op, kw_keyset allowed, kw_values args, kw_value *results) {
    uint8_t n_results = (uint8_t)LOAD(op->definition)->n_results;
    dispatch_call((kw_call){.op = op, args.at, results, .n_args = (uint8_t)args.n, n_results}, s,
                  allowed | keys.layouts | BACKEND_BITS);
}

/* What a kernel finds as it left it when the code that it passed the call to returns. */
typedef struct frame {
    const kw_entry *entry;
    const void *data;
    kw_keyset keys;
    size_t n_guards;
} frame;

static inline frame enter(kw_call *c) {
    c->n_returned = 0;
    return (frame){c->internal_entry, c->data, c->keys, c->scope.thread->n_guards};
}

static inline void leave(kw_call *c, frame before) {
    c->internal_entry = before.entry;
    c->data = before.data;
    c->keys = before.keys;
    if (unlikely(c->scope.thread->n_guards != before.n_guards)) end_guards(c->scope.thread, before.n_guards);
}

void kw_redispatch(kw_call *c) {
    if (!kw_ok(&c->scope)) return;
    frame before = enter(c);
    c->keys &= before.entry->below;
    run_entry(c, top_entry(before.entry->table, c->keys), KW_HOP_REDISPATCH);
    leave(c, before);
}

void kw_redispatch_with(kw_call *c, const kw_value *args, kw_keyset excluded) {
    uint64_t *switches = c->scope.thread->switches;
    kw_keyset excluded_before = switches[EXCLUDED];
    const kw_value *args_before = c->args;
    switches[EXCLUDED] |= excluded & ~BACKEND_BITS;
    c->args = args ?: args_before;
    kw_redispatch(c);
    c->args = args_before;
    switches[EXCLUDED] = excluded_before;
}

void kw_redispatch_through(kw_call *c, kw_interceptor *interceptor) {
    uint32_t flags_before = c->internal_flags;
    kw_interceptor *before = flags_before & INTERCEPTED ? c->internal_interceptor : NULL;
    c->internal_flags |= WATCHED | INTERCEPTED;
    c->internal_interceptor = interceptor;
    kw_redispatch(c);
    c->internal_flags = flags_before;
    c->internal_interceptor = before;
}

/* It restores nothing, so a kernel that ends with it pays only for a jump. */
void kw_fallthrough(kw_call *c) {
    const kw_entry *running = c->internal_entry;
    c->keys &= running->below;
    if (kw_ok(&c->scope)) run_entry(c, top_entry(running->table, c->keys), KW_HOP_REDISPATCH);
}

bool kw_backend_takes_key(const kw_call *c) {
    const kw_entry *running = c->internal_entry;
    kw_keyset rest = c->keys & running->below;
    if (c->internal_flags & NOT_TAKEN || rest & keys.layers) return false;
    const kw_entry *backend = top_entry(running->table, rest & keys.layouts);
    return (backend->takes & keys.functionalities[id_of(running->key)].bit) != 0;
}

/* What a kernel shadows may not take the tensors that it does, so the layers that stood aside come first. */
static COLD const kw_entry *after_taker(kw_call *c, const kw_entry *taker) {
    kw_keyset passed = kw_argument_keys(&c->scope, c->op, c->args) & taker->takes & taker->table->live;
    if (!passed || c->internal_flags & NOT_TAKEN) return (const kw_entry *)taker->info.next;
    c->internal_flags |= NOT_TAKEN;
    c->keys |= passed;
    return top_entry(taker->table, c->keys);
}

void kw_decline(kw_call *c) {
    if (!kw_ok(&c->scope)) return;
    frame before = enter(c);
    const kw_entry *next = (const kw_entry *)before.entry->info.next;
    run_entry(c, unlikely(before.entry->takes) ? after_taker(c, before.entry) : next, KW_HOP_DECLINE);
    leave(c, before);
}

bool kw_check_order(kw_call *c) {
    const kw_entry *running = c->internal_entry;
    kw_keyset own = keys.functionalities[id_of(running->key)].bit;
    FOR_EACH_BIT(bit, c->keys & running->below & ~(BACKEND_BITS | keys.layouts)) {
        int id = keys.by_rank[64 - bit];
        if (likely(!(keys.functionalities[id].must_be_above & own))) continue;
        kw_fail(&c->scope, KW_UNSUPPORTED,
                "%s and %s cannot be used together in this order: %s must be above; "
                "change `priority` in keyway.conf",
                kw_key_name(running->key), kw_key_name(id), kw_key_name(id));
    }
    return kw_ok(&c->scope);
}
