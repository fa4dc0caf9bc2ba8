/* softmax(scale q k' + mask) v, where CODE is set for a causal mask. A group makes one tile of the result, and meets the
 * keys a tile at a time, so the scores never reach global memory. Each query keeps its highest score so far and the sum
 * of its weights, and rescales what it has when the highest rises (Milakov and Gimelshein, 2018).
 *
 * With the operand 5, a few queries are split by keys too. Each group writes what its own keys give, and there
 * the logarithm of their total weight. The steps of the two results lead from one piece to the next. */

typedef struct running {
    T peak, sum;
    T rescale; /* What the last tile of keys did to the earlier weights. */
} running;

/* A bool mask is added as 0 and -inf, so that it does not hide a NaN. */
static inline T mask_score(T score, matrix mask, bool is_causal, int64_t query, int64_t key) {
    if (!is_inside(mask, query, key) || (is_causal && key > query)) return LOWEST;
    if (!is_given(mask.first_row)) return score;
    T bias = load(row_of(mask, query), key);
    if (mask.first_row.dtype == KW_BOOL) bias = bias != 0 ? 0 : LOWEST;
    return score + bias;
}

/* A query's scores lie PITCH apart, and are shared out among the work-items in runs. */
enum { RUNS = GROUP > GPU_TILE ? GROUP / GPU_TILE : 1, RUN = GPU_TILE / RUNS };

#define FOR_RUNS(at) for (int at = LOCAL_ID; at < RUNS * GPU_TILE; at += GROUP)
#define RUN_OF(scores, at) ((scores) + (at) / GPU_TILE * RUN * PITCH + (at) % GPU_TILE)

static inline T join_runs(int reduction, T total, LOCAL const T *of_runs, int query) {
    for (int run = 0; run < RUNS; run++) total = combine(reduction, total, of_runs[run * GPU_TILE + query]);
    return total;
}

static inline T shift_for(T peak) {
    return peak == LOWEST ? 0 : peak;
}

/* Turns a tile of scores into weights. `spare` has room for two values of each run. */
static inline void weigh(LOCAL T *scores, LOCAL running *states, LOCAL T *spare) {
    LOCAL T *peaks = spare, *sums = spare + RUNS * GPU_TILE;
    FOR_RUNS(at) {
        T peak = LOWEST;
        for (int key = 0; key < RUN; key++) peak = combine(KW_REDUCE_MAX, peak, RUN_OF(scores, at)[key * PITCH]);
        peaks[at] = peak;
    }
    BARRIER();
    FOR_RUNS(at) {
        const int query = at % GPU_TILE;
        const T shift = shift_for(join_runs(KW_REDUCE_MAX, states[query].peak, peaks, query));
        LOCAL T *run = RUN_OF(scores, at);
        T sum = 0;
        for (int key = 0; key < RUN; key++) sum += run[key * PITCH] = exp(run[key * PITCH] - shift);
        sums[at] = sum;
    }
    BARRIER();
    for (int query = LOCAL_ID; query < GPU_TILE; query += GROUP) {
        running state = states[query];
        const T peak = join_runs(KW_REDUCE_MAX, state.peak, peaks, query);
        state.rescale = exp(state.peak - shift_for(peak));
        state.sum = join_runs(KW_REDUCE_SUM, state.sum * state.rescale, sums, query);
        state.peak = peak;
        states[query] = state;
    }
    BARRIER();
}

KERNEL(attention) {
    SHARED T weights[GPU_TILE * PITCH]; /* By key, then by query. Until they are known, it stages the queries. */
    SHARED T staged[DEPTH * PITCH];
    SHARED running states[GPU_TILE];
    share own = find_share(&plan);
    const bool is_split = BYTE_OF(DTYPES, 5) != GPU_ABSENT;
    const int64_t n_splits = (plan.with.matrices.n_keys - 1) / plan.with.matrices.keys_a_piece + 1;
    const int64_t split = own.piece % n_splits, own_keys = split * plan.with.matrices.keys_a_piece;
    own.piece /= n_splits;
    own.offsets[0] += split * plan.steps[0];
    own.offsets[5] += split * plan.steps[5];
    const int64_t n_queries = plan.with.matrices.rows, n_keys = plan.with.matrices.n_keys;
    const int64_t depth = plan.with.matrices.depth, width = plan.with.matrices.columns;
    const matrix out = MATRIX(own, 0, n_queries, width), queries = MATRIX(own, 1, n_queries, depth);
    const matrix keys = MATRIX(own, 2, n_keys, depth), values = MATRIX(own, 3, n_keys, width);
    const matrix mask = MATRIX(own, 4, n_queries, n_keys), log_sums = MATRIX(own, 5, n_queries, 1);
    int64_t first_query, first_column;
    find_tile(own, GPU_TILE, width, &first_query, &first_column);

    block totals[OWN_BLOCKS], scores[OWN_BLOCKS];
    FOR_OWN(n, i, j) totals[n].at[i][j] = 0;
    const running start = {LOWEST, 0, 0};
    for (int q = LOCAL_ID; q < GPU_TILE; q += GROUP) states[q] = start;

    const int64_t end = min(n_keys, CODE ? first_query + GPU_TILE : own_keys + plan.with.matrices.keys_a_piece);
    for (int64_t first_key = own_keys; first_key < end; first_key += GPU_TILE) {
        multiply_tile(scores, queries, transposed(keys), first_query, first_key, weights, staged);
        FOR_OWN(n, i, j) {
            int q = BLOCK_ROW(n) + i, key = BLOCK_COLUMN(n) + j;
            T score = scores[n].at[i][j] * NUMBER(0);
            weights[key * PITCH + q] = mask_score(score, mask, CODE, first_query + q, first_key + key);
        }
        BARRIER();
        weigh(weights, states, staged);
        FOR_OWN(n, i, j) totals[n].at[i][j] *= states[BLOCK_ROW(n) + i].rescale;
        for (int key = 0; key < GPU_TILE; key += DEPTH) {
            stage(staged, values, first_key + key, first_column);
            BARRIER();
            multiply_staged(totals, weights + key * PITCH, staged, n_queries - first_query, width - first_column);
            BARRIER();
        }
    }
    /* A query that may see no key gives 0. */
    FOR_OWN(n, i, j) {
        int64_t query = first_query + BLOCK_ROW(n) + i, column = first_column + BLOCK_COLUMN(n) + j;
        T sum = states[BLOCK_ROW(n) + i].sum;
        if (is_inside(out, query, column)) store(row_of(out, query), column, sum == 0 ? 0 : totals[n].at[i][j] / sum);
    }
    for (int q = LOCAL_ID; is_split && first_column == 0 && q < n_queries; q += GROUP)
        store(row_of(log_sums, q), 0, shift_for(states[q].peak) + log(states[q].sum));
}
