/* A linear layer with its bias, and a residual or a GELU, as one kernel of cuBLASLt. To that, the result is the
 * column-major transpose: weight input'. */
#include "backend.h"
#include "hash_map.h"
#include "io/late_library.h"

#include <keyway/shapes.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT, INPUT, RESIDUAL, OUT, BIAS, N_OPERANDS };

/* All that the choice of a kernel depends on. */
typedef struct problem {
    int64_t device, dtype, epilogue, alignment;
    int64_t rows, columns, depth;
    int64_t weight_leading, input_leading, is_weight_transposed;
} problem;

typedef struct cuda_linear {
    problem problem;
    bool has_kernel;
    void *operation, *layouts[BIAS];
    lt_choice choice;
    struct cuda_linear *next;
} cuda_linear;

/* They are never freed, as graphs may refer to them. Past the limit, new shapes get a product and then a map. */
enum { N_BUCKETS = 256, MOST_PROBLEMS = 1 << 14, MOST_ALIGNMENT = 256 };

static struct { CUBLASLT_FUNCTIONS(CUDA_MEMBER) } lt;
static void *handle;
static cuda_linear *buckets[N_BUCKETS];
static int n_problems;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Of all those. */

static bool open_library(void) {
    static bool is_tried;
    if (is_tried) return handle != NULL;
    is_tried = true;
    kw_scope scope = kw_scope_open();
    kw_names files = cuda_library_files(&scope, "libcublasLt.so", cuda_major);
    if (open_late_library(&scope, files, KW_NAMES(CUBLASLT_FUNCTIONS(CUBLASLT_SYMBOL)), &lt) && lt.Create(&handle) != 0)
        handle = NULL;
    kw_scope_close(&scope);
    return handle != NULL;
}

static int describe(cuda_linear *made) {
    const problem *p = &made->problem;
    int type = cuda_blas_type((kw_dtype)p->dtype);
    int32_t weight_operation = p->is_weight_transposed ? BLAS_TRANSPOSED : BLAS_AS_IS, epilogue = (int32_t)p->epilogue;
    int64_t weight_rows = p->is_weight_transposed ? p->depth : p->columns;
    return lt.MatmulDescCreate(&made->operation, cuda_blas_compute_type((kw_dtype)p->dtype), BLAS_FLOAT32)
               ?: lt.MatmulDescSetAttribute(made->operation, LT_TRANSPOSE_A, &weight_operation, sizeof weight_operation)
               ?: lt.MatmulDescSetAttribute(made->operation, LT_EPILOGUE, &epilogue, sizeof epilogue)
               ?: lt.MatrixLayoutCreate(&made->layouts[WEIGHT], type, weight_rows, p->depth + p->columns - weight_rows, p->weight_leading)
               ?: lt.MatrixLayoutCreate(&made->layouts[INPUT], type, p->depth, p->rows, p->input_leading)
               ?: lt.MatrixLayoutCreate(&made->layouts[RESIDUAL], type, p->columns, p->rows, p->columns)
               ?: lt.MatrixLayoutCreate(&made->layouts[OUT], type, p->columns, p->rows, p->columns);
}

static bool choose_kernel(cuda_linear *made, void *bias) {
    void *preference = NULL, **layouts = made->layouts;
    uint32_t schemes = LT_SUM_IN_COMPUTE_TYPE, alignment = (uint32_t)made->problem.alignment;
    int n_found = 0;
    int status = describe(made) ?: lt.MatmulDescSetAttribute(made->operation, LT_BIAS_ADDRESS, &bias, sizeof bias)
                                ?: lt.MatmulPreferenceCreate(&preference)
                                ?: lt.MatmulPreferenceSetAttribute(preference, LT_REDUCTION_SCHEMES, &schemes, sizeof schemes);
    for (int i = 0; i < LT_N_ALIGNMENTS; i++)
        status =
            status ?: lt.MatmulPreferenceSetAttribute(preference, LT_FIRST_ALIGNMENT + i, &alignment, sizeof alignment);
    status = status
                 ?: lt.MatmulAlgoGetHeuristic(handle, made->operation, layouts[WEIGHT], layouts[INPUT],
                                              layouts[RESIDUAL], layouts[OUT], preference, 1, &made->choice, &n_found);
    if (preference) lt.MatmulPreferenceDestroy(preference);
    return status == 0 && n_found > 0;
}

