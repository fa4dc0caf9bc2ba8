/* Four ways to cover a float32 product with tiles, and the choice among them. */
#include "tile.h"

/* A packed block of b stays in the second-level cache while a passes by. */
enum { BLOCK_FLOATS = 96 << 10, MAX_BLOCK_DEPTH = 768, MAX_BLOCK_COLUMNS = 32 * TILE_COLUMNS };

typedef struct workspace {
    float b[BLOCK_FLOATS];
    float strip[LANES * MAX_BLOCK_COLUMNS]; /* Rows of a result that has yet to be transposed. */
    float a[TILE_ROWS * MAX_BLOCK_DEPTH];
    float row[MAX_BLOCK_COLUMNS];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_SGEMM_SCRATCH_BYTES, "the callers' scratch memory is too small");

/* The part of a product that one step covers. */
typedef struct span {
    int64_t first, n;
} span;

static span piece_of(span whole, int64_t at, int64_t most) {
    return (span){whole.first + at, cpu_min(most, whole.n - at)};
}

static int64_t round_up(int64_t n, int64_t unit) {
    return cpu_ceil_div(n, unit) * unit;
}

/* The length, a multiple of `unit`, that cuts n into the fewest nearly equal pieces of at most `most`. */
static int64_t even_piece(int64_t n, int64_t most, int64_t unit) {
    return n <= most ? n : round_up(cpu_ceil_div(n, cpu_ceil_div(n, most / unit * unit)), unit);
}

/* to = addend + the transpose of `from`, which is `rows` x `columns`, both at most LANES. The rows of `to` are
 * written `width` long, with zeros past the end of the columns of `from`. */
ALWAYS_INLINE void transpose_square(cpu_matrix to, cpu_matrix from, int64_t rows, int64_t columns, int64_t width,
                                    cpu_matrix addend) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? vec_load_first(&from.at[i * from.row], columns, 0) : vec_splat(0);
    }
    vec_transpose(square);
    UNROLLED for (int j = 0; j < LANES; j++) {
        if (j >= columns) break;
        if (addend.at) square[j] += load_addend(&addend.at[j * addend.row], addend.column, width);
        vec_store_first(&to.at[j * to.row], width, square[j]);
    }
}

/* The same for any number of columns. */
static void transpose_strip(cpu_matrix to, cpu_matrix from, int64_t rows, int64_t columns, int64_t width,
                            cpu_matrix addend) {
    for (int64_t j = 0; j < columns; j += LANES) {
        cpu_matrix square = cpu_submatrix(from, 0, j), target = cpu_submatrix(to, j, 0);
        if (rows == LANES && columns - j >= LANES) {
            transpose_square(target, square, LANES, LANES, LANES, cpu_submatrix(addend, j, 0));
        } else {
            transpose_square(target, square, rows, columns - j, width, cpu_submatrix(addend, j, 0));
        }
    }
}

/* A packed block is a series of panels, each TILE_COLUMNS wide but for the last, which ends with its last vector.
 * This is the rest of the panel that has `column`. */
static cpu_matrix panel_at(workspace *w, int64_t depth, int64_t columns, int64_t column) {
    int64_t start = column / TILE_COLUMNS * TILE_COLUMNS;
    int64_t width = cpu_min(TILE_COLUMNS, round_up(columns - start, LANES));
    return (cpu_matrix){&w->b[start * depth + column - start], width, 1};
}

/* A row of b: where it lies if it is contiguous, or else in `buffer`. */
static const float *row_of_b(const cpu_product *p, int64_t k, span columns, float *buffer) {
    if (p->read_b) {
        p->read_b(p, k, columns.first, columns.n, buffer);
        return buffer;
    }
    const float *row = cpu_submatrix(p->b, k, columns.first).at;
    if (p->b.column == 1) return row;
    for (int64_t j = 0; j < columns.n; j++) buffer[j] = row[j * p->b.column];
    return buffer;
}

static void pack_by_rows(const cpu_product *p, span depth, span columns, workspace *w) {
    int64_t whole = columns.n / TILE_COLUMNS * TILE_COLUMNS;
    cpu_matrix last = panel_at(w, depth.n, columns.n, whole);
    for (int64_t k = 0; k < depth.n; k++) {
        const float *row = row_of_b(p, depth.first + k, columns, w->row);
        for (int64_t j = 0; j < whole; j += TILE_COLUMNS) {
            float *to = &w->b[j * depth.n + k * TILE_COLUMNS];
            UNROLLED for (int v = 0; v < TILE_COLUMNS; v += LANES) vec_store(to + v, vec_load(row + j + v));
        }
        for (int64_t j = whole; j < columns.n; j += LANES) {
            vec_store(&last.at[k * last.row + j - whole], vec_load_first(row + j, columns.n - j, 0));
        }
    }
}

