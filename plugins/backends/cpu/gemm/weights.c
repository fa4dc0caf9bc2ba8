/* Packed, a weight has as many bytes as before, so it can take the place of its original. */
#include "weights.h"

#include "stage.h"

#include <string.h>

typedef struct packing {
    const kw_tensor *weight; /* Contiguous, unless it is a matrix. */
    const cpu_matrices *matrices;
    const kw_tensor *packed;
    int64_t panel_width, n_panels; /* Of a matrix. */
} packing;

/* With its rows in the weight's own order, which is channel by channel. */
static cpu_factor unpacked_matrix(const packing *p, int64_t index) {
    const cpu_matrices *m = p->matrices;
    const kw_tensor *w = p->weight;
    int64_t size = (int64_t)kw_dtype_size(w->dtype), in_group = m->n_features * m->n_channels * m->n_taps;
    const char *at = kw_data(w);
    if (w->dim == 2) return (cpu_factor){at, w->dtype, w->strides[1], w->strides[0]};
    if (!m->is_transposed) return (cpu_factor){at + index * in_group * size, w->dtype, 1, m->n_channels * m->n_taps};
    at += (index / m->n_taps * in_group + index % m->n_taps) * size;
    return (cpu_factor){at, w->dtype, m->n_features * m->n_taps, m->n_taps};
}

/* By way of the scratch memory, as a panel may lie where its columns did. */
static void pack_panels(void *context, int64_t begin, int64_t end, void *scratch) {
    const packing *p = context;
    const cpu_matrices *m = p->matrices;
    int64_t size = (int64_t)kw_dtype_size(p->weight->dtype), n_taps = m->is_transposed ? 1 : m->n_taps;
    for (int64_t i = begin; i < end; i++) {
        int64_t column = i % p->n_panels * p->panel_width;
        cpu_factor from = unpacked_matrix(p, i / p->n_panels), whole = cpu_packed_matrix(p->packed, m, i / p->n_panels);
        cpu_factor to = cpu_subfactor(&whole, p->panel_width, 0, column);
        from = cpu_subfactor(&from, p->panel_width, 0, column);
        int64_t line = to.row * size;
        cpu_move(&(cpu_plane){scratch, size, line}, &(cpu_plane){(char *)from.at, from.column * size, from.row * size},
                 size, whole.packed_rows, to.row);
        if (n_taps == 1) cpu_move_bytes((char *)to.at, scratch, whole.packed_rows * line);
        for (int64_t tap = 0; n_taps > 1 && tap < n_taps; tap++) {
            cpu_move(&(cpu_plane){(char *)to.at + tap * m->n_channels * line, size, line},
                     &(cpu_plane){(char *)scratch + tap * line, size, n_taps * line}, size, m->n_channels, to.row);
        }
    }
}

static void pack_codes(void *context, int64_t begin, int64_t end, void *scratch) {
    const packing *p = context;
    const int64_t n_channels = p->matrices->n_channels, n_taps = p->matrices->n_taps, depth = n_channels * n_taps;
    const uint16_t *rows = scratch;
    for (int64_t first = begin * LOWBIT_PANEL * depth; begin < end; begin++, first += LOWBIT_PANEL * depth) {
        memcpy(scratch, (const uint16_t *)kw_data(p->weight) + first, LOWBIT_PANEL * depth * sizeof *rows);
        uint16_t *panel = (uint16_t *)kw_data(p->packed) + first;
        for (int64_t k = 0, tap = 0; tap < n_taps; tap++) {
            for (int64_t channel = 0; channel < n_channels; channel++, k++) {
                for (int64_t i = 0; i < LOWBIT_PANEL; i++)
                    panel[(k / 2 * LOWBIT_PANEL + i) * 2 + k % 2] = rows[i * depth + channel * n_taps + tap];
            }
        }
    }
}

static const kw_tensor *pack(kw_scope *s, const kw_tensor *weight, const cpu_matrices *m, bool may_overwrite) {
    bool overwrites = may_overwrite && kw_is_dense(weight);
    kw_ints sizes = KW_INTS(weight->numel);
    const kw_tensor *own =
        overwrites ? kw_tensor_on(s, weight->storage, weight->dtype, sizes, NULL, weight->offset) : NULL;
    packing p = {weight->dim == 2 ? weight : cpu_contiguous(s, weight, weight->dtype), m};
    bool stays_in_panels = p.weight != weight || (kw_is_contiguous(weight) && !m->is_transposed);
    p.packed = own && stays_in_panels ? own : kw_tensor_new(s, weight->device, weight->dtype, sizes, NULL);
    p.panel_width = m->is_coded ? LOWBIT_PANEL : CPU_CHOOSE(cpu_tile_loops)->panel_width;
    p.n_panels = cpu_ceil_div(m->n_features, p.panel_width);
    int64_t n_matrices = m->n_groups * (m->is_transposed ? m->n_taps : 1);
    int64_t in_panel = weight->numel / (n_matrices * m->n_features) * cpu_min(p.panel_width, m->n_features);
    cpu_parallel_with_scratch(s, n_matrices * p.n_panels, cpu_grain_for(in_panel),
                              in_panel * kw_dtype_size(weight->dtype), m->is_coded ? pack_codes : pack_panels, &p);
    if (own) cpu_assign(s, own, p.packed);
    return kw_ok(s) ? own ?: p.packed : NULL;
}

