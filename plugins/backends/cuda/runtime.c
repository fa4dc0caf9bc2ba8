/* Memory, streams and events. A handle is a device address. */
#include "backend.h"

#include <stdlib.h>

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    cuda_address address = 0;
    int status = CUDA_ON(index, cu.MemAlloc(&address, bytes));
    if (status != 0) cuda_check(s, status, kw_format(s, "allocate %zu bytes", bytes));
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)bytes;
    CUDA_ON(index, cu.MemFree((cuda_address)memory));
}

/* Portable memory is pinned for every context, so any one will do to make it. */
static int32_t pinning_index = -1;

static void *allocate_pinned(kw_scope *s, size_t bytes) {
    void *memory = NULL;
    int32_t unset = -1, current = kw_resolve_device(s, kw_parse_device(s, cuda_backend.key)).index;
    if (!kw_ok(s)) return NULL;
    __atomic_compare_exchange_n(&pinning_index, &unset, current, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    cuda_check(s, CUDA_ON(pinning_index, cu.MemHostAlloc(&memory, bytes, CUDA_PORTABLE_MEMORY)), "pin memory");
    return memory;
}

static void free_pinned(void *memory, size_t bytes) {
    (void)bytes;
    CUDA_ON(pinning_index, cu.MemFreeHost(memory));
}

static int enqueue_copy(kw_place to, kw_place from, size_t bytes, void *stream) {
    cuda_address target = (cuda_address)to.memory + to.offset, source = (cuda_address)from.memory + from.offset;
    if (to.index < 0) return cu.MemcpyDtoHAsync((char *)to.memory + to.offset, source, bytes, stream);
    if (from.index < 0) return cu.MemcpyHtoDAsync(target, (const char *)from.memory + from.offset, bytes, stream);
    if (to.index == from.index) return cu.MemcpyDtoDAsync(target, source, bytes, stream);
    void *to_context, *from_context;
    int status = cuda_context(to.index, &to_context);
    status = status ?: cuda_context(from.index, &from_context);
    return status ?: cu.MemcpyPeerAsync(target, to_context, source, from_context, bytes, stream);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    kw_place worker = to.index < 0 ? from : to;
    cuda_check(s, CUDA_ON(worker.index, enqueue_copy(to, from, bytes, cuda_stream_handle(worker.stream))),
               "copy memory");
}

/* It waits for the legacy default stream, on which DLPack has other libraries hand their tensors over. */
static void *open_stream(kw_scope *s, int32_t index) {
    cuda_stream *stream = calloc(1, sizeof *stream);
    int status = stream ? CUDA_ON(index, cu.StreamCreate(&stream->handle, CUDA_ORDINARY_STREAM)) : CUDA_OUT_OF_MEMORY;
    if (cuda_check(s, status, "make a stream") && stream) {
        pthread_mutex_init(&stream->lock, NULL);
        gpu_stream_init(s, &stream->shared, cuda_device_at(index));
        if (kw_ok(s)) return stream;
        CUDA_ON(index, cu.StreamDestroy(stream->handle));
    }
    free(stream);
    return NULL;
}

void cuda_wait(kw_scope *s, gpu_stream *stream) {
    int status = CUDA_ON(stream->device->index, cu.StreamSynchronize(cuda_stream_handle(stream)));
    cuda_check(s, status, "finish its queued work");
}

typedef struct cuda_event {
    int32_t index;
    void *handle;
} cuda_event;

static void free_event(void *data) {
    cuda_event *event = data;
    if (event && event->handle) CUDA_ON(event->index, cu.EventDestroy(event->handle));
    free(event);
}

static void *record_event(kw_scope *s, void *stream) {
    cuda_event *event = calloc(1, sizeof *event);
    int status = CUDA_OUT_OF_MEMORY;
    if (event) {
        event->index = cuda_stream_index(stream);
        status = CUDA_ON(event->index, cu.EventCreate(&event->handle, 0));
        status = status ?: CUDA_ON(event->index, cu.EventRecord(event->handle, cuda_stream_handle(stream)));
    }
    if (cuda_check(s, status, "record an event")) return event;
    free_event(event);
    return NULL;
}

static bool reached_event(kw_scope *s, void *data, bool wait) {
    const cuda_event *event = data;
    int status = CUDA_ON(event->index, wait ? cu.EventSynchronize(event->handle) : cu.EventQuery(event->handle));
    return status != CUDA_NOT_READY && cuda_check(s, status, "reach an event");
}

static void queue_wait(kw_scope *s, void *stream, void *data) {
    const cuda_event *event = data;
    int status = CUDA_ON(cuda_stream_index(stream), cu.StreamWaitEvent(cuda_stream_handle(stream), event->handle, 0));
    cuda_check(s, status, "queue a wait");
}

static double elapsed(kw_scope *s, void *start, void *end) {
    const cuda_event *first = start, *second = end;
    float milliseconds = 0;
    cuda_check(s, CUDA_ON(first->index, cu.EventElapsedTime(&milliseconds, first->handle, second->handle)),
               "time events");
    return milliseconds;
}

enum { DLPACK_CUDA = 2 };

const kw_backend cuda_backend = {
    sizeof(kw_backend),
    .name = "cuda",
    .key = "CUDA",
    .count = cuda_count,
    .allocate = allocate,
    .free = release,
    .copy = copy,
    .open_stream = open_stream,
    .synchronize = gpu_synchronize,
    .record_event = record_event,
    .reached_event = reached_event,
    .free_event = free_event,
    .queue_wait = queue_wait,
    .elapsed = elapsed,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .dlpack_type = DLPACK_CUDA,
    .lost_in_fork = true,
};