static void pack_b(const cpu_product *p, span depth, span columns, workspace *w) {
    if (p->read_b || p->b.row != 1 || p->b.column == 1) {
        pack_by_rows(p, depth, columns, w);
        return;
    }
    for (int64_t j = 0; j < columns.n; j += LANES) {
        cpu_matrix from = cpu_transposed(cpu_submatrix(p->b, depth.first, columns.first + j));
        int64_t n = cpu_min(LANES, columns.n - j);
        transpose_strip(panel_at(w, depth.n, columns.n, j), from, n, depth.n, LANES, (cpu_matrix){0});
    }
}

/* Up to TILE_ROWS rows of a. If they are not contiguous, each step would touch a new cache line, so they are copied. */
static cpu_matrix rows_of_a(const cpu_product *p, span rows, span depth, workspace *w) {
    cpu_matrix a = cpu_submatrix(p->a, rows.first, depth.first);
    if (a.column == 1) return a;
    for (int64_t k = 0; k < depth.n; k++) {
        float *to = &w->a[k * TILE_ROWS];
        if (a.row == 1 && rows.n == TILE_ROWS) {
            memcpy(to, &a.at[k * a.column], TILE_ROWS * sizeof(float));
        } else {
            for (int64_t i = 0; i < rows.n; i++) to[i] = a.at[i * a.row + k * a.column];
        }
    }
    return (cpu_matrix){w->a, 1, TILE_ROWS};
}

/* out = addend + some rows of a, times the packed block. */
static void multiply_block(const cpu_product *p, span rows, span depth, int64_t columns, cpu_matrix out,
                           cpu_matrix addend, workspace *w) {
    for (int64_t i = 0; i < rows.n; i += TILE_ROWS) {
        span tile_rows = piece_of(rows, i, TILE_ROWS);
        cpu_matrix a = rows_of_a(p, tile_rows, depth, w);
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
            cpu_matrix b = panel_at(w, depth.n, columns, j);
            tile t = {.depth = depth.n,
                      .columns = cpu_min(TILE_COLUMNS, columns - j),
                      .out = cpu_submatrix(out, i, j),
                      .a = a,
                      .addend = cpu_submatrix(addend, i, j),
                      .b = b.at,
                      .b_row = b.row,

                      .a_ahead = TILE_ROWS * a.row};
            multiply_rows(&t, tile_rows.n);
        }
    }
}

/* What the products over `depth` are added to. */
static cpu_matrix sums_before(const cpu_product *p, span depth, int64_t row, int64_t column) {
    return cpu_submatrix(depth.first == 0 ? p->addend : p->out, row, column);
}

static void store_block_product(const cpu_product *p, span rows, span depth, span columns, workspace *w) {
    cpu_matrix out = cpu_submatrix(p->out, rows.first, columns.first);
    cpu_matrix addend = sums_before(p, depth, rows.first, columns.first);
    if (out.column == 1) {
        multiply_block(p, rows, depth, columns.n, out, addend, w);
        return;
    }
    cpu_matrix strip = {w->strip, round_up(columns.n, LANES), 1};
    for (int64_t i = 0; i < rows.n; i += LANES) {
        span strip_rows = piece_of(rows, i, LANES);
        multiply_block(p, strip_rows, depth, columns.n, strip, (cpu_matrix){0}, w);
        transpose_strip(cpu_transposed(cpu_submatrix(out, i, 0)), strip, strip_rows.n, columns.n, strip_rows.n,
                        cpu_transposed(cpu_submatrix(addend, i, 0)));
    }
}

/* The general way: b is copied a block at a time into the order in which tiles read it. */
static void multiply_packed(const cpu_product *p, span rows, span columns, workspace *w) {
    int64_t depth_step = even_piece(p->k, p->b.row == 1 && !p->read_b ? MAX_BLOCK_DEPTH : MAX_BLOCK_DEPTH / 3, LANES);
    int64_t widest = cpu_min(BLOCK_FLOATS / depth_step / LANES * LANES, MAX_BLOCK_COLUMNS);
    int64_t column_step = even_piece(columns.n, widest, TILE_COLUMNS);
    for (int64_t j = 0; j < columns.n; j += column_step) {
        span block_columns = piece_of(columns, j, column_step);
        for (int64_t k = 0; k < p->k; k += depth_step) {
            span depth = piece_of((span){0, p->k}, k, depth_step);
            pack_b(p, depth, block_columns, w);
            store_block_product(p, rows, depth, block_columns, w);
        }
    }
}

