/* Batch norm outside training. The number is eps. */

KERNEL(batch_norm) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), weight = LINE(own, 2), bias = LINE(own, 3);
    const line means = LINE(own, 4), variances = LINE(own, 5);
    FOR_SHARE(i, own) {
        T scale = (is_given(weight) ? load(weight, i) : 1) / sqrt(load(variances, i) + NUMBER(0));
        store(out, i, (load(input, i) - load(means, i)) * scale + (is_given(bias) ? load(bias, i) : 0));
    }
}
