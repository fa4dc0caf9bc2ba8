/* Reference-counted objects, and the slots that hold them. */
#include "registry.h"

#include <string.h>

/* An object's `reserved` field says whether it is a block. */
void *kw_object_new(kw_scope *s, const kw_type *type, size_t bytes) {
    /* The stack has room first, so that no destructor ever sees an object that its maker has not. */
    if (!kw_ok(s) || (s->thread->top == s->thread->capacity && !reserve_stack(s, 1))) return NULL;
    bool is_block = bytes <= BLOCK_BYTES;
    kw_object *object = is_block ? take_block(s) : malloc(bytes);
    if (!object) {
        fail_out_of_memory(s);
        return NULL;
    }
    memset(object, 0, bytes);
    *object = (kw_object){type, 1, is_block};
    put(s->thread, kw_object_value(object));
    return object;
}

void *kw_object_retain(void *object) {
    if (object) add_reference(&((kw_object *)object)->refs);
    return object;
}

static __attribute__((noinline)) void free_object(kw_thread *thread, kw_object *object) {
    if (object->type->destroy) object->type->destroy(object);
    if (object->reserved) {
        give_block(thread, object);
    } else {
        free(object);
    }
}

void release_object(kw_thread *thread, kw_object *object) {
    if (object && drop_reference(&object->refs)) free_object(thread, object);
}

void kw_object_release(void *object) {
    if (object && drop_reference(&((kw_object *)object)->refs)) free_object(this_thread(), object);
}

kw_slot kw_find_slot(kw_scope *s, const char *name) {
    static char *names[MAX_SLOTS];
    lock_registry();
    kw_slot slot = 0;
    while (slot < MAX_SLOTS && names[slot] && strcmp(names[slot], name) != 0) slot++;
    if (slot == MAX_SLOTS) {
        kw_fail(s, KW_UNSUPPORTED, "there is no slot left for \"%s\": all %d are taken", name, MAX_SLOTS);
    } else if (!names[slot] && !(names[slot] = strdup(name))) {
        fail_out_of_memory(s);
    }
    unlock_registry();
    return slot % MAX_SLOTS;
}

_Static_assert(MAX_SLOTS * sizeof(kw_object *) <= BLOCK_BYTES, "the slots must fit a block");

void attach(kw_scope *s, attachments *to, kw_slot slot, void *object) {
    if (kw_ok(s) && !to->at) *to = (attachments){take_block(s), 0};
    if (!kw_ok(s)) return;
    kw_object *before = attached(to, slot);
    to->at[slot] = kw_object_retain(object);
    to->used |= 1U << slot;
    release_object(s->thread, before);
}

void detach_all(kw_thread *thread, attachments *from) {
    FOR_EACH_BIT(slot, from->used) release_object(thread, from->at[slot]);
    give_block(thread, from->at);
}
