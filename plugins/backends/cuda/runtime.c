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

static size_t capacity(kw_scope *s, int32_t index) {
    (void)s;
    return ((const cuda_device *)cuda_device_at(index))->memory;
}

bool cuda_make_room(kw_scope *s, int32_t index) {
    if (kw_error_kind(s) != KW_OUT_OF_MEMORY) return false;
    kw_error_clear(s);
    kw_empty_cache(s, (kw_device){kw_find_key(s, cuda_backend.key), index});
    return kw_ok(s);
}

/* Pinning takes far longer than a copy, so a few freed blocks are kept, each for a request of its own size. */
enum { N_SPARE_BLOCKS = 16, LARGEST_SPARE_BLOCK = 64 << 20 };

static struct spare_block {
    void *memory;
    size_t bytes;
} spare_blocks[N_SPARE_BLOCKS];
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;

static void *take_spare(size_t bytes) {
    void *memory = NULL;
    pthread_mutex_lock(&spare_lock);
    for (struct spare_block *b = spare_blocks; b < spare_blocks + N_SPARE_BLOCKS && !memory; b++) {
        if (b->bytes != bytes) continue;
        memory = b->memory;
        *b = (struct spare_block){0};
    }
    pthread_mutex_unlock(&spare_lock);
    return memory;
}

/* Gives the block that it replaces, if any. */
static void *keep_spare(void *memory, size_t bytes) {
    static unsigned next;
    pthread_mutex_lock(&spare_lock);
    struct spare_block *place = &spare_blocks[next++ % N_SPARE_BLOCKS];
    void *replaced = place->memory;
    *place = (struct spare_block){memory, bytes};
    pthread_mutex_unlock(&spare_lock);
    return replaced;
}

/* Portable memory is pinned for every context, so any one will do to make it. */
static int32_t pinning_index = -1;

static void *allocate_pinned(kw_scope *s, size_t bytes) {
    void *memory = take_spare(bytes);
    if (memory) return memory;
    int32_t unset = -1, current = kw_resolve_device(s, kw_parse_device(s, cuda_backend.key)).index;
    if (!kw_ok(s)) return NULL;
    __atomic_compare_exchange_n(&pinning_index, &unset, current, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    cuda_check(s, CUDA_ON(pinning_index, cu.MemHostAlloc(&memory, bytes, CUDA_PORTABLE_MEMORY)), "pin memory");
    return memory;
}

static void free_pinned(void *memory, size_t bytes) {
    if (bytes <= LARGEST_SPARE_BLOCK) memory = keep_spare(memory, bytes);
    if (memory) CUDA_ON(pinning_index, cu.MemFreeHost(memory));
}

static int enqueue_copy(kw_place to, kw_place from, size_t bytes, cuda_stream *worker) {
    void *stream = cuda_stream_handle(worker);
    cuda_address target = (cuda_address)to.memory + to.offset, source = (cuda_address)from.memory + from.offset;
    if (to.index < 0) return cu.MemcpyDtoHAsync((char *)to.memory + to.offset, source, bytes, stream);
    if (from.index < 0) return cuda_upload(worker, target, (const char *)from.memory + from.offset, bytes);
    void *to_context, *from_context;
    int status = cuda_context(to.index, &to_context);
    status = status ?: cuda_context(from.index, &from_context);
    return status ?: cu.MemcpyPeerAsync(target, to_context, source, from_context, bytes, stream);
}

static bool issue_copy(kw_scope *s, cuda_queue *queue, const cuda_command *command) {
    cuda_address to = (cuda_address)command->memory[0], from = (cuda_address)command->memory[1];
    return cuda_check(s, cu.MemcpyDtoDAsync(to, from, command->copied_bytes, queue->handle), "copy memory");
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    if (to.index == from.index) {
        cuda_command command = {
            issue_copy, {(char *)to.memory + to.offset, (char *)from.memory + from.offset}, .launch = {0}};
        command.copied_bytes = bytes;
        return cuda_submit(s, to.stream, &command);
    }
    kw_place worker = to.index < 0 ? from : to;
    cuda_flush(s, worker.stream);
    cuda_check(s, CUDA_ON(worker.index, enqueue_copy(to, from, bytes, worker.stream)), "copy memory");
}

/* It waits for the legacy default stream, on which DLPack has other libraries hand their tensors over. */
static void *open_stream(kw_scope *s, int32_t index) {
    cuda_stream *stream = calloc(1, sizeof *stream);
    int status =
        stream ? CUDA_ON(index, cu.StreamCreate(&stream->own.handle, CUDA_ORDINARY_STREAM)) : CUDA_OUT_OF_MEMORY;
    if (cuda_check(s, status, "make a stream") && stream) {
        pthread_mutex_init(&stream->lock, NULL);
        gpu_stream_init(s, &stream->shared, cuda_device_at(index));
        if (kw_ok(s)) return stream;
        CUDA_ON(index, cu.StreamDestroy(stream->own.handle));
    }
    free(stream);
    return NULL;
}

void cuda_wait(kw_scope *s, gpu_stream *stream) {
    cuda_flush(s, stream);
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
    cuda_flush(s, stream);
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
    cuda_flush(s, stream);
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
    .capacity = capacity,
    .remark = cuda_blas_remark,
    .batch = cuda_batch,
};
