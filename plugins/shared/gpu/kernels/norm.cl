/* Layer, group and RMS norm. A team has a whole lane, and the number is eps. The variance is taken about the mean, in a
 * second pass, so that a large mean does not cancel it away. */

/* load_batch, for an operand each of whose elements serves `repeat` positions. */
static inline batch load_channels(line x, int64_t first, share own, int64_t repeat, T otherwise) {
    if (repeat == 1 || !is_given(x)) return load_batch(x, first, own, TYPE, otherwise);
    batch elements;
    FOR_BATCH(n, first, own) elements.at[n] = load(x, (first + n * own.team_size) / repeat);
    return elements;
}

KERNEL(norm_lanes) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), weight = LINE(own, 2), bias = LINE(own, 3);
    const line means = LINE(own, 4), rstds = LINE(own, 5);
    careful_sum sum = {0, 0}, squares = {0, 0};
    if (CODE != GPU_NORM_RMS) {
        FOR_BATCHES(first, own) add_carefully(&sum, fold(KW_REDUCE_SUM, load_batch(input, first, own, TYPE, 0)));
    }
    const T mean = join_team(own, totals, KW_REDUCE_SUM, sum.total) / plan.length;
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, TYPE, 0);
        T part = 0;
        FOR_BATCH(n, first, own) part += (x.at[n] - mean) * (x.at[n] - mean);
        add_carefully(&squares, part);
    }
    const T rstd = 1 / sqrt(join_team(own, totals, KW_REDUCE_SUM, squares.total) / plan.length + NUMBER(0));

    const int64_t repeat = CODE == GPU_NORM_GROUP ? plan.with.repeat : 1;
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, TYPE, 0);
        const batch scale = load_channels(weight, first, own, repeat, 1);
        const batch shift = load_channels(bias, first, own, repeat, -(T)0);
        FOR_BATCH(n, first, own) {
            store(batch_line(out, first, own), n, (x.at[n] - mean) * rstd * scale.at[n] + shift.at[n]);
        }
    }
    if (own.leads && is_given(means)) {
        store(means, 0, mean);
        store(rstds, 0, rstd);
    }
}
