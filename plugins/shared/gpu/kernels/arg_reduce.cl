/* One pass of prim::arg_reduce: the best of each piece of a lane. After the first, `origins` has where the input's
 * elements came from. */

/* A negative position stands for no element. */
static inline bool wins(int reduction, T x, int64_t position, T best, int64_t best_position) {
    if (position < 0 || best_position < 0) return position >= 0;
    return position < best_position ? !beats(reduction, best, x) : beats(reduction, x, best);
}

KERNEL(arg_reduce) {
    SHARED T bests[GROUP];
    SHARED int64_t positions[GROUP];
    const share own = find_share(&plan);
    const line values = LINE(own, 0), input = LINE(own, 1), indices = LINE(own, 2), origins = LINE(own, 3);
    const int me = LOCAL_ID;
    T best = 0;
    int64_t position = -1;
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, TYPE, 0);
        FOR_BATCH(n, first, own) {
            if (position >= 0 && !beats(CODE, x.at[n], best)) continue;
            best = x.at[n];
            position = first + n * own.team_size;
        }
    }
    bests[me] = best;
    positions[me] = position;
    BARRIER();
    for (int gap = own.team_size / 2; gap > 0; gap /= 2) {
        if (own.member < gap && wins(CODE, bests[me + gap], positions[me + gap], bests[me], positions[me])) {
            bests[me] = bests[me + gap];
            positions[me] = positions[me + gap];
        }
        BARRIER();
    }
    if (own.leads) {
        store(values, own.piece, bests[me]);
        ELEMENT(int64_t, indices, own.piece) =
            is_given(origins) ? ELEMENT(int64_t, origins, positions[me]) : positions[me];
    }
}
