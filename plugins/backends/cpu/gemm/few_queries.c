/* Attention for a query or so, as in decoding, where reading the keys and values sets the pace. Each is read once for
 * all the query heads that share it. The keys are cut into stretches, which threads weigh apart, and which are then
 * joined. */
#include "attention.h"

enum { STRETCH = 128, MOST_ROWS = 32, ROWS_AT_ONCE = 3, VECTORS_AT_ONCE = 4 };

/* What follows the mixed values of a row, for one stretch. */
enum { PEAK, TOTAL, N_NOTES = CPU_CACHE_LINE / sizeof(float) };

typedef struct job {
    const attention *a;
    int64_t n_queries, n_sharing; /* A row is one query of one of the heads that share keys. */
    int64_t n_stretches;
    float *parts; /* [key heads, stretches, rows, width + N_NOTES] */
} job;

/* Lane i of the result is the sum of the lanes of v[i]. */
ALWAYS_INLINE vec sums_of_each(vec v[LANES]) {
    UNROLLED for (int apart = 1, n = LANES / 2; n > 0; apart *= 2, n /= 2) {
        vec_mask is_second = (vec_lane_numbers() & apart) != 0;
        UNROLLED for (int i = 0; i < n; i++) v[i] =
            vec_select(is_second, v[2 * i + 1], v[2 * i]) +
            vec_swap_lanes(vec_select(is_second, v[2 * i], v[2 * i + 1]), apart);
    }
    return v[0];
}

/* Meanwhile the values arrive. */
ALWAYS_INLINE void score(kw_dtype dtype, const attention *a, float (*scores)[STRETCH], const float *queries,
                         int64_t rows, cpu_plane keys, cpu_plane values, int64_t n) {
    const int64_t size = vec_element_size(dtype), depth = a->depth;
    for (int64_t first = 0; first < n; first += LANES) {
        const char *at[LANES];
        UNROLLED for (int j = 0; j < LANES; j++) at[j] = keys.at + cpu_min(first + j, n - 1) * keys.row_stride;
        for (int64_t i = 0; i < rows; i++) {
            for (int64_t j = first + i; j < first + LANES; j += rows) {
                cpu_prefetch(values.at + j * values.row_stride, a->width * size);
                cpu_prefetch(keys.at + (j + 2L * LANES) * keys.row_stride, depth * size);
            }
            vec dots[LANES] = {0};
            for (int64_t k = 0; k < depth; k += LANES) {
                vec query = vec_load(queries + i * depth + k);
                UNROLLED for (int j = 0; j < LANES; j++) dots[j] += query * vec_widen(at[j], dtype, k, LANES);
            }
            vec_store(scores[i] + first, sums_of_each(dots));
        }
    }
}

/* Rows and vectors past the last repeat it. Meanwhile the next keys arrive. */
ALWAYS_INLINE void mix(kw_dtype dtype, cpu_matrix out, float (*weights)[STRETCH], int64_t rows, int64_t width,
                       cpu_plane values, int64_t n, cpu_plane next) {
    for (int64_t row = 0; row < rows; row += ROWS_AT_ONCE) {
        for (int64_t column = 0; column < width; column += (int64_t)VECTORS_AT_ONCE * LANES) {
            vec sums[ROWS_AT_ONCE][VECTORS_AT_ONCE] = {0};
            for (int64_t j = 0; j < n; j++) {
                __builtin_prefetch(next.at + j * next.row_stride + column * vec_element_size(dtype), 0, 2);
                UNROLLED for (int v = 0; v < VECTORS_AT_ONCE; v++) {
                    vec value = vec_widen(values.at + j * values.row_stride, dtype,
                                          cpu_min(column + v * LANES, width - LANES), LANES);
                    UNROLLED for (int i = 0; i < ROWS_AT_ONCE; i++) sums[i][v] +=
                        weights[cpu_min(row + i, rows - 1)][j] * value;
                }
            }
            UNROLLED for (int i = 0; i < ROWS_AT_ONCE * VECTORS_AT_ONCE; i++) {
                int64_t at = cpu_min(column + i % VECTORS_AT_ONCE * LANES, width - LANES);
                vec_store(cpu_submatrix(out, cpu_min(row + i / VECTORS_AT_ONCE, rows - 1), at).at,
                          sums[i / VECTORS_AT_ONCE][i % VECTORS_AT_ONCE]);
            }
        }
    }
}

static cpu_plane row_of(const job *j, const kw_tensor *t, int64_t key_head, int64_t row) {
    return head_of(j->a, t, key_head * j->n_sharing + row / j->n_queries, row % j->n_queries);
}

static cpu_matrix parts_of(const job *j, int64_t item) {
    int64_t length = j->a->width + N_NOTES;
    return (cpu_matrix){j->parts + item * j->n_sharing * j->n_queries * length, length, 1};
}

