/* The runtime. Copying is how values are read and written, so it runs the trace if that has a say in them. */
#include "lazy.h"

#include <keyway/stream.h>

/* Keyway waits for the stream after a copy to or from the host, which is no reason to run the trace. */
static _Atomic bool has_just_copied;

static int32_t count(kw_scope *s) {
    kw_require_device(s, target_device(s));
    kw_error_context(s, "`device` under [lazy]");
    return kw_ok(s);
}

static void destroy_cell(kw_object *object) {
    kw_object_release(((cell *)object)->real);
    free(((cell *)object)->failure);
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    static const kw_type type = {"LazyCell", destroy_cell};
    (void)index;
    cell *made = kw_object_new(s, &type, sizeof *made);
    if (made) made->bytes = bytes;
    return kw_object_retain(made);
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    ((cell *)memory)->is_freed = true;
    kw_object_release(memory);
}

kw_storage *real_storage(kw_scope *s, cell *c) {
    if (c->failure) kw_fail(s, KW_INVALID, "this lazy tensor has no values, as an earlier call failed: %s", c->failure);
    if (!c->real) c->real = kw_object_retain(kw_storage_new(s, target_device(s), c->bytes));
    return kw_ok(s) ? c->real : NULL;
}

static kw_storage *storage_at(kw_scope *s, kw_place place, size_t bytes) {
    if (place.index >= 0) return real_storage(s, place.memory);
    return kw_storage_wrap(s, kw_host_device(), place.memory, place.offset + bytes, NULL);
}

static void copy(kw_scope *outer, kw_place to, kw_place from, size_t bytes) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    lock_trace(s);
    const cell *written = to.index < 0 ? NULL : to.memory, *read = from.index < 0 ? NULL : from.memory;
    if ((written && written->is_traced) || (read && (read->is_made || read->is_written))) run_trace(s);
    kw_storage *target = storage_at(s, to, bytes), *source = storage_at(s, from, bytes);
    kw_storage_copy(s, target, to.offset, source, from.offset, bytes);
    has_just_copied = !written || !read;
    kw_scope_close(s);
}

static void *open_stream(kw_scope *s, int32_t index) {
    (void)s, (void)index;
    return &pending;
}

static void synchronize(kw_scope *outer, void *stream) {
    (void)stream;
    if (has_just_copied) {
        has_just_copied = false;
        return;
    }
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    lock_trace(s);
    run_trace(s);
    kw_synchronize(s, target_device(s));
    kw_scope_close(s);
}

const kw_backend lazy_runtime = {sizeof(kw_backend),
                                 "lazy",
                                 "Lazy",
                                 .count = count,
                                 .allocate = allocate,
                                 .free = release,
                                 .copy = copy,
                                 .open_stream = open_stream,
                                 .synchronize = synchronize,
                                 .later_dtypes = UINT64_MAX};
