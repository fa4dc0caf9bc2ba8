/* The observer. Each thread writes its own log, so it takes no lock. */
#include "coverage.h"
#include "profile.h"

#include <keyway/plugin.h>
#include <keyway/private/clock.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static thread_log *own_log(profile *p) {
    static _Thread_local thread_log *log;
    if (log || !(log = malloc(sizeof *log))) return log;
    *log = (thread_log){.open = -1, .id = gettid()};
    log->next = __atomic_exchange_n(&p->threads, log, __ATOMIC_ACQ_REL);
    return log;
}

static bool make_room(thread_log *log) {
    if (log->n < log->capacity) return true;
    int64_t capacity = 2 * log->capacity + 1024;
    span *grown = reallocarray(log->spans, capacity, sizeof *grown);
    if (!grown) return false;
    log->spans = grown;
    log->capacity = capacity;
    return true;
}

/* NULL if the device has failed, which the call itself will report. */
static kw_event *mark_device(const profile *p, span *marked) {
    kw_scope scope = kw_scope_open();
    if (!marked->stream) marked->stream = kw_current_stream(&scope, p->device);
    kw_event *event = kw_object_retain(kw_event_record(&scope, marked->stream));
    kw_scope_close(&scope);
    return event;
}

static bool may_queue_work(const profile *p, const span *begun) {
    if (!p->device_origin || begun->key != p->device.key) return false;
    const char *word = coverage_word(begun->entry);
    return strcmp(word, "native") == 0 || kw_op_has_tag(begun->op, "copy");
}

static void begin_span(const profile *p, thread_log *log, span begun) {
    if (may_queue_work(p, &begun)) {
        for (int64_t i = log->open; i >= 0; i = log->spans[i].parent) {
            kw_object_release(log->spans[i].device_start);
            log->spans[i].device_start = NULL;
        }
        begun.device_start = mark_device(p, &begun);
    }
    begun.parent = log->open;
    begun.start = 1e3 * milliseconds() - p->origin;
    log->open = log->n++;
    log->spans[log->open] = begun;
}

static void end_span(const profile *p, thread_log *log) {
    span *ended = &log->spans[log->open];
    ended->duration = 1e3 * milliseconds() - p->origin - ended->start;
    ended->self += ended->duration;
    if (ended->device_start) ended->device_end = mark_device(p, ended);
    log->open = ended->parent;
    if (log->open >= 0) log->spans[log->open].self -= ended->duration;
}

static void observe(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data) {
    profile *p = data;
    if (c->keys & p->meta_bit || c->op == p->compiled_part) return; /* The compiler's own. */
    thread_log *log = own_log(p);
    if (!log || !make_room(log)) p->is_incomplete = true;
    if (!log || p->is_incomplete) return;
    if (hop != KW_HOP_RETURN) {
        begin_span(p, log, (span){c->op, entry, kw_call_key(c), hop == KW_HOP_CALL});
    } else if (log->open >= 0) {
        end_span(p, log);
    }
}

void stop_profile(profile *p) {
    if (p->observer) kw_unregister(p->observer);
    p->observer = NULL;
}

static void free_logs(void *data) {
    profile *p = data;
    stop_profile(p);
    for (thread_log *log = p->threads, *next; log; log = next) {
        for (int64_t i = 0; i < log->n; i++) {
            kw_object_release(log->spans[i].device_start);
            kw_object_release(log->spans[i].device_end);
        }
        next = log->next;
        free(log->spans);
        free(log);
    }
}

profile *start_profile(kw_scope *s, kw_device device) {
    profile *p = kw_alloc(s, 1, sizeof *p);
    if (!p) return NULL;
    p->device = device;
    p->meta_bit = kw_keyset_of(kw_find_key(s, "Meta")) & ~kw_keyset_of(kw_find_key(s, "Dense"));
    p->compiled_part = kw_op_named(s, "compiler::run");
    if (kw_backend_of(device.key)->elapsed) {
        p->device_origin = kw_event_record(s, kw_current_stream(s, device));
        kw_event_synchronize(s, p->device_origin);
    }
    p->origin = 1e3 * milliseconds();
    p->observer = kw_observe(s, observe, p);
    kw_defer(s, free_logs, p);
    return p;
}
