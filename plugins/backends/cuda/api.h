/* The part of the Driver API, NVRTC and cuBLAS that the plugin calls, as in CUDA 12 and later. Every function returns 0
 * for success. Handles are pointers, a device is an int, and a device address has 64 bits. The tests hold these against
 * NVIDIA's own headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uint64_t cuda_address;

enum {
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_READY = 600,
    CUDA_CAPABILITY_MAJOR = 75,
    CUDA_CAPABILITY_MINOR = 76,
    CUDA_ORDINARY_STREAM = 0,
    CUDA_INDEPENDENT_STREAM = 1,
    CUDA_RELAXED_CAPTURE = 2,
    CUDA_PORTABLE_MEMORY = 1,
    CUDA_OLDEST_MAJOR = 12
};

/* A CUDA_KERNEL_NODE_PARAMS_v2. */
typedef struct cuda_kernel_node {
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra, *kernel, *context;
} cuda_kernel_node;

/* X(name, the suffix of its symbol, parameters) */
#define CUDA_FUNCTIONS(X)                                                                                              \
    X(CtxPopCurrent, _v2, void **context)                                                                              \
    X(CtxPushCurrent, _v2, void *context)                                                                              \
    X(DeviceGet, , int *device, int ordinal)                                                                           \
    X(DeviceGetAttribute, , int *value, int attribute, int device)                                                     \
    X(DeviceGetCount, , int *count)                                                                                    \
    X(DevicePrimaryCtxRetain, , void **context, int device)                                                            \
    X(DeviceTotalMem, _v2, size_t *bytes, int device)                                                                  \
    X(DriverGetVersion, , int *version)                                                                                \
    X(EventCreate, , void **event, unsigned flags)                                                                     \
    X(EventDestroy, _v2, void *event)                                                                                  \
    X(EventElapsedTime, , float *milliseconds, void *start, void *end)                                                 \
    X(EventQuery, , void *event)                                                                                       \
    X(EventRecord, , void *event, void *stream)                                                                        \
    X(EventSynchronize, , void *event)                                                                                 \
    X(GetErrorString, , int error, const char **text)                                                                  \
    X(GraphDestroy, , void *graph)                                                                                     \
    X(GraphExecDestroy, , void *executable)                                                                            \
    X(GraphExecKernelNodeSetParams, _v2, void *executable, void *node, const cuda_kernel_node *parameters)             \
    X(GraphInstantiateWithFlags, , void **executable, void *graph, unsigned long long flags)                           \
    X(GraphLaunch, , void *executable, void *stream)                                                                   \
    X(Init, , unsigned flags)                                                                                          \
    X(LaunchKernel, , void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,             \
      unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, void **extra)         \
    X(MemAlloc, _v2, cuda_address *address, size_t bytes)                                                              \
    X(MemFree, _v2, cuda_address address)                                                                              \
    X(MemFreeHost, , void *memory)                                                                                     \
    X(MemHostAlloc, , void **memory, size_t bytes, unsigned flags)                                                     \
    X(MemHostGetFlags, , unsigned *flags, void *memory)                                                                \
    X(MemcpyDtoDAsync, _v2, cuda_address to, cuda_address from, size_t bytes, void *stream)                            \
    X(MemcpyDtoHAsync, _v2, void *to, cuda_address from, size_t bytes, void *stream)                                   \
    X(MemcpyHtoDAsync, _v2, cuda_address to, const void *from, size_t bytes, void *stream)                             \
    X(MemcpyPeerAsync, , cuda_address to, void *to_context, cuda_address from, void *from_context, size_t bytes,       \
      void *stream)                                                                                                    \
    X(ModuleGetFunction, , void **function, void *module, const char *name)                                            \
    X(ModuleLoadData, , void **module, const void *image)                                                              \
    X(StreamBeginCapture, _v2, void *stream, int mode)                                                                 \
    X(StreamCreate, , void **stream, unsigned flags)                                                                   \
    X(StreamDestroy, _v2, void *stream)                                                                                \
    X(StreamEndCapture, , void *stream, void **graph)                                                                  \
    X(StreamGetCaptureInfo, _v2, void *stream, int *status, uint64_t *id, void **graph, void *const **last_nodes,      \
      size_t *n_last_nodes)                                                                                            \
    X(StreamSynchronize, , void *stream)                                                                               \
    X(StreamWaitEvent, , void *stream, void *event, unsigned flags)

