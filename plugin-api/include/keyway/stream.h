/* Streams, events and the memory that asynchronous work uses. All of it works on every device: where a backend has
 * no streams, work has ended by the time that its call returns. */
#pragma once

#include <keyway/tensor.h>

/* A queue of work that runs in order. It is read-only, and lives as long as the process. */
typedef struct kw_stream {
    kw_device device;
    int32_t id;   /* 0 for the device's default stream. */
    void *handle; /* From the backend's open_stream, or NULL if it has none. */
} kw_stream;

enum { KW_MAX_STREAMS = 32 };

/* These never return NULL: after a failure, they give a stream of no device. */
KW_API const kw_stream *kw_default_stream(kw_scope *s, kw_device device);
KW_API const kw_stream *kw_current_stream(kw_scope *s, kw_device device);

/* Another stream than the default one. As in PyTorch, they come from a pool and are handed out in turn. */
KW_API const kw_stream *kw_stream_new(kw_scope *s, kw_device device);

/* A guard: this thread's work for the stream's device goes to it. The current device does not change. */
KW_API void kw_set_current_stream(kw_scope *s, const kw_stream *stream);

/* Wait for all that has been queued on one stream, or on a device, and fail if any of it has. */
KW_API void kw_stream_synchronize(kw_scope *s, const kw_stream *stream);
KW_API void kw_synchronize(kw_scope *s, kw_device device);

/* Whether the stream has done all that was queued on it. It does not wait. */
KW_API bool kw_stream_query(kw_scope *s, const kw_stream *stream);

/* A point in a stream's work. It is an object that the scope owns, and NULL once the scope has failed. */
typedef struct kw_event kw_event;

/* Marks the end of what has been queued so far. */
KW_API kw_event *kw_event_record(kw_scope *s, const kw_stream *stream);
KW_API bool kw_event_query(kw_scope *s, const kw_event *event); /* Whether the stream has reached it. */

/* Waits until it has. */
KW_API void kw_event_synchronize(kw_scope *s, const kw_event *event);

/* What is queued on `stream` from now on runs after the event. */
KW_API void kw_stream_wait(kw_scope *s, const kw_stream *stream, const kw_event *event);

/* Milliseconds between two events of one device. It waits for both. */
KW_API double kw_event_elapsed(kw_scope *s, const kw_event *start, const kw_event *end);

/* Says that `stream` uses a tensor that was made on another one, so that its memory is not reused too soon. */
KW_API void kw_record_stream(kw_scope *s, const kw_tensor *t, const kw_stream *stream);

/* kw_storage_copy, but it need not wait for a copy to a device, or to pinned memory. A pinned storage is kept alive
 * until the copy ends. Any other host source is staged, so it may be changed at once. */
KW_API void kw_storage_copy_async(kw_scope *s, kw_storage *to, size_t to_offset, kw_storage *from, size_t from_offset,
                                  size_t bytes);

/* A copy of a host tensor in memory that `device` reaches directly. With no device, the default one pins it if it
 * can, and else the first that can. If none can, it is ordinary memory that counts as pinned. */
KW_API kw_tensor *kw_to_pinned(kw_scope *s, kw_tensor *t, kw_device device);

/* Whether its memory is from kw_to_pinned. */
KW_API bool kw_storage_is_pinned(kw_scope *s, kw_storage *storage);
