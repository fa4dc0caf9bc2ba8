/* The device runtime. Each stream is a thread with a queue. Nothing is torn down at exit, so tensors may outlive main.
 */
#include "sim.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MAX_DEVICES = 8, DL_EXTENSION_DEVICE = 12 };

static int64_t n_devices, capacity, delay;
static _Atomic int64_t used[MAX_DEVICES];

static int32_t count(kw_scope *s) {
    (void)s;
    return (int32_t)n_devices;
}

/* A handle is an address with its bits inverted, so that reading through one faults. */
char *device_address(void *handle) {
    return (char *)~(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    (void)s;
    int64_t used_before = atomic_fetch_add(&used[index], (int64_t)bytes);
    bool fits = (int64_t)bytes <= capacity - used_before;
    void *memory = fits ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (memory != MAP_FAILED) return device_address(memory);
    used[index] -= (int64_t)bytes;
    return NULL;
}

static void release(int32_t index, void *memory, size_t bytes) {
    munmap(device_address(memory), bytes);
    used[index] -= (int64_t)bytes;
}

static size_t memory_size(kw_scope *s, int32_t index) {
    (void)s, (void)index;
    return (size_t)capacity;
}

typedef struct stream {
    pthread_mutex_t mutex;
    pthread_cond_t has_work, has_progressed;
    job *first, **end;
    int64_t n_queued, n_done;
    char failure[128];
} stream;

static void *serve(void *handle) {
    stream *q = handle;
    for (;;) {
        pthread_mutex_lock(&q->mutex);
        while (!q->first) pthread_cond_wait(&q->has_work, &q->mutex);
        job *next = q->first;
        q->first = next->next;
        if (!q->first) q->end = &q->first;
        pthread_mutex_unlock(&q->mutex);

        if (delay > 0) usleep(delay);
        next->run(next);
        free(next);

        pthread_mutex_lock(&q->mutex);
        q->n_done++;
        pthread_cond_broadcast(&q->has_progressed);
        pthread_mutex_unlock(&q->mutex);
    }
    return NULL;
}

static void *open_stream(kw_scope *s, int32_t index) {
    stream *q = malloc(sizeof *q);
    pthread_t thread;
    if (q) {
        *q = (stream){.mutex = PTHREAD_MUTEX_INITIALIZER,
                      .has_work = PTHREAD_COND_INITIALIZER,
                      .has_progressed = PTHREAD_COND_INITIALIZER,
                      .end = &q->first};
    }
    if (q && pthread_create(&thread, NULL, serve, q) == 0) {
        pthread_detach(thread);
        return q;
    }
    free(q);
    kw_fail(s, KW_DEVICE_ERROR, "cannot start a stream on sim:%" PRId32, index);
    return NULL;
}

void enqueue(kw_scope *s, void *handle, const job *work, size_t bytes) {
    stream *q = handle;
    job *queued = kw_ok(s) ? malloc(bytes) : NULL;
    if (!queued) return kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the queue");
    memcpy(queued, work, bytes);
    *queued = (job){.run = work->run, .stream = q};
    pthread_mutex_lock(&q->mutex);
    *q->end = queued;
    q->end = &queued->next;
    q->n_queued++;
    pthread_cond_signal(&q->has_work);
    pthread_mutex_unlock(&q->mutex);
}

void fail_later(job *running, const char *format, ...) {
    stream *q = running->stream;
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&q->mutex);
    if (!q->failure[0]) vsnprintf(q->failure, sizeof q->failure, format, values);
    pthread_mutex_unlock(&q->mutex);
    va_end(values);
}

/* A point in a stream: after its first `n_jobs`. */
typedef struct point {
    stream *stream;
    int64_t n_jobs;
} point;

static point end_of(stream *q) {
    pthread_mutex_lock(&q->mutex);
    point end = {q, q->n_queued};
    pthread_mutex_unlock(&q->mutex);
    return end;
}

static bool is_passed(point p, bool wait) {
    pthread_mutex_lock(&p.stream->mutex);
    while (wait && p.stream->n_done < p.n_jobs) pthread_cond_wait(&p.stream->has_progressed, &p.stream->mutex);
    bool passed = p.stream->n_done >= p.n_jobs;
    pthread_mutex_unlock(&p.stream->mutex);
    return passed;
}

