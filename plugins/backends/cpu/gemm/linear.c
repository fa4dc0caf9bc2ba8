/* Linear layers, and embeddings, which read the rows of a weight that the first may have packed. */
#include "codes.h"
#include "epilogue.h"
#include "stage.h"
#include "weights.h"

#include <keyway/private/values.h>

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
    p->is_packed_later = cache && (cache->may_overwrite || p->m > FEW_ROWS);
    if (!p->is_packed_later) return;
    if (!cpu_cached_weight(cache) && __atomic_fetch_add(&cache->n_calls, 1, __ATOMIC_RELAXED) == 0) return;
    cpu_matrices matrices = matrices_of(weight);
    const kw_tensor *packed = cpu_packed_weight(s, weight, &matrices, cache);
    if (packed) p->b = cpu_packed_matrix(packed, &matrices, 0);
}

static void linear(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *x = kw_arg_tensor(c, INPUT), *given = kw_arg_tensor(c, WEIGHT);
    if (!cpu_accept(c, is_float32_or_half(x->dtype) && given->numel > 0) || kw_result(c, 0)->numel == 0) return;
    kw_ints weight = cpu_has_codes(c) ? kw_arg_ints(c, c->n_args - LOWBIT_SIZES) : kw_sizes(given);
    int64_t sizes[KW_MAX_DIMS];
    for (int32_t d = 0; d < x->dim; d++) sizes[d] = d < x->dim - 1 ? x->sizes[d] : weight.at[0];
    cpu_result result;
    cpu_result_init(&result, c, FORMULA, (kw_ints){sizes, x->dim}, x->dim - 1);
    cpu_product p = {x->numel / weight.at[1], weight.at[0], weight.at[1], result.matrix, .epilogue = &result.epilogue};
    if (cpu_has_codes(c)) p.codes = cpu_codes_of(c);
    p.is_a_rounded = p.m > CPU_MOST_STREAMED_ROWS && kw_is_contiguous(x) && cpu_is_rounded(x, p.k, &p.codes);
    p.a = p.is_a_rounded ? (cpu_matrix){kw_data(x), p.k / 2, 1} : rows_of(s, x);
    if (!cpu_has_codes(c)) read_weight(s, &p, given, weight_cache_in(c->args[CACHE]));
    cpu_multiply(s, 1, cpu_same_product, &p);
    cpu_result_deliver(&result);
}

static bool check_indices(kw_scope *s, const kw_tensor *indices, kw_ints sizes) {
    for (int64_t i = 0; kw_ok(s) && i < indices->numel; i++) {
        int64_t index = ((const int64_t *)kw_data(indices))[i];
        KW_CHECK(s, index >= 0 && index < sizes.at[0],
                 "index %" PRId64 " is out of range for the weight of the sizes %s", index, kw_ints_text(s, sizes));
    }
    return kw_ok(s);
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
    check_indices(s, indices, kw_sizes(weight));
    for (int64_t i = 0; kw_ok(s) && i < indices->numel; i++) {
        int64_t index = ((const int64_t *)kw_data(indices))[i];
        cpu_factor column = cpu_subfactor(&b, CPU_CHOOSE(cpu_tile_loops)->panel_width, 0, index);
        cpu_move(&(cpu_plane){(char *)kw_data(kw_result(c, 0)) + i * depth * size, size},
                 &(cpu_plane){(char *)column.at, column.row * size}, size, 1, depth);
    }
}

static float code_at(const cpu_codes *b, int64_t row, int64_t k) {
    int64_t group = k / LOWBIT_GROUP, lane = row % LOWBIT_PANEL, in_word = LOWBIT_GROUP / lowbit_words(b->format);
    uint32_t word;
    memcpy(&word, cpu_codes_at(b, row, group) + k % LOWBIT_GROUP / in_word * LOWBIT_WORD_BYTES + lane * sizeof word,
           sizeof word);
    if (b->format == KW_BFLOAT16) return kw_bfloat16_to_float((uint16_t)(word >> k % 2 * 16));
    const void *scales = b->scales + row / LOWBIT_PANEL * b->scale_panel + group * b->scale_group;
    float scale = b->scale_dtype == KW_FLOAT32 ? ((const float *)scales)[lane]
                                               : kw_bfloat16_to_float(((const uint16_t *)scales)[lane]);
    word >>= k % 4 * 8;
    return scale * (float)(b->format == KW_INT8 ? (int8_t)word : (int)(word >> (k & 4) & 15) - LOWBIT_INT4_ZERO);
}

typedef struct lookup {
    cpu_codes codes;
    const int64_t *indices;
    int64_t depth;
    float *out;
} lookup;

ALWAYS_INLINE void look_up_row(kw_dtype format, const lookup *l, int64_t i) {
    cpu_codes codes = l->codes;
    codes.format = format;
    for (int64_t k = 0; k < l->depth; k++) l->out[i * l->depth + k] = code_at(&codes, l->indices[i], k);
}

static void look_up(void *context, int64_t begin, int64_t end) {
    const lookup *l = context;
    for (int64_t i = begin; i < end; i++) FOR_FORMAT(l->codes.format, look_up_row, l, i);
}

static void embedding_of_codes(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!kw_allocate_results(c)) return;
    const kw_tensor *indices = cpu_contiguous(s, kw_arg_tensor(c, 1), KW_INT64),
                    *out = cpu_target(s, kw_result(c, 0), KW_FLOAT32, true);
    kw_ints sizes = kw_arg_ints(c, c->n_args - LOWBIT_SIZES);
    lookup l = {cpu_codes_of(c), kw_data(indices), sizes.at[1], kw_data(out)};
    if (check_indices(s, indices, sizes)) cpu_parallel_for(indices->numel, cpu_grain_for(8 * l.depth), look_up, &l);
    cpu_assign(s, kw_result(c, 0), out);
}

CPU_KERNELS({"fused::linear", linear}, {"lowbit::linear", linear, &(const int){WEIGHT}},
            {"fused::embedding", embedding}, {"lowbit::embedding", embedding_of_codes, &(const int){0}});
