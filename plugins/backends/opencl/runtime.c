/* Memory, streams and events. A handle is a cl_mem, a stream an in-order queue, and an event a marker in one. */
#include "opencl.h"

#include <stdlib.h>
#include <unistd.h>

/* A driver may put an allocation off until its first use, where Keyway could no longer make room for it. */
static cl_int touch(const opencl_device *device, cl_mem memory) {
    cl_int status;
    cl_command_queue queue = cl.CreateCommandQueue(device->context, device->id, 0, &status);
    if (status != CL_SUCCESS) return status;
    status = cl.EnqueueWriteBuffer(queue, memory, CL_TRUE, 0, 1, "", 0, NULL, NULL);
    cl.ReleaseCommandQueue(queue);
    return status;
}

static void *allocate(kw_scope *s, int32_t index, size_t bytes) {
    const opencl_device *device = opencl_open_device(s, index);
    if (!device) return NULL;
    cl_int status = CL_INVALID_BUFFER_SIZE;
    cl_mem_flags flags = CL_MEM_READ_WRITE | (device->is_cpu ? CL_MEM_ALLOC_HOST_PTR : 0);
    cl_mem memory =
        bytes <= device->largest_block ? cl.CreateBuffer(device->context, flags, bytes, NULL, &status) : NULL;
    if (memory && !device->is_cpu) status = touch(device, memory);
    if (status == CL_SUCCESS) return memory;
    if (memory) cl.ReleaseMemObject(memory);
    if (status == CL_OUT_OF_RESOURCES) status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    opencl_check(s, status, kw_format(s, "allocate a buffer of %zu bytes", bytes));
    return NULL;
}

static size_t capacity(kw_scope *s, int32_t index) {
    const opencl_device *device = opencl_open_device(s, index);
    return device ? device->memory : 0;
}

static void release(int32_t index, void *memory, size_t bytes) {
    (void)index, (void)bytes;
    cl.ReleaseMemObject(memory);
}

static cl_int read_buffer(void *to, kw_place from, size_t bytes, bool wait) {
    return cl.EnqueueReadBuffer(opencl_queue(from.stream), from.memory, wait, from.offset, bytes, to, 0, NULL, NULL);
}

static cl_int write_buffer(kw_place to, const void *from, size_t bytes, bool wait) {
    return cl.EnqueueWriteBuffer(opencl_queue(to.stream), to.memory, wait, to.offset, bytes, from, 0, NULL, NULL);
}

/* Two devices share no context. */
static cl_int copy_through_host(kw_place to, kw_place from, size_t bytes) {
    void *staged = malloc(bytes);
    cl_int status = staged ? read_buffer(staged, from, bytes, true) : CL_OUT_OF_HOST_MEMORY;
    if (status == CL_SUCCESS) status = write_buffer(to, staged, bytes, true);
    free(staged);
    return status;
}

static cl_int enqueue_copy(kw_place to, kw_place from, size_t bytes) {
    if (to.index < 0) return read_buffer((char *)to.memory + to.offset, from, bytes, false);
    if (from.index < 0) return write_buffer(to, (const char *)from.memory + from.offset, bytes, false);
    if (to.index != from.index) return copy_through_host(to, from, bytes);
    return cl.EnqueueCopyBuffer(opencl_queue(to.stream), from.memory, to.memory, from.offset, to.offset, bytes, 0, NULL,
                                NULL);
}

static void copy(kw_scope *s, kw_place to, kw_place from, size_t bytes) {
    opencl_check(s, enqueue_copy(to, from, bytes), "copy memory");
}

static pthread_mutex_t streams_lock = PTHREAD_MUTEX_INITIALIZER;
static opencl_stream *streams;
static pid_t owner;

/* Queued work must end before the driver's own exit handlers take it apart. The child of a fork has none. */
static void finish_all(void) {
    if (getpid() != owner) return;
    pthread_mutex_lock(&streams_lock);
    for (const opencl_stream *stream = streams; stream; stream = stream->next) cl.Finish(stream->queue);
    pthread_mutex_unlock(&streams_lock);
}

static void finish_at_exit(opencl_stream *stream) {
    pthread_mutex_lock(&streams_lock);
    if (!streams && atexit(finish_all) == 0) owner = getpid();
    stream->next = streams;
    streams = stream;
    pthread_mutex_unlock(&streams_lock);
}

static void *open_stream(kw_scope *s, int32_t index) {
    const opencl_device *device = opencl_open_device(s, index);
    if (!device) return NULL;
    opencl_stream *stream = calloc(1, sizeof *stream);
    cl_int status = CL_OUT_OF_HOST_MEMORY;
    if (stream) stream->queue = cl.CreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &status);
    if (opencl_check(s, status, "make a queue")) gpu_stream_init(s, &stream->shared, &device->shared);
    if (kw_ok(s)) {
        finish_at_exit(stream);
        return stream;
    }
    if (status == CL_SUCCESS) cl.ReleaseCommandQueue(stream->queue);
    free(stream);
    return NULL;
}

void opencl_wait(kw_scope *s, gpu_stream *stream) {
    opencl_check(s, cl.Finish(opencl_queue(stream)), "finish its queued work");
}

/* Without the flush, a driver may hold the marker back while somebody waits for it. */
static void *record_event(kw_scope *s, void *stream) {
    cl_event event = NULL;
    cl_int status = cl.EnqueueMarkerWithWaitList(opencl_queue(stream), 0, NULL, &event);
    if (opencl_check(s, status, "record an event")) cl.Flush(opencl_queue(stream));
    return event;
}

static bool reached_event(kw_scope *s, void *handle, bool wait) {
    cl_event event = handle;
    if (wait) return opencl_check(s, cl.WaitForEvents(1, &event), "wait for an event");
    cl_int progress = CL_COMPLETE;
    cl_int status = cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
    return opencl_check(s, progress < 0 ? progress : status, "reach an event") && progress == CL_COMPLETE;
}

static void free_event(void *event) {
    cl.ReleaseEvent(event);
}

static void queue_wait(kw_scope *s, void *stream, void *handle) {
    cl_event event = handle;
    opencl_check(s, cl.EnqueueBarrierWithWaitList(opencl_queue(stream), 1, &event, NULL), "queue a wait");
}

static int64_t nanoseconds_at(kw_scope *s, cl_event event) {
    cl_ulong time = 0;
    opencl_check(s, cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL),
                 "time an event");
    return (int64_t)time;
}

static double elapsed(kw_scope *s, void *start, void *end) {
    return (double)(nanoseconds_at(s, end) - nanoseconds_at(s, start)) / 1e6;
}

const kw_backend opencl_backend = {
    sizeof(kw_backend),
    .name = "opencl",
    .count = opencl_count,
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
    .lost_in_fork = true,
    .capacity = capacity,
};
