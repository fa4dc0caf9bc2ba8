/* Convolution by Winograd's method, along one or two axes of stride 1. The outputs are cut into tiles, and the kernel
 * into pieces of three taps a side. For each point of a tile there is then one product, over the pieces and the
 * channels.
 *
 * The weights are transformed as they are needed. Transformed, they would take four times the memory, and reading that
 * takes longer than the arithmetic. */
#include "convolution.h"
#include "tile.h"
#include "winograd_points.h"

/* The most channels that one product sums over, and the most tiles that it has. */
enum { SLAB = 64, BLOCK_TILES = 60 };

enum { POINTS = WINOGRAD_POINTS, OUTPUTS = WINOGRAD_OUTPUTS, TAPS = WINOGRAD_TAPS };

/* It keeps the points' matrices out of each other's cache sets. */
enum { SPARE_FLOATS = CPU_CACHE_LINE / sizeof(float) };

typedef struct winograd {
    const cpu_convolution *v;
    int across, down; /* The first axis is transformed, and the second if `is_square`. */
    bool is_square;
    window_axis tiles[WINDOW_RANK], pieces[WINDOW_RANK]; /* Only their counts. */
    int64_t n_tiles, n_pieces, n_points;
    int64_t slab, n_slabs;                  /* The channels of a piece are summed a slab at a time. */
    int64_t n_blocks, n_parts;              /* An item is a block of tiles, and some of the panels. */
    int64_t input_gap, weight_gap, sum_gap; /* From one point's matrix to the next. */
    const float *zeros;
    bool is_finite;
    const kw_tensor *packed;
} winograd;

/* Calls function(..., lanes, is_square) with constants for those two where it can, so that each case is compiled apart.
 */
#define FOR_CONSTANTS(w, n, function, ...)                                                                             \
    ((n) >= LANES     ? (w)->is_square ? function(__VA_ARGS__, LANES, true) : function(__VA_ARGS__, LANES, false)      \
         : (w)->is_square ? function(__VA_ARGS__, n, true)                                                             \
                      : function(__VA_ARGS__, n, false))

static bool is_transformed(const winograd *w, int axis) {
    return axis == w->across || (axis == w->down && w->is_square);
}

/* With dilation, the outputs of a tile are spaced as the taps are, and tiles interleave. */
static window_place first_output(const winograd *w, window_place tile) {
    for (int i = 0; i < WINDOW_RANK; i++) {
        int64_t dilation = w->v->axes[i].dilation;
        if (is_transformed(w, i))
            tile.at[i] = OUTPUTS * tile.at[i] - (OUTPUTS - 1) * (dilation > 1 ? tile.at[i] % dilation : 0);
    }
    return tile;
}

static int64_t first_tap(const winograd *w, const window_place *piece, int axis) {
    return piece->at[axis] * (is_transformed(w, axis) ? TAPS : 1);
}

/* Inputs */

static void find_pixels(const winograd *w, const float *image, const window_place *output, const window_place *piece,
                        const float *pixels[POINTS][POINTS]) {
    const window_axis *axes = w->v->axes, *down = &axes[w->down], *across = &axes[w->across];
    int third = WINDOW_RANK - w->down - w->across;
    int64_t at[WINDOW_RANK];
    for (int i = 0; i < WINDOW_RANK; i++) at[i] = tap_position(&axes[i], output->at[i], first_tap(w, piece, i));
    image += output->sample * w->v->sample_step + at[third] * axes[third].step;
    for (int64_t i = 0, y = at[w->down]; i < (w->is_square ? POINTS : 1); i++, y += down->dilation) {
        bool has_line = is_in_image(down, y) && is_in_image(&axes[third], at[third]);
        for (int64_t j = 0, x = at[w->across]; j < POINTS; j++, x += across->dilation) {
            pixels[i][j] = has_line && is_in_image(across, x) ? image + y * down->step + x * across->step : w->zeros;
        }
    }
}

