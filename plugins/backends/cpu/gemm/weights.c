/* Packed, a weight has as many bytes as before, so it can take the place of its original. */
#include "weights.h"

#include "stage.h"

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

static const kw_tensor *pack(kw_scope *s, const kw_tensor *weight, const cpu_matrices *m, bool may_overwrite) {
    bool overwrites = may_overwrite && kw_is_dense(weight);
    kw_ints sizes = KW_INTS(weight->numel);
    const kw_tensor *own =
        overwrites ? kw_tensor_on(s, weight->storage, weight->dtype, sizes, NULL, weight->offset) : NULL;
    packing p = {weight->dim == 2 ? weight : cpu_contiguous(s, weight, weight->dtype), m};
    bool stays_in_panels = p.weight != weight || (kw_is_contiguous(weight) && !m->is_transposed);
    p.packed = own && stays_in_panels ? own : kw_tensor_new(s, weight->device, weight->dtype, sizes, NULL);
    p.panel_width = CPU_CHOOSE(cpu_tile_loops)->panel_width;
    p.n_panels = cpu_ceil_div(m->n_features, p.panel_width);
    int64_t n_matrices = m->n_groups * (m->is_transposed ? m->n_taps : 1);
    int64_t in_panel = weight->numel / (n_matrices * m->n_features) * cpu_min(p.panel_width, m->n_features);
    cpu_parallel_with_scratch(s, n_matrices * p.n_panels, cpu_grain_for(in_panel),
                              in_panel * kw_dtype_size(weight->dtype), pack_panels, &p);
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
