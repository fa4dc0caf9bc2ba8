/* prim::reduce. The order of the arithmetic follows from the sizes and strides alone, never from the threads. */
#include "float_folds.h"
#include "folds.h"
#include "stage.h"
#include "walk.h"

#include <string.h>

enum { INPUT, OUT };

typedef struct strip {
    const char *input;
    char *out;
    int64_t n;
} strip;

/* Results are made a strip at a time: `width` neighbours along the innermost kept dimension. */
typedef struct reduction {
    cpu_walk kept;    /* Of the input and the output. */
    cpu_walk reduced; /* Of the input. */
    const cpu_folds *folds;
    kw_dtype input_dtype, out_dtype;
    int64_t size; /* Of a total, in bytes. */
    int64_t n_reduced;
    int64_t width, strips_in_row;

    /* Gives a strip's totals over at most `leaf_size` reduced positions. */
    void (*leaf)(const struct reduction *r, const strip *at, int64_t begin, int64_t n, void *totals);
    int64_t leaf_size;
    cpu_float_fold *float_fold; /* These three are for fold_floats. */
    int64_t float_stride, group;

    /* If strips are too few to share, each is cut into pieces, whose totals wait in `partials`. */
    int64_t n_pieces;
    char *partials;
} reduction;

enum {
    GROUP_FLOATS = 256,
    STRIP_BYTES = 4096,
    ROWS_IN_SEQUENCE = 32,
    RUNS_IN_SEQUENCE = 16,
    SHORTEST_FOLD = 16,
    ENOUGH_ITEMS = 64
};

static const void *load(const reduction *r, void *buffer, const char *from, int64_t stride, int64_t n) {
    return cpu_load_via(buffer, r->folds->dtype, r->out_dtype, from, r->input_dtype, stride, n);
}

/* Where the input is at a cursor of `reduced`, for a strip. */
static const char *input_at(const reduction *r, const strip *at, const cpu_cursor *cursor) {
    return at->input + (cursor->at[INPUT] - r->reduced.data[INPUT]);
}

/* A block may span several runs, if the reduced dimensions do not merge. */
static void fold_block(const reduction *r, const strip *at, int64_t begin, int64_t n, void *total) {
    cpu_any_element buffer[CPU_FOLD_BLOCK];
    int64_t run = r->reduced.sizes[0], stride = r->reduced.strides[0][INPUT];
    if (run == r->n_reduced) {
        r->folds->fold(total, load(r, buffer, at->input + begin * stride, stride, n), n);
        return;
    }
    cpu_cursor cursor;
    cpu_walk_seek(&r->reduced, 1, &cursor, begin / run);
    for (int64_t done = 0, skipped = begin % run; done < n; skipped = 0) {
        int64_t count = cpu_min(run - skipped, n - done);
        char *to = (char *)buffer + done * r->size;
        const void *loaded = load(r, to, input_at(r, at, &cursor) + skipped * stride, stride, count);
        if (loaded != to) memcpy(to, loaded, count * r->size);
        done += count;
        cpu_walk_next(&r->reduced, 1, &cursor);
    }
    r->folds->fold(total, buffer, n);
}

static void combine_rows(const reduction *r, const strip *at, int64_t begin, int64_t n, void *totals) {
    _Alignas(CPU_ALIGNMENT) char buffer[STRIP_BYTES];
    cpu_cursor cursor;
    cpu_walk_seek(&r->reduced, 0, &cursor, begin);
    for (int64_t i = 0; i < n; i++, cpu_walk_next(&r->reduced, 0, &cursor)) {
        const void *row = load(r, buffer, input_at(r, at, &cursor), r->kept.strides[0][INPUT], at->n);
        if (i == 0) {
            memcpy(totals, row, at->n * r->size);
        } else {
            r->folds->combine(totals, row, at->n);
        }
    }
}

static void fill_totals(const reduction *r, void *totals, int64_t n) {
    float identity;
    r->folds->fold(&identity, NULL, 0);
    cpu_move(&(cpu_plane){totals, sizeof identity}, &(cpu_plane){(char *)&identity}, sizeof identity, 1, n);
}

/* Narrow rows that follow each other are folded `group` at a time, as if they were one. Says how many it took. */
static int64_t fold_in_groups(const reduction *r, const strip *at, const char *rows, int64_t n, float *totals) {
    float wide[GROUP_FLOATS];
    int64_t width = r->group * at->n;
    fill_totals(r, wide, width);
    r->float_fold(wide, width, rows, n / r->group, r->group * r->float_stride);
    for (int64_t half = width / 2; half >= at->n; half /= 2) r->folds->combine(wide, wide + half, half);
    r->folds->combine(totals, wide, at->n);
    return n - n % r->group;
}

