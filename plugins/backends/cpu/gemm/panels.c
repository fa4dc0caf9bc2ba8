/* Copies a block of a factor into the order in which tiles read it. */
#include "tile.h"

/* So much of a row or a column is converted at a time. */
enum { RUN = 256 };

static const float *floats_of(const cpu_factor *b, int64_t row, int64_t column, int64_t stride, int64_t n,
                              float *buffer) {
    const char *at = cpu_subfactor(b, PANEL, row, column).at;
    if (b->dtype == KW_FLOAT32 && stride == 1) return (const float *)at;
    return cpu_load(buffer, KW_FLOAT32, at, b->dtype, stride * (int64_t)kw_dtype_size(b->dtype), n);
}

static void pack_by_rows(float *to, const cpu_factor *b, int64_t depth, int64_t columns) {
    float buffer[RUN];
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t first = 0; first < columns; first += RUN) {
            int64_t n = cpu_min(RUN, columns - first);
            const float *row = floats_of(b, k, first, b->column, n, buffer);
            float *line = to + first * depth + k * PANEL;
            for (int64_t j = 0; j < n; j += PANEL, line += depth * PANEL) {
                UNROLLED for (int v = 0; v < PANEL; v += LANES) {
                    vec_store(line + v, vec_load_first(row + j + v, cpu_max(n - j - v, 0), 0));
                }
            }
        }
    }
}

/* `n` floats of each column become one vector of each of `n` rows of a panel. */
static void transpose_columns(float *to, const float *const columns[LANES], int64_t n) {
    int64_t k = 0;
    for (; k + LANES <= n; k += LANES) {
        vec square[LANES];
        vec_load_transposed(square, columns, k);
        UNROLLED for (int i = 0; i < LANES; i++) vec_store(to + (k + i) * PANEL, square[i]);
    }
    for (; k < n; k++) {
        UNROLLED for (int j = 0; j < LANES; j++) to[k * PANEL + j] = columns[j][k];
    }
}

static void pack_by_columns(float *to, const cpu_factor *b, int64_t depth, int64_t columns) {
    static const float zeros[RUN];
    float buffers[LANES][RUN];
    for (int64_t first = 0; first < cpu_round_up(columns, PANEL); first += LANES) {
        for (int64_t k = 0; k < depth; k += RUN) {
            int64_t n = cpu_min(RUN, depth - k);
            const float *from[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) {
                from[j] = first + j < columns ? floats_of(b, k, first + j, 1, n, buffers[j]) : zeros;
            }
            transpose_columns(to + first / PANEL * PANEL * depth + k * PANEL + first % PANEL, from, n);
        }
    }
}

void CPU_VARIANT(cpu_pack_block)(float *to, const cpu_factor *from, int64_t depth, int64_t columns) {
    bool is_one_panel = from->column == 1 && from->row == PANEL && columns == PANEL;
    if (is_one_panel) return cpu_convert(to, KW_FLOAT32, from->at, from->dtype, depth * PANEL);
    (from->row == 1 && from->column != 1 ? pack_by_columns : pack_by_rows)(to, from, depth, columns);
}
