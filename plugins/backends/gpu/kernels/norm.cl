/* Layer, group and RMS norm. A team has a whole lane, and the number is eps. The variance is taken about the mean, in a
 * second pass, so that a large mean does not cancel it away. */

KERNEL(norm_lanes) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), weight = LINE(own, 2), bias = LINE(own, 3);
    const line means = LINE(own, 4), rstds = LINE(own, 5);
    careful_sum sum = {0, 0}, squares = {0, 0};
    if (CODE == GPU_NORM_CENTRED) FOR_SHARE(i, own) add_carefully(&sum, load(input, i));
    const T mean = join_team(own, totals, KW_REDUCE_SUM, sum.total) / plan.length;
    FOR_SHARE(i, own) {
        T centred = load(input, i) - mean;
        add_carefully(&squares, centred * centred);
    }
    const T rstd = 1 / sqrt(join_team(own, totals, KW_REDUCE_SUM, squares.total) / plan.length + NUMBER(0));

    FOR_SHARE(i, own) {
        int64_t channel = plan.with.repeat == 1 ? i : i / plan.with.repeat;
        T y = (load(input, i) - mean) * rstd;
        if (is_given(weight)) y *= load(weight, channel);
        store(out, i, is_given(bias) ? y + load(bias, channel) : y);
    }
    if (own.leads && is_given(means)) {
        store(means, 0, mean);
        store(rstds, 0, rstd);
    }
}