enum { MAX_STREAMED_ROWS = 128, CACHED_FLOATS = 8 << 10 };

/* How many rows of b are read side by side. More of them spread the cost of updating the result, and fewer suit the
 * memory system, which sets the pace when a has few rows. */
static int64_t streamed_depth(const cpu_product *p) {
    if (p->k * p->n <= CACHED_FLOATS) return p->k;
    return p->m < TILE_ROWS ? 16 : p->m <= 32 ? 32 : 128;
}

/* For few rows, or a small b, a copy would cost more than it saves. Some rows of b at a time are read from end to end,
 * while the panel after next is prefetched. */
static void multiply_streamed(const cpu_product *p, span rows, span columns, workspace *w) {
    enum { AHEAD = 2 * TILE_COLUMNS };
    int64_t depth_step = cpu_min(streamed_depth(p), MAX_BLOCK_DEPTH);
    int64_t wrap_around = depth_step * p->b.row - round_up(columns.n, TILE_COLUMNS);
    for (int64_t k = 0; k < p->k; k += depth_step) {
        span depth = piece_of((span){0, p->k}, k, depth_step);
        for (int64_t j = 0; j < columns.n; j += TILE_COLUMNS) {
            span panel = piece_of(columns, j, TILE_COLUMNS);
            cpu_matrix b = cpu_submatrix(p->b, k, panel.first);
            if (panel.n % LANES != 0) {
                pack_by_rows(p, depth, panel, w);
                b = panel_at(w, depth.n, panel.n, 0);
            }
            tile t = {.depth = depth.n,
                      .columns = panel.n,
                      .out = cpu_submatrix(p->out, rows.first, panel.first),
                      .a = cpu_submatrix(p->a, rows.first, k),
                      .addend = sums_before(p, depth, rows.first, panel.first),
                      .b = b.at,
                      .b_row = b.row,
                      .b_ahead = j + AHEAD < columns.n ? AHEAD : AHEAD + wrap_around};
            multiply_rows(&t, rows.n);
        }
    }
}

enum { DOTS = 4, MAX_DOT_ROWS = 4, DOT_BLOCK = 4096 };

/* The dot products of `x` with each of `y`, summed in blocks so that a long one stays accurate. */
static void dot_products(const float *x, const float *const y[DOTS], int64_t n, float dots[DOTS]) {
    vec totals[DOTS] = {0};
    for (int64_t start = 0; start < n; start += DOT_BLOCK) {
        vec sums[DOTS] = {0};
        for (int64_t k = start; k < cpu_min(n, start + DOT_BLOCK); k += LANES) {
            vec xs = vec_load_first(x + k, n - k, 0);
            UNROLLED for (int j = 0; j < DOTS; j++) sums[j] += xs * vec_load_first(y[j] + k, n - k, 0);
        }
        UNROLLED for (int j = 0; j < DOTS; j++) totals[j] += sums[j];
    }
    UNROLLED for (int j = 0; j < DOTS; j++) dots[j] = vec_sum_lanes(totals[j])[0];
}

/* For a row or so, with both operands contiguous along k. Each of the DOTS streams has its own stretch of b. */
static void multiply_by_dots(const cpu_product *p, span rows, span columns, workspace *w) {
    (void)w;
    int64_t stretch = cpu_ceil_div(columns.n, DOTS), end = columns.first + columns.n;
    for (int64_t first = columns.first; first < columns.first + stretch; first++) {
        const float *y[DOTS];
        for (int d = 0; d < DOTS; d++) y[d] = cpu_submatrix(p->b, 0, cpu_min(first + d * stretch, end - 1)).at;
        for (int64_t i = rows.first; i < rows.first + rows.n; i++) {
            float dots[DOTS];
            dot_products(cpu_submatrix(p->a, i, 0).at, y, p->k, dots);
            for (int64_t d = 0, j = first; d < DOTS && j < end; d++, j += stretch) {
                const float *addend = cpu_submatrix(p->addend, i, j).at;
                *cpu_submatrix(p->out, i, j).at = addend ? *addend + dots[d] : dots[d];
            }
        }
    }
}

enum { STREAMS = 4, MIN_WEIGHED_COLUMNS = 256, MAX_WEIGHED_COLUMNS = 4096 };

/* out += some rows of b, each times its weight. */
static void add_weighted_rows(float *out, const float *const b[STREAMS], const float weights[STREAMS], int64_t n) {
    for (int64_t j = 0; j < n; j += LANES) {
        vec sum = vec_splat(0);
        UNROLLED for (int d = 0; d < STREAMS; d++) sum += weights[d] * vec_load_first(b[d] + j, n - j, 0);
        vec_store_first(out + j, n - j, sum + vec_load_first(out + j, n - j, 0));
    }
}

