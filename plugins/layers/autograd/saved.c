/* The tensors that nodes keep for backward. */
#include "node.h"

#include <keyway/private/library.h>
#include <keyway/private/lock.h>
#include <keyway/private/values.h>
#include <sched.h>

kw_tensor *stand_in(kw_scope *s, kw_tensor *t) {
    if (is_plain(s, t)) return plain_alias(s, t);
    if (!kw_keyset_has(t->keys, layer.grad_wrapper)) return kw_detach(s, t);
    /* To detach a transform's wrapper would also cut the history that the levels around it keep. */
    kw_tensor *alias = kw_alias(s, t);
    forget_view(s, alias);
    set_history(s, alias, (edge){0});
    return alias;
}

static uint32_t version_of(const kw_tensor *t) {
    return (uint32_t)tensor_version(t);
}

static void keep(kw_scope *s, operand *to, kw_tensor *t, bool as_stand_in) {
    kw_tensor *kept = as_stand_in ? stand_in(s, t) : t;
    if (!kw_ok(s)) return;
    to->saved = kw_retain(kept);
    to->version = version_of(kept);
    to->is_stand_in = as_stand_in;
}

/* False unless the thread has hooks for saved tensors. */
static bool keep_packed(kw_scope *s, operand *to, kw_tensor *t, bool as_stand_in) {
    if (!kw_thread_slot(s, layer.history)) return false;
    to->hold = kw_object_retain(pack_saved(s, as_stand_in ? stand_in(s, t) : t));
    to->is_packed = to->is_stand_in = true;
    return true;
}

/* The holds on the tensors of one storage. It is an object, which does not own them. */
typedef struct hold_list {
    kw_object object;
    struct hold *first;
} hold_list;

typedef struct hold {
    kw_object object;
    kw_tensor *tensor; /* Retained. NULL once it has been written to. */
    uint32_t version;
    hold_list *list; /* Retained. */
    struct hold *next, **link;
} hold;

FORK_SAFE_LOCK(holds)

/* The caller has the lock, and then owns the result. */
static kw_tensor *empty_hold(hold *h) {
    kw_tensor *t = h->tensor;
    if (!t) return NULL;
    *h->link = h->next;
    if (h->next) h->next->link = h->link;
    h->tensor = NULL;
    return t;
}

static void destroy_hold(kw_object *object) {
    lock_holds();
    kw_tensor *t = empty_hold((hold *)object);
    unlock_holds();
    kw_release(t);
    kw_object_release(((hold *)object)->list);
}

static void keep_by_hold(kw_scope *s, operand *to, kw_tensor *t) {
    static const kw_type list_type = {"AutogradHolds"}, type = {"AutogradHold", destroy_hold};
    guard_holds_across_fork();
    hold *h = kw_object_new(s, &type, sizeof *h);
    lock_holds();
    hold_list *list = kw_storage_slot(t->storage, layer.history);
    if (!list) kw_storage_set_slot(s, t->storage, layer.history, list = kw_object_new(s, &list_type, sizeof *list));
    if (kw_ok(s)) {
        *h = (hold){h->object, kw_retain(t), version_of(t), kw_object_retain(list), list->first, &list->first};
        if (h->next) h->next->link = &h->next;
        list->first = h;
        to->hold = kw_object_retain(h);
        to->version = h->version;
        to->is_held = true;
    }
    unlock_holds();
}

void drop_stale_holds(const kw_tensor *t) {
    const hold_list *list = kw_storage_slot(t->storage, layer.history);
    for (kw_tensor *stale; list; kw_release(stale)) {
        lock_holds();
        hold *h = list->first;
        while (h && h->version == version_of(t)) h = h->next;
        stale = h ? empty_hold(h) : NULL;
        unlock_holds();
        if (!stale) break;
    }
}

void release_saved(operand *kept) {
    if (kept->is_held || kept->is_packed) return kw_object_release(kept->hold);
    kw_release(kept->saved);
}

/* A reference of the caller's own. NULL if a write has emptied the hold. */
static kw_tensor *retain_held(const operand *kept) {
    lock_holds();
    kw_tensor *t = kw_retain(((const hold *)kept->hold)->tensor);
    unlock_holds();
    return t;
}

/* A later write could put this node in the history of `t`, so a stand-in is kept where that costs no call, and else a
 * hold. A leaf is never written to with history. */