/* `lines` holds what has been evaluated along the first axis, and the second follows. */
ALWAYS_INLINE void transform_input(float *to, int64_t gap, const float *pixels[POINTS][POINTS], int64_t channel,
                                   int64_t n, bool is_square) {
    const int n_points = is_square ? POINTS : 1;
    vec lines[POINTS][POINTS], given[POINTS], found[POINTS] = {0};
    UNROLLED for (int i = 0; i < n_points; i++) {
        UNROLLED for (int j = 0; j < POINTS; j++) given[j] = vec_load_first(pixels[i][j] + channel, n, 0);
        evaluate_inputs(lines[i], given);
    }
    UNROLLED for (int j = 0; j < POINTS; j++) {
        UNROLLED for (int i = 0; i < n_points; i++) found[i] = given[i] = lines[i][j];
        if (is_square) evaluate_inputs(found, given);
        UNROLLED for (int i = 0; i < n_points; i++, to += gap) vec_store(to, found[i]);
    }
}

/* They are laid out as [piece, slab, point, tile, channel]. */
static void transform_inputs(const winograd *w, int64_t group, cpu_span tiles, float *inputs) {
    int64_t n_channels = w->v->matrices.n_channels;
    window_place tile = place_numbered(w->tiles, tiles.first);
    for (int64_t t = 0; t < tiles.n; t++, next_place(w->tiles, &tile)) {
        window_place output = first_output(w, tile), piece = {0};
        for (float *slab = inputs + t * w->slab; piece.sample == 0; next_place(w->pieces, &piece)) {
            const float *pixels[POINTS][POINTS];
            find_pixels(w, w->v->image + group * n_channels, &output, &piece, pixels);
            for (int64_t first = 0; first < n_channels; first += w->slab, slab += w->n_points * w->input_gap) {
                for (int64_t c = first; c < cpu_min(first + w->slab, n_channels); c += LANES) {
                    FOR_CONSTANTS(w, n_channels - c, transform_input, slab + c - first, w->input_gap, pixels, c);
                }
            }
        }
    }
}

/* Weights */

/* The rows of a panel for a piece's taps, from one channel on. Those past the kernel's end are zeros. */
typedef struct tap_rows {
    const float *at[TAPS][TAPS];
    int64_t width;
} tap_rows;

static tap_rows find_taps(const winograd *w, const cpu_factor *weights, int64_t column, const window_place *piece,
                          int64_t channel) {
    const window_axis *axes = w->v->axes;
    cpu_factor panel = cpu_subfactor(weights, PANEL, channel, column);
    tap_rows found = {.width = panel.row};
    for (int i = 0; i < (w->is_square ? TAPS : 1); i++) {
        for (int j = 0; j < TAPS; j++) {
            int64_t tap = 0;
            bool exists = true;
            for (int axis = 0; axis < WINDOW_RANK; axis++) {
                int64_t own = first_tap(w, piece, axis) + (axis == w->down ? i : axis == w->across ? j : 0);
                exists &= own < axes[axis].kernel;
                tap = tap * axes[axis].kernel + own;
            }
            found.at[i][j] = exists ? (const float *)panel.at + tap * w->v->matrices.n_channels * panel.row : w->zeros;
        }
    }
    return found;
}

ALWAYS_INLINE void transform_weight(float *to, int64_t gap, const tap_rows *taps, int64_t at, int64_t n,
                                    bool is_square) {
    const int n_taps = is_square ? TAPS : 1, n_points = is_square ? POINTS : 1;
    vec lines[TAPS][POINTS], given[TAPS], found[POINTS] = {0};
    UNROLLED for (int i = 0; i < n_taps; i++) {
        UNROLLED for (int j = 0; j < TAPS; j++) given[j] = vec_load_first(taps->at[i][j] + at, n, 0);
        evaluate_taps(lines[i], given);
    }
    UNROLLED for (int j = 0; j < POINTS; j++) {
        UNROLLED for (int i = 0; i < n_taps; i++) found[i] = given[i] = lines[i][j];
        if (is_square) evaluate_taps(found, given);
        UNROLLED for (int i = 0; i < n_points; i++, to += gap) vec_store(to, found[i]);
    }
}

static void transform_weights(const winograd *w, const tap_rows *taps, int64_t depth, float *to) {
    for (int64_t c = 0; c < depth; c++, to += PANEL) {
        for (int64_t j = 0; j < taps->width; j += LANES) {
            FOR_CONSTANTS(w, taps->width - j, transform_weight, to + j, w->weight_gap, taps, c * taps->width + j);
        }
    }
}

