/* With a row or so, memory sets the pace, and packing b would cost more than the product. Memory is fastest for a few
 * long streams, so each of these gives every stream its own stretch of b. */
#include "tile.h"

enum { STREAMS = 4, DOT_BLOCK = 4096, MAX_WEIGHED_COLUMNS = 4096 };

static const void *b_at(const cpu_product *p, int64_t row, int64_t column) {
    return cpu_subfactor(&p->b, PANEL, row, column).at;
}

/* Calls `function` with the dtype of b as a constant. */
#define FOR_DTYPE(dtype, function, ...)                                                                                \
    ((dtype) == KW_FLOAT32    ? function(KW_FLOAT32, __VA_ARGS__)                                                      \
     : (dtype) == KW_BFLOAT16 ? function(KW_BFLOAT16, __VA_ARGS__)                                                     \
     : (dtype) == KW_FLOAT16  ? function(KW_FLOAT16, __VA_ARGS__)                                                      \
                              : function(KW_INT8, __VA_ARGS__))

/* The dot products of `x` with each of `y`, summed in blocks so that a long one stays accurate. */
ALWAYS_INLINE void dot_products(kw_dtype dtype, const float *x, const void *const y[STREAMS], int64_t n,
                                float dots[STREAMS]) {
    vec totals[STREAMS] = {0};
    for (int64_t start = 0; start < n; start += DOT_BLOCK) {
        vec sums[STREAMS] = {0};
        for (int64_t k = start; k < cpu_min(n, start + DOT_BLOCK); k += LANES) {
            vec xs = vec_load_first(x + k, n - k, 0);
            UNROLLED for (int j = 0; j < STREAMS; j++) sums[j] += xs * vec_widen(y[j], dtype, k, n - k);
        }
        UNROLLED for (int j = 0; j < STREAMS; j++) totals[j] += sums[j];
    }
    UNROLLED for (int j = 0; j < STREAMS; j++) dots[j] = vec_sum_lanes(totals[j])[0];
}

/* Both factors are contiguous along k. */
void CPU_VARIANT(cpu_multiply_by_dots)(const cpu_product *p, cpu_span columns) {
    int64_t stretch = cpu_ceil_div(columns.n, STREAMS), end = columns.first + columns.n;
    for (int64_t first = columns.first; first < columns.first + stretch; first++) {
        const void *y[STREAMS];
        for (int d = 0; d < STREAMS; d++) y[d] = b_at(p, 0, cpu_min(first + d * stretch, end - 1));
        for (int64_t i = 0; i < p->m; i++) {
            float dots[STREAMS], *out = cpu_submatrix(p->out, i, 0).at;
            FOR_DTYPE(p->b.dtype, dot_products, cpu_submatrix(p->a, i, 0).at, y, p->k, dots);
            for (int64_t d = 0, j = first; d < STREAMS && j < end; d++, j += stretch) {
                out[j] = p->accumulates ? out[j] + dots[d] : dots[d];
            }
        }
    }
}

/* out += some rows of b, each times its weight. */
ALWAYS_INLINE void add_weighted_rows(kw_dtype dtype, float *out, const void *const b[STREAMS],
                                     const float weights[STREAMS], int64_t n) {
    for (int64_t j = 0; j < n; j += LANES) {
        vec sum = vec_splat(0);
        UNROLLED for (int d = 0; d < STREAMS; d++) sum += weights[d] * vec_widen(b[d], dtype, j, n - j);
        vec_store_first(out + j, n - j, sum + vec_load_first(out + j, n - j, 0));
    }
}

/* There is one row, and b is contiguous along n. A row of zeros fills out the last stream. */
void CPU_VARIANT(cpu_multiply_by_weighing)(const cpu_product *p, cpu_span columns) {
    static const float zeros[MAX_WEIGHED_COLUMNS];
    int64_t stretch = cpu_ceil_div(p->k, STREAMS), n_pieces = cpu_ceil_div(columns.n, MAX_WEIGHED_COLUMNS);
    for (int64_t i = 0; i < n_pieces; i++) {
        cpu_span piece = cpu_part_of(columns.n, i, n_pieces, LANES);
        float *out = p->out.at + columns.first + piece.first;
        if (!p->accumulates) memset(out, 0, piece.n * sizeof *out);
        for (int64_t first = 0; first < stretch; first++) {
            const void *b[STREAMS];
            float weights[STREAMS];
            for (int64_t d = 0, k = first; d < STREAMS; d++, k += stretch) {
                b[d] = k < p->k ? b_at(p, k, columns.first + piece.first) : zeros;
                weights[d] = k < p->k ? p->a.at[k * p->a.column] : 0;
            }
            FOR_DTYPE(p->b.dtype, add_weighted_rows, out, b, weights, piece.n);
        }
    }
}