ALWAYS_INLINE void weigh_stretch(kw_dtype dtype, const job *j, int64_t item, float *queries) {
    const attention *a = j->a;
    int64_t head = item / j->n_stretches, first = item % j->n_stretches * STRETCH, rows = j->n_sharing * j->n_queries;
    int64_t whole = cpu_min(STRETCH, a->n_keys - first), n = a->mask ? 0 : whole;
    cpu_plane masks[MOST_ROWS], keys = head_of(a, a->key, head * j->n_sharing, first),
                                values = head_of(a, a->value, head * j->n_sharing, first);
    cpu_matrix out = parts_of(j, item);
    for (int64_t i = 0; i < rows; i++) {
        cpu_plane query = row_of(j, a->query, head, i);
        const float *from =
            cpu_load(queries + i * a->depth, KW_FLOAT32, query.at, a->query->dtype, query.stride, a->depth);
        for (int64_t k = 0; k < a->depth; k += LANES)
            vec_store(queries + i * a->depth + k, vec_load(from + k) * a->scale);
        if (!a->mask) continue;
        masks[i] = row_of(j, a->mask, head, i);
        masks[i].at += first * masks[i].stride;
        n = cpu_max(n, keys_reached(a, masks[i], whole));
    }
    float scores[MOST_ROWS][STRETCH], buffer[STRETCH];
    score(dtype, a, scores, queries, rows, keys, values, n);
    for (int64_t i = 0; i < rows; i++) {
        float *notes = cpu_submatrix(out, i, a->width).at;
        if (a->mask && n > 0) add_mask(scores[i], n, a->mask->dtype, masks[i].at, masks[i].stride, buffer);
        notes[PEAK] = row_peak(scores[i], n);
        notes[TOTAL] = exponentiate_row(scores[i], scores[i], n, notes[PEAK] == -INFINITY ? 0 : notes[PEAK]);
    }
    int64_t next = (item + 1) / j->n_stretches * j->n_sharing;
    mix(dtype, out, scores, rows, a->width, values, n, head_of(a, a->key, next, (item + 1) % j->n_stretches * STRETCH));
}

static void weigh_stretches(void *context, int64_t begin, int64_t end, void *scratch) {
    const job *j = context;
    for (int64_t item = begin; item < end; item++) {
        if (j->a->key->dtype == KW_FLOAT32) weigh_stretch(KW_FLOAT32, j, item, scratch);
        if (j->a->key->dtype == KW_BFLOAT16) weigh_stretch(KW_BFLOAT16, j, item, scratch);
        if (j->a->key->dtype == KW_FLOAT16) weigh_stretch(KW_FLOAT16, j, item, scratch);
    }
}

static void join_stretches(const job *j, int64_t head, int64_t row) {
    const int64_t width = j->a->width;
    float peak = -INFINITY, total = 0, *out = (float *)row_of(j, j->a->out, head, row).at;
    for (int64_t i = 0; i < j->n_stretches; i++)
        peak = fmaxf(peak, cpu_submatrix(parts_of(j, head * j->n_stretches + i), row, width).at[PEAK]);
    for (int64_t i = 0; i < j->n_stretches; i++) {
        const float *part = cpu_submatrix(parts_of(j, head * j->n_stretches + i), row, 0).at;
        float factor = part[width + PEAK] == peak ? 1 : expf(part[width + PEAK] - peak);
        total += factor * part[width + TOTAL];
        for (int64_t k = 0; k < width; k += LANES)
            vec_store(out + k, factor * vec_load(part + k) + (i > 0 ? vec_load(out + k) : vec_splat(0)));
    }
    float scale = total == 0 ? 0 : 1 / total;
    for (int64_t k = 0; k < width; k += LANES) vec_store(out + k, vec_load(out + k) * scale);
}

bool CPU_VARIANT(cpu_attend_few_queries)(kw_scope *s, const attention *a) {
    enum { MOST_QUERIES = 4 };
    int64_t n_heads = cpu_size_back(a->out, 3), n_key_heads = cpu_size_back(a->key, 3);
    job j = {a, cpu_size_back(a->out, 2), n_key_heads == cpu_size_back(a->value, 3) ? n_heads / n_key_heads : 1,
             cpu_ceil_div(a->n_keys, STRETCH)};
    while (j.n_sharing * j.n_queries > MOST_ROWS && j.n_sharing % 2 == 0) j.n_sharing /= 2;
    int64_t rows = j.n_sharing * j.n_queries, n_items = a->out->numel / (rows * a->width) * j.n_stretches;
    if (j.n_queries > MOST_QUERIES || rows > MOST_ROWS || a->scoring || a->divisors || a->is_causal || !a->is_safe ||
        (a->depth | a->width) % LANES != 0 || a->key->dtype != a->value->dtype || cpu_stride_back(a->key, 1) != 1 ||
        cpu_stride_back(a->value, 1) != 1)
        return false;
    j.parts = cpu_temporary(s, n_items * rows * (a->width + N_NOTES) * sizeof(float));
    int team = cpu_team_size(n_items / j.n_stretches * a->n_keys * (a->depth + a->width), CPU_GRAIN / 4);
    cpu_parallel_items(s, n_items, team, rows * a->depth * sizeof(float), weigh_stretches, &j);
    for (int64_t i = 0; i < n_items / j.n_stretches * rows && kw_ok(s); i++) join_stretches(&j, i / rows, i % rows);
    return true;
}
