/* Reference-counted objects: storages, graphs, generators, and whatever state a plugin keeps. */
#pragma once

#include <keyway/base.h>

typedef struct kw_type {
    const char *name;                   /* As a schema writes it: "Generator". */
    void (*destroy)(kw_object *object); /* Releases what the object holds, not the object. May be NULL. */
} kw_type;

/* The first member of every object. */
struct kw_object {
    const kw_type *type;
    uint32_t refs;
    uint32_t reserved;
};

/* A zeroed object of `bytes`, header included, that the scope owns. NULL once the scope has failed. */
KW_API void *kw_object_new(kw_scope *s, const kw_type *type, size_t bytes);

/* Take and give up a reference of the caller's own, on any thread. Both take NULL. */
KW_API void *kw_object_retain(void *object);
KW_API void kw_object_release(void *object);

/* The same name always gives the same slot. A process has 32. */
KW_API kw_slot kw_find_slot(kw_scope *s, const char *name);
