/* What the kit keeps for each device that has been used. Nothing here is ever destroyed, so a tensor may be released
 * at any point of the process's exit. */
#pragma once

#include <keyway/plugin.h>

typedef struct device_state {
    kw_device device;
    const kw_backend *runtime;
    const kw_stream *streams[KW_MAX_STREAMS]; /* By id, each published once it is open. */
    uint32_t n_streams_given;
    struct hold *holds;
    struct block **bins[KW_MAX_STREAMS]; /* The cache of each stream, by size class. */
    kw_memory_stats stats;
    struct device_state *next;
} device_state;

/* NULL, with the reason, unless the device is there to use. */
device_state *device_state_of(kw_scope *s, kw_device device);

/* Guards the kit's lists. It is never held while waiting for a device, or while releasing an object. */
void lock_devices(void);
void unlock_devices(void);

/* Zeroed memory that no scope owns, or NULL with an error. */
void *lasting_memory(kw_scope *s, size_t bytes);

/* A slot that is found at first use. `*cache` starts at -1. */
kw_slot cached_slot(kw_scope *s, kw_slot *cache, const char *name);

/* For kw_stream_query: work is being queued; whether any has been since this was last asked; and an event has followed.
 */
void note_stream_use(const kw_stream *stream);
bool take_stream_use(const kw_stream *stream);
void replace_last_event(const kw_stream *stream, const kw_event *only_this, kw_event *event);

/* For when a failure has left no other way to know that a stream is done with some memory. */
void wait_regardless(const kw_stream *stream);

/* Retains `object` until the work that is now queued on `stream` has ended. If it fails, it waits for that. */
void hold_until_done(kw_scope *s, const kw_stream *stream, kw_object *object);
void release_finished_holds(kw_scope *s, device_state *state);

kw_object *lend_from_cache(kw_scope *s, kw_device device, size_t bytes, void **memory);

/* kw_storage_copy that is not counted as a write. */
void copy_bytes(kw_scope *s, kw_storage *to, size_t to_offset, const kw_storage *from, size_t from_offset,
                size_t bytes);
