/* Devices, and the storages that hold their memory. */
#pragma once

#include <keyway/object.h>
#include <keyway/scope.h>

/* "cpu", "cuda:1", a vendor's name or a backend's key, in any letter case. It starts no driver, and the
 * device need not be present. */
KW_API kw_device kw_parse_device(kw_scope *s, const char *text);

/* The reverse: "cuda:1". The scope owns the text. */
KW_API const char *kw_device_text(kw_scope *s, kw_device device);

/* The CPU. */
KW_API kw_device kw_host_device(void);

/* Index -1 is not resolved: see kw_resolve_device. */
static inline bool kw_same_device(kw_device a, kw_device b) {
    return a.key == b.key && a.index == b.index;
}

/* How many devices the backend has. 0 if it has none, or no plugin; using one then says why. */
KW_API int32_t kw_device_count(kw_key backend);

/* The device that is meant: the default one for no device, the current one for index -1. */
KW_API kw_device kw_resolve_device(const kw_scope *s, kw_device device);

/* The same, but it fails, with the reason, unless the device is there to use. */
KW_API kw_device kw_require_device(kw_scope *s, kw_device device);

/* Guards: the current device of a backend, and where factories make tensors unless told. */
KW_API void kw_set_current_device(kw_scope *s, kw_device device);
KW_API void kw_set_default_device(kw_scope *s, kw_device device);

/* Read-only. Tensors that alias each other share one, even if they have no memory. */
typedef struct kw_storage {
    kw_object object;
    void *memory; /* An address on the host; elsewhere the backend's own handle. NULL if there is none. */
    size_t bytes;
    kw_device device;
    uint64_t version; /* Counts the writes of operators, of kw_storage_copy, and those of kw_storage_changed. */
    bool is_lent;     /* Its memory has been handed out, as by DLPack, so writes may go uncounted. */
} kw_storage;

/* The scope owns the result, which is NULL once the scope has failed. */
KW_API kw_storage *kw_storage_new(kw_scope *s, kw_device device, size_t bytes);

/* A storage over existing memory. It retains `owner`, if there is one, for as long as it uses the memory. */
KW_API kw_storage *kw_storage_wrap(kw_scope *s, kw_device device, void *memory, size_t bytes, void *owner);

/* Makes a storage at least `bytes` long, and keeps its contents. */
KW_API void kw_storage_grow(kw_scope *s, kw_storage *storage, size_t bytes);

/* Copies bytes between any two devices; between different backends, through the host. Within one device the copy is
 * queued on the current stream, and otherwise it has ended on return. */
KW_API void kw_storage_copy(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                            size_t bytes);

/* Reports a write through `memory` or kw_data, so that autograd and compiled models drop what they kept from before. */
KW_API void kw_storage_changed(kw_storage *storage);

/* A layer's state on a storage, which retains it. NULL clears the slot. */
KW_API void kw_storage_set_slot(kw_scope *s, kw_storage *storage, kw_slot slot, void *object);
KW_API void *kw_storage_slot(const kw_storage *storage, kw_slot slot);
