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
    size_t memory;
    void *context; /* The primary one, which other users of CUDA in the process share. Retained at first use. */
} cuda_device;

/* A stream of the driver's. */
typedef struct cuda_queue {
    void *handle;
    void *blas; /* Its own cuBLAS handle, made at first use. */
} cuda_queue;

/* Work for a queue. Commands compare as bytes: `launch` has no padding, and the other kinds start as a zeroed one. */
typedef struct cuda_command {
    bool (*issue)(kw_scope *s, cuda_queue *queue, const struct cuda_command *command);
    void *memory[GPU_BUFFERS];
    union {
        struct {
            void *kernel;
            int64_t n_groups, group_size;
            gpu_plan plan;
        } launch;
        struct cuda_gemm {
            int type, compute, is_double, accumulates, m, n, k, batch;
            struct cuda_matrix {
                int operation, leading;
                int64_t batch_stride;
            } matrices[3];
        } gemm;
        struct cuda_linear *linear;
        size_t copied_bytes;
    };
} cuda_command;

typedef struct cuda_stream {
    gpu_stream shared;
    cuda_queue own;
    struct cuda_batches *batches; /* Made at the first. */
    struct cuda_stage {
        void *memory, *emptied; /* Pinned, and an event. */
    } stages[2];
    pthread_mutex_t lock; /* Of those three. */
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

/* The node of one launch can be given the arguments of another, if they launch the same kernel. */
bool cuda_launch_same_kernel(const cuda_command *a, const cuda_command *b);
int cuda_update_node(void *executable, void *node, const cuda_command *command);

/* uploads.c. It gives the driver's status, and needs the device's context. */
int cuda_upload(cuda_stream *stream, cuda_address to, const char *from, size_t bytes);

/* batches.c. A command is issued at once, or with the rest of its batch. Whatever else uses a stream flushes it first.
 */
void cuda_batches_read_settings(kw_scope *s);
void cuda_submit(kw_scope *s, void *handle, const cuda_command *command);
void cuda_flush(kw_scope *s, void *stream);
void cuda_batch(kw_scope *s, void *handle, bool begins);

/* If the scope has run out of memory: forgets that, gives the device's cache back to the driver, and is true. */
bool cuda_make_room(kw_scope *s, int32_t index);

/* linear.c */
bool cuda_apply_linear(kw_scope *s, gpu_stream *stream, const gpu_linear *linear);

/* blas.c. The first is NULL, or why cuBLAS cannot be used. */
const char *cuda_blas_remark(kw_scope *s);
bool cuda_blas_check(kw_scope *s, int status);
int cuda_blas_type(kw_dtype dtype);
int cuda_blas_compute_type(kw_dtype dtype);
bool cuda_blas_has_dtype(const gpu_device *device, kw_dtype dtype);

/* cuBLAS takes matrices whose elements are adjacent along one of the last two dimensions. This is the distance between
 * the lines along `inner`, or 0 if that is not the one. */
int cuda_leading(const kw_tensor *t, int inner);

static inline void *cuda_first_element(const kw_tensor *t) {
    return t ? (char *)t->storage->memory + kw_byte_offset(t) : NULL;
}

void cuda_blas_read_settings(kw_scope *s);
bool cuda_blas_multiplies(gpu_stream *stream, const gpu_product *product);
void cuda_blas_multiply(kw_scope *s, gpu_stream *stream, const gpu_product *product);

static inline void *cuda_stream_handle(const void *stream) {
    return ((const cuda_stream *)stream)->own.handle;
}

static inline int32_t cuda_stream_index(const void *stream) {
    return ((const gpu_stream *)stream)->device->index;
}
