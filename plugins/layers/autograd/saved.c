/* The tensors that nodes keep for backward. */
#include "node.h"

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
    return (uint32_t)__atomic_load_n(&t->storage->version, __ATOMIC_RELAXED);
}

static void keep(kw_scope *s, operand *to, kw_tensor *t, bool as_stand_in) {
    kw_tensor *kept = as_stand_in ? stand_in(s, t) : t;
    if (!kw_ok(s)) return;
    to->saved = kw_retain(kept);
    to->version = version_of(kept);
    to->is_stand_in = as_stand_in;
}

/* A later write could put this node in the history of `t`, so a stand-in is kept where that costs no call. A leaf is
 * never written to with history. */
void save_input(kw_scope *s, operand *to, kw_tensor *t) {
    if (!t || to->saved) return;
    if (t->flags & KW_IS_WRAPPED_NUMBER) return keep(s, to, t, false);
    if (!KW_CHECK(s, !(t->flags & KW_IS_INFERENCE),
                  "inference tensors cannot be saved for backward; clone %s outside inference mode first",
                  kw_tensor_text(s, t))) {
        return;
    }
    bool is_leaf = to->source && !to->source->kind->differentiate;
    keep(s, to, t, !is_leaf && is_plain(s, t));
}

void save_result(kw_scope *s, operand *to, kw_tensor *t, uint32_t output) {
    if (!t || to->saved) return;
    keep(s, to, t, true);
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
        operands[i].value = kw_adopt(s, keeps ? kw_retain(kept->saved) : kept->saved);
        if (keeps) continue;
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
        if (!t) continue;
        if (!KW_CHECK(s, version_of(t) == kept->version,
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
