/* prim::map over any strides and dtypes. The two innermost dimensions are cut into tiles that fit the first-level
 * cache. An operand's tile is gathered and converted into a dense buffer, unless it already is one. */
#include "convert.h"
#include "map.h"
#include "walk.h"

enum { BUFFER_BYTES = 8192, TILE_ELEMENTS = 1024, SQUARE_SIDE = 32, MOVED_SIDE = 128, LONG_ROW = 128 };
enum { CACHED_BYTES = 2 << 20 };

typedef struct tile {
    cpu_plane plane;
    int64_t rows, columns;
} tile;

/* The odd size keeps a thread's buffers out of each other's cache sets. */
typedef struct buffer {
    _Alignas(CPU_CACHE_LINE) char bytes[BUFFER_BYTES];
    tile holds; /* So that a broadcast operand is loaded once, and not for each tile. */
} buffer;

typedef struct workspace {
    buffer of[CPU_MAX_WALKED];
    buffer gathered, narrowed;
    _Complex double constants[KW_MAX_FUSED_TENSORS];
} workspace;

/* Index 0 is the result, and the operands follow. */
typedef struct tiling {
    cpu_map map;
    cpu_walk tiles; /* Its first two dimensions count tiles. */
    kw_dtype dtypes[CPU_MAX_WALKED];
    cpu_plane planes[CPU_MAX_WALKED];
    int64_t columns, rows;
    int64_t tile_columns, tile_rows;
    bool prefetches;
    void (*run)(const struct tiling *plan, workspace *work, const tile *tiles);
} tiling;

static bool is_dense(const tile *t, int64_t size) {
    return (t->plane.stride == size || t->columns == 1) && (t->rows == 1 || t->plane.row_stride == size * t->columns);
}

static bool is_constant(const tile *t) {
    return t->plane.stride == 0 && (t->rows == 1 || t->plane.row_stride == 0);
}

static void gather(char *to, const tile *from, int64_t size) {
    cpu_move(&(cpu_plane){to, size, size * from->columns}, &from->plane, size, from->rows, from->columns);
}

/* The tile of operand `k` as a dense array of the loops' elements. */
static const void *load(const tiling *plan, workspace *work, int k, const tile *from) {
    kw_dtype dtype = plan->dtypes[k], compute = plan->map.compute, element = plan->map.element;
    int64_t size = (int64_t)kw_dtype_size(dtype), n = from->rows * from->columns;
    bool is_ready = cpu_map_takes(&plan->map, dtype), is_adjacent = is_dense(from, size);
    const char *at = from->plane.at;
    if (is_ready && is_adjacent) return at;

    buffer *to = &work->of[k];
    if (to->holds.plane.at == at && to->holds.rows == from->rows && to->holds.columns == from->columns)
        return to->bytes;
    to->holds = *from;
    if (!is_adjacent) {
        char *gathered = is_ready ? to->bytes : work->gathered.bytes;
        gather(gathered, from, size);
        at = gathered;
    }
    if (!is_ready && dtype != compute && compute != element) {
        cpu_convert(work->narrowed.bytes, compute, at, dtype, n);
        at = work->narrowed.bytes;
        dtype = compute;
    }
    if (!is_ready) cpu_convert(to->bytes, element, at, dtype, n);
    return to->bytes;
}

static void store(const tiling *plan, workspace *work, const tile *to, const void *values) {
    kw_dtype dtype = plan->dtypes[0];
    int64_t size = (int64_t)kw_dtype_size(dtype);
    if (dtype != plan->map.element) {
        char *converted = is_dense(to, size) ? to->plane.at : work->gathered.bytes;
        cpu_convert(converted, dtype, values, plan->map.element, to->rows * to->columns);
        values = converted;
    }
    if (values == to->plane.at) return;
    cpu_move(&to->plane, &(cpu_plane){(char *)values, size, size * to->columns}, size, to->rows, to->columns);
}

static void move_tile(const tiling *plan, workspace *work, const tile *tiles) {
    (void)work;
    if (tiles[0].plane.at == tiles[1].plane.at) return;
    cpu_move(&tiles[0].plane, &tiles[1].plane, kw_dtype_size(plan->dtypes[0]), tiles[0].rows, tiles[0].columns);
}

static void convert_tile(const tiling *plan, workspace *work, const tile *tiles) {
    store(plan, work, &tiles[0], load(plan, work, 1, &tiles[1]));
}

