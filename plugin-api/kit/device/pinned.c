/* Host memory that a device reaches directly. */
#include "devices.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/shapes.h>

typedef struct pinned {
    kw_object object;
    const kw_backend *runtime; /* NULL if no backend can pin. */
    kw_storage *ordinary;      /* The memory, in that case. */
    void *memory;
    size_t bytes;
} pinned;

static void destroy_pinned(kw_object *object) {
    const pinned *ended = (pinned *)object;
    if (ended->runtime && ended->memory) ended->runtime->free_pinned(ended->memory, ended->bytes);
    kw_object_release(ended->ordinary);
}

static const kw_type pinned_type = {"PinnedMemory", destroy_pinned};

static const kw_backend *if_it_pins(kw_key key) {
    const kw_backend *runtime = kw_backend_of(key);
    return runtime && runtime->allocate_pinned && kw_device_count(key) > 0 ? runtime : NULL;
}

static const kw_backend *pinning_backend(kw_scope *s, kw_device device) {
    const kw_backend *runtime = if_it_pins(kw_require_device(s, device).key);
    const kw_key *keys;
    for (int64_t i = device.key ? 0 : kw_keys(s, &keys); i > 0 && !runtime; i--) runtime = if_it_pins(keys[i - 1]);
    return runtime;
}

static kw_storage *pinned_storage(kw_scope *s, kw_device device, size_t bytes) {
    const kw_backend *runtime = bytes > 0 ? pinning_backend(s, device) : NULL;
    pinned *owner = kw_object_new(s, &pinned_type, sizeof *owner);
    if (!owner) return NULL;
    owner->runtime = runtime;
    owner->bytes = bytes;
    if (runtime) {
        owner->memory = runtime->allocate_pinned(s, bytes);
    } else if ((owner->ordinary = kw_object_retain(kw_storage_new(s, kw_host_device(), bytes)))) {
        owner->memory = owner->ordinary->memory;
    }
    if (!owner->memory) kw_fail(s, KW_OUT_OF_MEMORY, "cannot pin %zu bytes", bytes);
    return kw_storage_wrap(s, kw_host_device(), owner->memory, bytes, owner);
}

kw_tensor *kw_to_pinned(kw_scope *s, kw_tensor *t, kw_device device) {
    if (!KW_CHECK(s, t->flags & KW_IS_HOST, "only dense host tensors can be pinned, not %s on %s", kw_tensor_text(s, t),
                  kw_device_text(s, t->device))) {
        return kw_placeholder();
    }
    kw_storage *storage = pinned_storage(s, device, (size_t)t->numel * kw_dtype_size(t->dtype));
    return kw_copy_(s, kw_tensor_on(s, storage, t->dtype, kw_sizes(t), kw_is_dense(t) ? t->strides : NULL, 0), t);
}

bool kw_storage_is_pinned(kw_scope *s, kw_storage *storage) {
    kw_scope asking = kw_scope_within(s);
    const kw_object *owner = kw_storage_keep(&asking, storage);
    bool is_pinned = owner && owner->type == &pinned_type;
    kw_scope_close(&asking);
    return is_pinned;
}
