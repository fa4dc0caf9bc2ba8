/* What the files of the CUDA plugin share. */
#pragma once

#include "api.h"
#include "compiler.h"

/* libcuda's functions: cu.Init is cuInit. */
extern struct cuda_functions { CUDA_FUNCTIONS(CUDA_MEMBER) } cu;

extern int cuda_major; /* Of the newest CUDA that the driver runs. */

typedef struct cuda_device {
    gpu_device shared;
    int handle;
    int capability; /* 80 for 8.0. */
    void *context;  /* The primary one, which other users of CUDA in the process share. Retained at first use. */
} cuda_device;

typedef struct cuda_stream {
    gpu_stream shared;
    void *handle;
    void *blas;           /* Its own cuBLAS handle, made at first use. */
    pthread_mutex_t lock; /* Of that handle. */
} cuda_stream;

extern const gpu_driver cuda_driver;
extern const kw_backend cuda_backend;

int32_t cuda_count(kw_scope *s);
const gpu_device *cuda_device_at(int32_t index);

/* True for success. Otherwise fails with the driver's own words. */
bool cuda_check(kw_scope *s, int status, const char *action);

/* Each int is the driver's status. Entering makes a device's context the thread's current one, until it leaves. */
int cuda_context(int32_t index, void **context);
int cuda_enter(int32_t index);
void cuda_leave(void);

/* The status of a call made in a device's context. The thread's own context is then as it was. */
#define CUDA_ON(index, call)                                                                                           \
    __extension__({                                                                                                    \
        int status_ = cuda_enter(index);                                                                               \
        if (status_ == 0) {                                                                                            \
            status_ = (call);                                                                                          \
            cuda_leave();                                                                                              \
        }                                                                                                              \
        status_;                                                                                                       \
    })

void *cuda_build(kw_scope *s, const gpu_device *device, const char *source, const char *name, gpu_binary *binary);
void *cuda_load(kw_scope *s, const gpu_device *device, gpu_binary binary, const char *name);
void cuda_launch(kw_scope *s, gpu_stream *stream, void *kernel, int64_t n_groups, void *const buffers[GPU_BUFFERS],
                 const gpu_plan *plan);
void cuda_wait(kw_scope *s, gpu_stream *stream);

void cuda_blas_read_settings(kw_scope *s);
bool cuda_blas_multiplies(gpu_stream *stream, const gpu_product *product);
void cuda_blas_multiply(kw_scope *s, gpu_stream *stream, const gpu_product *product);

static inline void *cuda_stream_handle(const void *stream) {
    return ((const cuda_stream *)stream)->handle;
}

static inline int32_t cuda_stream_index(const void *stream) {
    return ((const gpu_stream *)stream)->device->index;
}