static void synchronize(kw_scope *s, void *handle) {
    stream *q = handle;
    is_passed(end_of(q), true);
    pthread_mutex_lock(&q->mutex);
    if (q->failure[0]) kw_fail(s, KW_INVALID, "%s", q->failure);
    q->failure[0] = '\0';
    pthread_mutex_unlock(&q->mutex);
}

typedef struct transfer {
    job job;
    kw_place to, from;
    size_t bytes;
} transfer;

static char *address_of(kw_place place) {
    return (place.index < 0 ? (char *)place.memory : device_address(place.memory)) + place.offset;
}

static void run_transfer(job *running) {
    const transfer *t = (transfer *)running;
    memmove(address_of(t->to), address_of(t->from), t->bytes);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    transfer work = {{.run = run_transfer}, to, from, bytes};
    enqueue(s, to.stream ?: from.stream, &work.job, sizeof work);
}

typedef struct event {
    point point;
    double milliseconds;
    atomic_int n_owners; /* Keyway, and the job that notes the time. */
} event;

typedef struct event_job {
    job job;
    event *event;
    point awaited;
} event_job;

static void free_event(void *handle) {
    event *e = handle;
    if (--e->n_owners == 0) free(e);
}

static void note_time(job *running) {
    event *e = ((event_job *)running)->event;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    e->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    free_event(e);
}

static void *record_event(kw_scope *s, void *handle) {
    event_job work = {.job.run = note_time, .event = malloc(sizeof(event))};
    if (!work.event) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for an event");
        return NULL;
    }
    work.event->n_owners = 2;
    enqueue(s, handle, &work.job, sizeof work);
    work.event->point = end_of(handle);
    return work.event;
}

static bool reached_event(kw_scope *s, void *handle, bool wait) {
    (void)s;
    return is_passed(((event *)handle)->point, wait);
}

static void await_point(job *running) {
    is_passed(((event_job *)running)->awaited, true);
}

static void queue_wait(kw_scope *s, void *waiting, void *awaited) {
    event_job work = {.job.run = await_point, .awaited = ((event *)awaited)->point};
    enqueue(s, waiting, &work.job, sizeof work);
}

static double elapsed(kw_scope *s, void *start, void *end) {
    (void)s;
    return ((event *)end)->milliseconds - ((event *)start)->milliseconds;
}

static void *allocate_pinned(kw_scope *s, size_t bytes) {
    (void)s;
    return malloc(bytes);
}

static void free_pinned(void *memory, size_t bytes) {
    (void)bytes;
    free(memory);
}

static void init(kw_scope *s) {
    n_devices = kw_setting_int(s, "sim", "devices", 0, MAX_DEVICES, 2);
    capacity = 1024 * kw_setting_int(s, "sim", "memory", 1, INT64_C(1) << 40, 16 << 20);
    delay = kw_setting_int(s, "sim", "delay", 0, 999999, 0);
    bool is_narrow = kw_setting_choice(s, "sim", "bits", KW_NAMES("64", "32"), 0);
    uint64_t wide = 1U << KW_INT64 | 1U << KW_FLOAT64 | 1U << KW_COMPLEX128;
    kw_backend backend = {
        .struct_size = sizeof backend,
        .name = "sim",
        .dtypes = is_narrow ? ~wide : 0,
        .count = count,
        .allocate = allocate,
        .free = release,
        .copy = copy,
        .open_stream = open_stream,
        .synchronize = synchronize,
        .record_event = record_event,
        .reached_event = reached_event,
        .free_event = free_event,
        .queue_wait = queue_wait,
        .elapsed = elapsed,
        .capacity = memory_size,
        .later_dtypes = UINT64_MAX,
        .allocate_pinned = allocate_pinned,
        .free_pinned = free_pinned,
        .dlpack_type = DL_EXTENSION_DEVICE,
        .lost_in_fork = true, /* The child has none of the threads. */
    };
    register_primitives(s, kw_add_backend(s, &backend));
}

KW_PLUGIN(.name = "sim", .needs = "aten", .init = init);
