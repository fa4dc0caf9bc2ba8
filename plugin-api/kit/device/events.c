/* Events, and objects that are held until one is reached. */
#include "devices.h"

#include <keyway/private/clock.h>
#include <stdlib.h>

struct kw_event {
    kw_object object;
    const kw_stream *stream;
    const kw_backend *runtime;
    void *handle;       /* NULL if the backend has no events: the stream had reached it when it was recorded. */
    double recorded_at; /* Then, by the host's clock. */
};

static void destroy_event(kw_object *object) {
    const kw_event *event = (kw_event *)object;
    if (event->handle) event->runtime->free_event(event->handle);
}

kw_event *kw_event_record(kw_scope *s, const kw_stream *stream) {
    static const kw_type type = {"Event", destroy_event};
    const device_state *state = device_state_of(s, stream->device);
    kw_event *event = kw_object_new(s, &type, sizeof *event);
    if (!event) return NULL;
    event->stream = stream;
    event->runtime = state->runtime;
    if (state->runtime->record_event) {
        take_stream_use(stream);
        event->handle = state->runtime->record_event(s, stream->handle);
        if (kw_ok(s)) replace_last_event(stream, NULL, event);
        if (!kw_ok(s)) note_stream_use(stream);
    } else {
        kw_stream_synchronize(s, stream);
        event->recorded_at = milliseconds();
    }
    return kw_ok(s) ? event : NULL;
}

static bool check_event(kw_scope *s, const kw_event *event) {
    if (KW_CHECK(s, event, "no event was given")) kw_require_device(s, event->stream->device);
    return kw_ok(s);
}

static bool is_reached(kw_scope *s, const kw_event *event, bool wait) {
    return !event->handle || event->runtime->reached_event(s, event->handle, wait);
}

static bool check_reached(kw_scope *s, const kw_event *event, bool wait) {
    if (!check_event(s, event) || !is_reached(s, event, wait)) return false;
    replace_last_event(event->stream, event, NULL);
    return true;
}

bool kw_event_query(kw_scope *s, const kw_event *event) {
    return check_reached(s, event, false);
}

void kw_event_synchronize(kw_scope *s, const kw_event *event) {
    check_reached(s, event, true);
}

void kw_stream_wait(kw_scope *s, const kw_stream *stream, const kw_event *event) {
    if (!check_event(s, event) || !event->handle || event->stream == stream) return;
    if (event->runtime->queue_wait && kw_same_device(stream->device, event->stream->device)) {
        note_stream_use(stream);
        event->runtime->queue_wait(s, stream->handle, event->handle);
    } else {
        kw_event_synchronize(s, event);
    }
}

double kw_event_elapsed(kw_scope *s, const kw_event *start, const kw_event *end) {
    kw_event_synchronize(s, start);
    kw_event_synchronize(s, end);
    if (!KW_CHECK(s, kw_same_device(start->stream->device, end->stream->device),
                  "events of %s and %s have no clock in common", kw_device_text(s, start->stream->device),
                  kw_device_text(s, end->stream->device))) {
        return 0;
    }
    if (!start->handle) return end->recorded_at - start->recorded_at;
    if (start->runtime->elapsed) return start->runtime->elapsed(s, start->handle, end->handle);
    kw_fail(s, KW_UNSUPPORTED, "the backend \"%s\" does not time its events", start->runtime->name);
    return 0;
}

typedef struct hold {
    kw_event *event;
    kw_object *object;
    struct hold *next;
} hold;

void wait_regardless(const kw_stream *stream) {
    kw_scope waiting = kw_scope_open();
    if (stream->device.key) kw_stream_synchronize(&waiting, stream);
    kw_scope_close(&waiting);
}

void hold_until_done(kw_scope *s, const kw_stream *stream, kw_object *object) {
    device_state *state = device_state_of(s, stream->device);
    kw_event *event = kw_event_record(s, stream);
    hold *added = lasting_memory(s, sizeof *added);
    if (!added) return wait_regardless(stream);
    lock_devices();
    *added = (hold){kw_object_retain(event), kw_object_retain(object), state->holds};
    __atomic_store_n(&state->holds, added, __ATOMIC_RELAXED);
    unlock_devices();
}

void release_finished_holds(kw_scope *s, device_state *state) {
    if (!__atomic_load_n(&state->holds, __ATOMIC_RELAXED)) return;
    hold *finished = NULL;
    lock_devices();
    for (hold **link = &state->holds; *link && kw_ok(s);) {
        hold *each = *link;
        if (is_reached(s, each->event, false)) {
            __atomic_store_n(link, each->next, __ATOMIC_RELAXED);
            each->next = finished;
            finished = each;
        } else {
            link = &each->next;
        }
    }
    unlock_devices();
    while (finished) {
        hold *next = finished->next;
        kw_object_release(finished->event);
        kw_object_release(finished->object);
        free(finished);
        finished = next;
    }
}
