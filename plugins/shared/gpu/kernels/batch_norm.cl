/* Batch norm outside training. The number is eps. */

KERNEL(batch_norm) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), weight = LINE(own, 2), bias = LINE(own, 3);
    const line means = LINE(own, 4), variances = LINE(own, 5);
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, TYPE, 0);
        FOR_BATCH(n, first, own) {
            int64_t i = first + n * own.team_size;
            T scale = (is_given(weight) ? load(weight, i) : 1) / sqrt(load(variances, i) + NUMBER(0));
            store(out, i, (x.at[n] - load(means, i)) * scale + (is_given(bias) ? load(bias, i) : 0));
        }
    }
}
