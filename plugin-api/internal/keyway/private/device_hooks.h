/* What the core offers the kit's devices, inside the library. The core reaches the kit only through the hooks that
 * kw_add_backend sets. */
#pragma once

#include <keyway/plugin.h>

struct kw_device_hooks {
    /* In place of the backend's `allocate`: the caller's reference to an object that owns `*memory`, or NULL. */
    kw_object *(*lend)(kw_scope *s, kw_device device, size_t bytes, void **memory);

    /* The dtypes that the backend lacks and could narrow; and those that it does, which the rest are for. */
    uint64_t narrowable_dtypes, narrowed_dtypes;

    /* Makes a storage ready for a tensor of the dtype. A new one for a narrowed dtype comes with no memory. */
    void (*prepare_storage)(kw_scope *s, kw_storage *storage, kw_dtype dtype);

    /* Runs one of the backend's own kernels. */
    void (*run_kernel)(kw_call *c, kw_kernel kernel);
};

/* The core's. kw_claim_backend is these two, with no hooks. */
kw_backend read_backend(const kw_backend *given);
kw_key claim_backend(kw_scope *s, kw_backend runtime, const struct kw_device_hooks *hooks);

/* Lengthens a storage if that needs no new memory. */
bool extend_in_place(kw_storage *storage, size_t bytes);

/* `to` gives up its memory, and takes over that of `from`, which the caller then releases. */
void take_memory(kw_storage *to, kw_storage *from);
