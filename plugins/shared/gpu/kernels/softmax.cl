/* _softmax, _safe_softmax and _log_softmax. A team has a whole lane. */

KERNEL(softmax) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1);
    T peak = LOWEST;
    FOR_BATCHES(first, own) {
        peak = combine(KW_REDUCE_MAX, peak, fold(KW_REDUCE_MAX, load_batch(input, first, own, VIA, LOWEST)));
    }
    peak = join_team(own, totals, KW_REDUCE_MAX, peak);

    careful_sum own_sum = {0, 0};
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, VIA, 0);
        T part = 0;
        FOR_BATCH(n, first, own) part += exp(x.at[n] - peak);
        add_carefully(&own_sum, part);
    }
    const T sum = join_team(own, totals, KW_REDUCE_SUM, own_sum.total), log_sum = log(sum), scale = 1 / sum;

    const bool gives_zeros = CODE == GPU_SOFTMAX_SAFE && peak == LOWEST;
    FOR_BATCHES(first, own) {
        const batch x = load_batch(input, first, own, VIA, 0);
        FOR_BATCH(n, first, own) {
            T shifted = x.at[n] - peak;
            T y = CODE == GPU_SOFTMAX_LOG ? shifted - log_sum : gives_zeros ? 0 : exp(shifted) * scale;
            store(batch_line(out, first, own), n, y);
        }
    }
}
