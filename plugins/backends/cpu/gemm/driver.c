/* Cuts products into blocks for the threads and the caches. A chunk of a block of a stays in the second-level cache
 * while the panels of b pass by, and each panel is prefetched during the one before. */
#include "gemm.h"

#include <keyway/private/values.h>

/* The depth of a chunk depends on the product alone, as it decides how sums are rounded. */
enum { MAX_DEPTH = 512, DEPTH_UNIT = 16, BLOCK_ROWS = 144 };

/* The columns that are packed at a time, and that the epilogue follows. */
enum { STRETCH = 128 };

/* A row of gathered a is longer than it need be, which also keeps rows out of each other's cache sets. */
enum { SPARE_FLOATS = 16 };

typedef struct workspace {
    float a[BLOCK_ROWS * (MAX_DEPTH + SPARE_FLOATS)], b[MAX_DEPTH * STRETCH];
    float rounded[BLOCK_ROWS * (MAX_DEPTH / 2 + SPARE_FLOATS)];
} workspace;

_Static_assert(sizeof(workspace) <= CPU_PRODUCT_SCRATCH_BYTES, "the callers' scratch memory is too small");

/* How b is read. */
typedef enum method {
    BY_PANELS,  /* Packed beforehand, or one panel at a time. */
    BY_STRETCH, /* Its rows are contiguous, so it is packed a stretch at a time. */
    IN_PLACE,   /* The same, but a has too few rows to repay the copy. */
    BY_DOTS,
    BY_WEIGHING,
    BY_UNPACKING, /* Codes, a panel at a time. */
    BY_STREAMING
} method;

/* A b of this size stays in the first-level cache. */
enum { CACHED_FLOATS = 8 << 10 };

static method method_for(const cpu_product *p) {
    enum { MAX_DOT_ROWS = 4, MIN_WEIGHED_COLUMNS = 256, MAX_IN_PLACE_ROWS = 96 };
    enum { MAX_STREAMED_DEPTH = MAX_DEPTH * STRETCH / 4 };
    if (p->codes.at)
        return p->m <= CPU_MOST_STREAMED_ROWS && p->k <= MAX_STREAMED_DEPTH && !p->read_a && !p->is_a_rounded &&
                       p->a.column == 1
                   ? BY_STREAMING
                   : BY_UNPACKING;
    if (p->b.packed_rows) return BY_PANELS;
    bool reads_in_place =
        (is_float32_or_half(p->b.dtype) || p->b.dtype == KW_INT8) && !p->is_packed_later && !p->read_a;
    if (reads_in_place && p->m <= MAX_DOT_ROWS && p->a.column == 1 && p->b.row == 1) return BY_DOTS;
    if (p->b.column != 1) return BY_PANELS;
    if (reads_in_place && p->m == 1 && p->n >= MIN_WEIGHED_COLUMNS) return BY_WEIGHING;
    return reads_in_place && p->b.dtype == KW_FLOAT32 && (p->m <= MAX_IN_PLACE_ROWS || p->k * p->n <= CACHED_FLOATS)
               ? IN_PLACE
               : BY_STRETCH;
}

/* In place, more rows of b side by side spread the cost of updating the result, and fewer suit the memory system. */
static int64_t count_chunks(const cpu_product *p, method how) {
    bool streams = how == IN_PLACE && p->k * p->n > CACHED_FLOATS && p->b.row > STRETCH;
    return cpu_ceil_div(p->k, !streams ? MAX_DEPTH : p->m <= 4 ? 16 : p->m <= 32 ? 32 : 128);
}

/* One thread's part of a product. */
typedef struct block {
    const cpu_tiles *tiles;
    const cpu_product *product;
    method how;
    cpu_span rows, columns;
    int64_t n_chunks;
    workspace *work;
} block;

/* A chunk of the depth, and a stretch of the columns. */
typedef struct pass {
    int64_t chunk;
    cpu_span depth, stretch;
    cpu_matrix a;
    const cpu_epilogue *epilogue; /* NULL before the last chunk. */
} pass;

static cpu_matrix chunk_of_a(const block *b, cpu_span depth) {
    const cpu_product *p = b->product;
    cpu_matrix a = cpu_submatrix(p->a, b->rows.first, depth.first);
    if (!p->read_a && a.column == 1) return a;
    cpu_matrix copy = {b->work->a, cpu_round_up(depth.n, DEPTH_UNIT) + SPARE_FLOATS, 1};
    if (p->read_a) {
        p->read_a(p, b->rows, depth, copy);
    } else {
        const int64_t size = sizeof(float);
        cpu_move(&(cpu_plane){(char *)copy.at, size, copy.row * size},
                 &(cpu_plane){(char *)a.at, a.column * size, a.row * size}, size, b->rows.n, depth.n);
    }
    return copy;
}

