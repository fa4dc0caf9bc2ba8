/* Products of tiles. A group stages DEPTH columns of one matrix and DEPTH rows of the other in local memory, converted
 * to T, and each work-item keeps blocks of the result. On a GPU it has one; on a CPU it has them all, and their rows are
 * long enough for vectors. */

enum {
    DEPTH = 128 / sizeof(T),
    PITCH = GPU_TILE + 4, /* Spreads a column over the banks, and keeps rows aligned. */
    BLOCK_ROWS = 4,
    BLOCK_COLUMNS = GROUP == 1 && TYPE == KW_FLOAT32 ? 16 : 4,
    BLOCKS_ACROSS = GPU_TILE / BLOCK_COLUMNS,
    OWN_BLOCKS = GPU_TILE / BLOCK_ROWS * BLOCKS_ACROSS / GROUP
};

typedef struct block {
    T at[BLOCK_ROWS][BLOCK_COLUMNS];
} block;

#define FOR_BLOCK(i, j)                                                                                                \
    UNROLLED for (int i = 0; i < BLOCK_ROWS; i++) UNROLLED for (int j = 0; j < BLOCK_COLUMNS; j++)

/* Where the work-item's block b starts in the tile. */
#define BLOCK_ROW(b) (((b) * GROUP + LOCAL_ID) / BLOCKS_ACROSS * BLOCK_ROWS)
#define BLOCK_COLUMN(b) (((b) * GROUP + LOCAL_ID) % BLOCKS_ACROSS * BLOCK_COLUMNS)

/* Over the work-item's elements. Unrolling keeps one block in registers; for many it would only cost compile time. */
#if GROUP == 1
#define FOR_OWN(b, i, j)                                                                                               \
    for (int b = 0; b < OWN_BLOCKS; b++)                                                                               \
        _Pragma("nounroll") for (int i = 0; i < BLOCK_ROWS; i++) for (int j = 0; j < BLOCK_COLUMNS; j++)
#else
#define FOR_OWN(b, i, j) UNROLLED for (int b = 0; b < OWN_BLOCKS; b++) FOR_BLOCK(i, j)
#endif

typedef struct matrix {
    line first_row;
    int64_t row_stride, rows, columns;
} matrix;

#define MATRIX(own, k, rows, columns)                                                                                  \
    {{memory##k, own.offsets[k], plan.with.matrices.column_strides[k], BYTE_OF(DTYPES, k)},                            \
     plan.with.matrices.row_strides[k], rows, columns}

static inline line row_of(matrix m, int64_t row) {
    m.first_row.offset += row * m.row_stride;
    return m.first_row;
}

static inline matrix transposed(matrix m) {
    matrix t = {m.first_row, m.first_row.step, m.columns, m.rows};
    t.first_row.step = m.row_stride;
    return t;
}

static inline bool is_inside(matrix m, int64_t row, int64_t column) {
    return row < m.rows && column < m.columns;
}

/* Over a rectangle, with neighbouring work-items along its `width`. That and GROUP are powers of two. A GPU has all its
 * reads under way at once only if the loops are unrolled. */
#if GROUP == 1
#define FOR_RECTANGLE(y, height, x, width)                                                                             \
    for (int y = 0; y < (height); y++) NO_GATHERS for (int x = 0; x < (width); x++)
#else
#define FOR_RECTANGLE(y, height, x, width)                                                                             \
    UNROLLED for (int at = 0, y, x; y = (at + LOCAL_ID) / (width), x = (at + LOCAL_ID) % (width), at < (height) * (width); \
                  at += GROUP)
#endif

/* to[k][j] = m[row + k][column + j], or 0 outside m. It is read the way that is closer in memory. */
static inline void stage(LOCAL T *to, matrix m, int64_t row, int64_t column) {
    const int rows = clipped(m.rows - row, DEPTH), columns = clipped(m.columns - column, GPU_TILE);
    m.first_row.offset += row * m.row_stride + column * m.first_row.step;
#define STAGE(k, j) to[k * PITCH + j] = k < rows && j < columns ? load(row_of(m, k), j) : c_make(0, 0)
    if (m.first_row.step <= m.row_stride) {
        FOR_RECTANGLE(k, DEPTH, j, GPU_TILE) STAGE(k, j);
    } else {
        FOR_RECTANGLE(j, GPU_TILE, k, DEPTH) STAGE(k, j);
    }
}

/* totals[i][j] += sum over k of a[k][i] b[k][j], for the blocks that reach into the first rows and columns. */
static inline void multiply_staged(block *totals, LOCAL const T *a, LOCAL const T *b, int64_t rows, int64_t columns) {
    for (int n = 0; n < OWN_BLOCKS; n++) {
        const int row = BLOCK_ROW(n), column = BLOCK_COLUMN(n);
        if (row >= rows || column >= columns) continue;
        block sum;
        FOR_BLOCK(i, j) sum.at[i][j] = c_make(0, 0);
        for (int k = 0; k < DEPTH; k++) {
            FOR_BLOCK(i, j) sum.at[i][j] = multiply_add(a[k * PITCH + row + i], b[k * PITCH + column + j], sum.at[i][j]);
        }
        FOR_BLOCK(i, j) totals[n].at[i][j] = c_add(totals[n].at[i][j], sum.at[i][j]);
    }
}

/* totals = the tile of a b that starts at (row, column). */
static inline void multiply_tile(block *totals, matrix a, matrix b, int64_t row, int64_t column, LOCAL T *staged_a,
                                 LOCAL T *staged_b) {
    FOR_OWN(n, i, j) totals[n].at[i][j] = c_make(0, 0);
    for (int64_t k = 0; k < a.columns; k += DEPTH) {
        stage(staged_a, transposed(a), k, row);
        stage(staged_b, b, k, column);
        BARRIER();
        multiply_staged(totals, staged_a, staged_b, a.rows - row, b.columns - column);
        BARRIER();
    }
}

/* Where the group's tile starts in a result with so many columns. */
static inline void find_tile(share own, int side, int64_t columns, int64_t *row, int64_t *column) {
    int64_t tiles_across = (columns + side - 1) / side;
    *row = own.piece / tiles_across * side;
    *column = own.piece % tiles_across * side;
}