#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(CompileProgram, , void *program, int n_options, const char *const *options)                                      \
    X(CreateProgram, , void **program, const char *source, const char *name, int n_headers,                            \
      const char *const *headers, const char *const *header_names)                                                     \
    X(DestroyProgram, , void **program)                                                                                \
    X(GetCUBIN, , void *program, char *binary)                                                                         \
    X(GetCUBINSize, , void *program, size_t *size)                                                                     \
    X(GetNumSupportedArchs, , int *count)                                                                              \
    X(GetPTX, , void *program, char *text)                                                                             \
    X(GetPTXSize, , void *program, size_t *size)                                                                       \
    X(GetProgramLog, , void *program, char *log)                                                                       \
    X(GetProgramLogSize, , void *program, size_t *size)                                                                \
    X(GetSupportedArchs, , int *architectures)                                                                         \
    X(Version, , int *major, int *minor)

enum { BLAS_AS_IS, BLAS_TRANSPOSED };
enum { BLAS_FLOAT32, BLAS_FLOAT64, BLAS_FLOAT16, BLAS_COMPLEX64 = 4, BLAS_COMPLEX128, BLAS_BFLOAT16 = 14 };
enum { BLAS_IN_FLOAT32 = 68, BLAS_IN_FLOAT64 = 70, BLAS_IN_TF32 = 77 };
enum { BLAS_NO_NARROW_SUMS = 16, BLAS_ANY_ALGORITHM = -1, BLAS_OUT_OF_MEMORY = 3 };

#define CUBLAS_FUNCTIONS(X)                                                                                            \
    X(Create, _v2, void **handle)                                                                                      \
    X(Destroy, _v2, void *handle)                                                                                      \
    X(GemmStridedBatchedEx, , void *handle, int a_operation, int b_operation, int m, int n, int k, const void *alpha,  \
      const void *a, int a_type, int a_leading, long long a_stride, const void *b, int b_type, int b_leading,          \
      long long b_stride, const void *beta, void *c, int c_type, int c_leading, long long c_stride, int batch,         \
      int compute_type, int algorithm)                                                                                 \
    X(SetMathMode, , void *handle, int mode)                                                                           \
    X(SetStream, _v2, void *handle, void *stream)

enum { LT_TRANSPOSE_A = 3, LT_TRANSPOSE_B, LT_EPILOGUE = 7, LT_BIAS_ADDRESS };
enum { LT_PLAIN = 1, LT_BIAS = 4, LT_GELU = 32 };
enum { LT_REDUCTION_SCHEMES = 3, LT_FIRST_ALIGNMENT = 5, LT_N_ALIGNMENTS = 4, LT_SUM_IN_COMPUTE_TYPE = 2 };

/* A cublasLtMatmulHeuristicResult_t, which starts with the algorithm. */
typedef struct lt_choice {
    uint64_t words[12];
} lt_choice;

#define CUBLASLT_FUNCTIONS(X)                                                                                          \
    X(Create, , void **handle)                                                                                         \
    X(Matmul, , void *handle, void *operation, const void *alpha, const void *a, void *a_layout, const void *b,        \
      void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout, const void *algorithm, \
      void *workspace, size_t workspace_bytes, void *stream)                                                           \
    X(MatmulAlgoGetHeuristic, , void *handle, void *operation, void *a_layout, void *b_layout, void *c_layout,         \
      void *d_layout, void *preference, int n_wanted, lt_choice *choices, int *n_found)                                \
    X(MatmulDescCreate, , void **operation, int compute_type, int scale_type)                                          \
    X(MatmulDescSetAttribute, , void *operation, int attribute, const void *value, size_t bytes)                       \
    X(MatmulPreferenceCreate, , void **preference)                                                                     \
    X(MatmulPreferenceDestroy, , void *preference)                                                                     \
    X(MatmulPreferenceSetAttribute, , void *preference, int attribute, const void *value, size_t bytes)                \
    X(MatrixLayoutCreate, , void **layout, int type, uint64_t rows, uint64_t columns, int64_t leading)

/* A library's table, and the symbols that fill it. */
#define CUDA_MEMBER(name, suffix, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#define CUDA_SYMBOL(name, suffix, ...) "cu" #name #suffix,
#define NVRTC_SYMBOL(name, suffix, ...) "nvrtc" #name #suffix,
#define CUBLAS_SYMBOL(name, suffix, ...) "cublas" #name #suffix,
#define CUBLASLT_SYMBOL(name, suffix, ...) "cublasLt" #name #suffix,
