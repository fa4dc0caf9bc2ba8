/* Orders and merges the dimensions of a walk. */
#include "walk.h"

#include <string.h>

static int64_t broadcast_stride(const kw_tensor *t, int64_t from_the_end) {
    if (!t || from_the_end >= t->dim) return 0;
    int64_t d = t->dim - 1 - from_the_end;
    return t->sizes[d] == 1 ? 0 : t->strides[d] * (int64_t)kw_dtype_size(t->dtype);
}

static bool is_finer(const int64_t *strides, const int64_t *others) {
    for (int k = 0; k < CPU_MAX_WALKED; k++) {
        if (strides[k] != others[k]) return strides[k] < others[k];
    }
    return false;
}

static void set_dim(cpu_walk *walk, int32_t d, int64_t size, const int64_t *strides) {
    walk->sizes[d] = size;
    memmove(walk->strides[d], strides, sizeof walk->strides[d]);
}

static void insert_dim(cpu_walk *walk, int64_t size, const int64_t *strides) {
    int32_t d = walk->dim++;
    for (; d > 0 && is_finer(strides, walk->strides[d - 1]); d--) {
        set_dim(walk, d, walk->sizes[d - 1], walk->strides[d - 1]);
    }
    set_dim(walk, d, size, strides);
}

static bool continues(const cpu_walk *walk, int32_t inner, int32_t outer) {
    for (int32_t k = 0; k < walk->n_tensors; k++) {
        if (walk->strides[outer][k] != walk->strides[inner][k] * walk->sizes[inner]) return false;
    }
    return true;
}

static void merge_dims(cpu_walk *walk) {
    int32_t kept = 0;
    for (int32_t d = 0; d < walk->dim; d++) {
        if (kept > 0 && continues(walk, kept - 1, d)) {
            walk->sizes[kept - 1] *= walk->sizes[d];
        } else {
            set_dim(walk, kept++, walk->sizes[d], walk->strides[d]);
        }
    }
    static const int64_t still[CPU_MAX_WALKED];
    for (walk->dim = kept; walk->dim < 2; walk->dim++) set_dim(walk, walk->dim, 1, still);
}

void cpu_walk_init(cpu_walk *walk, kw_ints sizes, kw_tensors tensors) {
    walk->n_tensors = (int32_t)tensors.n;
    walk->dim = 0;
    for (int64_t k = 0; k < tensors.n; k++) walk->data[k] = tensors.at[k] ? kw_data(tensors.at[k]) : NULL;
    for (int64_t i = 0; i < sizes.n; i++) {
        int64_t size = sizes.at[sizes.n - 1 - i];
        if (size == 1) continue;
        int64_t strides[CPU_MAX_WALKED] = {0};
        for (int64_t k = 0; k < tensors.n; k++) strides[k] = broadcast_stride(tensors.at[k], i);
        insert_dim(walk, size, strides);
    }
    merge_dims(walk);
}

void cpu_walk_planes(cpu_walk *walk, const cpu_plane *planes, int32_t n, int64_t rows, int64_t columns) {
    walk->n_tensors = n;
    walk->dim = 2;
    walk->sizes[0] = columns;
    walk->sizes[1] = rows;
    for (int32_t k = 0; k < n; k++) {
        walk->data[k] = planes[k].at;
        walk->strides[0][k] = planes[k].stride;
        walk->strides[1][k] = planes[k].row_stride;
    }
    merge_dims(walk);
}

void cpu_walk_swap(cpu_walk *walk, int32_t a, int32_t b) {
    int64_t size = walk->sizes[a], strides[CPU_MAX_WALKED];
    memcpy(strides, walk->strides[a], sizeof strides);
    set_dim(walk, a, walk->sizes[b], walk->strides[b]);
    set_dim(walk, b, size, strides);
}
