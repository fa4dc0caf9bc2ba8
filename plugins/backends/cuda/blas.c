/* Matrix products through cuBLAS. Without it, or for integers, the shared tiled kernel makes them. */
#include "backend.h"
#include "io/late_library.h"

#include <keyway/shapes.h>
#include <limits.h>
#include <stdio.h>

static struct { CUBLAS_FUNCTIONS(CUDA_MEMBER) } cublas;

static bool allows_tf32;
static char absence[256]; /* Why it is not open. */

void cuda_blas_read_settings(kw_scope *s) {
    allows_tf32 = kw_setting_bool(s, "cuda", "tf32", false);
}

static void open_library(void) {
    kw_scope scope = kw_scope_open();
    kw_names files = cuda_library_files(&scope, "libcublas.so", cuda_major);
    open_late_library(&scope, files, KW_NAMES(CUBLAS_FUNCTIONS(CUBLAS_SYMBOL)), &cublas);
    kw_error_context(&scope, "matrix products are slow without cuBLAS");
    snprintf(absence, sizeof absence, "%s", kw_error_message(&scope));
    kw_scope_close(&scope);
}

const char *cuda_blas_remark(kw_scope *s) {
    static pthread_once_t opening = PTHREAD_ONCE_INIT;
    (void)s;
    pthread_once(&opening, open_library);
    return *absence ? absence : NULL;
}

bool cuda_blas_check(kw_scope *s, int status) {
    if (status != 0)
        kw_fail(s, status == BLAS_OUT_OF_MEMORY ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR,
                "cuBLAS could not multiply: error %d", status);
    return status == 0;
}

int cuda_blas_compute_type(kw_dtype dtype) {
    if (allows_tf32 && dtype == KW_FLOAT32) return BLAS_IN_TF32;
    return kw_real_dtype(dtype) == KW_FLOAT64 ? BLAS_IN_FLOAT64 : BLAS_IN_FLOAT32;
}

bool cuda_blas_has_dtype(const gpu_device *device, kw_dtype dtype) {
    enum { FIRST_WITH_BFLOAT16 = 80 };
    return kw_is_inexact(dtype) &&
           (dtype != KW_BFLOAT16 || ((const cuda_device *)device)->capability >= FIRST_WITH_BFLOAT16);
}

int cuda_blas_type(kw_dtype dtype) {
    switch (dtype) {
    case KW_FLOAT16: return BLAS_FLOAT16;
    case KW_BFLOAT16: return BLAS_BFLOAT16;
    case KW_FLOAT64: return BLAS_FLOAT64;
    case KW_COMPLEX64: return BLAS_COMPLEX64;
    case KW_COMPLEX128: return BLAS_COMPLEX128;
    default: return BLAS_FLOAT32;
    }
}

/* The dimensions of a batch of matrices. */
enum { BATCH, ROWS, COLUMNS };

int cuda_leading(const kw_tensor *t, int inner) {
    int outer = 2 * t->dim - 3 - inner;
    int64_t distance = t->sizes[outer] == 1 ? t->sizes[inner] : t->strides[outer];
    bool is_adjacent = t->sizes[inner] == 1 || t->strides[inner] == 1;
    return is_adjacent && distance >= t->sizes[inner] && distance <= INT_MAX ? (int)distance : 0;
}

static bool is_blas_matrix(const kw_tensor *t) {
    return cuda_leading(t, ROWS) || cuda_leading(t, COLUMNS);
}

bool cuda_blas_multiplies(gpu_stream *stream, const gpu_product *product) {
    const kw_tensor *out = product->out;
    if (!cuda_blas_has_dtype(stream->device, out->dtype) || !is_blas_matrix(out)) return false;
    for (int d = BATCH; d <= COLUMNS; d++) {
        if (out->sizes[d] > INT_MAX || product->a->sizes[d] > INT_MAX) return false;
    }
    return !cuda_blas_remark(NULL);
}