/* For one row, with b contiguous along n. Memory sets the pace, and is fastest for a few long streams, so each has its
 * own stretch of b. A row of zeros fills out the last. */
static void multiply_by_weighing(const cpu_product *p, span rows, span columns, workspace *w) {
    (void)rows;
    int64_t stretch = cpu_ceil_div(p->k, STREAMS), step = even_piece(columns.n, MAX_WEIGHED_COLUMNS, LANES);
    if (p->k % STREAMS != 0) memset(w->b, 0, step * sizeof(float));
    for (int64_t j = 0; j < columns.n; j += step) {
        span piece = piece_of(columns, j, step);
        float *out = cpu_submatrix(p->out, 0, piece.first).at;
        cpu_matrix addend = cpu_submatrix(p->addend, 0, piece.first);
        for (int64_t i = 0; i < piece.n; i++) out[i] = addend.at ? addend.at[i * addend.column] : 0;
        for (int64_t first = 0; first < stretch; first++) {
            const float *b[STREAMS];
            float weights[STREAMS];
            for (int64_t d = 0, k = first; d < STREAMS; d++, k += stretch) {
                b[d] = k < p->k ? cpu_submatrix(p->b, k, piece.first).at : w->b;
                weights[d] = k < p->k ? *cpu_submatrix(p->a, 0, k).at : 0;
            }
            add_weighted_rows(out, b, weights, piece.n);
        }
    }
}

typedef void method(const cpu_product *p, span rows, span columns, workspace *w);

static method *method_for(const cpu_product *p) {
    if (p->read_b) return multiply_packed;
    if (p->m <= MAX_DOT_ROWS && p->a.column == 1 && p->b.row == 1) return multiply_by_dots;
    if (p->b.column != 1 || p->out.column != 1) return multiply_packed;
    if (p->m == 1 && p->n >= MIN_WEIGHED_COLUMNS) return multiply_by_weighing;
    bool little_reuse = p->m <= MAX_STREAMED_ROWS || p->k * p->n <= CACHED_FLOATS;
    return little_reuse ? multiply_streamed : multiply_packed;
}

/* A rough cost, in multiplications of vectors. */
static double cost_of(const cpu_product *p) {
    enum { COPY = 2, TRANSPOSE = 6 };
    double m = (double)p->m, k = (double)p->k, vectors = (double)cpu_ceil_div(p->n, LANES);
    if (method_for(p) == multiply_by_dots) return m * (double)round_up(p->n, DOTS) * (k / LANES + TRANSPOSE);
    double packing = p->b.column == 1 ? COPY : p->b.row == 1 ? TRANSPOSE : LANES;
    double storing = p->out.column == 1 ? 0 : TRANSPOSE;
    double gathering = p->a.column == 1 ? 0 : m * k;
    return vectors * (m * k + k * packing + m * storing) + gathering;
}

/* out^T = b^T a^T is the same product, with the operands' parts in a tile exchanged. */
static cpu_product cheaper_orientation(const cpu_product *p) {
    if (p->read_b) return *p;
    cpu_product swapped = {p->n,
                           p->m,
                           p->k,
                           .out = cpu_transposed(p->out),
                           .a = cpu_transposed(p->b),
                           .b = cpu_transposed(p->a),
                           .addend = cpu_transposed(p->addend)};
    return cost_of(&swapped) < cost_of(p) ? swapped : *p;
}

/* Parts are a grid of blocks. This many rows of them gives a block the least of a and b to read. */
static int grid_rows(const cpu_product *p, int n_parts) {
    int best = 1;
    for (int rows = 2; rows <= n_parts; rows++) {
        if (n_parts % rows != 0) continue;
        if (p->m / rows + p->n * rows / n_parts < p->m / best + p->n * best / n_parts) best = rows;
    }
    return best;
}

static span share_of(int64_t n, int part, int n_parts) {
    int64_t vectors = cpu_ceil_div(n, LANES);
    int64_t first = vectors * part / n_parts * LANES, end = vectors * (part + 1) / n_parts * LANES;
    return (span){first, cpu_min(end, n) - first};
}

void CPU_VARIANT(cpu_sgemm)(const cpu_product *product, int part, int n_parts, void *scratch) {
    cpu_product p = cheaper_orientation(product);
    int down = grid_rows(&p, n_parts), across = n_parts / down;
    span rows = share_of(p.m, part / across, down), columns = share_of(p.n, part % across, across);
    method *multiply = method_for(&p);
    if (rows.n > 0 && columns.n > 0) multiply(&p, rows, columns, scratch);
}