/* Outputs */

/* The rows of the result that a tile has. */
typedef struct tile_rows {
    int64_t first, down, across;
    int64_t height, width;
} tile_rows;

static tile_rows rows_of(const winograd *w, window_place tile) {
    const window_axis *axes = w->v->axes;
    window_place output = first_output(w, tile);
    int64_t steps[WINDOW_RANK], extents[WINDOW_RANK], first = 0, step = 1;
    for (int i = WINDOW_RANK - 1; i >= 0; step *= axes[i--].count) {
        first += output.at[i] * step;
        steps[i] = step * axes[i].dilation;
        extents[i] = is_transformed(w, i) ? OUTPUTS : 1;
        while (output.at[i] + (extents[i] - 1) * axes[i].dilation >= axes[i].count) extents[i]--;
    }
    return (tile_rows){first + output.sample * step, steps[w->down], steps[w->across], extents[w->down],
                       extents[w->across]};
}

/* Returns zeros if all is finite. */
ALWAYS_INLINE vec store_tile(const winograd *w, const float *sums, const tile_rows *rows, int64_t column, int64_t n,
                             bool is_square) {
    const int n_points = is_square ? POINTS : 1, n_outputs = is_square ? OUTPUTS : 1;
    const cpu_result *result = &w->v->result;
    vec lines[OUTPUTS][POINTS], given[POINTS], found[OUTPUTS] = {0}, total = vec_splat(0);
    UNROLLED for (int j = 0; j < POINTS; j++) {
        UNROLLED for (int i = 0; i < n_points; i++, sums += w->sum_gap) found[0] = given[i] = vec_load(sums);
        if (is_square) interpolate(found, given);
        UNROLLED for (int i = 0; i < n_outputs; i++) lines[i][j] = found[i];
    }
    for (int64_t i = 0, row = rows->first; i < cpu_min(rows->height, n_outputs); i++, row += rows->down) {
        interpolate(found, lines[i]);
        total += (found[0] + found[1]) + (found[2] + found[3]);
        if (rows->width == OUTPUTS) {
            end_vectors(found, OUTPUTS, n, &result->epilogue.ending, row, rows->across, column, result->matrix);
            continue;
        }
        UNROLLED for (int j = 0; j < OUTPUTS - 1; j++) {
            if (j < rows->width)
                end_vectors(&found[j], 1, n, &result->epilogue.ending, row + j * rows->across, 1, column,
                            result->matrix);
        }
    }
    return vec_first(total * 0, n);
}

static bool store_tiles(const winograd *w, const float *sums, const tile_rows *tiles, int64_t n_tiles,
                        cpu_span columns) {
    vec check = vec_splat(0);
    for (int64_t t = 0; t < n_tiles; t++, sums += PANEL) {
        for (int64_t j = 0; j < columns.n; j += LANES) {
            check += FOR_CONSTANTS(w, columns.n - j, store_tile, w, sums + j, &tiles[t], columns.first + j);
        }
    }
    return vec_sum_lanes(check)[0] == 0;
}

/* The products */

typedef struct workspace {
    float *weights, *sums, *inputs;
} workspace;

static void multiply_panel(const winograd *w, const cpu_factor *weights, int64_t column, int64_t n_tiles,
                           workspace work) {
    int64_t n_channels = w->v->matrices.n_channels;
    const float *inputs = work.inputs;
    window_place piece = {0};
    tap_rows taps = find_taps(w, weights, column, &piece, 0);
    for (int64_t channel = 0; piece.sample == 0;) {
        int64_t depth = cpu_min(w->slab, n_channels - channel);
        transform_weights(w, &taps, depth, work.weights);
        cpu_strip strip = {n_tiles, taps.width, depth, .accumulates = inputs != work.inputs};
        channel = channel + depth < n_channels ? channel + depth : 0;
        if (channel == 0) next_place(w->pieces, &piece);
        int64_t next_column = column + piece.sample * PANEL;
        if (next_column < weights->packed_columns) taps = find_taps(w, weights, next_column, &piece, channel);
        for (int64_t point = 0; point < w->n_points; point++, inputs += w->input_gap) {
            strip.out = (cpu_matrix){work.sums + point * w->sum_gap, PANEL, 1};
            strip.a = (cpu_matrix){(float *)inputs, w->slab, 1};
            strip.b = (cpu_matrix){work.weights + point * w->weight_gap, PANEL, 1};
            /* The points share out the prefetching of the next taps. */
            int64_t parts = w->is_square ? 4 : 2, tap = point / parts,
                    bytes = w->slab * PANEL * (int64_t)sizeof(float) / parts;
            strip.ahead =
                (cpu_lookahead){(const char *)taps.at[tap / TAPS][tap % TAPS] + point % parts * bytes, 0, 1, bytes};
            CPU_VARIANT(cpu_multiply_strip)(&strip);
        }
    }
}

