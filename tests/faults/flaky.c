/* The backend "flaky". It has every callback, and each one that can fail is a point for a device fault. */
#include "inject.h"
#include "jobs.h"

#include <stdlib.h>
#include <string.h>

static bool works(kw_scope *s, const char *callback) {
    if (fault_strikes(DEVICE_FAULT)) kw_fail(s, KW_DEVICE_ERROR, "%s was made to fail", callback);
    return kw_ok(s);
}

static void *new_handle(kw_scope *s, const char *callback, size_t bytes) {
    void *handle = works(s, callback) ? malloc(bytes) : NULL;
    if (!handle) kw_fail(s, KW_OUT_OF_MEMORY, "%s has no memory", callback);
    return handle;
}

/* Any other kind of failure would mean, for good, that there is no device. */
static int32_t count(kw_scope *s) {
    if (fault_strikes(DEVICE_FAULT)) kw_fail(s, KW_OUT_OF_MEMORY, "count was made to fail");
    return 2;
}

/* A full device gives no error. */
static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)index;
    return fault_strikes(DEVICE_FAULT) ? NULL : new_handle(s, "allocate", bytes);
}

static void free_memory(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    free(memory);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    if (works(s, "copy")) memmove((char *)to.memory + to.offset, (char *)from.memory + from.offset, bytes);
}

static void *open_stream(kw_scope *s, int32_t index) {
    static char streams[2];
    return works(s, "open_stream") ? &streams[index] : NULL;
}

static void synchronize(kw_scope *s, void *stream) {
    (void)stream;
    works(s, "synchronize");
}

static void *record_event(kw_scope *s, void *stream) {
    (void)stream;
    return new_handle(s, "record_event", 1);
}

static bool reached_event(kw_scope *s, void *event, bool wait) {
    (void)event, (void)wait;
    return works(s, "reached_event");
}

static void queue_wait(kw_scope *s, void *stream, void *event) {
    (void)stream, (void)event;
    works(s, "queue_wait");
}

static double elapsed(kw_scope *s, void *start, void *end) {
    (void)start, (void)end;
    return works(s, "elapsed");
}

static void *allocate_pinned(kw_scope *s, size_t bytes) {
    return new_handle(s, "allocate_pinned", bytes);
}

static void free_pinned(void *memory, size_t bytes) {
    free_memory(0, memory, bytes);
}

static void init(kw_scope *s) {
    kw_add_backend(s,
                   &(kw_backend){sizeof(kw_backend), "flaky", .count = count, .allocate = allocate, .free = free_memory,
                                 .copy = copy, .open_stream = open_stream, .synchronize = synchronize,
                                 .record_event = record_event, .reached_event = reached_event, .free_event = free,
                                 .queue_wait = queue_wait, .elapsed = elapsed, .allocate_pinned = allocate_pinned,
                                 .free_pinned = free_pinned});
}

const kw_plugin flaky_plugin = {sizeof(kw_plugin), KW_ABI_MAJOR, KW_ABI_MINOR, "flaky", .init = init};