static void fold_floats(const reduction *r, const strip *at, int64_t begin, int64_t n, void *totals) {
    fill_totals(r, totals, at->n);
    int64_t run = r->reduced.sizes[0], stride = r->reduced.strides[0][INPUT];
    cpu_cursor cursor;
    cpu_walk_seek(&r->reduced, 1, &cursor, begin / run);
    for (int64_t skipped = begin % run; n > 0; skipped = 0, cpu_walk_next(&r->reduced, 1, &cursor)) {
        int64_t count = cpu_min(run - skipped, n);
        const char *x = input_at(r, at, &cursor) + skipped * stride;
        int64_t done = r->group > 1 && count >= 4 * r->group ? fold_in_groups(r, at, x, count, totals) : 0;
        r->float_fold(totals, at->n, x + done * stride, count - done, r->float_stride);
        n -= count;
    }
}

/* The totals of a strip over `n` reduced positions, pairwise. */
static void reduce_range(const reduction *r, const strip *at, int64_t begin, int64_t n, void *totals) {
    if (n <= r->leaf_size) {
        r->leaf(r, at, begin, n, totals);
        return;
    }
    _Alignas(CPU_ALIGNMENT) char second[STRIP_BYTES];
    int64_t half = cpu_ceil_div(n, 2 * r->leaf_size) * r->leaf_size;
    reduce_range(r, at, begin, half, totals);
    reduce_range(r, at, begin + half, n - half, second);
    r->folds->combine(totals, second, at->n);
}

static strip strip_in_row(const reduction *r, const cpu_cursor *row, int64_t index) {
    int64_t first = index * r->width;
    return (strip){row->at[INPUT] + first * r->kept.strides[0][INPUT], row->at[OUT] + first * r->kept.strides[0][OUT],
                   cpu_min(r->width, r->kept.sizes[0] - first)};
}

static strip find_strip(const reduction *r, int64_t index) {
    cpu_cursor row;
    cpu_walk_seek(&r->kept, 1, &row, index / r->strips_in_row);
    return strip_in_row(r, &row, index % r->strips_in_row);
}

static void store_totals(const reduction *r, const strip *at, const void *totals) {
    cpu_store(at->out, r->out_dtype, r->kept.strides[0][OUT], totals, r->folds->dtype, at->n);
}

static void reduce_strips(void *context, int64_t begin, int64_t end) {
    const reduction *r = context;
    _Alignas(CPU_ALIGNMENT) char totals[STRIP_BYTES];
    cpu_cursor row;
    cpu_walk_seek(&r->kept, 1, &row, begin / r->strips_in_row);
    for (int64_t i = begin, in_row = begin % r->strips_in_row; i < end; i++) {
        strip at = strip_in_row(r, &row, in_row);
        reduce_range(r, &at, 0, r->n_reduced, totals);
        store_totals(r, &at, totals);
        if (++in_row < r->strips_in_row) continue;
        in_row = 0;
        cpu_walk_next(&r->kept, 1, &row);
    }
}

static void *partial(const reduction *r, int64_t strip_index, int64_t piece) {
    return r->partials + (strip_index * r->n_pieces + piece) * r->width * r->size;
}

/* Pieces are about equal, and start at a round number, which keeps vectors aligned. */
static int64_t piece_start(const reduction *r, int64_t piece) {
    enum { ROUND = ROWS_IN_SEQUENCE / 2 };
    return piece == r->n_pieces ? r->n_reduced : r->n_reduced / ROUND * piece / r->n_pieces * ROUND;
}

static void reduce_pieces(void *context, int64_t begin, int64_t end) {
    const reduction *r = context;
    for (int64_t i = begin; i < end; i++) {
        int64_t index = i / r->n_pieces, piece = i % r->n_pieces, first = piece_start(r, piece);
        strip at = find_strip(r, index);
        reduce_range(r, &at, first, piece_start(r, piece + 1) - first, partial(r, index, piece));
    }
}

static void join_pieces(const reduction *r, int64_t index) {
    strip at = find_strip(r, index);
    for (int64_t gap = 1; gap < r->n_pieces; gap *= 2) {
        for (int64_t piece = 0; piece + gap < r->n_pieces; piece += 2 * gap) {
            r->folds->combine(partial(r, index, piece), partial(r, index, piece + gap), at.n);
        }
    }
    store_totals(r, &at, partial(r, index, 0));
}

/* For any dtype and strides. Vectors run the way in which the input's elements are closest, along the reduced ones
 * or across the strip, unless they would be too short there. */
static void choose_buffered_leaf(reduction *r) {
    int64_t across = r->kept.sizes[0], along = r->reduced.sizes[0];
    bool is_closer_along = r->reduced.strides[0][INPUT] <= r->kept.strides[0][INPUT];
    bool is_short = cpu_min(across, along) < SHORTEST_FOLD;
    bool goes_along = across == 1 || (is_short ? along >= across : is_closer_along);
    r->leaf = goes_along ? fold_block : combine_rows;
    r->leaf_size = goes_along ? CPU_FOLD_BLOCK : ROWS_IN_SEQUENCE;
    r->width = goes_along ? 1 : cpu_min(across, cpu_min(STRIP_BYTES / r->size, CPU_FOLD_BLOCK));
}