static cpu_lookahead lookahead_of(const block *b, cpu_span depth, int64_t column) {
    const cpu_product *p = b->product;
    if (column >= p->n || b->how == BY_STRETCH) return (cpu_lookahead){0};
    int64_t width = b->tiles->panel_width, size = (int64_t)kw_dtype_size(p->b.dtype);
    cpu_factor next = cpu_subfactor(&p->b, width, depth.first, column);
    if (p->b.packed_rows) return (cpu_lookahead){next.at, depth.n * width * size / 2, 2, depth.n * width * size / 2};
    if (b->how == IN_PLACE) return (cpu_lookahead){next.at, next.row * size, depth.n, width * size};
    return (cpu_lookahead){next.at, next.column * size, width, depth.n * size};
}

/* What is read after this panel. Past the block's end that is a guess: a thread's blocks mostly lie side by side. */
static cpu_lookahead look_past(const block *b, int64_t chunk, cpu_span depth, int64_t column) {
    int64_t end = b->columns.first + b->columns.n;
    column += b->tiles->panel_width * (b->how == IN_PLACE ? 2 : 1);
    if (column < end) return lookahead_of(b, depth, column);
    bool is_last = chunk + 1 == b->n_chunks;
    return lookahead_of(b, cpu_part_of(b->product->k, is_last ? 0 : chunk + 1, b->n_chunks, DEPTH_UNIT),
                        is_last ? column : column - end + b->columns.first);
}

static cpu_matrix panel_of(const block *b, cpu_span depth, cpu_span stretch, int64_t column, int64_t width) {
    const cpu_tiles *tiles = b->tiles;
    if (b->how == BY_STRETCH)
        return (cpu_matrix){b->work->b + (column - stretch.first) * depth.n, tiles->panel_width, 1};
    cpu_factor from = cpu_subfactor(&b->product->b, tiles->panel_width, depth.first, column);
    int64_t readable = b->product->b.packed_rows ? from.row : width;
    bool is_ready = from.dtype == KW_FLOAT32 && from.column == 1 && (readable & (tiles->lanes - 1)) == 0;
    if (is_ready) return (cpu_matrix){(float *)from.at, from.row, 1};
    tiles->pack(b->work->b, &from, depth.n, width);
    return (cpu_matrix){b->work->b, tiles->panel_width, 1};
}

static void multiply_strip(const block *b, const pass *p, int64_t column) {
    const cpu_product *product = b->product;
    int64_t width = cpu_min(b->tiles->panel_width, p->stretch.first + p->stretch.n - column), row = b->rows.first;
    cpu_ending ending;
    if (p->epilogue) ending = cpu_subending(p->epilogue->ending, product->row + row, product->column + column);
    b->tiles->multiply(&(cpu_strip){b->rows.n, width, p->depth.n, cpu_submatrix(product->out, row, column), p->a,
                                    panel_of(b, p->depth, p->stretch, column, width),
                                    p->chunk > 0 || product->accumulates, p->epilogue ? &ending : NULL,
                                    look_past(b, p->chunk, p->depth, column)});
}

static void multiply_stretch(const block *b, const pass *p) {
    const cpu_product *product = b->product;
    int64_t width = b->tiles->panel_width, end = p->stretch.first + p->stretch.n;
    if (b->how == BY_STRETCH) {
        cpu_factor from = cpu_subfactor(&product->b, width, p->depth.first, p->stretch.first);
        b->tiles->pack(b->work->b, &from, p->depth.n, p->stretch.n);
    }
    for (int64_t j = p->stretch.first; j < end; j += width) {
        multiply_strip(b, p, j);
    }
    if (p->epilogue)
        cpu_finish_block(p->epilogue, product->row + b->rows.first, product->column + p->stretch.first, b->rows.n,
                         p->stretch.n);
}

/* For sums that are in memory already: a strip of no depth only ends them. */
static void end_block(const block *b) {
    const cpu_product *p = b->product;
    const cpu_ending *e = &p->epilogue->ending;
    bool has_ending = e->scale || e->shift || e->addend.at || e->clamps;
    for (int64_t j = b->columns.first, end = j + b->columns.n; has_ending && j < end; j += b->tiles->panel_width) {
        cpu_ending ending = cpu_subending(p->epilogue->ending, p->row, p->column + j);
        b->tiles->multiply(&(cpu_strip){p->m, cpu_min(b->tiles->panel_width, end - j), 0, cpu_submatrix(p->out, 0, j),
                                        p->a, .accumulates = true, .ending = &ending});
    }
    cpu_finish_block(p->epilogue, p->row, p->column + b->columns.first, p->m, b->columns.n);
}

