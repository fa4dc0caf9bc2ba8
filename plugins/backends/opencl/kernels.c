/* Building and launching kernels. */
#include "opencl.h"

#include <stdlib.h>

typedef struct opencl_kernel {
    cl_kernel kernel;
    pthread_mutex_t lock; /* A kernel holds its arguments, so it is one thread's from setting them to queueing it. */
    bool has_run;
} opencl_kernel;

static void release_program(void *program) {
    cl.ReleaseProgram(program);
}

static void fail_with_log(kw_scope *s, const opencl_device *device, cl_program program, cl_int status) {
    size_t size = 0;
    cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = kw_alloc(s, size + 1, 1);
    if (log) cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    kw_fail(s, KW_DEVICE_ERROR, "the OpenCL compiler failed with error %d: %.2000s", status, log ?: "");
}

/* The scope takes the program, which then lives on through its kernel. */
static opencl_kernel *kernel_of(kw_scope *s, const opencl_device *device, cl_program program, const char *name) {
    kw_defer(s, release_program, program);
    if (!kw_ok(s)) return NULL;
    cl_int status = cl.BuildProgram(program, 1, &device->id, device->options, NULL, NULL);
    if (status != CL_SUCCESS) {
        fail_with_log(s, device, program, status);
        return NULL;
    }
    opencl_kernel *made = calloc(1, sizeof *made);
    status = CL_OUT_OF_HOST_MEMORY;
    if (made) *made = (opencl_kernel){cl.CreateKernel(program, name, &status), PTHREAD_MUTEX_INITIALIZER};
    if (opencl_check(s, status, "make a kernel")) return made;
    free(made);
    return NULL;
}

/* It has no bytes if the driver gives none. */
static gpu_binary binary_of(kw_scope *s, cl_program program) {
    gpu_binary binary = {0};
    cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.size, &binary.size, NULL);
    if (binary.size > 0) binary.bytes = kw_alloc(s, binary.size, 1);
    if (!binary.bytes) return (gpu_binary){0};
    cl_int status = cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary.bytes, &binary.bytes, NULL);
    return status == CL_SUCCESS ? binary : (gpu_binary){0};
}

void *opencl_build(kw_scope *s, const gpu_device *shared, const char *source, const char *name, gpu_binary *binary) {
    const opencl_device *device = (const opencl_device *)shared;
    cl_int status;
    cl_program program = cl.CreateProgramWithSource(device->context, 1, &source, NULL, &status);
    opencl_kernel *kernel = opencl_check(s, status, "make a program") ? kernel_of(s, device, program, name) : NULL;
    if (kernel && binary) *binary = binary_of(s, program);
    return kernel;
}

void *opencl_load(kw_scope *s, const gpu_device *shared, gpu_binary binary, const char *name) {
    const opencl_device *device = (const opencl_device *)shared;
    const unsigned char *bytes = binary.bytes;
    cl_int status;
    cl_program program =
        cl.CreateProgramWithBinary(device->context, 1, &device->id, &binary.size, &bytes, NULL, &status);
    return opencl_check(s, status, "load a program") ? kernel_of(s, device, program, name) : NULL;
}

static cl_int enqueue(gpu_stream *stream, cl_kernel kernel, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                      const gpu_plan *plan) {
    cl_int status = cl.SetKernelArg(kernel, GPU_BUFFERS, sizeof *plan, plan);
    for (int k = 0; k < GPU_BUFFERS && status == CL_SUCCESS; k++) {
        status = cl.SetKernelArg(kernel, k, sizeof(cl_mem), &buffers[k]);
    }
    if (status != CL_SUCCESS) return status;
    size_t local = stream->device->group_size, global = n_groups * local;
    return cl.EnqueueNDRangeKernel(opencl_queue(stream), kernel, 1, NULL, &global, &local, 0, NULL, NULL);
}

void opencl_launch(kw_scope *s, gpu_stream *stream, void *handle, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                   const gpu_plan *plan) {
    opencl_kernel *kernel = handle;
    pthread_mutex_lock(&kernel->lock);
    cl_int status = enqueue(stream, kernel->kernel, n_groups, buffers, plan);
    bool is_first = !kernel->has_run;
    kernel->has_run = true;
    pthread_mutex_unlock(&kernel->lock);
    /* PoCL ends a kernel's build on one of its own threads, at the first launch, and crashes if the process exits then.
     */
    if (opencl_check(s, status, "launch a kernel") && is_first && ((const opencl_device *)stream->device)->is_cpu) {
        opencl_wait(s, stream);
    }
}
