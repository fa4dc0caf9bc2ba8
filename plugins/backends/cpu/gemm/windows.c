/* The general convolution: the matrix of the image's windows times the weights. That matrix is never made whole. It is
 * read in place if it has strides, and otherwise the product asks for a block at a time. */
#include "convolution.h"
#include "tile.h"

/* Floats that are adjacent both in the image and in a row of the matrix. */
typedef struct run {
    int64_t offset; /* From the window's first tap. */
    int32_t to, length;
    int32_t reach[WINDOW_RANK]; /* The same offset along each axis, if it lies within one tap. */
} run;

enum { MAX_RUNS = 64 };

typedef struct runs {
    run at[MAX_RUNS];
    int64_t n;
} runs;

/* A run for each tap, or as many as fit. Returns the depth that they cover. */
static int64_t find_runs(const cpu_convolution *v, cpu_span depth, runs *found) {
    int64_t n_channels = v->matrices.n_channels, done = 0;
    for (found->n = 0; done < depth.n && found->n < MAX_RUNS; done += found->at[found->n++].length) {
        int64_t tap = (depth.first + done) / n_channels, channel = (depth.first + done) % n_channels;
        run *r = &found->at[found->n];
        *r = (run){channel, (int32_t)done, (int32_t)cpu_min(n_channels - channel, depth.n - done)};
        for (int i = WINDOW_RANK - 1; i >= 0; tap /= v->axes[i--].kernel) {
            r->reach[i] = (int32_t)(tap % v->axes[i].kernel);
            r->offset += r->reach[i] * v->axes[i].dilation * v->axes[i].step;
        }
    }
    return done;
}

static void join_runs(const runs *apart, runs *joined) {
    joined->n = 0;
    for (const run *r = apart->at; r < apart->at + apart->n; r++) {
        run *last = &joined->at[cpu_max(joined->n - 1, 0)];
        if (joined->n > 0 && last->offset + last->length == r->offset) {
            last->length += r->length;
        } else {
            joined->at[joined->n++] = *r;
        }
    }
}

/* It writes to the end of a vector. */
ALWAYS_INLINE void copy_run(float *to, const float *from, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) vec_store(to + i, vec_load(from + i));
    if (i < n) vec_store(to + i, vec_load_first(from + i, n - i, 0));
}

static void copy_at_border(const cpu_convolution *v, const window_place *place, const runs *taps, const float *first,
                           float *to) {
    for (const run *r = taps->at; r < taps->at + taps->n; r++) {
        bool is_inside = true;
        for (int i = 0; i < WINDOW_RANK; i++) {
            is_inside &= is_in_image(&v->axes[i], tap_position(&v->axes[i], place->at[i], r->reach[i]));
        }
        if (is_inside) copy_run(to + r->to, first + r->offset, r->length);
        for (int64_t i = 0; !is_inside && i < r->length; i += LANES) vec_store(to + r->to + i, vec_splat(0));
    }
}

static void copy_windows(const cpu_product *p, cpu_span rows, const runs *taps, cpu_matrix to) {
    const cpu_convolution *v = p->a_context;
    runs lines;
    join_runs(taps, &lines);
    window_place place = place_numbered(v->axes, rows.first);
    for (int64_t row = 0; row < rows.n; row++, to.at += to.row, next_place(v->axes, &place)) {
        const float *first = p->a.at + place.sample * v->sample_step;
        bool is_inside = true;
        UNROLLED for (int i = 0; i < WINDOW_RANK; i++) {
            const window_axis *axis = &v->axes[i];
            int64_t start = tap_position(axis, place.at[i], 0);
            first += start * axis->step;
            is_inside &= start >= 0 && tap_position(axis, place.at[i], axis->kernel - 1) < axis->image;
        }
        if (!is_inside) copy_at_border(v, &place, taps, first, to.at);
        for (const run *r = lines.at; is_inside && r < lines.at + lines.n; r++)
            copy_run(to.at + r->to, first + r->offset, r->length);
    }
}

static void read_windows(const cpu_product *p, cpu_span rows, cpu_span depth, cpu_matrix to) {
    runs taps;
    for (int64_t done = 0, n; done < depth.n; done += n) {
        n = find_runs(p->a_context, (cpu_span){depth.first + done, depth.n - done}, &taps);
        copy_windows(p, rows, &taps, cpu_submatrix(to, 0, done));
    }
}

