/* fused::linear, and fused::embedding, which reads the rows of a weight that the first may have packed. */
#include "epilogue.h"
#include "stage.h"
#include "weights.h"

enum { INPUT, WEIGHT, BIAS, FORMULA, CACHE = FORMULA + 3 };

static cpu_matrices matrices_of(const kw_tensor *weight) {
    return (cpu_matrices){1, weight->sizes[0], weight->sizes[1], 1};
}

/* The input as a float32 matrix, which is a copy unless its rows are evenly spaced. */
static cpu_matrix rows_of(kw_scope *s, const kw_tensor *x) {
    int64_t row = 0, n_rows = 1;
    bool is_even = x->dtype == KW_FLOAT32;
    for (int back = 2; back <= x->dim; back++) {
        if (n_rows == 1) row = cpu_stride_back(x, back);
        is_even &= cpu_size_back(x, back) == 1 || cpu_stride_back(x, back) == row * n_rows;
        n_rows *= cpu_size_back(x, back);
    }
    if (is_even) return (cpu_matrix){kw_data(x), row, cpu_size_back(x, 1) == 1 ? 1 : cpu_stride_back(x, 1)};
    return (cpu_matrix){(float *)cpu_floats(s, x), cpu_size_back(x, 1), 1};
}

/* The first call packs each panel as it goes, so a model that runs once pays for no pass over its weights. For a row or
 * so memory sets the pace either way, so a second copy of the weight would never be repaid. */
static void read_weight(kw_scope *s, cpu_product *p, const kw_tensor *weight, weight_cache *cache) {
    enum { FEW_ROWS = 2 };
    p->b = (cpu_factor){kw_data(weight), weight->dtype, weight->strides[1], weight->strides[0]};
    p->is_packed_later = cache && (cache->may_overwrite || p->m > FEW_ROWS || weight->dtype != KW_FLOAT32);
    if (!p->is_packed_later) return;
    if (!cpu_cached_weight(cache) && __atomic_fetch_add(&cache->n_calls, 1, __ATOMIC_RELAXED) == 0) return;
    cpu_matrices matrices = matrices_of(weight);
    const kw_tensor *packed = cpu_packed_weight(s, weight, &matrices, cache);
    if (packed) p->b = cpu_packed_matrix(packed, &matrices, 0);
}

static void linear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *weight = kw_arg_tensor(c, WEIGHT);
    if (!cpu_accept(c, cpu_is_fusable(x) && weight->numel > 0)) return;
    int64_t sizes[KW_MAX_DIMS];
    for (int32_t d = 0; d < x->dim; d++) sizes[d] = d < x->dim - 1 ? x->sizes[d] : weight->sizes[0];
    cpu_result result;
    cpu_result_init(&result, c, FORMULA, (kw_ints){sizes, x->dim}, x->dim - 1);
    cpu_product p = {x->numel / weight->sizes[1], weight->sizes[0], weight->sizes[1], result.matrix, rows_of(s, x),
                     .epilogue = &result.epilogue};
    read_weight(s, &p, weight, weight_cache_in(c->args[CACHE]));
    cpu_multiply(s, 1, cpu_same_product, &p);
    cpu_result_deliver(&result);
}

static void embedding(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *weight = kw_arg_tensor(c, 0);
    const weight_cache *cache = weight_cache_in(c->args[2]);
    if (!kw_allocate_results(c)) return;
    const kw_tensor *indices = cpu_contiguous(s, kw_arg_tensor(c, 1), KW_INT64);
    cpu_matrices matrices = matrices_of(weight);
    cpu_factor b = {kw_data(weight), weight->dtype, weight->strides[1], weight->strides[0]};
    if (cpu_cached_weight(cache) && cache->may_overwrite) b = cpu_packed_matrix(cpu_cached_weight(cache), &matrices, 0);
    int64_t size = (int64_t)kw_dtype_size(weight->dtype), depth = weight->sizes[1];
    for (int64_t i = 0; kw_ok(s) && i < indices->numel; i++) {
        int64_t index = ((const int64_t *)kw_data(indices))[i];
        if (!KW_CHECK(s, index >= 0 && index < weight->sizes[0], "index %" PRId64 " is out of range for the weight %s",
                      index, kw_tensor_text(s, weight))) {
            return;
        }
        cpu_factor column = cpu_subfactor(&b, CPU_CHOOSE(cpu_tile_loops)->panel_width, 0, index);
        cpu_move(&(cpu_plane){(char *)kw_data(kw_result(c, 0)) + i * depth * size, size},
                 &(cpu_plane){(char *)column.at, column.row * size}, size, 1, depth);
    }
}

CPU_KERNELS({"fused::linear", linear}, {"fused::embedding", embedding});