static void compute_tile(const tiling *plan, workspace *work, const tile *tiles) {
    const cpu_map *map = &plan->map;
    cpu_arrays arrays = {.n = (int32_t)map->operands.n};
    for (int k = 0; k < arrays.n; k++) {
        const tile *operand = &tiles[k + 1];
        if (is_constant(operand)) {
            arrays.constant |= 1U << k;
            arrays.at[k] = cpu_map_constant(map, operand->plane.at, plan->dtypes[k + 1], &work->constants[k]);
        } else {
            arrays.at[k] = load(plan, work, k + 1, operand);
        }
    }
    const tile *out = &tiles[0];
    bool is_direct = plan->dtypes[0] == map->element && is_dense(out, (int64_t)kw_dtype_size(map->element));
    char *values = is_direct ? out->plane.at : work->of[0].bytes;
    cpu_map_run(map, values, &arrays, out->rows * out->columns);
    store(plan, work, out, values);
}

/* For long rows that need no buffer. */
static void compute_rows(const tiling *plan, workspace *work, const tile *tiles) {
    const cpu_map *map = &plan->map;
    cpu_arrays arrays = {.n = (int32_t)map->operands.n};
    for (int64_t r = 0; r < tiles[0].rows; r++) {
        for (int k = 0; k < arrays.n; k++) {
            const cpu_plane *operand = &tiles[k + 1].plane;
            const char *row = operand->at + r * operand->row_stride;
            if (operand->stride != 0) {
                arrays.at[k] = row;
            } else if (r == 0 || operand->row_stride != 0) {
                arrays.constant |= 1U << k;
                arrays.at[k] = cpu_map_constant(map, row, plan->dtypes[k + 1], &work->constants[k]);
            }
        }
        cpu_map_run(map, tiles[0].plane.at + r * tiles[0].plane.row_stride, &arrays, tiles[0].columns);
    }
}

static void find_tiles(const tiling *plan, const cpu_cursor *cursor, tile *tiles) {
    int64_t columns = cpu_min(plan->tile_columns, plan->columns - cursor->index[0] * plan->tile_columns);
    int64_t rows = cpu_min(plan->tile_rows, plan->rows - cursor->index[1] * plan->tile_rows);
    for (int k = 0; k < plan->tiles.n_tensors; k++) {
        tiles[k] = (tile){{cursor->at[k], plan->planes[k].stride, plan->planes[k].row_stride}, rows, columns};
    }
}

static void prefetch(const tile *t) {
    bool by_rows = t->plane.stride < t->plane.row_stride;
    int64_t n_runs = by_rows ? t->rows : t->columns, gap = by_rows ? t->plane.row_stride : t->plane.stride;
    int64_t stride = by_rows ? t->plane.stride : t->plane.row_stride, n = by_rows ? t->columns : t->rows;
    if (stride <= 0 || stride >= CPU_CACHE_LINE) return;
    for (int64_t run = 0; run < n_runs; run++) cpu_prefetch(t->plane.at + run * gap, n * stride);
}

static void run_tiles(void *context, int64_t begin, int64_t end) {
    const tiling *plan = context;
    workspace work;
    for (int k = 0; k < CPU_MAX_WALKED; k++) work.of[k].holds.plane.at = NULL;
    cpu_cursor cursor;
    cpu_walk_seek(&plan->tiles, 0, &cursor, begin);
    for (int64_t i = begin; i < end; i++) {
        tile tiles[CPU_MAX_WALKED], next[CPU_MAX_WALKED];
        find_tiles(plan, &cursor, tiles);
        cpu_walk_next(&plan->tiles, 0, &cursor);
        if (plan->prefetches) find_tiles(plan, &cursor, next);
        for (int k = 0; plan->prefetches && k < plan->tiles.n_tensors; k++) prefetch(&next[k]);
        plan->run(plan, &work, tiles);
    }
}

/* If an operand takes much of a cache line for each element of a row, makes the dimension in which it is densest the
 * second, so that a tile uses those lines whole. */
static bool pair_transposed_dim(cpu_walk *walk) {
    for (int k = 1; k < walk->n_tensors; k++) {
        if (walk->strides[0][k] < CPU_CACHE_LINE / 4) continue;
        int densest = 0;
        for (int d = 1; d < walk->dim; d++) {
            if (walk->strides[d][k] > 0 && walk->strides[d][k] < walk->strides[densest][k]) densest = d;
        }
        if (densest == 0) continue;
        cpu_walk_swap(walk, 1, densest);
        return true;
    }
    return false;
}