/* To cuBLAS, the dimension `inner` of every operand runs down a column. */
static void set_operand(kw_scope *s, cuda_command *command, int k, kw_tensor *t, int inner) {
    if (!is_blas_matrix(t)) t = gpu_packed(s, t);
    if (!kw_ok(s)) return;
    bool is_as_is = cuda_leading(t, inner) != 0;
    command->memory[k] = cuda_first_element(t);
    command->gemm.matrices[k] =
        (struct cuda_matrix){is_as_is ? BLAS_AS_IS : BLAS_TRANSPOSED,
                             cuda_leading(t, is_as_is ? inner : ROWS + COLUMNS - inner), t->strides[BATCH]};
}

/* A split product of 16-bit matrices would otherwise add its parts in 16 bits. */
static int make_handle(cuda_queue *queue) {
    void *handle;
    int status = cublas.Create(&handle);
    if (status != 0) return status;
    status = cublas.SetStream(handle, queue->handle) ?: cublas.SetMathMode(handle, BLAS_NO_NARROW_SUMS);
    if (status == 0) {
        queue->blas = handle;
    } else {
        cublas.Destroy(handle);
    }
    return status;
}

/* It takes memory, so it is made before the command is held back, while the cache can still be emptied. */
static void open_handle(kw_scope *s, cuda_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    if (!stream->own.blas && cuda_check(s, cuda_enter(cuda_stream_index(stream)), "enter a context")) {
        cuda_blas_check(s, make_handle(&stream->own));
        cuda_leave();
    }
    pthread_mutex_unlock(&stream->lock);
}

static bool issue_gemm(kw_scope *s, cuda_queue *queue, const cuda_command *command) {
    /* 0 and 1, real or complex, aligned as cuBLAS's complex types are. */
    static const _Alignas(16) float singles[2][2] = {{0, 0}, {1, 0}};
    static const _Alignas(16) double doubles[2][2] = {{0, 0}, {1, 0}};
    const struct cuda_gemm *g = &command->gemm;
    const struct cuda_matrix *a = g->matrices, *b = a + 1, *c = a + 2;
    const void *alpha = g->is_double ? (const void *)doubles[1] : singles[1];
    const void *beta = g->is_double ? (const void *)doubles[g->accumulates] : singles[g->accumulates];
    int status = queue->blas ? 0 : make_handle(queue);
    status =
        status
            ?: cublas.GemmStridedBatchedEx(queue->blas, a->operation, b->operation, g->m, g->n, g->k, alpha,
                                           command->memory[0], g->type, a->leading, a->batch_stride, command->memory[1],
                                           g->type, b->leading, b->batch_stride, beta, command->memory[2], g->type,
                                           c->leading, c->batch_stride, g->batch, g->compute, BLAS_ANY_ALGORITHM);
    return cuda_blas_check(s, status);
}

/* A row-major result is the column-major transpose, and (a b)' = b' a'. */
void cuda_blas_multiply(kw_scope *s, gpu_stream *stream, const gpu_product *product) {
    const kw_tensor *out = product->out;
    int inner = cuda_leading(out, COLUMNS) ? COLUMNS : ROWS;
    cuda_command command = {issue_gemm, .launch = {0}};
    command.gemm = (struct cuda_gemm){cuda_blas_type(out->dtype),
                                      cuda_blas_compute_type(out->dtype),
                                      kw_real_dtype(out->dtype) == KW_FLOAT64,
                                      product->accumulate,
                                      out->sizes[inner],
                                      out->sizes[ROWS + COLUMNS - inner],
                                      product->a->sizes[COLUMNS],
                                      out->sizes[BATCH]};
    set_operand(s, &command, 0, inner == ROWS ? product->a : product->b, inner);
    set_operand(s, &command, 1, inner == ROWS ? product->b : product->a, inner);
    set_operand(s, &command, 2, product->out, inner);
    if (!kw_ok(s)) return;
    open_handle(s, (cuda_stream *)stream);
    if (cuda_make_room(s, stream->device->index)) open_handle(s, (cuda_stream *)stream);
    if (kw_ok(s)) cuda_submit(s, stream, &command);
}
