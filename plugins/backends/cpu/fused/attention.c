/* scaled_dot_product_attention, for a block of one head's queries at a time, so that the scores stay in the cache. */
#include "convert.h"
#include "products/sgemm.h"
#include "softmax.h"
#include "stage.h"

typedef struct attention {
    const kw_tensor *out, *query, *key, *value, *mask;
    bool is_causal;
    float scale;
    int64_t n_keys, depth;
    int64_t block_rows, blocks_in_head;
} attention;

/* Where the matrix of `t` that serves one of the result's starts. Scaling each index by the ratio of the sizes covers
 * equal sizes, broadcasting and grouped heads alike. */
static char *head_of(const attention *a, const kw_tensor *t, int64_t head) {
    int64_t offset = 0;
    for (int back = 3; back <= t->dim; back++) {
        int64_t size = cpu_size_back(a->out, back);
        offset += head % size * cpu_size_back(t, back) / size * cpu_stride_back(t, back);
        head /= size;
    }
    return (char *)kw_data(t) + offset * kw_dtype_size(t->dtype);
}

static cpu_matrix matrix_of(const attention *a, const kw_tensor *t, int64_t head) {
    int64_t column = cpu_size_back(t, 1) == 1 ? 1 : cpu_stride_back(t, 1);
    return (cpu_matrix){(float *)head_of(a, t, head), cpu_stride_back(t, 2), column};
}

/* A bool mask is added as 0 and -inf, so that it does not hide a NaN. */
static void add_mask(float *scores, int64_t n, const kw_tensor *mask, const char *row, void *buffer) {
    int64_t stride = cpu_stride_back(mask, 1) * (int64_t)kw_dtype_size(mask->dtype);
    if (mask->dtype == KW_BOOL) {
        const uint8_t *allowed = cpu_load(buffer, KW_BOOL, row, KW_BOOL, stride, n);
#pragma omp simd simdlen(16)
        for (int64_t j = 0; j < n; j++) scores[j] += allowed[j] ? 0 : -INFINITY;
    } else {
        const float *bias = cpu_load(buffer, KW_FLOAT32, row, mask->dtype, stride, n);
        for (int64_t j = 0; j < n; j++) scores[j] += bias[j];
    }
}

/* Some queries of one head, and the keys that any of them may see. */
typedef struct block {
    int64_t head, first, rows, n_keys;
    void *products; /* Scratch memory for cpu_sgemm. */
    float *scores, *queries, *mask_row;
} block;

static void score(const attention *a, const block *b) {
    cpu_matrix query = cpu_submatrix(matrix_of(a, a->query, b->head), b->first, 0);
    for (int64_t i = 0; i < b->rows; i++) {
        float *to = &b->queries[i * a->depth];
        for (int64_t k = 0; k < a->depth; k++) to[k] = query.at[i * query.row + k * query.column] * a->scale;
    }
    cpu_product product = {b->rows,
                           b->n_keys,
                           a->depth,
                           .out = {b->scores, b->n_keys, 1},
                           .a = {b->queries, a->depth, 1},
                           .b = cpu_transposed(matrix_of(a, a->key, b->head))};
    CPU_VARIANT(cpu_sgemm)(&product, 0, 1, b->products);
}

static void weigh(const attention *a, const block *b) {
    const char *mask = a->mask ? head_of(a, a->mask, b->head) : NULL;
    int64_t mask_stride = a->mask ? cpu_stride_back(a->mask, 2) * (int64_t)kw_dtype_size(a->mask->dtype) : 0;
    for (int64_t i = 0; i < b->rows; i++) {
        float *row = &b->scores[i * b->n_keys];
        int64_t query = b->first + i, seen = a->is_causal ? cpu_min(query + 1, b->n_keys) : b->n_keys;
        if (mask) add_mask(row, seen, a->mask, mask + query * mask_stride, b->mask_row);
        softmax_row(row, row, seen, true);
        if (seen < b->n_keys) memset(row + seen, 0, (b->n_keys - seen) * sizeof(float));
    }
}

