/* The CPU's product of a CSR matrix and a dense one. */
#include "sparse.h"

#include <keyway/cpu.h>

enum { GRAIN = 1 << 15, AHEAD = 16, LINE_BYTES = 64 };

typedef struct product {
    const void *starts, *columns, *values, *dense;
    void *out;
    uint64_t n_entries, depth;
    int64_t width;
    bool is_corrupt; /* The indices were checked once, but a program can write to them through their views. */
} product;

/* The dense rows are scattered, so those of later entries are fetched early. */
#define DEFINE_ROWS(name, real, integer)                                                                               \
    static void name(void *context, int64_t begin, int64_t end) {                                                      \
        typedef real element;                                                                                          \
        product p = *(product *)context;                                                                               \
        const integer *starts = p.starts, *columns = p.columns;                                                        \
        const element *values = p.values, *dense = p.dense;                                                            \
        for (int64_t row = begin; row < end; row++) {                                                                  \
            element *restrict out = (element *)p.out + row * p.width;                                                  \
            element sum = 0;                                                                                           \
            for (int64_t j = 0; j < p.width; j++) out[j] = 0;                                                          \
            for (uint64_t e = starts[row], last = starts[row + 1]; e < last; e++) {                                    \
                if (e >= p.n_entries || (uint64_t)columns[e] >= p.depth) {                                             \
                    __atomic_store_n(&((product *)context)->is_corrupt, true, __ATOMIC_RELAXED);                       \
                    return;                                                                                            \
                }                                                                                                      \
                if (p.width == 1) {                                                                                    \
                    sum += values[e] * dense[columns[e]];                                                              \
                    continue;                                                                                          \
                }                                                                                                      \
                if (e + AHEAD < p.n_entries) prefetch_row(dense, columns[e + AHEAD], p.width * sizeof(element));       \
                const element value = values[e], *restrict in = dense + columns[e] * p.width;                          \
                _Pragma("omp simd") for (int64_t j = 0; j < p.width; j++) out[j] += value * in[j];                     \
            }                                                                                                          \
            if (p.width == 1) *out = sum;                                                                              \
        }                                                                                                              \
    }

static inline void prefetch_row(const void *dense, size_t row, size_t row_bytes) {
    for (size_t at = 0; at < row_bytes && at < 4 * LINE_BYTES; at += LINE_BYTES) {
        __builtin_prefetch((const char *)dense + row * row_bytes + at);
    }
}

DEFINE_ROWS(float32_by_int32, float, int32_t)
DEFINE_ROWS(float32_by_int64, float, int64_t)
DEFINE_ROWS(float64_by_int32, double, int32_t)
DEFINE_ROWS(float64_by_int64, double, int64_t)

static const void *packed(kw_scope *s, kw_tensor *t) {
    return kw_data(kw_to_host(s, t));
}

static void csr_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0), *b = kw_arg_tensor(c, 1);
    bool is_served = a->layout == KW_SPARSE_CSR && b->layout == KW_STRIDED && a->dim == 2 && b->dim == 2 &&
                     a->sizes[1] == b->sizes[0] && a->dtype == b->dtype &&
                     (a->dtype == KW_FLOAT32 || a->dtype == KW_FLOAT64);
    if (!is_served) return kw_decline(c);
    const sparse_parts *parts = parts_of(s, a);
    kw_tensor *out = kw_tensor_new(s, b->device, b->dtype, KW_INTS(a->sizes[0], b->sizes[1]), NULL);
    product p = {.out = kw_data(out), .n_entries = parts->values->numel, .depth = a->sizes[1], .width = b->sizes[1]};
    p.starts = packed(s, parts->index);
    p.columns = packed(s, parts->columns);
    p.values = packed(s, parts->values);
    p.dense = packed(s, b);
    static kw_cpu_task *const tasks[2][2] = {{float32_by_int32, float32_by_int64},
                                             {float64_by_int32, float64_by_int64}};
    int64_t work_per_row = ((int64_t)p.n_entries / (a->sizes[0] + 1) + 1) * (p.width + 1);
    kw_parallel_for(s, a->sizes[0], GRAIN / work_per_row + 1,
                    tasks[a->dtype == KW_FLOAT64][parts->index->dtype == KW_INT64], &p);
    if (KW_CHECK(s, !p.is_corrupt, "the sparse matrix's indices have been changed, and are out of range"))
        kw_return(c, out);
}

const sparse_row cpu_rows[] = {{"aten::mm", csr_mm, "SparseCsrCPU"}, {NULL}};
