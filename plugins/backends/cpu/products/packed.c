/* A block of rows meets one panel after another. The weights are thus read from end to end, and the stretch that comes
 * next is prefetched at an even pace, so that memory and arithmetic overlap. */
#include "packed.h"
#include "convert.h"
#include "sgemm.h"
#include "simd.h"

/* The sums, a row of a panel and an element of the input must all fit in registers. */
enum { TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8, PANEL = TILE_VECTORS * LANES };

/* Memory is faster at several streams than at one. There is one for each cache line that a step reads. */
enum { N_STREAMS = (PANEL * sizeof(float) + CPU_ALIGNMENT - 1) / CPU_ALIGNMENT };

/* The input of a block of rows stays in the second-level cache. */
enum { BLOCK_FLOATS = 100 << 10, MIN_BLOCK_ROWS = 96, MAX_BLOCK_ROWS = 384 };

/* Some rows, times the part of one panel that belongs to some runs. */
typedef struct tile {
    const cpu_packed_product *product;
    int64_t row, feature;
    const cpu_run *first_run, *end_run;
    const float *weights;
    const char *ahead; /* What to prefetch. The streams are `stream_gap` bytes apart, and advance by `ahead_step`. */
    int64_t stream_gap, ahead_step;
} tile;

typedef vec tile_sums[TILE_ROWS][TILE_VECTORS];

/* How many floats of the j-th vector are features, at least. Only the last can fall short. */
ALWAYS_INLINE int64_t floats_in(const tile *t, int j, int vectors) {
    return j < vectors - 1 ? LANES : t->product->n_features - t->feature - j * LANES;
}

ALWAYS_INLINE void start_sums(const tile *t, int rows, int vectors, tile_sums sums) {
    const cpu_packed_product *p = t->product;
    const float *out = &p->out[t->row * p->n_features + t->feature];
    bool is_first = t->first_run == p->runs;
    UNROLLED for (int i = 0; i < rows; i++, out += p->n_features) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = is_first ? vec_splat(0) : vec_load_first(out + j * LANES, floats_in(t, j, vectors), 0);
        }
    }
}

/* The lines that the tile will end with arrive while it sums. */
ALWAYS_INLINE void prefetch_ends(const tile *t, int rows, int vectors) {
    const cpu_packed_product *p = t->product;
    int64_t at = t->row * p->n_features + t->feature;
    const float *residual = p->residual ?: p->out;
    UNROLLED for (int i = 0; i < rows; i++, at += p->n_features) {
        UNROLLED for (int j = 0; j < vectors * LANES; j += CPU_ALIGNMENT / sizeof(float)) {
            __builtin_prefetch(&p->out[at + j], 1);
            __builtin_prefetch(&residual[at + j]);
        }
    }
}

ALWAYS_INLINE void add_products(const tile *t, int rows, int vectors, tile_sums sums) {
    const float *weights = t->weights;
    const char *ahead = t->ahead;
    int64_t gap = t->stream_gap, step = t->ahead_step;
    for (const cpu_run *run = t->first_run; run < t->end_run; run++) {
        const float *inputs[TILE_ROWS];
        UNROLLED for (int i = 0; i < rows; i++) {
            inputs[i] = t->product->input + t->product->row_offsets[t->row + i] + run->offset;
        }
        for (int64_t k = 0; k < run->length; k++, weights += PANEL, ahead += step) {
            vec line[TILE_VECTORS];
            UNROLLED for (int j = 0; j < vectors; j++) line[j] = vec_load(weights + j * LANES);
            UNROLLED for (int n = 0; n < N_STREAMS; n++) __builtin_prefetch(ahead + n * gap, 0, 2);
            UNROLLED for (int i = 0; i < rows; i++) {
                UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += inputs[i][k] * line[j];
            }
        }
    }
}

ALWAYS_INLINE void store_sums(const tile *t, int rows, int vectors, tile_sums sums) {
    const cpu_packed_product p = *t->product;
    bool is_last = t->end_run == p.runs + p.n_runs;
    vec low = vec_splat(p.low), high = vec_splat(p.high);
    UNROLLED for (int j = 0; j < vectors; j++) {
        int64_t feature = t->feature + j * LANES, n = floats_in(t, j, vectors), at = t->row * p.n_features + feature;
        vec scale = vec_load(&p.scale[feature]), shift = vec_load(&p.shift[feature]);
        UNROLLED for (int i = 0; i < rows; i++, at += p.n_features) {
            vec y = sums[i][j];
            if (is_last) {
                y = y * scale + shift;
                if (p.residual) y += vec_load_first(&p.residual[at], n, 0);
                y = vec_max(low, y);
                y = vec_select(y > high, high, y);
            }
            vec_store_first(&p.out[at], n, y);
        }
    }
}

