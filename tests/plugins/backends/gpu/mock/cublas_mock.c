/* A mock of cuBLAS and cuBLASLt. It holds a product to the documented rules, and computes it by the definition. */
#include "mocks.h"

#if __has_include(<cublas_v2.h>)
#include <complex.h>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <keyway/dtype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

/* Element [i][j] of matrix p is at p * batch + i * row + j * column. */
typedef struct matrices {
    const void *at;
    int64_t batch, row, column;
} matrices;

/* d = a b + c, and then the epilogue. */
typedef struct product {
    cudaDataType type;
    int64_t batch, m, n, k;
    matrices a, b, c, d, bias;
    bool has_gelu;
} product;

static matrices column_major(const void *at, cublasOperation_t operation, int64_t leading, int64_t stride) {
    return operation == CUBLAS_OP_N ? (matrices){at, stride, 1, leading} : (matrices){at, stride, leading, 1};
}

static double complex load(cudaDataType type, matrices x, int64_t p, int64_t i, int64_t j) {
    int64_t at = p * x.batch + i * x.row + j * x.column;
    switch (x.at ? type : CUDA_R_8I) {
    case CUDA_R_16F: return kw_float16_to_float(((const uint16_t *)x.at)[at]);
    case CUDA_R_16BF: return kw_bfloat16_to_float(((const uint16_t *)x.at)[at]);
    case CUDA_R_32F: return ((const float *)x.at)[at];
    case CUDA_R_64F: return ((const double *)x.at)[at];
    case CUDA_C_32F: return ((const float complex *)x.at)[at];
    case CUDA_C_64F: return ((const double complex *)x.at)[at];
    default: return 0;
    }
}

static void store(cudaDataType type, void *to, int64_t at, double complex x) {
    if (type == CUDA_R_16F) ((uint16_t *)to)[at] = kw_float_to_float16((float)x);
    if (type == CUDA_R_16BF) ((uint16_t *)to)[at] = kw_float_to_bfloat16((float)x);
    if (type == CUDA_R_32F) ((float *)to)[at] = (float)x;
    if (type == CUDA_R_64F) ((double *)to)[at] = (double)x;
    if (type == CUDA_C_32F) ((float complex *)to)[at] = (float complex)x;
    if (type == CUDA_C_64F) ((double complex *)to)[at] = x;
}

static int multiply(void *data) {
    const product *g = data;
    bool is_real = g->type != CUDA_C_32F && g->type != CUDA_C_64F;
    for (int64_t e = 0; e < g->batch * g->m * g->n; e++) {
        int64_t p = e / (g->m * g->n), i = e % g->m, j = e / g->m % g->n;
        double complex total = load(g->type, g->c, p, i, j) + load(g->type, g->bias, p, i, j);
        for (int64_t l = 0; l < g->k; l++) {
            double complex a = load(g->type, g->a, p, i, l), b = load(g->type, g->b, p, l, j);
            total += is_real ? creal(a) * creal(b) : a * b;
        }
        double x = creal(total);
        if (g->has_gelu) total = 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
        store(g->type, (void *)g->d.at, p * g->d.batch + i + j * g->d.column, total);
    }
    return 0;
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
    bool adds = (compute_type == CUBLAS_COMPUTE_64F ? *(const double *)beta : *(const float *)beta) != 0;
    product g = {c_type,
                 batch,
                 m,
                 n,
                 k,
                 column_major(a, a_operation, a_leading, a_stride),
                 column_major(b, b_operation, b_leading, b_stride),
                 column_major(adds ? c : NULL, CUBLAS_OP_N, c_leading, c_stride),
                 column_major(c, CUBLAS_OP_N, c_leading, c_stride)};
    return mock_enqueue(handle->stream, multiply, &g, sizeof g) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                : CUBLAS_STATUS_SUCCESS;
}

/* cuBLASLt's descriptors are arrays of words. An operation and a preference keep each attribute at its number. */
enum { TYPE, ROWS, COLUMNS, LEADING };

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = (cublasLtHandle_t)&state;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    *operation = calloc(1, sizeof **operation);
    return scale == CUDA_R_32F && compute != CUBLAS_COMPUTE_64F ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
    if (bytes != (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? sizeof(void *) : sizeof(int32_t)))
        state.misuse = "an attribute's size";
    memcpy(&operation->data[attribute], value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
    if ((uint64_t)leading < rows) state.misuse = "a leading dimension is too short";
    *layout = malloc(sizeof **layout);
    **layout = (cublasLtMatrixLayoutOpaque_t){{type, rows, columns, leading}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    *preference = calloc(2, sizeof **preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    free(preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t bytes) {
    memcpy((uint32_t *)preference + attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

/* Like the real one, it has no kernel for some problems: here, those whose addresses are not aligned to 16 bytes. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int n_wanted,
                                              cublasLtMatmulHeuristicResult_t *choices, int *n_found) {
    _Static_assert(sizeof *choices == 12 * sizeof(uint64_t), "the size of the plugin's lt_choice");
    const uint32_t *wanted = (const uint32_t *)preference;
    (void)handle, (void)operation, (void)a, (void)b, (void)c, (void)d;
    if (wanted[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        state.misuse = "narrow sums";
    *choices = (cublasLtMatmulHeuristicResult_t){{{wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES]}}};
    *n_found = *choices->algo.data >= 16 ? n_wanted : 0;
    return *n_found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    (void)handle, (void)workspace, (void)workspace_bytes;
    const uint64_t *given = operation->data, *left = a_layout->data, *right = b_layout->data, *out = d_layout->data;
    cublasOperation_t a_operation = given[CUBLASLT_MATMUL_DESC_TRANSA];
    uint64_t epilogue = given[CUBLASLT_MATMUL_DESC_EPILOGUE];
    const void *bias = NULL;
    if (epilogue & CUBLASLT_EPILOGUE_BIAS) memcpy(&bias, &given[CUBLASLT_MATMUL_DESC_BIAS_POINTER], sizeof bias);
    bool is_turned = a_operation == CUBLAS_OP_T;
    if (left[ROWS + is_turned] != out[ROWS] || left[COLUMNS - is_turned] != right[ROWS] ||
        right[COLUMNS] != out[COLUMNS])
        state.misuse = "the sizes do not fit";
    if (((uintptr_t)a | (uintptr_t)b | (uintptr_t)c | (uintptr_t)d | (uintptr_t)bias) % *algorithm->data)
        state.misuse = "a misaligned address";
    if (state.misuse || *(const float *)alpha != 1) return CUBLAS_STATUS_INVALID_VALUE;
    state.n_products++;
    product g = {out[TYPE],
                 1,
                 out[ROWS],
                 out[COLUMNS],
                 right[ROWS],
                 column_major(a, a_operation, left[LEADING], 0),
                 column_major(b, CUBLAS_OP_N, right[LEADING], 0),
                 column_major(*(const float *)beta != 0 ? c : NULL, CUBLAS_OP_N, c_layout->data[LEADING], 0),
                 column_major(d, CUBLAS_OP_N, out[LEADING], 0),
                 {bias, .row = 1},
                 epilogue & CUBLASLT_EPILOGUE_GELU};
    return mock_enqueue(stream, multiply, &g, sizeof g) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#endif
