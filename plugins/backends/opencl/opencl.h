/* What the files of the OpenCL plugin share. It asks no more than OpenCL 1.2. */
#pragma once

#include "driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* clang-format off */
#define OPENCL_FUNCTIONS(X)                                                                                            \
    X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateKernel) X(CreateProgramWithBinary)  \
    X(CreateProgramWithSource) X(EnqueueBarrierWithWaitList) X(EnqueueCopyBuffer) X(EnqueueMarkerWithWaitList)         \
    X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) X(EnqueueWriteBuffer) X(Finish) X(Flush) X(GetDeviceIDs)              \
    X(GetDeviceInfo) X(GetEventInfo) X(GetEventProfilingInfo) X(GetPlatformIDs) X(GetPlatformInfo)                     \
    X(GetProgramBuildInfo) X(GetProgramInfo) X(ReleaseCommandQueue) X(ReleaseEvent) X(ReleaseMemObject)                \
    X(ReleaseProgram) X(SetKernelArg) X(WaitForEvents)
/* clang-format on */

/* The ICD loader's functions: cl.Finish is clFinish. */
extern struct opencl_functions {
#define MEMBER(name) __typeof__(cl##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    OPENCL_FUNCTIONS(MEMBER)
#undef MEMBER
} cl;

/* Each device has a context of its own, made at first use, so that the driver never moves a buffer by itself. */
typedef struct opencl_device {
    gpu_device shared;
    cl_platform_id platform;
    cl_device_id id;
    cl_context context;
    bool is_cpu;
    cl_ulong memory, largest_block;
    const char *options; /* Of the compiler. */
} opencl_device;

typedef struct opencl_stream {
    gpu_stream shared;
    cl_command_queue queue;
    struct opencl_stream *next;
} opencl_stream;

extern const gpu_driver opencl_driver;

/* True for success. Otherwise fails with what could not be done. */
bool opencl_check(kw_scope *s, cl_int status, const char *action);

void opencl_read_settings(kw_scope *s);
int32_t opencl_count(kw_scope *s);

/* With its context. NULL on failure. */
const opencl_device *opencl_open_device(kw_scope *s, int32_t index);

void *opencl_build(kw_scope *s, const gpu_device *shared, const char *source, const char *name, gpu_binary *binary);
void *opencl_load(kw_scope *s, const gpu_device *shared, gpu_binary binary, const char *name);
void opencl_launch(kw_scope *s, gpu_stream *stream, void *handle, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                   const gpu_plan *plan);

extern const kw_backend opencl_backend;
void opencl_wait(kw_scope *s, gpu_stream *stream);

static inline cl_command_queue opencl_queue(void *stream) {
    return ((opencl_stream *)stream)->queue;
}
