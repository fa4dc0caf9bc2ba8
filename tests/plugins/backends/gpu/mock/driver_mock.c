/* A mock of libcuda, with three devices in host memory. It holds each call to the documented rules about contexts,
 * streams and bounds. It runs the kernels of the mock of NVRTC, and passes over those of the real one. NVIDIA's header
 * gives its functions their symbols and types. */
#include "fibers.h"
#include "mocks.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/plan.h"

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */

driver_state state = {.version = CUDA_VERSION, .capacity = 1 << 30};

static struct CUctx_st { int major, minor; } contexts[] = {{8, 0}, {9, 0}, {99, 0}};
enum { N_DEVICES = sizeof contexts / sizeof contexts[0] };

struct CUgraph_st {
    int n;
    CUgraph source; /* Of an executable. */
    CUgraphNode last;
    struct node {
        int (*work)(void *data);
        void *data;
    } nodes[1 << 13];
};

struct CUstream_st {
    CUcontext context;
    bool is_independent;
    CUgraph capturing;
};

struct CUevent_st {
    CUcontext context;
};

struct CUmod_st {
    CUcontext context;
    void *host_kernel;
};

static _Thread_local CUcontext stack[8];
static _Thread_local int depth;

typedef struct block {
    CUdeviceptr address;
    size_t bytes;
    CUcontext context;
} block;

static void *blocks; /* A tree. */
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_place(const void *first, const void *second) {
    const block *a = first, *b = second;
    return (a->address >= b->address + b->bytes) - (b->address >= a->address + a->bytes);
}

static block *block_at(CUdeviceptr address) {
    pthread_mutex_lock(&blocks_lock);
    block **found = tfind(&(block){address, 1}, &blocks, by_place), *b = found ? *found : NULL;
    pthread_mutex_unlock(&blocks_lock);
    return b;
}

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        state.misuse = state.misuse ?: #condition;                                                                     \
        return CUDA_ERROR_INVALID_VALUE;                                                                               \
    } while (0)

static CUcontext current(void) {
    return depth > 0 ? stack[depth - 1] : NULL;
}

/* The context that has allocated all of a range, or NULL. */
static CUcontext owner(CUdeviceptr address, size_t bytes) {
    const block *b = block_at(address);
    return b && address + bytes <= b->address + b->bytes ? b->context : NULL;
}

static bool is_current(CUcontext context) {
    return context && context == current();
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    return state.init_error;
}

/* NVRTC asks any driver that it finds for a cache. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)table, (void)id;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int *version) {
    *version = state.version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device" : "the mock's error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = N_DEVICES;
    return CUDA_SUCCESS;
}

/* A handle is not its ordinal. */
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(ordinal >= 0 && ordinal < N_DEVICES);
    *device = ~ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(device < 0 && (is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    *value = is_major ? contexts[~device].major : contexts[~device].minor;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(device < 0);
    state.retained_contexts |= 1 << ~device;
    *context = &contexts[~device];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context && depth < 8);
    stack[depth++] = context;
    state.context_depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(current());
    *context = stack[--depth];
    state.context_depth--;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    REQUIRE(device < 0);
    *bytes = state.capacity;
    return CUDA_SUCCESS;
}