/* The scratch memory starts with the number of the block whose inputs it holds, plus 1. */
static void convolve_items(void *context, int64_t begin, int64_t end, void *scratch) {
    winograd *w = context;
    const cpu_matrices *m = &w->v->matrices;
    int64_t *held = scratch;
    workspace work = {(float *)scratch + SPARE_FLOATS};
    work.sums = work.weights + w->n_points * w->weight_gap;
    work.inputs = work.sums + w->n_points * w->sum_gap;
    for (int64_t i = begin; i < end; i++) {
        int64_t block = i / w->n_parts, group = block % m->n_groups;
        cpu_span tiles = cpu_part_of(w->n_tiles, block / m->n_groups, w->n_blocks, 1);
        cpu_span columns = cpu_part_of(m->n_features, i % w->n_parts, w->n_parts, PANEL);
        if (*held != block + 1) transform_inputs(w, group, tiles, work.inputs);
        *held = block + 1;
        tile_rows rows[BLOCK_TILES];
        window_place tile = place_numbered(w->tiles, tiles.first);
        for (int64_t t = 0; t < tiles.n; t++, next_place(w->tiles, &tile)) rows[t] = rows_of(w, tile);
        cpu_factor weights = cpu_packed_matrix(w->packed, m, group);
        for (int64_t j = columns.first; j < columns.first + columns.n; j += PANEL) {
            multiply_panel(w, &weights, j, tiles.n, work);
            cpu_span stored = {group * m->n_features + j, cpu_min(PANEL, m->n_features - j)};
            if (!store_tiles(w, work.sums, rows, tiles.n, stored))
                __atomic_store_n(&w->is_finite, false, __ATOMIC_RELAXED);
        }
    }
}

/* Planning */

static void cut_into_tiles(winograd *w) {
    w->n_tiles = w->v->batch;
    w->n_pieces = 1;
    w->n_points = w->is_square ? POINTS * POINTS : POINTS;
    for (int i = 0; i < WINDOW_RANK; i++) {
        const window_axis *axis = &w->v->axes[i];
        int64_t period = OUTPUTS * axis->dilation;
        bool is_cut = is_transformed(w, i);
        w->tiles[i].count = is_cut
                                ? axis->count / period * axis->dilation + cpu_min(axis->count % period, axis->dilation)
                                : axis->count;
        w->pieces[i].count = is_cut ? cpu_ceil_div(axis->kernel, TAPS) : axis->kernel;
        w->n_tiles *= w->tiles[i].count;
        w->n_pieces *= w->pieces[i].count;
    }
}

/* Roughly, in multiplications of a product. Each transform is priced for one number at one point. */
static double cost_of(const winograd *w) {
    enum { INPUT = 10, WEIGHT = 4, OUTPUT = 6, SHORT_SUMS = 8 };
    const cpu_matrices *m = &w->v->matrices;
    double depth = (double)(w->n_pieces * m->n_channels), features = (double)cpu_round_up(m->n_features, LANES);
    double tiles = (double)w->n_tiles, blocks = (double)cpu_ceil_div(w->n_tiles, BLOCK_TILES);
    double sums = (double)(w->n_pieces * cpu_ceil_div(m->n_channels, SLAB)) * SHORT_SUMS;
    return (double)w->n_points *
           (tiles * (depth * (features + INPUT) + features * (sums + OUTPUT)) + blocks * depth * features * WEIGHT);
}