/* False unless the elements can be read where they lie. */
static bool choose_float_leaf(reduction *r, int64_t kind) {
    const cpu_float_folds *folds = cpu_float_folds_for(r->input_dtype, kind);
    if (!folds || (r->out_dtype != KW_FLOAT32 && r->out_dtype != r->input_dtype)) return false;
    int64_t size = (int64_t)kw_dtype_size(r->input_dtype), run = r->reduced.sizes[0];
    int64_t along = r->reduced.strides[0][INPUT], across = r->kept.strides[0][INPUT];
    if (along != size && across != size) return false;
    bool goes_along = along == size;
    r->leaf = fold_floats;
    r->float_fold = goes_along ? folds->along : folds->across;
    r->float_stride = goes_along ? across : along;
    r->group = 1;
    bool rows_follow = !goes_along && along == r->kept.sizes[0] * size;
    while (rows_follow && 2 * r->group * r->kept.sizes[0] <= GROUP_FLOATS && run >= CPU_MOST_ACROSS * r->group)
        r->group *= 2;
    r->leaf_size = cpu_min(goes_along ? CPU_MOST_ALONG : CPU_MOST_ACROSS * r->group, run * RUNS_IN_SEQUENCE);
    int64_t most = STRIP_BYTES / r->size;
    if (goes_along) most = cpu_min(most, cpu_ceil_div(CPU_MOST_ALONG / 2, run));
    r->width = cpu_min(r->kept.sizes[0], most);
    return true;
}

static void plan(reduction *r, kw_tensor *out, int64_t kind, kw_tensor *input) {
    int64_t reduced_sizes[KW_MAX_DIMS];
    for (int32_t d = 0; d < out->dim; d++) reduced_sizes[d] = out->sizes[d] == 1 ? input->sizes[d] : 1;
    cpu_walk_init(&r->kept, kw_sizes(out), KW_TENSORS(input, out));
    cpu_walk_init(&r->reduced, (kw_ints){reduced_sizes, out->dim}, KW_TENSORS(input));
    r->folds = cpu_folds_for(out->dtype, kind == CPU_SUM_OF_SQUARES ? KW_REDUCE_SUM : kind);
    r->input_dtype = input->dtype;
    r->out_dtype = out->dtype;
    r->size = (int64_t)kw_dtype_size(r->folds->dtype);
    r->n_reduced = input->numel / out->numel;
    if (!choose_float_leaf(r, kind)) choose_buffered_leaf(r);
    r->strips_in_row = cpu_ceil_div(r->kept.sizes[0], r->width);
}

void cpu_reduce(kw_scope *s, kw_tensor *out, int64_t kind, kw_tensor *input) {
    if (!kw_ok(s)) return;
    reduction r;
    plan(&r, out, kind, input);
    int64_t n_strips = cpu_walk_count(&r.kept, 1) * r.strips_in_row, work = r.n_reduced * r.width;
    r.n_pieces = cpu_min(ENOUGH_ITEMS / n_strips, cpu_min(work / CPU_GRAIN, r.n_reduced / ROWS_IN_SEQUENCE));
    if (r.n_pieces < 2) {
        cpu_parallel_for(n_strips, cpu_grain_for(work), reduce_strips, &r);
        return;
    }
    r.n_pieces = (int64_t)1 << (63 - __builtin_clzll(r.n_pieces)); /* The likeliest to divide evenly among threads. */
    r.partials = cpu_temporary(s, n_strips * r.n_pieces * r.width * r.size);
    if (!r.partials) return;
    cpu_parallel_for(n_strips * r.n_pieces, 1, reduce_pieces, &r);
    for (int64_t i = 0; i < n_strips; i++) join_pieces(&r, i);
}

/* The loops' own identity may be that of a wider integer, whose top bits are the narrow one's. */
static void fill_with_identity(kw_scope *s, const kw_tensor *out, const cpu_folds *folds, int64_t kind) {
    cpu_any_element identity = 0;
    folds->fold(&identity, NULL, 0);
    if (folds->dtype == KW_INT32 && kind >= KW_REDUCE_MAX) {
        int32_t extreme = kind == KW_REDUCE_MAX ? INT32_MIN : INT32_MAX;
        extreme >>= 8 * (sizeof extreme - kw_dtype_size(out->dtype));
        memcpy(&identity, &extreme, sizeof extreme);
    }
    cpu_assign(s, out, kw_tensor_from(s, &identity, folds->dtype, KW_NO_INTS));
}

static void reduce(kw_call *c) {
    kw_tensor *out = kw_arg_tensor(c, 0), *input = kw_arg_tensor(c, 2);
    int64_t kind = kw_arg_int(c, 1);
    const cpu_folds *folds = cpu_folds_for(out->dtype, kind);
    if (!folds || kw_dtype_kind(input->dtype) == KW_KIND_OPAQUE) {
        kw_decline(c);
    } else if (input->numel == 0) {
        fill_with_identity(kw_call_scope(c), out, folds, kind);
    } else {
        cpu_reduce(kw_call_scope(c), out, kind, input);
    }
}

CPU_KERNELS({"prim::reduce", reduce});