/* The distance between windows, if each is one run within the image and they are evenly spaced; or else 0. */
static int64_t even_spacing(const cpu_convolution *v) {
    int64_t spacing = 0, n_windows = 1, length = v->matrices.n_channels;
    for (int i = WINDOW_RANK - 1; i >= -1; i--) {
        const window_axis *axis = i >= 0 ? &v->axes[i] : &(window_axis){v->batch, v->batch, 1, 1, 0, 1, v->sample_step};
        if (axis->padding > 0 || tap_position(axis, axis->count - 1, axis->kernel - 1) >= axis->image) return 0;
        if (axis->kernel > 1 && axis->dilation * axis->step != length) return 0;
        if (n_windows == 1) spacing = axis->stride * axis->step;
        if (axis->count > 1 && axis->stride * axis->step != spacing * n_windows) return 0;
        length *= axis->kernel;
        n_windows *= axis->count;
    }
    return n_windows == 1 ? length : spacing;
}

static cpu_product describe_group(const void *context, int64_t group) {
    const cpu_convolution *v = context;
    const cpu_matrices *m = &v->matrices;
    int64_t spacing = even_spacing(v);
    return (cpu_product){cpu_count_outputs(v),
                         m->n_features,
                         m->n_channels * m->n_taps,
                         cpu_submatrix(v->result.matrix, 0, group * m->n_features),
                         {(float *)v->image + group * m->n_channels, spacing, 1},
                         v->packed ? cpu_packed_matrix(v->packed, m, group) : (cpu_factor){0},
                         .read_a = spacing ? NULL : read_windows,
                         .a_context = v,
                         .epilogue = &v->result.epilogue,
                         .column = group * m->n_features,
                         .codes = v->codes};
}

/* Rounding the image */

typedef struct rounding {
    const cpu_convolution *v;
    cpu_arithmetic how;
    cpu_matrix to; /* A row for each pixel. */
} rounding;

static void round_pixels(void *context, int64_t begin, int64_t end) {
    const rounding *r = context;
    int64_t n_channels = r->v->matrices.n_channels;
    cpu_matrix all = {(float *)r->v->image + begin * n_channels};
    CPU_VARIANT(cpu_lowbit_loops)
        .round(r->how, &r->v->codes, (cpu_matrix){0}, cpu_submatrix(r->to, begin, 0), all, 1,
               (end - begin) * n_channels, false);
}

/* Where windows overlap, and each pixel is whole groups that have their own scales, it is rounded once and not for each
 * of its taps. The windows are then those of an image whose channels are words. */
static bool convolve_rounded(kw_scope *s, const cpu_convolution *v) {
    cpu_product p = describe_group(v, 0);
    cpu_arithmetic how = CPU_VARIANT(cpu_lowbit_loops).arithmetic(&p, false);
    int64_t n_channels = v->matrices.n_channels, words = n_channels / LOWBIT_GROUP * cpu_group_words(how), n_pixels = 1;
    if ((how != CPU_QUADS && how != CPU_BFLOAT_PAIRS) || n_channels % LOWBIT_GROUP != 0) return false;
    cpu_convolution rounded = *v;
    for (int i = WINDOW_RANK - 1; i >= 0; n_pixels *= v->axes[i--].image) {
        if (v->axes[i].image > 1 && v->axes[i].step != n_pixels * n_channels) return false;
        rounded.axes[i].step = n_pixels * words;
    }
    if (v->batch > 1 && v->sample_step != n_pixels * n_channels) return false;
    rounded.sample_step = n_pixels * words;
    rounded.matrices.n_channels = words;
    n_pixels *= v->batch;
    if (!v->is_rounded) {
        if (p.m * v->matrices.n_taps <= n_pixels) return false;
        rounding r = {v, how, {cpu_temporary(s, n_pixels * words * sizeof(float)), words, 1}};
        if (kw_ok(s)) cpu_parallel_for(n_pixels, cpu_grain_for(n_channels), round_pixels, &r);
        rounded.image = r.to.at;
    }
    cpu_product of_words = describe_group(&rounded, 0);
    of_words.k = p.k;
    of_words.is_a_rounded = true;
    cpu_multiply(s, 1, cpu_same_product, &of_words);
    return true;
}

void CPU_VARIANT(cpu_convolve_windows)(kw_scope *s, const cpu_convolution *v) {
    if (v->packed || !convolve_rounded(s, v)) cpu_multiply(s, v->matrices.n_groups, describe_group, v);
}
