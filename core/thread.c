/* Guards over a thread's dispatch state, and snapshots of it. */
#include "keytable.h"

#include <string.h>

static bool push_guard(kw_scope *s, uint32_t tag, int index, kw_value before) {
    before.tag = tag;
    before.n = index;
    if (!kw_ok(s) || !push(s, before)) return false;
    s->thread->n_guards++;
    return true;
}

void end_guard(kw_thread *thread, kw_value guard) {
    thread->n_guards--;
    if (guard.tag == TAG_SWITCH_GUARD) {
        thread->switches[guard.n] = guard.i;
        return;
    }
    kw_object *replaced = thread->slots[guard.n];
    thread->slots[guard.n] = guard.object;
    release_object(thread, replaced);
}

void set_switch(kw_scope *s, int word, uint64_t value) {
    uint64_t *place = &s->thread->switches[word];
    if (*place != value && push_guard(s, TAG_SWITCH_GUARD, word, kw_int((int64_t)*place))) *place = value;
}

static void set_keys(kw_scope *s, int word, kw_keyset set, bool present) {
    if (!check_started(s)) return;
    kw_keyset before = s->thread->switches[word];
    set &= ~BACKEND_BITS;
    set_switch(s, word, present ? before | set : before & ~set);
}

/* A layout's kernels would take any tensor for one of their own. */
static bool check_includable(kw_scope *s, kw_key key) {
    return kw_require_key(s, key) &&
           KW_CHECK(s, !(kw_keyset_of(key) & keys.layouts & ~DENSE_BIT),
                    "%s cannot be included: it is a layout, which only a tensor can have", kw_key_name(key));
}

void kw_include(kw_scope *s, kw_key key, bool included) {
    if (included ? check_includable(s, key) : check_key(s, key)) set_keys(s, INCLUDED, kw_keyset_of(key), included);
}

void kw_exclude(kw_scope *s, kw_key key, bool excluded) {
    if (check_key(s, key)) set_keys(s, EXCLUDED, kw_keyset_of(key), excluded);
}

kw_keyset kw_included(const kw_scope *s) {
    return s->thread->switches[INCLUDED] | LOAD(keys.always_included);
}

kw_keyset kw_excluded(const kw_scope *s) {
    return s->thread->switches[EXCLUDED];
}

void kw_set_thread_keys(kw_scope *s, kw_keyset included, kw_keyset excluded) {
    set_switch(s, INCLUDED, included & ~(BACKEND_BITS | LOAD(keys.always_included)));
    set_switch(s, EXCLUDED, excluded & ~BACKEND_BITS);
}

void kw_below_autograd(kw_scope *s) {
    set_keys(s, EXCLUDED, keys.autograd, true);
}

void kw_below_inplace_or_view(kw_scope *s) {
    set_keys(s, EXCLUDED, keys.autograd | keys.functionalities[ID_ADInplaceOrView].bit, true);
}

void kw_below_layers(kw_scope *s) {
    set_keys(s, EXCLUDED, keys.layers, true);
}

void kw_set_grad_enabled(kw_scope *s, bool enabled) {
    set_switch(s, NO_GRAD, !enabled);
}

bool kw_grad_enabled(const kw_scope *s) {
    return !s->thread->switches[NO_GRAD];
}

void kw_set_inference_mode(kw_scope *s, bool on) {
    set_keys(s, EXCLUDED, keys.autograd, on);
    set_switch(s, NO_GRAD, on);
    set_switch(s, INFERENCE, on);
}

bool kw_inference_mode(const kw_scope *s) {
    return s->thread->switches[INFERENCE];
}

void kw_thread_set_slot(kw_scope *s, kw_slot slot, void *object) {
    kw_object **place = &s->thread->slots[slot];
    if (*place != object && push_guard(s, TAG_SLOT_GUARD, slot, kw_object_value(*place))) {
        *place = kw_object_retain(object);
    }
}

void *kw_thread_slot(const kw_scope *s, kw_slot slot) {
    return s->thread->slots[slot];
}

typedef struct snapshot {
    kw_object object;
    uint64_t switches[N_SWITCHES];
    kw_object *slots[MAX_SLOTS];
} snapshot;

static void destroy_snapshot(kw_object *object) {
    for (int i = 0; i < MAX_SLOTS; i++) kw_object_release(((snapshot *)object)->slots[i]);
}

static const kw_type snapshot_type = {"Snapshot", destroy_snapshot};

kw_object *kw_thread_snapshot(kw_scope *s) {
    snapshot *taken = kw_object_new(s, &snapshot_type, sizeof *taken);
    if (!taken) return NULL;
    memcpy(taken->switches, s->thread->switches, sizeof taken->switches);
    for (int i = 0; i < MAX_SLOTS; i++) taken->slots[i] = kw_object_retain(s->thread->slots[i]);
    return &taken->object;
}

void kw_thread_restore(kw_scope *s, const kw_object *object) {
    if (!KW_CHECK(s, object && object->type == &snapshot_type, "only a snapshot can be restored")) return;
    const snapshot *taken = (const snapshot *)object;
    for (int i = 0; i < N_SWITCHES; i++) set_switch(s, i, taken->switches[i]);
    for (int i = 0; i < MAX_SLOTS; i++) kw_thread_set_slot(s, i, taken->slots[i]);
}

void end_guards(kw_thread *thread, size_t n_left) {
    for (size_t above = thread->top; thread->n_guards > n_left; above -= ENTRY_BYTES) {
        kw_value entry = *entry_at(thread, above - ENTRY_BYTES);
        if (entry.tag < TAG_SWITCH_GUARD) continue;
        *entry_at(thread, above - ENTRY_BYTES) = kw_none();
        end_guard(thread, entry);
    }
}

/* What some guards found, oldest first. For a set of keys, `flipped` has the bits that they changed. */
typedef struct changes {
    kw_object object;
    size_t n;
    uint64_t flipped[EXCLUDED + 1];
    kw_value guards[];
} changes;

static void destroy_changes(kw_object *object) {
    const changes *all = (changes *)object;
    for (size_t i = 0; i < all->n; i++) {
        if (all->guards[i].tag == TAG_SLOT_GUARD) kw_object_release(all->guards[i].object);
    }
}

kw_object *kw_detach_guards(kw_scope *s) {
    static const kw_type type = {"Changes", destroy_changes};
    kw_thread *thread = s->thread;
    changes *all = kw_object_new(s, &type, sizeof *all + thread->top - s->mark);
    for (size_t at = s->mark; all && at < thread->top; at += ENTRY_BYTES) {
        kw_value *entry = entry_at(thread, at);
        if (entry->tag < TAG_SWITCH_GUARD) continue;
        if (entry->tag == TAG_SWITCH_GUARD && entry->n <= EXCLUDED)
            all->flipped[entry->n] |= thread->switches[entry->n] ^ entry->i;
        all->guards[all->n++] = *entry;
        *entry = kw_none();
        thread->n_guards--;
    }
    return (kw_object *)all;
}

void kw_revert(kw_scope *s, const kw_object *object) {
    const changes *all = (const changes *)object;
    for (const kw_value *guard = all->guards + all->n; guard-- > all->guards;) {
        if (guard->tag == TAG_SLOT_GUARD) {
            kw_thread_set_slot(s, (kw_slot)guard->n, guard->object);
            continue;
        }
        uint64_t own = guard->n <= EXCLUDED ? all->flipped[guard->n] : UINT64_MAX;
        set_switch(s, (int)guard->n, (s->thread->switches[guard->n] & ~own) | (guard->i & own));
    }
}