/* New memory holds NaNs, so that reading it shows. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    enum { ALIGNMENT = 256 };
    REQUIRE(current() && bytes > 0);
    if (bytes > state.capacity) return CUDA_ERROR_OUT_OF_MEMORY;
    block *b = malloc(sizeof *b);
    *b = (block){*address = (CUdeviceptr)memset(aligned_alloc(ALIGNMENT, bytes), -1, bytes), bytes, current()};
    pthread_mutex_lock(&blocks_lock);
    state.capacity -= bytes;
    tsearch(b, &blocks, by_place);
    pthread_mutex_unlock(&blocks_lock);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    block *b = block_at(address);
    REQUIRE(b && b->address == address && is_current(b->context));
    pthread_mutex_lock(&blocks_lock);
    state.capacity += b->bytes;
    tdelete(b, &blocks, by_place);
    pthread_mutex_unlock(&blocks_lock);
    free((void *)address);
    free(b);
    return CUDA_SUCCESS;
}

int mock_enqueue(void *handle, int (*work)(void *data), void *data, size_t bytes) {
    CUstream stream = handle;
    REQUIRE(is_current(stream->context));
    state.n_commands += !stream->capturing;
    if (!stream->capturing) return work(data);
    stream->capturing->nodes[stream->capturing->n++] = (struct node){work, memcpy(malloc(bytes), data, bytes)};
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    REQUIRE(is_current(stream->context) && stream->is_independent && !stream->capturing &&
            mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    stream->capturing = calloc(1, sizeof *stream->capturing);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    REQUIRE(stream->capturing);
    *graph = stream->capturing;
    stream->capturing = NULL;
    return CUDA_SUCCESS;
}

/* Drivers keep this version, which is the only one that those before CUDA 12.3 have. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **last_nodes, size_t *n_last_nodes) {
    CUgraph made = stream->capturing;
    REQUIRE(made && made->n > 0 && !id && !graph);
    made->last = (CUgraphNode)&made->nodes[made->n - 1];
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *last_nodes = &made->last;
    *n_last_nodes = 1;
    return CUDA_SUCCESS;
}

/* The executable takes the graph's nodes. */
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    REQUIRE(current() && flags == 0);
    graph->source = graph;
    *executable = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    for (int i = 0; i < graph->n; i++) graph->nodes[i].data = NULL;
    state.n_graphs++;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    for (int i = 0; i < graph->n; i++) free(graph->nodes[i].data);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return cuGraphDestroy((CUgraph)executable);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    CUgraph graph = (CUgraph)executable;
    REQUIRE(is_current(stream->context) && !stream->capturing);
    state.n_graph_launches++;
    for (int i = 0; i < graph->n; i++) REQUIRE(graph->nodes[i].work(graph->nodes[i].data) == 0);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    REQUIRE(current() && flags == CU_MEMHOSTALLOC_PORTABLE);
    state.n_pinned++;
    state.last_pinned = *memory = malloc(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *memory) {
    *flags = CU_MEMHOSTALLOC_PORTABLE;
    return memory == state.last_pinned ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeHost(void *memory) {
    REQUIRE(current());
    free(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    REQUIRE(is_current(stream->context) && is_current(owner(to, bytes)) && !owner((CUdeviceptr)from, 1));
    memcpy((void *)to, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(is_current(stream->context) && is_current(owner(from, bytes)) && !owner((CUdeviceptr)to, 1));
    memcpy(to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

typedef struct transfer {
    CUdeviceptr to, from;
    size_t bytes;
} transfer;

static int run_transfer(void *data) {
    const transfer *t = data;
    REQUIRE(is_current(owner(t->to, t->bytes)) && is_current(owner(t->from, t->bytes)));
    memcpy((void *)t->to, (void *)t->from, t->bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return mock_enqueue(stream, run_transfer, &(transfer){to, from, bytes}, sizeof(transfer));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes,
                           CUstream stream) {
    REQUIRE(is_current(stream->context) && owner(to, bytes) == to_context && owner(from, bytes) == from_context);
    state.n_peer_copies++;
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(current() && flags <= CU_STREAM_NON_BLOCKING && (*stream = malloc(sizeof **stream)));
    **stream = (struct CUstream_st){current(), flags == CU_STREAM_NON_BLOCKING};
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    REQUIRE(is_current(stream->context));
    return state.late_error;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    REQUIRE(is_current(stream->context) && event && flags == CU_EVENT_WAIT_DEFAULT);
    state.n_waits++;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    REQUIRE(current() && !(flags & CU_EVENT_DISABLE_TIMING) && (*event = malloc(sizeof **event)));
    (*event)->context = current();
    state.live_events++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    state.live_events--;
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    REQUIRE(event->context == stream->context);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    REQUIRE(is_current(event->context));
    return state.holds_events ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    state.holds_events = false;
    return cuEventQuery(event);
}

/* Drivers keep the first version, which is the only one that those before CUDA 12.8 have. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    REQUIRE(start->context == end->context && !state.holds_events);
    *milliseconds = 1.5F;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    if (state.module_bytes > state.capacity) return CUDA_ERROR_OUT_OF_MEMORY;
    bool is_cubin = memcmp(image, "\177ELF", 4) == 0;
    REQUIRE(current() && (is_cubin || strstr(image, ".entry")) && (*module = malloc(sizeof **module)));
    **module = (struct CUmod_st){current(), load_host_kernel(image)};
    state.loaded_ptx = !is_cubin;
    state.n_modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(is_current(module->context) && *name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

enum { N_BUFFERS = GPU_OPERANDS + 1, FAULT = GPU_OPERANDS };

typedef struct launch {
    CUmodule module;
    unsigned n_blocks, n_threads;
    CUdeviceptr buffers[N_BUFFERS];
    gpu_plan plan;
} launch;

static int run_launch(void *data) {
    launch *l = data;
    void *arguments[N_BUFFERS + 1] = {[N_BUFFERS] = &l->plan};
    for (int k = 0; k < N_BUFFERS; k++) {
        REQUIRE(!l->buffers[k] || is_current(owner(l->buffers[k], 1)));
        arguments[k] = &l->buffers[k];
    }
    if (state.fault) memcpy((void *)l->buffers[FAULT], state.fault, sizeof(gpu_fault));
    state.fault = NULL;
    REQUIRE(!l->module->host_kernel || run_host_kernel(l->module->host_kernel, l->n_blocks, l->n_threads, arguments));
    return CUDA_SUCCESS;
}

static launch launch_of(CUfunction function, unsigned n_blocks, unsigned n_threads, void **arguments) {
    launch l = {(CUmodule)function, n_blocks, n_threads, .plan = *(const gpu_plan *)arguments[N_BUFFERS]};
    for (int k = 0; k < N_BUFFERS; k++) l.buffers[k] = *(CUdeviceptr *)arguments[k];
    return l;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
    CUgraph graph = (CUgraph)executable;
    ptrdiff_t at = (struct node *)node - graph->source->nodes;
    REQUIRE(at >= 0 && at < graph->source->n && graph->nodes[at].work == run_launch);
    REQUIRE(p->gridDimX > 0 && p->gridDimY * p->gridDimZ * p->blockDimY * p->blockDimZ == 1 && p->sharedMemBytes == 0);
    REQUIRE(is_current(((CUmodule)p->func)->context) && !p->extra && !p->kern && !p->ctx);
    *(launch *)graph->nodes[at].data = launch_of(p->func, p->gridDimX, p->blockDimX, p->kernelParams);
    state.n_updates++;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    REQUIRE(is_current(((CUmodule)function)->context) && is_current(stream->context) && !extra && shared_bytes == 0);
    REQUIRE(grid_x > 0 && grid_y * grid_z * block_y * block_z == 1 && block_x <= 1024);
    launch l = launch_of(function, grid_x, block_x, arguments);
    state.n_launches++;
    state.launch_device = (int)(current() - contexts);
    state.launch_groups = grid_x;
    state.launch_group_size = block_x;
    state.launch_stream = stream;
    state.launch_buffer = *(void **)arguments[0];
    return mock_enqueue(stream, run_launch, &l, sizeof l);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */
#endif
