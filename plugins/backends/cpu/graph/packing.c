/* Packed copies of weights, each kept for as long as a program uses it. */
#include "products/packed.h"
#include "steps.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct cpu_packing {
    kw_tensor *weight; /* A view of its own, whose geometry nobody can change. */
    uint64_t version;
    kw_tensor *panels;
    int64_t n_users;
    cpu_packing *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cpu_packing *packings;

static bool is_packing_of(const cpu_packing *p, const kw_tensor *weight) {
    return p->weight->storage == weight->storage && p->version == weight->storage->version &&
           p->weight->dtype == weight->dtype && p->weight->offset == weight->offset &&
           kw_same_ints(kw_sizes(p->weight), kw_sizes(weight)) &&
           kw_same_ints(kw_strides(p->weight), kw_strides(weight));
}

static cpu_packing *find(const kw_tensor *weight) {
    pthread_mutex_lock(&lock);
    cpu_packing *p = packings;
    while (p && !is_packing_of(p, weight)) p = p->next;
    if (p) p->n_users++;
    pthread_mutex_unlock(&lock);
    return p;
}

/* Copies `n_panels` panels of `n_features` each, as [panel, kernel..., channel, feature]. */
static void fill_panels(kw_scope *s, const kw_tensor *panels, const kw_tensor *weight, int64_t first, int64_t n_panels,
                        int64_t n_features) {
    int64_t width = panels->sizes[2];
    int rank = weight->dim + 1;
    int64_t sizes[3 + WINDOW_RANK] = {n_panels}, from[3 + WINDOW_RANK] = {width * weight->strides[0]};
    int64_t to[3 + WINDOW_RANK] = {[0] = panels->strides[0]};
    for (int64_t d = rank - 1, stride = 1; d > 0; d--) {
        int64_t source = d == rank - 1 ? 0 : d == rank - 2 ? 1 : d + 1;
        sizes[d] = source == 0 ? n_features : weight->sizes[source];
        from[d] = weight->strides[source];
        to[d] = stride;
        stride *= source == 0 ? width : sizes[d];
    }
    if (n_panels == 0 || n_features == 0) return;
    kw_ints shape = {sizes, rank};
    kw_tensor *target = kw_tensor_view(s, panels, weight->dtype, shape, to, panels->offset + first * to[0]);
    cpu_assign(s, target, kw_tensor_view(s, weight, weight->dtype, shape, from, weight->offset + first * from[0]));
}

/* Only large blocks get huge pages, and without those a product of few rows waits for the page tables. So weights of
 * middling size share blocks. */
static kw_tensor *new_panels(kw_scope *s, kw_dtype dtype, kw_ints sizes, cpu_arena *arena) {
    enum { SMALL_BYTES = 64 << 10, LARGE_BYTES = 8 << 20, ARENA_BYTES = 32 << 20 };
    size_t bytes = sizes.at[0] * sizes.at[1] * sizes.at[2] * kw_dtype_size(dtype);
    if (bytes < SMALL_BYTES || bytes > LARGE_BYTES) return kw_tensor_new(s, kw_host_device(), dtype, sizes, NULL);
    if (!arena->storage || arena->used + bytes > ARENA_BYTES) {
        *arena = (cpu_arena){kw_storage_new(s, kw_host_device(), ARENA_BYTES)};
    }
    int64_t offset = (int64_t)(arena->used / kw_dtype_size(dtype));
    arena->used += bytes;
    return kw_tensor_on(s, arena->storage, dtype, sizes, NULL, offset);
}

static kw_tensor *pack(kw_scope *s, const kw_tensor *weight, cpu_arena *arena) {
    int64_t width = cpu_panel_width(cpu_isa), n_features = weight->sizes[0], depth = weight->numel / n_features;
    int64_t n_whole = n_features / width, n_left = n_features % width;
    kw_tensor *panels = new_panels(s, weight->dtype, KW_INTS(n_whole + (n_left > 0), depth, width), arena);
    if (!kw_ok(s)) return panels;
    size_t panel_bytes = depth * width * kw_dtype_size(weight->dtype);
    if (n_left > 0) memset((char *)kw_data(panels) + n_whole * panel_bytes, 0, panel_bytes);
    fill_panels(s, panels, weight, 0, n_whole, width);
    fill_panels(s, panels, weight, n_whole, 1, n_left);
    return panels;
}

cpu_packing *cpu_pack(kw_scope *s, const kw_tensor *weight, cpu_arena *arena) {
    cpu_packing *p = kw_ok(s) ? find(weight) : NULL;
    if (p) return p;
    kw_tensor *view = kw_tensor_view(s, weight, weight->dtype, kw_sizes(weight), weight->strides, weight->offset);
    kw_tensor *panels = kw_ok(s) ? pack(s, weight, arena) : NULL;
    p = kw_ok(s) ? malloc(sizeof *p) : NULL;
    if (!p) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for packed weights");
        return NULL;
    }
    pthread_mutex_lock(&lock);
    *p = (cpu_packing){kw_retain(view), weight->storage->version, kw_retain(panels), 1, packings};
    packings = p;
    pthread_mutex_unlock(&lock);
    return p;
}

const void *cpu_packed_data(const cpu_packing *packing) {
    return kw_data(packing->panels);
}

void cpu_packing_release(cpu_packing *packing) {
    if (!packing) return;
    pthread_mutex_lock(&lock);
    bool is_last = --packing->n_users == 0;
    cpu_packing **link = &packings;
    while (is_last && *link != packing) link = &(*link)->next;
    if (is_last) *link = packing->next;
    pthread_mutex_unlock(&lock);
    if (!is_last) return;
    kw_release(packing->weight);
    kw_release(packing->panels);
    free(packing);
}