/* NULL if cuBLASLt has no kernel for it. */
static cuda_linear *find_kernel(const problem *p, void *bias) {
    cuda_linear **bucket = &buckets[hash_bytes(p, sizeof *p) % N_BUCKETS], *found = *bucket;
    while (found && memcmp(&found->problem, p, sizeof *p) != 0) found = found->next;
    if (!found && n_problems < MOST_PROBLEMS && cuda_enter((int32_t)p->device) == 0) {
        found = open_library() ? calloc(1, sizeof *found) : NULL;
        if (found) {
            *found = (cuda_linear){*p, .next = *bucket};
            found->has_kernel = choose_kernel(found, bias);
            *bucket = found;
            n_problems++;
        }
        cuda_leave();
    }
    return found && found->has_kernel ? found : NULL;
}

static bool issue_linear(kw_scope *s, cuda_queue *queue, const cuda_command *command) {
    const cuda_linear *l = command->linear;
    void *const *memory = command->memory, *const *layouts = l->layouts;
    const float alpha = 1, beta = memory[RESIDUAL] ? 1.0F : 0.0F;
    pthread_mutex_lock(&lock);
    int status = lt.MatmulDescSetAttribute(l->operation, LT_BIAS_ADDRESS, &memory[BIAS], sizeof *memory)
                     ?: lt.Matmul(handle, l->operation, &alpha, memory[WEIGHT], layouts[WEIGHT], memory[INPUT],
                                  layouts[INPUT], &beta, memory[RESIDUAL] ?: memory[OUT], layouts[RESIDUAL],
                                  memory[OUT], layouts[OUT], &l->choice, NULL, 0, queue->handle);
    pthread_mutex_unlock(&lock);
    return cuda_blas_check(s, status);
}

bool cuda_apply_linear(kw_scope *s, gpu_stream *stream, const gpu_linear *linear) {
    const kw_tensor *weight = linear->weight, *input = linear->input, *out = linear->out;
    const kw_tensor *operands[N_OPERANDS] = {weight, input, linear->residual, out, linear->bias};
    bool is_narrow_float =
        kw_compute_dtype(out->dtype) == KW_FLOAT32 && cuda_blas_has_dtype(stream->device, out->dtype);
    bool is_transposed = cuda_leading(weight, 1) != 0;
    int64_t epilogue = (linear->bias ? LT_BIAS : 0) | (linear->has_gelu ? LT_GELU : 0);
    problem p = {stream->device->index,  out->dtype,    epilogue ?: LT_PLAIN, MOST_ALIGNMENT,
                 out->sizes[0],          out->sizes[1], input->sizes[1],      cuda_leading(weight, is_transposed),
                 cuda_leading(input, 1), is_transposed};
    if (!is_narrow_float || !p.weight_leading || !p.input_leading || !kw_is_contiguous(out) ||
        (linear->bias && !kw_is_contiguous(linear->bias)))
        return false;

    cuda_command command = {issue_linear, .launch = {0}};
    for (int k = 0; k < N_OPERANDS; k++) {
        command.memory[k] = cuda_first_element(operands[k]);
        while ((uintptr_t)command.memory[k] % p.alignment != 0) p.alignment /= 2;
    }
    pthread_mutex_lock(&lock);
    command.linear = find_kernel(&p, command.memory[BIAS]);
    pthread_mutex_unlock(&lock);
    if (command.linear) cuda_submit(s, stream, &command);
    return command.linear != NULL;
}
