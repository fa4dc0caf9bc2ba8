/* A double of cuBLAS. It holds a product to the documented rules, and computes a float32 one by the definition. */
#include "doubles.h"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <stdlib.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cublas_state state;

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t mode;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = calloc(1, sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

#define NAME_IF(x, name) (x) == (name) ? #name

static const char *type_name(cudaDataType x) {
    /* clang-format off */
    return NAME_IF(x, CUDA_R_16F) : NAME_IF(x, CUDA_R_16BF) : NAME_IF(x, CUDA_R_32F) : NAME_IF(x, CUDA_R_64F) :
           NAME_IF(x, CUDA_C_32F) : NAME_IF(x, CUDA_C_64F) : "another";
    /* clang-format on */
}

static const char *compute_name(cublasComputeType_t x) {
    /* clang-format off */
    return NAME_IF(x, CUBLAS_COMPUTE_32F) : NAME_IF(x, CUBLAS_COMPUTE_64F) :
           NAME_IF(x, CUBLAS_COMPUTE_32F_FAST_TF32) : "another";
    /* clang-format on */
}

/* op(x)[i][j] of a column-major x. */
static float element(const float *x, cublasOperation_t operation, int leading, int i, int j) {
    return operation == CUBLAS_OP_N ? x[i + j * leading] : x[j + i * leading];
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                                          const void *a, cudaDataType a_type, int a_leading, long long a_stride,
                                          const void *b, cudaDataType b_type, int b_leading, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int c_leading,
                                          long long c_stride, int batch, cublasComputeType_t compute_type,
                                          cublasGemmAlgo_t algorithm) {
    bool is_short =
        a_leading < (a_operation == CUBLAS_OP_N ? m : k) || b_leading < (b_operation == CUBLAS_OP_N ? k : n);
    if (is_short || c_leading < m) state.misuse = "a leading dimension is too short";
    if (a_operation > CUBLAS_OP_T || b_operation > CUBLAS_OP_T) state.misuse = "an operand is conjugated";
    if (a_type != c_type || b_type != c_type || algorithm != CUBLAS_GEMM_DEFAULT) state.misuse = "a bad type";
    if ((compute_type == CUBLAS_COMPUTE_64F ? *(const double *)alpha : *(const float *)alpha) != 1) {
        state.misuse = "alpha is not 1 in the compute type";
    }
    if (state.misuse) return CUBLAS_STATUS_INVALID_VALUE;
    state = (cublas_state){state.n_products + 1, NULL,
                           type_name(c_type),    compute_name(compute_type),
                           handle->stream,       handle->mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION};
    for (int e = 0; c_type == CUDA_R_32F && e < batch * m * n; e++) {
        int p = e / (m * n), i = e % m, j = e / m % n;
        float *total = (float *)c + p * c_stride + i + j * c_leading;
        *total = *(const float *)beta == 0 ? 0 : *(const float *)beta * *total;
        for (int l = 0; l < k; l++) {
            *total += element((const float *)a + p * a_stride, a_operation, a_leading, i, l) *
                      element((const float *)b + p * b_stride, b_operation, b_leading, l, j);
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#endif
