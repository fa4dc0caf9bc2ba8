/* What a plugin gives to run the shared kernels, and what it gets for it. */
#pragma once

#include <keyway/plugin.h>
#include <pthread.h>

#include "kernels/plan.h"

typedef struct gpu_driver gpu_driver;

/* The start of a plugin's own record of a device, which lives as long as the process. */
typedef struct gpu_device {
    const gpu_driver *driver;
    int32_t index;
    const char *identity; /* Changes with whatever would change a binary: the device, the compiler, its options. */
    int32_t group_size;   /* A power of two up to GPU_LARGEST_GROUP; 1 on a CPU. */
    int64_t max_groups;   /* In one launch. */
    bool has_float64;
} gpu_device;

enum { GPU_LARGEST_GROUP = 256 };

/* The start of a plugin's own record of a stream, which is the handle that Keyway holds. */
typedef struct gpu_stream {
    const gpu_device *device;
    void *fault;    /* A gpu_fault on the device. */
    bool may_fault; /* A kernel that can write it has been queued since it was last read. */
} gpu_stream;

typedef struct gpu_binary {
    void *bytes;
    size_t size;
} gpu_binary;

/* out = a b + (out, if `accumulate`), as for prim::matmul but with no empty tensor. */
typedef struct gpu_product {
    kw_tensor *out, *a, *b;
    bool accumulate;
} gpu_product;

/* out = input weight' + bias + residual, of matrices, or the GELU of that. The last two may be NULL. */
typedef struct gpu_linear {
    kw_tensor *out, *input, *weight, *bias, *residual;
    bool has_gelu; /* Its form with tanh. */
} gpu_linear;

/* A kernel's arguments are a buffer for each operand, which may be NULL, then the stream's fault, then the plan. */
enum { GPU_BUFFERS = GPU_OPERANDS + 1 };

struct gpu_driver {
    enum { GPU_OPENCL_C, GPU_CUDA_C } language;
    const kw_backend *backend;

    /* These two give the kernel called `name`, which is never released. `build` also fills `binary`, unless that is
     * NULL, with memory of the scope. `load` may fail on a binary that has gone stale. */
    void *(*build)(kw_scope *s, const gpu_device *device, const char *source, const char *name, gpu_binary *binary);
    void *(*load)(kw_scope *s, const gpu_device *device, gpu_binary binary, const char *name);

    void (*launch)(kw_scope *s, gpu_stream *stream, void *kernel, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                   const gpu_plan *plan);
    void (*wait)(kw_scope *s, gpu_stream *stream);

    /* Optional: a library's matrix product. `multiply` is only given what `multiplies` has accepted. */
    bool (*multiplies)(gpu_stream *stream, const gpu_product *product);
    void (*multiply)(kw_scope *s, gpu_stream *stream, const gpu_product *product);

    /* Optional: the same in one kernel with what follows it. False, with nothing done, if the library has none. */
    bool (*apply_linear)(kw_scope *s, gpu_stream *stream, const gpu_linear *linear);
};

/* For init: adds the backend with all the kernels, and reads the settings that they have. */
void gpu_serve(kw_scope *s, const kw_backend *backend);

/* For the backend's open_stream, once `stream` can queue a copy; and its `synchronize`. */
void gpu_stream_init(kw_scope *s, gpu_stream *stream, const gpu_device *device);
void gpu_synchronize(kw_scope *s, void *handle);

/* A copy of `t` that is contiguous, on its device. */
kw_tensor *gpu_packed(kw_scope *s, kw_tensor *t);
