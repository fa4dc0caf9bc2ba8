/* Matrix products through cuBLAS. Without it, or for integers, the shared tiled kernel makes them. */
#include "backend.h"
#include "io/late_library.h"

#include <keyway/shapes.h>
#include <limits.h>

static struct { CUBLAS_FUNCTIONS(CUDA_MEMBER) } cublas;

static bool allows_tf32, is_open;

void cuda_blas_read_settings(kw_scope *s) {
    allows_tf32 = kw_setting_bool(s, "cuda", "tf32", false);
}

static void open_library(void) {
    kw_scope scope = kw_scope_open();
    kw_names files = cuda_library_files(&scope, "libcublas.so", cuda_major);
    is_open = open_late_library(&scope, files, KW_NAMES(CUBLAS_FUNCTIONS(CUBLAS_SYMBOL)), &cublas);
    kw_scope_close(&scope);
}

static int blas_type(kw_dtype dtype) {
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

/* cuBLAS takes matrices whose elements are adjacent along one dimension. This is the distance between the lines along
 * `inner`, or 0 if that is not the one. */
static int leading(const kw_tensor *t, int inner) {
    int outer = ROWS + COLUMNS - inner;
    int64_t distance = t->sizes[outer] == 1 ? t->sizes[inner] : t->strides[outer];
    bool is_adjacent = t->sizes[inner] == 1 || t->strides[inner] == 1;
    return is_adjacent && distance >= t->sizes[inner] && distance <= INT_MAX ? (int)distance : 0;
}

static bool is_blas_matrix(const kw_tensor *t) {
    return leading(t, ROWS) || leading(t, COLUMNS);
}

bool cuda_blas_multiplies(gpu_stream *stream, const gpu_product *product) {
    enum { FIRST_WITH_BFLOAT16 = 80 };
    static pthread_once_t opening = PTHREAD_ONCE_INIT;
    const kw_tensor *out = product->out;
    if (!kw_is_inexact(out->dtype) || !is_blas_matrix(out)) return false;
    if (out->dtype == KW_BFLOAT16 && ((const cuda_device *)stream->device)->capability < FIRST_WITH_BFLOAT16)
        return false;
    for (int d = BATCH; d <= COLUMNS; d++) {
        if (out->sizes[d] > INT_MAX || product->a->sizes[d] > INT_MAX) return false;
    }
    pthread_once(&opening, open_library);
    return is_open;
}

typedef struct operand {
    void *address;
    int operation, leading;
    int64_t batch_stride;
} operand;

/* To cuBLAS, the dimension `inner` of every operand runs down a column. */
static operand operand_of(kw_scope *s, kw_tensor *t, int inner) {
    if (!is_blas_matrix(t)) t = gpu_packed(s, t);
    if (!kw_ok(s)) return (operand){0};
    operand x = {(char *)t->storage->memory + kw_byte_offset(t), BLAS_AS_IS, leading(t, inner), t->strides[BATCH]};
    if (x.leading) return x;
    return (operand){x.address, BLAS_TRANSPOSED, leading(t, ROWS + COLUMNS - inner), x.batch_stride};
}

/* A split product of 16-bit matrices would otherwise add its parts in 16 bits. */
static int make_handle(cuda_stream *stream) {
    void *handle;
    int status = cublas.Create(&handle);
    if (status != 0) return status;
    status = cublas.SetStream(handle, stream->handle) ?: cublas.SetMathMode(handle, BLAS_NO_NARROW_SUMS);
    if (status == 0) {
        stream->blas = handle;
    } else {
        cublas.Destroy(handle);
    }
    return status;
}

/* c = left right, where the dimension `inner` of the product's result is the rows of c. */
static int gemm(cuda_stream *stream, const gpu_product *product, int inner, operand left, operand right, operand c) {
    /* 0 and 1, real or complex, aligned as cuBLAS's complex types are. */
    static const _Alignas(16) float singles[2][2] = {{0, 0}, {1, 0}};
    static const _Alignas(16) double doubles[2][2] = {{0, 0}, {1, 0}};
    const kw_tensor *out = product->out;
    bool is_double = kw_real_dtype(out->dtype) == KW_FLOAT64;
    const void *alpha = is_double ? (const void *)doubles[1] : singles[1];
    const void *beta = is_double ? (const void *)doubles[product->accumulate] : singles[product->accumulate];
    int type = blas_type(out->dtype), compute = is_double ? BLAS_IN_FLOAT64 : BLAS_IN_FLOAT32;
    if (allows_tf32 && out->dtype == KW_FLOAT32) compute = BLAS_IN_TF32;
    int m = out->sizes[inner], n = out->sizes[ROWS + COLUMNS - inner], k = product->a->sizes[COLUMNS];

    pthread_mutex_lock(&stream->lock);
    int status = stream->blas ? 0 : make_handle(stream);
    status = status
                 ?: cublas.GemmStridedBatchedEx(
                        stream->blas, left.operation, right.operation, m, n, k, alpha, left.address, type, left.leading,
                        left.batch_stride, right.address, type, right.leading, right.batch_stride, beta, c.address,
                        type, c.leading, c.batch_stride, out->sizes[BATCH], compute, BLAS_ANY_ALGORITHM);
    pthread_mutex_unlock(&stream->lock);
    return status;
}

/* A row-major result is the column-major transpose, and (a b)' = b' a'. */
void cuda_blas_multiply(kw_scope *s, gpu_stream *stream, const gpu_product *product) {
    int inner = leading(product->out, COLUMNS) ? COLUMNS : ROWS;
    operand left = operand_of(s, inner == ROWS ? product->a : product->b, inner);
    operand right = operand_of(s, inner == ROWS ? product->b : product->a, inner);
    operand c = operand_of(s, product->out, inner);
    if (!kw_ok(s) || !cuda_check(s, cuda_enter(stream->device->index), "enter a context")) return;
    int status = gemm((cuda_stream *)stream, product, inner, left, right, c);
    cuda_leave();
    if (status == 0) return;
    kw_fail(s, status == BLAS_OUT_OF_MEMORY ? KW_OUT_OF_MEMORY : KW_DEVICE_ERROR,
            "cuBLAS could not multiply %s by %s: error %d", kw_tensor_text(s, product->a),
            kw_tensor_text(s, product->b), status);
}
