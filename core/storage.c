/* Storages: memory that a backend gives, or that somebody else owns. */
#include "registry.h"

#include <string.h>

static const kw_backend *runtime_of(const kw_storage *memory) {
    return &backend_row(memory->device)->runtime;
}

static bool is_host(const kw_storage *memory) {
    return memory->device.key == keys.host.key;
}

static inline void give_up_memory(storage *from) {
    const kw_storage *shared = &from->shared;
    if (from->from_backend) runtime_of(shared)->free(shared->device.index, shared->memory, shared->bytes);
    if (from->owner) kw_object_release(from->owner);
}

static inline void destroy_storage(kw_object *object) {
    storage *ended = (storage *)object;
    if (ended->slots.at) detach_all(this_thread(), &ended->slots);
    give_up_memory(ended);
}

const kw_type storage_type = {"Storage", destroy_storage};

void free_storage(kw_thread *thread, storage *ended) {
    destroy_storage(&ended->shared.object);
    give_block(thread, ended);
}

inline __attribute__((always_inline)) void give_memory(kw_scope *s, storage *to) {
    kw_storage *shared = &to->shared;
    const backend *row = backend_row(shared->device);
    if (unlikely(is_host(shared) && shared->bytes <= INLINE_BYTES)) {
        shared->memory = to->small;
    } else if (likely(shared->bytes > 0) && row->hooks) {
        to->owner = row->hooks->lend(s, shared->device, shared->bytes, &shared->memory);
    } else if (likely(shared->bytes > 0)) {
        shared->memory = row->runtime.allocate(s, shared->device.index, shared->bytes);
        to->from_backend = shared->memory != NULL;
        if (shared->memory) return;
        kw_fail(s, KW_OUT_OF_MEMORY, "cannot allocate %zu bytes on %s", shared->bytes,
                kw_device_text(s, shared->device));
    }
}

kw_tensor *with_memory(kw_scope *s, tensor *t) {
    give_memory(s, (storage *)t->shared.storage);
    return kw_ok(s) ? &t->shared : kw_placeholder();
}

static storage *scoped_storage(kw_scope *s, kw_device device, size_t bytes) {
    storage *made = kw_ok(s) && prepare_device(s, &device) ? bare_storage(s, device, bytes) : NULL;
    return made && push(s, kw_object_value(made)) ? made : NULL;
}

kw_storage *kw_storage_new(kw_scope *s, kw_device device, size_t bytes) {
    storage *made = scoped_storage(s, device, bytes);
    if (made) give_memory(s, made);
    return kw_ok(s) ? &made->shared : NULL;
}

kw_storage *kw_storage_wrap(kw_scope *s, kw_device device, void *memory, size_t bytes, void *owner) {
    storage *made = scoped_storage(s, device, bytes);
    if (!made) return NULL;
    made->shared.memory = memory;
    made->owner = kw_object_retain(owner);
    if (bytes == 0 && !memory) give_memory(s, made);
    return &made->shared;
}

bool extend_in_place(kw_storage *shared, size_t bytes) {
    bool has_no_memory = !shared->memory && shared->bytes > 0;
    bool has_room = has_no_memory || (shared->memory == ((storage *)shared)->small && bytes <= INLINE_BYTES);
    if (has_room) shared->bytes = bytes;
    return has_room;
}

void take_memory(kw_storage *to, kw_storage *from) {
    storage *taker = (storage *)to, *giver = (storage *)from;
    give_up_memory(taker);
    taker->owner = giver->owner;
    taker->from_backend = giver->from_backend;
    to->memory = from->memory == giver->small ? memcpy(taker->small, giver->small, from->bytes) : from->memory;
    to->bytes = from->bytes;
    giver->from_backend = false;
    giver->owner = NULL;
}

/* Memory from a backend passes to a second storage, which then owns it as it would own wrapped memory. */
kw_object *kw_storage_keep(kw_scope *s, kw_storage *shared) {
    if (!kw_ok(s)) return NULL;
    storage *kept = (storage *)shared;
    lock_registry(); /* Several threads may share a tensor that none of them changes. */
    storage *keeper = kept->from_backend ? bare_storage(s, shared->device, shared->bytes) : NULL;
    if (keeper) {
        keeper->shared.memory = shared->memory;
        keeper->from_backend = true;
        kept->from_backend = false;
        kept->owner = &keeper->shared.object;
    }
    STORE(shared->is_lent, true);
    kw_object *owner = kept->owner ? kept->owner : &shared->object;
    unlock_registry();
    return kw_ok(s) && push(s, kw_object_value(kw_object_retain(owner))) ? owner : NULL;
}

void kw_storage_changed(kw_storage *shared) {
    __atomic_fetch_add(&shared->version, 1, __ATOMIC_RELAXED);
}

void kw_storage_set_slot(kw_scope *s, kw_storage *shared, kw_slot slot, void *object) {
    if (shared) attach(s, &((storage *)shared)->slots, slot, object);
}

void *kw_storage_slot(const kw_storage *shared, kw_slot slot) {
    return attached(&((const storage *)shared)->slots, slot);
}