static bool has_long_direct_rows(const tiling *plan) {
    int64_t size = (int64_t)kw_dtype_size(plan->map.element);
    for (int k = 0; k < plan->tiles.n_tensors; k++) {
        int64_t stride = plan->tiles.strides[0][k];
        if (stride != 0 && (stride != size || !cpu_map_takes(&plan->map, plan->dtypes[k]))) return false;
    }
    return plan->columns >= LONG_ROW;
}

static void choose_method(tiling *plan) {
    cpu_map *map = &plan->map;
    if (map->formula || map->expression != KW_EXPR_COPY) {
        plan->run = has_long_direct_rows(plan) ? compute_rows : compute_tile;
        return;
    }
    /* A copy by way of either side's dtype needs no conversion but the one that stores it. */
    bool is_direct = map->compute == plan->dtypes[0] || map->compute == plan->dtypes[1];
    if (is_direct) map->compute = plan->dtypes[1];
    map->element = map->wide = map->compute;
    plan->run = is_direct && plan->dtypes[0] == plan->dtypes[1] ? move_tile : convert_tile;
}

static void choose_tile(tiling *plan, bool is_transposed) {
    int64_t widest = (int64_t)kw_dtype_size(plan->map.wide);
    for (int k = 0; k < plan->tiles.n_tensors; k++) widest = cpu_max(widest, (int64_t)kw_dtype_size(plan->dtypes[k]));
    int64_t elements = widest * TILE_ELEMENTS > BUFFER_BYTES ? TILE_ELEMENTS / 2 : TILE_ELEMENTS;
    if (plan->run == move_tile || plan->run == compute_rows) elements = plan->map.grain / 2;
    int64_t side = plan->run == move_tile ? MOVED_SIDE : SQUARE_SIDE;
    int64_t most_columns = is_transposed ? elements / cpu_min(plan->rows, side) : elements;
    plan->prefetches = is_transposed && plan->map.out->numel * widest > CACHED_BYTES;
    plan->tile_columns = cpu_min(plan->columns, most_columns);
    plan->tile_rows = cpu_min(plan->rows, elements / plan->tile_columns);
}

/* Turns the walk over elements into one over tiles. */
static void cut(tiling *plan) {
    cpu_walk *walk = &plan->tiles;
    for (int k = 0; k < walk->n_tensors; k++) {
        plan->planes[k] = (cpu_plane){NULL, walk->strides[0][k], walk->strides[1][k]};
        walk->strides[0][k] *= plan->tile_columns;
        walk->strides[1][k] *= plan->tile_rows;
    }
    walk->sizes[0] = cpu_ceil_div(plan->columns, plan->tile_columns);
    walk->sizes[1] = cpu_ceil_div(plan->rows, plan->tile_rows);
}

/* The walk is set. Returns the number of tiles. */
static int64_t plan_tiles(tiling *plan, const cpu_map *map) {
    plan->map = *map;
    plan->dtypes[0] = map->out->dtype;
    for (int k = 0; k < map->operands.n; k++) plan->dtypes[k + 1] = cpu_operand_dtype(&map->operands.at[k]);
    bool is_transposed = pair_transposed_dim(&plan->tiles);
    plan->columns = plan->tiles.sizes[0];
    plan->rows = plan->tiles.sizes[1];
    choose_method(plan);
    choose_tile(plan, is_transposed);
    cut(plan);
    return cpu_walk_count(&plan->tiles, 0);
}

void cpu_map_tiles(const cpu_map *map) {
    tiling plan;
    kw_tensor *tensors[CPU_MAX_WALKED] = {map->out};
    for (int k = 0; k < map->operands.n; k++) tensors[k + 1] = kw_tensor_at(map->operands.at[k], 0);
    cpu_walk_init(&plan.tiles, kw_sizes(map->out), (kw_tensors){tensors, map->operands.n + 1});
    for (int k = 0; k < map->operands.n; k++) plan.tiles.data[k + 1] = (char *)cpu_operand_data(&map->operands.at[k]);
    int64_t n = plan_tiles(&plan, map);
    cpu_parallel_for(n, cpu_ceil_div(map->grain, plan.tile_rows * plan.tile_columns), run_tiles, &plan);
}

void cpu_map_part(const cpu_map *map, const cpu_plane *planes, int64_t rows, int64_t columns) {
    tiling plan;
    cpu_walk_planes(&plan.tiles, planes, (int32_t)map->operands.n + 1, rows, columns);
    run_tiles(&plan, 0, plan_tiles(&plan, map));
}