ALWAYS_INLINE void multiply_tile(const tile *t, int rows, int vectors) {
    tile_sums sums;
    start_sums(t, rows, vectors, sums);
    prefetch_ends(t, rows, vectors);
    add_products(t, rows, vectors, sums);
    store_sums(t, rows, vectors, sums);
}

/* A function for each shape of tile, as only constant bounds put the sums in registers. */
#define TILE_KERNEL(rows)                                                                                              \
    static void multiply_##rows##_rows(const tile *t) {                                                                \
        int64_t vectors = cpu_ceil_div(t->product->n_features - t->feature, LANES);                                    \
        if (vectors >= TILE_VECTORS) return multiply_tile(t, rows, TILE_VECTORS);                                      \
        if (TILE_VECTORS > 3 && vectors == 3) return multiply_tile(t, rows, 3);                                        \
        if (TILE_VECTORS > 2 && vectors == 2) return multiply_tile(t, rows, 2);                                        \
        multiply_tile(t, rows, 1);                                                                                     \
    }
TILE_KERNEL(1)
TILE_KERNEL(2)
TILE_KERNEL(3)
TILE_KERNEL(4)
TILE_KERNEL(5)
TILE_KERNEL(6)

static void (*const tile_kernels[TILE_ROWS + 1])(const tile *t) = {
    NULL, multiply_1_rows, multiply_2_rows, multiply_3_rows, multiply_4_rows, multiply_5_rows, multiply_6_rows};

/* Covers the rows with tiles of nearly equal height, which share the prefetching. `depth` is that of the runs, and
 * each step of it has `step_bytes` of packed weights. */
static void multiply_rows(tile t, int64_t n_rows, int64_t depth, int64_t step_bytes) {
    int64_t n_tiles = cpu_ceil_div(n_rows, TILE_ROWS), height = n_rows / n_tiles, n_taller = n_rows % n_tiles;
    t.stream_gap = depth * step_bytes / N_STREAMS;
    t.ahead_step = cpu_ceil_div(step_bytes, n_tiles * N_STREAMS);
    for (int64_t i = 0; i < n_tiles; i++) {
        int64_t rows = height + (i < n_taller);
        tile_kernels[rows](&t);
        t.row += rows;
        t.ahead += depth * t.ahead_step;
    }
}

static void multiply_panel(const cpu_packed_product *p, int64_t row, int64_t n_rows, int64_t panel, float *widened) {
    int64_t size = (int64_t)kw_dtype_size(p->weight_dtype);
    tile t = {p, row, panel * PANEL, .end_run = p->runs};
    t.ahead = (const char *)p->weights + panel * PANEL * p->depth * size;
    while (t.end_run < p->runs + p->n_runs) {
        int64_t depth = 0;
        t.first_run = t.end_run;
        while (t.end_run < p->runs + p->n_runs && depth + t.end_run->length <= CPU_MAX_RUN)
            depth += t.end_run++->length;
        t.weights = cpu_load(widened, KW_FLOAT32, t.ahead, p->weight_dtype, size, depth * PANEL);
        t.ahead += depth * PANEL * size;
        multiply_rows(t, n_rows, depth, PANEL * size);
    }
}

typedef struct job {
    const cpu_packed_product *product;
    int64_t n_blocks, n_panels;
} job;

/* An item is a block and a panel. */
static void multiply_items(void *context, int64_t begin, int64_t end, void *scratch) {
    const job *j = context;
    for (int64_t i = begin; i < end; i++) {
        int64_t block = i / j->n_panels, n_rows = j->product->n_rows;
        int64_t first = n_rows * block / j->n_blocks, after = n_rows * (block + 1) / j->n_blocks;
        multiply_panel(j->product, first, after - first, i % j->n_panels, scratch);
    }
}

void CPU_VARIANT(cpu_multiply_packed)(kw_scope *s, const cpu_packed_product *p) {
    enum { MIN_ROWS = 8, ITEMS_FOR_BALANCE = 16 };
    int64_t block_rows = cpu_min(cpu_max(BLOCK_FLOATS / p->depth, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS);
    job j = {p, cpu_max(p->n_rows / block_rows, 1), cpu_ceil_div(p->n_features, PANEL)};
    int team = cpu_team_size(cpu_max(p->n_rows, MIN_ROWS) * p->n_features * p->depth, CPU_PRODUCT_GRAIN);
    int64_t n = j.n_blocks * j.n_panels;
    if (n % team != 0 && n < (int64_t)team * ITEMS_FOR_BALANCE && p->n_rows >= (int64_t)team * TILE_ROWS) {
        j.n_blocks = cpu_ceil_div(j.n_blocks, team) * team;
        n = j.n_blocks * j.n_panels;
    }
    size_t scratch_bytes = p->weight_dtype == KW_FLOAT32 ? 0 : sizeof(float) * CPU_MAX_RUN * PANEL;
    cpu_parallel_with_scratch(s, n, cpu_max(n / team, 1), scratch_bytes, multiply_items, &j);
}
