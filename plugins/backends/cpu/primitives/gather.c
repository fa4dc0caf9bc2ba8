/* prim::gather and prim::scatter. They differ in which side of the copy the index applies to. */
#include "folds.h"
#include "stage.h"
#include "walk.h"

#include <keyway/shapes.h>
#include <string.h>

static bool are_in_range(const int64_t *index, int64_t stride, int64_t n, int64_t size) {
    uint64_t signs = 0;
    if (stride == 1) {
        for (int64_t i = 0; i < n; i++) signs |= (uint64_t)index[i] | ((uint64_t)size - 1 - index[i]);
    } else {
        for (int64_t i = 0; i < n; i++) signs |= (uint64_t)index[i * stride] | ((uint64_t)size - 1 - index[i * stride]);
    }
    return signs >> 63 == 0;
}

/* Every index is checked before anything is written, so a failed scatter leaves its target as it was. */
static bool check_indices(kw_scope *s, kw_tensor *index, int64_t dim, int64_t size) {
    int64_t distinct[KW_MAX_DIMS];
    for (int32_t d = 0; d < index->dim; d++) distinct[d] = index->strides[d] == 0 ? 1 : index->sizes[d];
    cpu_walk walk;
    cpu_walk_init(&walk, (kw_ints){distinct, index->dim}, KW_TENSORS(index));
    cpu_cursor row;
    cpu_walk_seek(&walk, 1, &row, 0);
    for (int64_t rows = cpu_walk_count(&walk, 1); rows > 0; rows--, cpu_walk_next(&walk, 1, &row)) {
        if (are_in_range((const int64_t *)row.at[0], walk.strides[0][0] / (int64_t)sizeof(int64_t), walk.sizes[0],
                         size))
            continue;
        for (int64_t i = 0; i < walk.sizes[0]; i++) {
            int64_t value = *(const int64_t *)(row.at[0] + i * walk.strides[0][0]);
            if ((uint64_t)value < (uint64_t)size) continue;
            kw_fail(s, KW_INVALID, "index %" PRId64 " is out of range for dimension %" PRId64 " of size %" PRId64,
                    value, dim, size);
            return false;
        }
    }
    return true;
}

static inline __attribute__((always_inline)) void copy_elements(cpu_index_row r, size_t size) {
    if (r.to.step == 0) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < r.n; i++)
            memcpy(r.to.at + i * r.to.stride, cpu_indexed_at(r.from, i, r.index[i * r.index_stride]), size);
    } else {
#pragma GCC unroll 4
        for (int64_t i = 0; i < r.n; i++)
            memcpy(cpu_indexed_at(r.to, i, r.index[i * r.index_stride]), r.from.at + i * r.from.stride, size);
    }
}

/* A constant size makes each copy one instruction. */
static void copy_row(const cpu_index_row *row, int64_t size) {
    switch (size) {
    case 1: copy_elements(*row, 1); break;
    case 2: copy_elements(*row, 2); break;
    case 4: copy_elements(*row, 4); break;
    case 8: copy_elements(*row, 8); break;
    default: copy_elements(*row, size); break;
    }
}

typedef struct transfer {
    const kw_tensor *direct;  /* Has the sizes of `index`. */
    const kw_tensor *indexed; /* The index chooses its position along `dim`. */
    const kw_tensor *index;
    int64_t dim;
    bool is_scatter;
    const cpu_folds *folds; /* NULL to overwrite. */
    int64_t shared_dim;     /* The one that threads divide, or -1. */
} transfer;

enum { DIRECT, INDEXED, INDEX };
enum { SHORT_ROW = 8 };

/* Whether each row of the walk is one slice, which is adjacent on both sides. */
static bool takes_slices(const cpu_walk *walk, int64_t size) {
    return walk->strides[0][INDEX] == 0 && walk->strides[0][DIRECT] == size && walk->strides[0][INDEXED] == size;
}

/* The slices along the walk's second dimension. Only the index tells where the next one is, so it is prefetched. */
static void transfer_slices(const transfer *t, const cpu_walk *walk, const cpu_cursor *first, int64_t step) {
    enum { AHEAD = 2, HEAD_BYTES = 256 };
    const int64_t *gaps = walk->strides[1], *index = (const int64_t *)first->at[INDEX];
    int64_t index_gap = gaps[INDEX] / (int64_t)sizeof *index, bytes = walk->sizes[0] * walk->strides[0][DIRECT];
    cpu_indexed slices = {first->at[INDEXED], gaps[INDEXED], step};
    for (int64_t i = 0; i < walk->sizes[1]; i++) {
        int64_t later = cpu_min(i + AHEAD, walk->sizes[1] - 1);
        cpu_prefetch(cpu_indexed_at(slices, later, index[later * index_gap]), cpu_min(bytes, HEAD_BYTES));
        char *direct = first->at[DIRECT] + i * gaps[DIRECT], *indexed = cpu_indexed_at(slices, i, index[i * index_gap]);
        char *to = t->is_scatter ? indexed : direct, *from = t->is_scatter ? direct : indexed;
        if (t->folds) {
            t->folds->combine(to, from, walk->sizes[0]);
        } else {
            cpu_move_bytes(to, from, bytes);
        }
    }
}