static bool can_transform(const window_axis *axis) {
    return axis->stride == 1 && axis->kernel >= TAPS;
}

/* What the general way pays for one multiplication, in those of a transformed tile. */
static double cost_of_a_product(const cpu_convolution *v) {
    static const double costs[] = {
        [CPU_FLOATS] = 0.85, [CPU_BFLOAT_PAIRS] = 0.5, [CPU_PAIRS] = 0.5, [CPU_QUADS] = 0.35};
    return costs[CPU_VARIANT(cpu_lowbit_loops).arithmetic(&(cpu_product){.codes = v->codes}, false)];
}

/* The cheapest way to cut the work, unless the windows are cheaper still. */
static bool choose_axes(winograd *best) {
    const cpu_convolution *v = best->v;
    const cpu_matrices *m = &v->matrices;
    double lowest = (double)cpu_count_outputs(v) *
                    (double)(m->n_taps * m->n_channels * cpu_round_up(m->n_features, LANES)) * cost_of_a_product(v);
    for (int across = 0; across < WINDOW_RANK; across++) {
        for (int is_square = 0; is_square < 2 && can_transform(&v->axes[across]); is_square++) {
            winograd w = {v, across, (across + WINDOW_RANK - 1) % WINDOW_RANK, is_square};
            if (is_square && !can_transform(&v->axes[w.down])) continue;
            cut_into_tiles(&w);
            if (cost_of(&w) >= lowest) continue;
            lowest = cost_of(&w);
            *best = w;
        }
    }
    return best->n_tiles > 0;
}

bool CPU_VARIANT(cpu_convolve_by_winograd)(kw_scope *s, const cpu_convolution *v) {
    enum { FEWEST_CHANNELS = 16, ITEMS_FOR_BALANCE = 8 };
    const cpu_matrices *m = &v->matrices;
    winograd w = {v};
    if ((v->packed && v->packed->dtype != KW_FLOAT32) || m->n_channels < FEWEST_CHANNELS || !choose_axes(&w))
        return false;
    w.packed = v->packed ?: cpu_widened_codes(s, &v->codes, m);
    int team = cpu_team_size((int64_t)cost_of(&w) * m->n_groups, CPU_PRODUCT_GRAIN);
    w.n_blocks = cpu_ceil_div(w.n_tiles, BLOCK_TILES);
    int64_t n_panels = cpu_ceil_div(m->n_features, PANEL);
    bool is_split_down = w.n_tiles / team > m->n_features / 3 || w.n_blocks > team;
    if (is_split_down && w.n_blocks * m->n_groups < team * ITEMS_FOR_BALANCE && w.n_blocks * m->n_groups % team != 0) {
        w.n_blocks = cpu_min(cpu_round_up(w.n_blocks, team), w.n_tiles);
    }
    w.n_parts =
        w.n_blocks * m->n_groups % team == 0 || w.n_blocks * m->n_groups >= team * ITEMS_FOR_BALANCE ? 1 : n_panels;
    w.n_slabs = cpu_ceil_div(m->n_channels, SLAB);
    w.slab = cpu_round_up(cpu_ceil_div(m->n_channels, w.n_slabs), LANES);
    int64_t block_tiles = cpu_ceil_div(w.n_tiles, w.n_blocks);
    w.input_gap = cpu_round_up(block_tiles * w.slab, 2 * SPARE_FLOATS) + SPARE_FLOATS;
    w.weight_gap = w.slab * PANEL + SPARE_FLOATS;
    w.sum_gap = cpu_round_up(block_tiles * PANEL, 2 * SPARE_FLOATS) + SPARE_FLOATS;
    w.zeros = kw_alloc(s, cpu_max(m->n_channels, w.slab * PANEL), sizeof(float));
    w.is_finite = true;
    int64_t floats = SPARE_FLOATS + w.n_points * (w.weight_gap + w.sum_gap + w.n_pieces * w.n_slabs * w.input_gap);
    cpu_parallel_items(s, w.n_blocks * m->n_groups * w.n_parts, team, floats * sizeof(float), convolve_items, &w);
    if (w.is_finite) cpu_finish_all(&v->result);
    return w.is_finite;
}