void save_input(kw_scope *s, operand *to, kw_tensor *t) {
    if (!t || to->saved) return;
    if (t->flags & KW_IS_WRAPPED_NUMBER) return keep(s, to, t, false);
    if (!KW_CHECK(s, !(t->flags & KW_IS_INFERENCE),
                  "inference tensors cannot be saved for backward; clone %s outside inference mode first",
                  kw_tensor_text(s, t))) {
        return;
    }
    bool is_leaf = to->source && !to->source->kind->differentiate;
    if (keep_packed(s, to, t, !is_leaf && is_plain(s, t))) return;
    if (!is_leaf && !is_plain(s, t)) return keep_by_hold(s, to, t);
    keep(s, to, t, !is_leaf);
}

void save_result(kw_scope *s, operand *to, kw_tensor *t, uint32_t output) {
    if (!t || to->saved) return;
    if (!keep_packed(s, to, t, true)) keep(s, to, t, true);
    to->is_result = true;
    to->output = output;
}

/* Threads may run backward through one node at once. Returns false if a saved tensor is gone. */
static bool take_saved(kw_scope *s, node *n, kw_operand *operands, bool keeps) {
    bool is_whole = true;
    while (__atomic_test_and_set(&n->locked, __ATOMIC_ACQUIRE)) sched_yield();
    for (uint32_t i = 0; i < n->n_operands; i++) {
        operand *kept = &n->operands[i];
        is_whole &= !kept->was_freed;
        if (!kept->saved) continue;
        if (kept->is_packed) {
            operands[i].value = (kw_tensor *)kw_hold(s, kw_object_value(kept->hold)).object; /* Until it is unpacked. */
        } else {
            kw_tensor *t = kept->is_held ? retain_held(kept) : keeps ? kw_retain(kept->saved) : kept->saved;
            operands[i].value = t ? kw_adopt(s, t) : NULL;
        }
        if (keeps) continue;
        if (kept->is_held || kept->is_packed) kw_give(s, kw_object_value(kept->hold));
        kept->saved = NULL;
        kept->was_freed = true;
    }
    __atomic_clear(&n->locked, __ATOMIC_RELEASE);
    return is_whole;
}

void unpack_saved(kw_scope *s, node *n, kw_operand *operands, bool keeps) {
    if (!KW_CHECK(s, take_saved(s, n, operands, keeps),
                  "trying to backward through the graph a second time, but its saved tensors have been freed; "
                  "set retain_graph the first time")) {
        return;
    }
    for (uint32_t i = 0; i < n->n_operands; i++) {
        const operand *kept = &n->operands[i];
        kw_tensor *t = operands[i].value;
        if (t && kept->is_packed)
            operands[i].value = t =
                unpack_packed(s, (kw_object *)t, i < n->n_inputs + n->n_outputs ? &operands[i] : NULL);
        if (!KW_CHECK(s, t || !kept->is_held, "a saved tensor, %s%s, has been modified by an inplace operation",
                      kw_dtype_name(operands[i].dtype), kw_ints_text(s, operands[i].sizes))) {
            return;
        }
        if (!t) continue;
        if (!KW_CHECK(s, kept->is_packed || version_of(t) == kept->version,
                      "a saved tensor, %s, has been modified by an inplace operation: it is at version %" PRIu32
                      ", and was saved at version %" PRIu32,
                      kw_tensor_text(s, t), version_of(t), kept->version)) {
            return;
        }
        edge history = {kept->is_result ? n : kept->source, kept->output};
        if (!kept->is_stand_in || !history.from || !kw_is_inexact(t->dtype) || !kw_grad_enabled(s)) continue;
        operands[i].value = stand_in(s, t);
        set_history(s, operands[i].value, history);
    }
}

/* A tensor does not show who else holds it, but its storage does once the caller's reference has become an alias. */
kw_tensor *claim(kw_scope *s, kw_tensor *owned, bool *is_sole) {
    *is_sole = false;
    if (!kw_ok(s) || kw_grad_enabled(s) || !kw_is_contiguous(owned) || !is_plain(s, owned)) return owned;
    kw_tensor *alias = kw_retain(plain_alias(s, owned));
    kw_drop(s, alias);
    kw_release(owned);
    *is_sole = __atomic_load_n(&alias->storage->object.refs, __ATOMIC_ACQUIRE) == 1;
    return alias;
}
