/* --profile: a span for every hop of every call, as a trace for Perfetto and as a table. */
#pragma once

#include <keyway/inspect.h>
#include <keyway/registry.h>
#include <keyway/stream.h>

/* Times are in microseconds, from the start of the profile. */
typedef struct span {
    const kw_op *op;
    const kw_entry_info *entry;
    kw_key key;
    bool is_call;   /* The first hop of its call. */
    int64_t parent; /* Its position, or -1. */
    double start, duration, self;

    /* Only the innermost span on a device keeps its events, so no device time is counted twice. */
    const kw_stream *stream;
    kw_event *device_start, *device_end;
} span;

typedef struct thread_log {
    span *spans;
    int64_t n, capacity;
    int64_t open; /* The innermost span that has not ended, or -1. */
    int id;
    struct thread_log *next;
} thread_log;

typedef struct profile {
    kw_registration *observer;
    thread_log *threads;
    double origin;
    kw_device device;
    kw_keyset meta_bit;
    const kw_op *compiled_part;
    kw_event *device_origin; /* Reached at `origin`. NULL if the device does not time events. */
    bool is_incomplete;      /* Memory ran out. */
} profile;

/* record.c. One in a process. It records until stop_profile, and the scope owns it. */
profile *start_profile(kw_scope *s, kw_device device);
void stop_profile(profile *p);

/* trace.c. Prints the top operators of a profile that has stopped, and writes its trace. */
void report_profile(kw_scope *s, profile *p, const char *path);