static void transfer_row(const transfer *t, const cpu_walk *walk, const cpu_cursor *first, int64_t step) {
    cpu_indexed direct = {first->at[DIRECT], walk->strides[0][DIRECT], 0};
    cpu_indexed indexed = {first->at[INDEXED], walk->strides[0][INDEXED], step};
    cpu_index_row row = {t->is_scatter ? indexed : direct, t->is_scatter ? direct : indexed,
                         (const int64_t *)first->at[INDEX], walk->strides[0][INDEX] / (int64_t)sizeof(int64_t),
                         walk->sizes[0]};
    t->folds ? t->folds->scatter(&row) : copy_row(&row, (int64_t)kw_dtype_size(t->direct->dtype));
}

/* Whatever order the walk puts the dimensions in, it goes forwards along each, as scatter needs. */
static void transfer_part(void *context, int64_t begin, int64_t end) {
    const transfer *t = context;
    int64_t sizes[KW_MAX_DIMS], strides[KW_MAX_DIMS];
    for (int32_t d = 0; d < t->index->dim; d++) {
        sizes[d] = d == t->shared_dim ? end - begin : t->index->sizes[d];
        strides[d] = d == t->dim ? 0 : t->indexed->strides[d];
    }
    kw_tensor parts[] = {*t->direct, *t->indexed, *t->index};
    parts[INDEXED].strides = strides;
    for (int k = 0; k < KW_COUNT(parts) && begin > 0; k++) parts[k].offset += begin * parts[k].strides[t->shared_dim];
    cpu_walk walk;
    cpu_walk_init(&walk, (kw_ints){sizes, t->index->dim}, KW_TENSORS(&parts[DIRECT], &parts[INDEXED], &parts[INDEX]));

    int64_t size = (int64_t)kw_dtype_size(t->indexed->dtype), step = t->indexed->strides[t->dim] * size;
    bool by_slices = takes_slices(&walk, size);
    int32_t outer = by_slices ? 2 : 1;
    /* Rows of a few elements would be all overhead. */
    if (!by_slices && !t->is_scatter && walk.sizes[0] < SHORT_ROW && walk.sizes[1] > walk.sizes[0])
        cpu_walk_swap(&walk, 0, 1);
    cpu_cursor cursor;
    cpu_walk_seek(&walk, outer, &cursor, 0);
    for (int64_t n = cpu_walk_count(&walk, outer); n > 0; n--, cpu_walk_next(&walk, outer, &cursor)) {
        (by_slices ? transfer_slices : transfer_row)(t, &walk, &cursor, step);
    }
}

/* The outermost dimension that is long enough to divide evenly, or else the longest. Threads that divided a
 * scatter's own would write to the same places. */
static int64_t dim_to_share(const transfer *t) {
    enum { LONG_ENOUGH = 64 };
    int64_t best = -1, best_size = 1;
    for (int32_t d = 0; d < t->index->dim && best_size < LONG_ENOUGH; d++) {
        if ((t->is_scatter && d == t->dim) || t->index->sizes[d] <= best_size) continue;
        best = d;
        best_size = t->index->sizes[d];
    }
    return best;
}

static void run_transfer(transfer *t) {
    t->shared_dim = dim_to_share(t);
    int64_t n = t->shared_dim < 0 ? 1 : t->index->sizes[t->shared_dim];
    cpu_parallel_for(n, cpu_grain_for(t->index->numel / n), transfer_part, t);
}

static void gather(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *input = kw_arg_tensor(c, 1), *index = kw_arg_tensor(c, 3);
    int64_t dim = kw_arg_int(c, 2);
    if (index->numel == 0 || !check_indices(kw_call_scope(c), index, dim, input->sizes[dim])) return;
    run_transfer(&(transfer){out, input, index, dim});
}

/* All the memory from the first element of `t` to its last, as a vector. */
static kw_tensor *span_of(kw_scope *s, const kw_tensor *t) {
    int64_t length = 1;
    for (int d = 0; d < t->dim; d++) length += (t->sizes[d] - 1) * t->strides[d];
    return kw_tensor_view(s, t, t->dtype, KW_INTS(length), NULL, t->offset);
}

static void scatter(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *out = kw_arg_tensor(c, 0), *source = kw_arg_tensor(c, 2), *index = kw_arg_tensor(c, 4);
    int64_t reduction = kw_arg_int(c, 1), dim = kw_arg_int(c, 3);
    const cpu_folds *folds = cpu_folds_for(out->dtype, reduction);
    if (!folds && reduction != KW_REDUCE_REPLACE) {
        kw_decline(c);
        return;
    }
    if (index->numel == 0 || !check_indices(s, index, dim, out->sizes[dim])) return;
    /* The uint8 loops take the larger or the smaller of two bools' bytes, which is true where it should be. */
    kw_dtype dtype = folds && out->dtype != KW_BOOL ? folds->dtype : out->dtype;
    /* index_put gives a view whose elements may share memory, and they must share it in the wider copy too. */
    kw_tensor *home = dtype == out->dtype || kw_is_dense(out) ? out : span_of(s, out);
    const kw_tensor *wide = cpu_with_dtype(s, home, dtype), *addends = cpu_with_dtype(s, source, dtype);
    const kw_tensor *totals = home == out ? wide : kw_tensor_view(s, wide, dtype, kw_sizes(out), out->strides, 0);
    if (kw_ok(s)) run_transfer(&(transfer){addends, totals, index, dim, .is_scatter = true, folds});
    cpu_assign(s, home, wide);
}

CPU_KERNELS({"prim::gather", gather}, {"prim::scatter", scatter});
