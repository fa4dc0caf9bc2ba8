/* A double of libcuda, with three devices in host memory. It holds each call to the documented rules about contexts,
 * streams and bounds, and runs no kernel. NVIDIA's header gives its functions their symbols and types. */
#include "doubles.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */

driver_state state = {.version = CUDA_VERSION, .capacity = 1 << 30};

static struct CUctx_st { int major, minor; } contexts[] = {{8, 0}, {9, 0}, {99, 0}};
enum { N_DEVICES = sizeof contexts / sizeof contexts[0], MAX_BLOCKS = 256 };

struct CUstream_st {
    CUcontext context;
};

struct CUevent_st {
    CUcontext context;
};

struct CUmod_st {
    CUcontext context;
};

static CUcontext stack[8];

static struct block {
    CUdeviceptr address;
    size_t bytes;
    CUcontext context;
} blocks[MAX_BLOCKS];

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        state.misuse = state.misuse ?: #condition;                                                                     \
        return CUDA_ERROR_INVALID_VALUE;                                                                               \
    } while (0)

static CUcontext current(void) {
    return state.context_depth > 0 ? stack[state.context_depth - 1] : NULL;
}

/* The context that has allocated all of a range, or NULL. */
static CUcontext owner(CUdeviceptr address, size_t bytes) {
    for (const struct block *b = blocks; b < blocks + MAX_BLOCKS; b++) {
        if (address >= b->address && address + bytes <= b->address + b->bytes) return b->context;
    }
    return NULL;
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
    *text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device" : "the double's error";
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
    REQUIRE(context && state.context_depth < 8);
    stack[state.context_depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(current());
    *context = stack[--state.context_depth];
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    REQUIRE(current() && bytes > 0);
    struct block *b = blocks;
    while (b < blocks + MAX_BLOCKS && b->context) b++;
    if (bytes > state.capacity || b == blocks + MAX_BLOCKS) return CUDA_ERROR_OUT_OF_MEMORY;
    state.capacity -= bytes;
    *b = (struct block){*address = (CUdeviceptr)calloc(bytes, 1), bytes, current()};
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    struct block *b = blocks;
    while (b < blocks + MAX_BLOCKS && b->address != address) b++;
    REQUIRE(b < blocks + MAX_BLOCKS && is_current(b->context));
    state.capacity += b->bytes;
    free((void *)address);
    *b = (struct block){0};
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    REQUIRE(current() && flags == CU_MEMHOSTALLOC_PORTABLE);
    state.n_pinned++;
    *memory = malloc(bytes);
    return CUDA_SUCCESS;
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

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(is_current(stream->context) && is_current(owner(to, bytes)) && is_current(owner(from, bytes)));
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes,
                           CUstream stream) {
    REQUIRE(is_current(stream->context) && owner(to, bytes) == to_context && owner(from, bytes) == from_context);
    state.n_peer_copies++;
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(current() && flags == CU_STREAM_DEFAULT && (*stream = malloc(sizeof **stream)));
    (*stream)->context = current();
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
    bool is_cubin = memcmp(image, "\177ELF", 4) == 0;
    REQUIRE(current() && (is_cubin || strstr(image, ".entry")) && (*module = malloc(sizeof **module)));
    (*module)->context = current();
    state.loaded_ptx = !is_cubin;
    state.n_modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(is_current(module->context) && *name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    enum { FAULT = 6, FAULT_BYTES = 32 };
    REQUIRE(is_current(((CUmodule)function)->context) && is_current(stream->context) && !extra && shared_bytes == 0);
    REQUIRE(grid_x > 0 && grid_y * grid_z * block_y * block_z == 1 && block_x <= 1024);
    for (int k = 0; k <= FAULT; k++) {
        CUdeviceptr buffer = *(CUdeviceptr *)arguments[k];
        REQUIRE(!buffer || is_current(owner(buffer, 1)));
    }
    if (state.fault) memcpy(*(void **)arguments[FAULT], state.fault, FAULT_BYTES);
    state.fault = NULL;
    state.n_launches++;
    state.launch_device = (int)(current() - contexts);
    state.launch_groups = grid_x;
    state.launch_group_size = block_x;
    state.launch_stream = stream;
    state.launch_buffer = *(void **)arguments[0];
    return CUDA_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr) */
#endif
