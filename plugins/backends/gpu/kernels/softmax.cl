/* _softmax, _safe_softmax and _log_softmax. A team has a whole lane. */

KERNEL(softmax) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1);
    T peak = LOWEST;
    FOR_SHARE(i, own) peak = combine(KW_REDUCE_MAX, peak, load(input, i));
    peak = join_team(own, totals, KW_REDUCE_MAX, peak);

    careful_sum own_sum = {0, 0};
    FOR_SHARE(i, own) add_carefully(&own_sum, exp(load(input, i) - peak));
    const T sum = join_team(own, totals, KW_REDUCE_SUM, own_sum.total), log_sum = log(sum);

    const bool gives_zeros = CODE == GPU_SOFTMAX_SAFE && peak == LOWEST;
    FOR_SHARE(i, own) {
        T shifted = load(input, i) - peak;
        store(out, i, CODE == GPU_SOFTMAX_LOG ? shifted - log_sum : gives_zeros ? 0 : exp(shifted) / sum);
    }
}