/* Another thread has had these lines, which would otherwise be waited for one at a time. */
static void claim_ends(const block *b) {
    const cpu_product *p = b->product;
    cpu_prefetch((const char *)p->a.at, p->k * (int64_t)sizeof(float));
    cpu_matrix addend = p->epilogue ? cpu_subending(p->epilogue->ending, p->row, p->column).addend : (cpu_matrix){0};
    for (int64_t j = 0; j < cpu_min(b->columns.n, CACHED_FLOATS); j += CPU_CACHE_LINE / sizeof(float)) {
        if (addend.at) __builtin_prefetch(addend.at + b->columns.first + j);
    }
}

static void stream_codes(const block *b) {
    const cpu_code_loops *loops = CPU_CHOOSE(cpu_lowbit_loops);
    const cpu_product *p = b->product;
    cpu_arithmetic how = loops->arithmetic(p, true);
    claim_ends(b);
    cpu_matrix rounded = {b->work->b, cpu_rounded_words(how, p->k), 1};
    loops->round(how, &p->codes, p->codes.steps, rounded, p->a, p->m, p->k, true);
    loops->stream(how, p, rounded, b->columns);
    if (p->epilogue) end_block(b);
}

/* The codes that are unpacked after those of this column's panel. */
static cpu_lookahead codes_past(const block *b, cpu_span depth, int64_t column) {
    const cpu_codes *codes = &b->product->codes;
    int64_t group_bytes = (int64_t)lowbit_words(codes->format) * LOWBIT_WORD_BYTES,
            next = column + b->tiles->panel_width;
    if (next >= b->columns.first + b->columns.n) next = b->columns.first, depth.first += depth.n;
    return (cpu_lookahead){cpu_codes_at(codes, next, depth.first / LOWBIT_GROUP), codes->n_groups * group_bytes,
                           lowbit_panels(b->tiles->panel_width), lowbit_groups(depth.n) * group_bytes};
}

static void multiply_codes(const block *b, int64_t chunk) {
    const cpu_code_loops *loops = CPU_CHOOSE(cpu_lowbit_loops);
    const cpu_product *p = b->product;
    cpu_arithmetic how = loops->arithmetic(p, false);
    cpu_span depth = cpu_part_of(p->k, chunk, b->n_chunks, LOWBIT_GROUP);
    const cpu_epilogue *epilogue = chunk + 1 == b->n_chunks ? p->epilogue : NULL;
    int64_t row = b->rows.first, width = b->tiles->panel_width, end = b->columns.first + b->columns.n;
    cpu_span words = {depth.first / LOWBIT_GROUP * cpu_group_words(how), lowbit_groups(depth.n) * cpu_group_words(how)};
    cpu_strip strip = {b->rows.n,
                       0,
                       depth.n,
                       .a = chunk_of_a(b, p->is_a_rounded ? words : depth),
                       .b = {b->work->b, width, 1},
                       .accumulates = chunk > 0};
    if (how != CPU_FLOATS) strip.depth = cpu_round_up(depth.n, LOWBIT_GROUP) / (how == CPU_QUADS ? 4 : 2);
    if (how != CPU_FLOATS && !p->is_a_rounded) {
        cpu_matrix rounded = {b->work->rounded, cpu_rounded_words(how, depth.n), 1};
        loops->round(how, &p->codes, cpu_submatrix(p->codes.steps, row, 0), rounded, strip.a, b->rows.n, depth.n,
                     false);
        strip.a = rounded;
    }
    for (int64_t j = b->columns.first, finished = j; j < end; j += width) {
        cpu_ending ending;
        if (epilogue) ending = cpu_subending(epilogue->ending, p->row + row, p->column + j);
        strip.columns = cpu_min(width, end - j);
        strip.out = cpu_submatrix(p->out, row, j);
        strip.ending = epilogue ? &ending : NULL;
        strip.ahead = codes_past(b, depth, j);
        loops->unpack(how, b->work->b, p, depth, j);
        loops->multiply(how, &strip);
        if (!epilogue || (j + width < end && j + width - finished < STRETCH)) continue;
        cpu_finish_block(epilogue, p->row + row, p->column + finished, b->rows.n, j + strip.columns - finished);
        finished = j + width;
    }
}

