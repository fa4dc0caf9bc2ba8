/* Copying bytes between storages, and what each kind of copy must wait for. */
#include "devices.h"
#include "narrow.h"

#include <keyway/private/device_hooks.h>
#include <keyway/private/library.h>

static bool is_host(const kw_storage *storage) {
    return storage->device.key == kw_host_device().key;
}

static bool check_range(kw_scope *s, const kw_storage *storage, size_t offset, size_t bytes) {
    return KW_CHECK(s, offset <= storage->bytes && bytes <= storage->bytes - offset,
                    "%zu bytes at offset %zu do not fit a storage of %zu", bytes, offset, storage->bytes) &&
           KW_CHECK(s, storage->memory || is_narrowed(s, storage), "the tensor has no memory of its own to copy");
}

/* One side of a copy. The host has no stream. */
typedef struct side {
    kw_place place;
    const kw_stream *stream;
} side;

static side side_of(kw_scope *s, const kw_storage *storage, size_t offset) {
    if (is_host(storage)) return (side){{-1, storage->memory, offset}};
    const kw_stream *stream = kw_current_stream(s, storage->device);
    return (side){{storage->device.index, storage->memory, offset, stream->handle}, stream};
}

/* Returns the stream that it is queued on, or NULL if both sides are the host. */
static const kw_stream *start_copy(kw_scope *s, side to, side from, size_t bytes) {
    const kw_stream *stream = to.stream ?: from.stream;
    if (from.stream && from.stream != stream) kw_stream_synchronize(s, from.stream);
    if (kw_ok(s)) kw_backend_of((stream ? stream->device : kw_host_device()).key)->copy(s, to.place, from.place, bytes);
    return stream;
}

static void copy_between_backends(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from,
                                  size_t from_offset, size_t bytes) {
    kw_scope staging = kw_scope_within(s);
    kw_storage *staged = kw_storage_new(&staging, kw_host_device(), bytes);
    copy_bytes(&staging, staged, 0, from, from_offset, bytes);
    copy_bytes(&staging, to, to_offset, staged, 0, bytes);
    kw_scope_close(&staging);
}

void copy_bytes(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                size_t bytes) {
    if (bytes == 0 || !check_range(s, to, to_offset, bytes) || !check_range(s, from, from_offset, bytes)) return;
    if (is_narrowed(s, to) || is_narrowed(s, from)) return copy_narrowed(s, to, to_offset, from, from_offset, bytes);
    if (to->device.key != from->device.key && !is_host(to) && !is_host(from)) {
        return copy_between_backends(s, to, to_offset, from, from_offset, bytes);
    }
    side target = side_of(s, to, to_offset);
    const kw_stream *stream = start_copy(s, target, side_of(s, from, from_offset), bytes);
    if (!kw_same_device(to->device, from->device)) kw_stream_synchronize(s, stream);
}

/* Whether the copy is between the host and a device that can tell when it has ended. */
static bool can_be_left_running(kw_scope *s, kw_storage *to, kw_storage *from) {
    if (is_host(to) == is_host(from)) return false;
    const kw_storage *on_device = is_host(to) ? from : to;
    if (!on_device->memory || is_narrowed(s, on_device)) return false;
    return kw_backend_of(on_device->device.key)->record_event && (is_host(from) || kw_storage_is_pinned(s, to));
}

static void leave_running(kw_scope *s, kw_storage *to, size_t to_offset, kw_storage *from, size_t from_offset,
                          size_t bytes) {
    if (is_host(from) && !kw_storage_is_pinned(s, from)) {
        kw_storage *staged = kw_storage_new(s, kw_host_device(), bytes);
        copy_bytes(s, staged, 0, from, from_offset, bytes);
        from = staged;
        from_offset = 0;
    }
    if (!kw_ok(s)) return;
    kw_object *host_memory = kw_storage_keep(s, is_host(to) ? to : from);
    side target = side_of(s, to, to_offset);
    const kw_stream *stream = start_copy(s, target, side_of(s, from, from_offset), bytes);
    device_state *state = device_state_of(s, stream->device);
    hold_until_done(s, stream, host_memory);
    if (state) release_finished_holds(s, state);
}

void kw_storage_transfer(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                         size_t bytes, bool is_async) {
    bool is_left_running = is_async && bytes > 0 && check_range(s, to, to_offset, bytes) &&
                           check_range(s, from, from_offset, bytes) && can_be_left_running(s, to, (kw_storage *)from);
    if (!is_left_running) return copy_bytes(s, to, to_offset, from, from_offset, bytes);
    kw_scope staging = kw_scope_within(s);
    leave_running(&staging, to, to_offset, (kw_storage *)from, from_offset, bytes);
    kw_scope_close(&staging);
}

void kw_storage_copy(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                     size_t bytes) {
    if (kw_ok(s) && bytes > 0) kw_storage_changed(to);
    copy_bytes(s, to, to_offset, from, from_offset, bytes);
}

void kw_storage_copy_async(kw_scope *s, kw_storage *to, size_t to_offset, kw_storage *from, size_t from_offset,
                           size_t bytes) {
    if (kw_ok(s) && bytes > 0) kw_storage_changed(to);
    kw_storage_transfer(s, to, to_offset, from, from_offset, bytes, true);
}

void kw_storage_grow(kw_scope *s, kw_storage *storage, size_t bytes) {
    if (!kw_ok(s) || bytes <= storage->bytes || extend_in_place(storage, bytes)) return;
    kw_scope growing = kw_scope_within(s);
    kw_storage *larger = kw_storage_new(&growing, storage->device, bytes);
    if (larger) copy_bytes(&growing, larger, 0, storage, 0, storage->bytes);
    if (kw_ok(&growing)) take_memory(storage, larger);
    kw_scope_close(&growing);
}
