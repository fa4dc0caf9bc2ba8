/* Each device's pool of streams, and the ones that a thread has made current. */
#include "devices.h"

#include <stdlib.h>

/* An event only tells of the work before it, and takes a moment itself. So to know whether a stream is idle, the kit
 * notes whether any work may have followed the last event, or the last wait. */
typedef struct stream_state {
    kw_stream shared;
    bool is_in_use;       /* Atomic. */
    bool is_awaited;      /* Atomic. A thread is waiting for work that no event follows. */
    kw_event *last_event; /* Retained, or NULL. The devices' lock guards it. */
} stream_state;

static stream_state no_state;

void note_stream_use(const kw_stream *stream) {
    bool *is_in_use = &((stream_state *)stream)->is_in_use;
    if (!__atomic_load_n(is_in_use, __ATOMIC_RELAXED)) __atomic_store_n(is_in_use, true, __ATOMIC_RELAXED);
}

bool take_stream_use(const kw_stream *stream) {
    return __atomic_exchange_n(&((stream_state *)stream)->is_in_use, false, __ATOMIC_RELAXED);
}

void replace_last_event(const kw_stream *stream, const kw_event *only_this, kw_event *event) {
    kw_event **last = &((stream_state *)stream)->last_event;
    lock_devices();
    kw_event *before = !only_this || *last == only_this ? *last : NULL;
    if (!only_this || before) *last = kw_object_retain(event);
    unlock_devices();
    kw_object_release(before);
}

static bool has_reached_last_event(kw_scope *s, const kw_stream *stream) {
    lock_devices();
    kw_event *last = kw_object_retain(((stream_state *)stream)->last_event);
    unlock_devices();
    bool has_reached = !last || kw_event_query(s, last);
    kw_object_release(last);
    return has_reached;
}

bool kw_stream_query(kw_scope *s, const kw_stream *stream) {
    if (take_stream_use(stream)) kw_event_record(s, stream);
    return has_reached_last_event(s, stream) &&
           !__atomic_load_n(&((stream_state *)stream)->is_awaited, __ATOMIC_RELAXED);
}

static const kw_stream *published_stream(const device_state *state, int id) {
    return __atomic_load_n(&state->streams[id], __ATOMIC_ACQUIRE);
}

static const kw_stream *open_stream(kw_scope *s, device_state *state, int id) {
    kw_stream *stream = lasting_memory(s, sizeof(stream_state));
    if (!stream) return NULL;
    *stream = (kw_stream){state->device, id};
    if (state->runtime->open_stream) stream->handle = state->runtime->open_stream(s, state->device.index);
    if (!kw_ok(s)) {
        free(stream);
        return NULL;
    }
    __atomic_store_n(&state->streams[id], stream, __ATOMIC_RELEASE);
    return stream;
}

static const kw_stream *stream_with_id(kw_scope *s, device_state *state, int id) {
    if (!state) return &no_state.shared;
    const kw_stream *stream = published_stream(state, id);
    if (stream) return stream;
    lock_devices();
    stream = published_stream(state, id) ?: open_stream(s, state, id);
    unlock_devices();
    return stream ?: &no_state.shared;
}

const kw_stream *kw_default_stream(kw_scope *s, kw_device device) {
    return stream_with_id(s, device_state_of(s, device), 0);
}

const kw_stream *kw_stream_new(kw_scope *s, kw_device device) {
    device_state *state = device_state_of(s, device);
    uint32_t turn = state ? __atomic_fetch_add(&state->n_streams_given, 1, __ATOMIC_RELAXED) : 0;
    return stream_with_id(s, state, 1 + (int)(turn % (KW_MAX_STREAMS - 1)));
}

/* A thread's current streams, newest first. Snapshots share the list, so a link never changes. */
typedef struct stream_choice {
    kw_object object;
    const kw_stream *stream;
    struct stream_choice *earlier;
} stream_choice;

static void destroy_choice(kw_object *object) {
    kw_object_release(((stream_choice *)object)->earlier);
}

static kw_slot choice_slot(kw_scope *s) {
    static kw_slot slot = -1;
    return cached_slot(s, &slot, "current streams");
}

void kw_set_current_stream(kw_scope *s, const kw_stream *stream) {
    static const kw_type type = {"StreamChoice", destroy_choice};
    kw_slot slot = choice_slot(s);
    stream_choice *choice = kw_object_new(s, &type, sizeof *choice);
    if (!choice) return;
    choice->stream = stream;
    choice->earlier = kw_object_retain(kw_thread_slot(s, slot));
    kw_thread_set_slot(s, slot, choice);
}

static const kw_stream *current_stream(kw_scope *s, kw_device device) {
    kw_slot slot = choice_slot(s);
    device_state *state = device_state_of(s, device);
    for (const stream_choice *choice = state ? kw_thread_slot(s, slot) : NULL; choice; choice = choice->earlier) {
        if (kw_same_device(choice->stream->device, state->device)) return choice->stream;
    }
    return stream_with_id(s, state, 0);
}

/* Whoever asks is about to queue work. */
const kw_stream *kw_current_stream(kw_scope *s, kw_device device) {
    const kw_stream *stream = current_stream(s, device);
    note_stream_use(stream);
    return stream;
}

void kw_stream_synchronize(kw_scope *s, const kw_stream *stream) {
    device_state *state = device_state_of(s, stream->device);
    if (!state || !state->runtime->synchronize) return;
    kw_scope waiting = kw_scope_open();
    bool was_in_use = take_stream_use(stream);
    if (was_in_use) __atomic_store_n(&((stream_state *)stream)->is_awaited, true, __ATOMIC_RELAXED);
    state->runtime->synchronize(&waiting, stream->handle);
    if (was_in_use) __atomic_store_n(&((stream_state *)stream)->is_awaited, false, __ATOMIC_RELAXED);
    if (!kw_ok(&waiting)) {
        kw_scope naming = kw_scope_open();
        kw_error_context(&waiting, "earlier work on %s failed", kw_device_text(&naming, stream->device));
        kw_scope_close(&naming);
    }
    kw_error_move(s, &waiting);
    kw_scope_close(&waiting);
    has_reached_last_event(s, stream); /* Lets go of it. */
    release_finished_holds(s, state);
}

/* It waits for every stream, even after one of them has reported a failure. */
void kw_synchronize(kw_scope *s, kw_device device) {
    const device_state *state = device_state_of(s, device);
    for (int id = 0; state && id < KW_MAX_STREAMS; id++) {
        const kw_stream *stream = published_stream(state, id);
        kw_scope waiting = kw_scope_open();
        if (stream) kw_stream_synchronize(&waiting, stream);
        kw_error_move(s, &waiting);
        kw_scope_close(&waiting);
    }
}