static void multiply_block(const block *b) {
    if (b->how == BY_STREAMING) return stream_codes(b);
    if (b->how == BY_DOTS || b->how == BY_WEIGHING) {
        (b->how == BY_DOTS ? b->tiles->by_dots : b->tiles->by_weighing)(b->product, b->columns);
        if (b->product->epilogue) end_block(b);
        return;
    }
    int64_t end = b->columns.first + b->columns.n;
    for (int64_t chunk = 0; chunk < b->n_chunks; chunk++) {
        if (b->how == BY_UNPACKING) {
            multiply_codes(b, chunk);
            continue;
        }
        cpu_span depth = cpu_part_of(b->product->k, chunk, b->n_chunks, DEPTH_UNIT);
        cpu_matrix a = chunk_of_a(b, depth);
        for (int64_t j = b->columns.first; j < end; j += STRETCH) {
            multiply_stretch(b, &(pass){chunk,
                                        depth,
                                        {j, cpu_min(STRETCH, end - j)},
                                        a,
                                        chunk + 1 == b->n_chunks ? b->product->epilogue : NULL});
        }
    }
}

typedef struct job {
    cpu_product_source *describe;
    const void *context;
    int64_t down, across; /* The blocks of each product. */
} job;

/* Blocks side by side start at multiples of this. */
static int64_t column_unit(const cpu_product *p) {
    return cpu_max(CPU_CHOOSE(cpu_tile_loops)->panel_width, p->codes.at ? LOWBIT_PANEL : 1);
}

static void multiply_blocks(void *context, int64_t begin, int64_t end, void *scratch) {
    const job *j = context;
    const cpu_tiles *tiles = CPU_CHOOSE(cpu_tile_loops);
    for (int64_t i = begin; i < end; i++) {
        cpu_product p = j->describe(j->context, i / (j->down * j->across));
        method how = method_for(&p);
        multiply_block(&(block){tiles, &p, how, cpu_part_of(p.m, i / j->across % j->down, j->down, tiles->tile_rows),
                                cpu_part_of(p.n, i % j->across, j->across, column_unit(&p)), count_chunks(&p, how),
                                scratch});
    }
}

static int64_t fewest_row_blocks(const cpu_product *p) {
    return cpu_ceil_div(p->m, BLOCK_ROWS);
}

/* Makes more blocks until the threads get equal shares of several. Blocks side by side each read a, and gather it;
 * blocks one above another each read b, and pack it. */
static void share_out(job *j, const cpu_product *p, int64_t count, int team) {
    enum { FEW_BLOCKS = 2, MANY_BLOCKS = 8 };
    const cpu_tiles *tiles = CPU_CHOOSE(cpu_tile_loops);
    int64_t n_panels = cpu_ceil_div(p->n, column_unit(p)), n_tiles = cpu_ceil_div(p->m, tiles->tile_rows);
    bool is_cheap_to_split = !p->read_a && p->a.column == 1 && method_for(p) == BY_PANELS;
    int64_t wanted = (int64_t)team * (is_cheap_to_split ? FEW_BLOCKS : 1), plenty = (int64_t)team * MANY_BLOCKS;
    if (count == 1 && (p->m >= p->n || (p->codes.at && j->down >= team)) && p->m >= team * 4 * tiles->tile_rows)
        j->down = cpu_round_up(j->down, team);
    for (int64_t n = count * j->down; n < wanted || (n % team != 0 && n < plenty); n = count * j->down * j->across) {
        bool can_go_down = j->down < n_tiles && p->m > tiles->tile_rows, can_go_across = j->across < n_panels;
        bool prefers_down =
            !is_cheap_to_split && p->m * j->across > p->n * j->down && p->m / (j->down + 1) >= 4 * tiles->tile_rows;
        if (can_go_down && (prefers_down || !can_go_across)) {
            j->down++;
        } else if (can_go_across) {
            j->across++;
        } else {
            return;
        }
    }
}

void cpu_multiply(kw_scope *s, int64_t count, cpu_product_source *describe, const void *context) {
    enum { MIN_ROWS = 8 }; /* With fewer, reading b takes longer than the arithmetic. */
    if (!kw_ok(s)) return;
    cpu_product first = describe(context, 0);
    int team = cpu_team_size(count * cpu_max(first.m, MIN_ROWS) * first.n * first.k, CPU_PRODUCT_GRAIN);
    job j = {describe, context, fewest_row_blocks(&first), 1};
    if (team > 1) share_out(&j, &first, count, team);
    cpu_parallel_items(s, count * j.down * j.across, team, sizeof(workspace), multiply_blocks, &j);
}

cpu_product cpu_same_product(const void *product, int64_t index) {
    (void)index;
    return *(const cpu_product *)product;
}

void cpu_multiply_alone(const cpu_product *product, void *scratch) {
    job j = {cpu_same_product, product, fewest_row_blocks(product), 1};
    multiply_blocks(&j, 0, j.down, scratch);
}