const kw_tensor *cpu_packed_weight(kw_scope *s, const kw_tensor *weight, const cpu_matrices *m, weight_cache *cache) {
    if (!cache) return pack(s, weight, m, false);
    if (cpu_cached_weight(cache)) return cpu_cached_weight(cache);
    pthread_mutex_lock(&cache->lock);
    const kw_tensor *packed = cache->packed ? NULL : pack(s, weight, m, cache->may_overwrite);
    if (packed) __atomic_store_n(&cache->packed, kw_retain((kw_tensor *)packed), __ATOMIC_RELEASE);
    pthread_mutex_unlock(&cache->lock);
    return cpu_cached_weight(cache);
}

cpu_codes cpu_codes_of(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    const kw_tensor *codes = kw_arg_tensor(c, *(const int *)c->data);
    const kw_tensor *scales = kw_arg_tensor(c, c->n_args - LOWBIT_SCALES),
                    *steps = kw_arg_tensor(c, c->n_args - LOWBIT_INPUT_STEPS);
    cpu_codes read = {kw_data(cpu_contiguous(s, codes, codes->dtype)), .format = codes->dtype,
                      .n_groups = codes->sizes[1], .rounds_input = kw_arg_bool(c, c->n_args - LOWBIT_ROUNDS_INPUT)};
    if (!scales) return read;
    if (scales->strides[2] != 1) scales = cpu_contiguous(s, scales, scales->dtype);
    read.scales = kw_data(scales);
    read.scale_dtype = scales->dtype;
    read.scale_panel = cpu_stride_back(scales, 3) * (int64_t)kw_dtype_size(scales->dtype);
    read.scale_group = cpu_stride_back(scales, 2) * (int64_t)kw_dtype_size(scales->dtype);
    const kw_tensor *x = kw_arg_tensor(c, 0);
    bool is_by_row = steps && kw_op_arg_index(c->op, "groups") < 0 && steps->numel * cpu_size_back(x, 1) == x->numel;
    if (steps && (steps->numel == 1 || is_by_row))
        read.steps = (cpu_matrix){(float *)cpu_floats(s, steps), steps->numel > 1};
    return read;
}

const kw_tensor *cpu_weight_of(kw_call *c) {
    if (!cpu_has_codes(c)) return kw_arg_tensor(c, 1);
    return kw_tensor_new(kw_call_scope(c), kw_host_device(), KW_FLOAT32, kw_arg_ints(c, c->n_args - LOWBIT_SIZES),
                         (const int64_t[KW_MAX_DIMS]){0});
}

typedef struct widening {
    cpu_product product;
    float *to;
    int64_t panel_width;
} widening;

static void widen_panels(void *context, int64_t begin, int64_t end, void *scratch) {
    const widening *w = context;
    const int64_t size = sizeof(float), depth = w->product.k;
    for (int64_t column = begin * w->panel_width; column < end * w->panel_width; column += w->panel_width) {
        int64_t width = cpu_min(w->panel_width, w->product.n - column);
        bool is_whole = width == w->panel_width && depth % LOWBIT_GROUP == 0;
        float *to = w->to + column * depth;
        CPU_CHOOSE(cpu_lowbit_loops)
            ->unpack(CPU_FLOATS, is_whole ? to : scratch, &w->product, (cpu_span){0, depth}, column);
        if (!is_whole)
            cpu_move(&(cpu_plane){(char *)to, size, width * size}, &(cpu_plane){scratch, size, w->panel_width * size},
                     size, depth, width);
    }
}

const kw_tensor *cpu_widened_codes(kw_scope *s, const cpu_codes *codes, const cpu_matrices *m) {
    int64_t depth = m->n_channels * m->n_taps, width = CPU_CHOOSE(cpu_tile_loops)->panel_width;
    const kw_tensor *wide = kw_tensor_new(s, kw_host_device(), KW_FLOAT32, KW_INTS(depth * m->n_features), NULL);
    widening w = {{.n = m->n_features, .k = depth, .codes = *codes}, kw_data(wide), width};
    cpu_parallel_with_scratch(s, cpu_ceil_div(m->n_features, width), cpu_grain_for(depth * width),
                              cpu_round_up(depth, LOWBIT_GROUP) * width * sizeof(float), widen_panels, &w);
    return kw_ok(s) ? wide : NULL;
}