static void mix_values(const attention *a, const block *b) {
    cpu_product product = {b->rows,
                           cpu_size_back(a->value, 1),
                           b->n_keys,
                           .out = cpu_submatrix(matrix_of(a, a->out, b->head), b->first, 0),
                           .a = {b->scores, b->n_keys, 1},
                           .b = matrix_of(a, a->value, b->head)};
    CPU_VARIANT(cpu_sgemm)(&product, 0, 1, b->products);
}

static size_t scratch_bytes(const attention *a) {
    return CPU_SGEMM_SCRATCH_BYTES + (a->block_rows * (a->n_keys + a->depth) + a->n_keys) * sizeof(float);
}

static void attend_blocks(void *context, int64_t begin, int64_t end, void *scratch) {
    const attention *a = context;
    block b = {.products = scratch, .scores = (float *)((char *)scratch + CPU_SGEMM_SCRATCH_BYTES)};
    b.queries = b.scores + a->block_rows * a->n_keys;
    b.mask_row = b.queries + a->block_rows * a->depth;
    for (int64_t i = begin; i < end; i++) {
        b.head = i / a->blocks_in_head;
        b.first = i % a->blocks_in_head * a->block_rows;
        b.rows = cpu_min(a->block_rows, cpu_size_back(a->out, 2) - b.first);
        b.n_keys = a->is_causal ? cpu_min(b.first + b.rows, a->n_keys) : a->n_keys;
        score(a, &b);
        weigh(a, &b);
        mix_values(a, &b);
    }
}

static void attend(kw_scope *s, attention *a) {
    enum { BLOCK_ROWS = 96, CAUSAL_BLOCK_ROWS = 48 };
    int64_t n_queries = cpu_size_back(a->out, 2), width = cpu_size_back(a->out, 1);
    a->block_rows = cpu_min(n_queries, a->is_causal ? CAUSAL_BLOCK_ROWS : BLOCK_ROWS);
    a->blocks_in_head = cpu_ceil_div(n_queries, a->block_rows);
    int64_t n_blocks = a->out->numel / (n_queries * width) * a->blocks_in_head;
    int64_t grain = cpu_ceil_div(CPU_PRODUCT_GRAIN / 4, a->block_rows * a->n_keys * (a->depth + width));
    cpu_parallel_with_scratch(s, n_blocks, grain, scratch_bytes(a), attend_blocks, a);
}

static void scaled_dot_product_attention(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *query = kw_arg_tensor(c, 0), *key = kw_arg_tensor(c, 1), *value = kw_arg_tensor(c, 2);
    bool drops = kw_arg_float(c, 4) != 0;
    if (!cpu_accept(c, cpu_is_fusable(query) && cpu_is_fusable(key) && cpu_is_fusable(value) && !drops)) return;
    const kw_tensor *out = kw_result(c, 0);
    attention a = {.mask = kw_arg_tensor(c, 3),
                   .is_causal = kw_arg_bool(c, 5),
                   .n_keys = cpu_size_back(key, 2),
                   .depth = cpu_size_back(key, 1)};
    a.scale = (float)(kw_arg_given(c, 6) ? kw_arg_float(c, 6) : 1 / sqrt((double)a.depth));
    a.out = cpu_target(s, out, KW_FLOAT32, cpu_stride_back(out, 1) <= 1);
    a.query = cpu_with_dtype(s, query, KW_FLOAT32);
    a.key = cpu_with_dtype(s, key, KW_FLOAT32);
    a.value = cpu_with_dtype(s, value, KW_FLOAT32);
    if (kw_ok(s)) attend(s, &a);
    cpu_assign(s, out, a.out);
}

CPU_KERNELS({"aten::scaled_dot_product_attention", scaled_dot_product_attention});
