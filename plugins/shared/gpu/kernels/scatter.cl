/* prim::scatter. Updates of one element must happen in order, so one work-item makes them all. Either it has the whole
 * lane, or the indices are sorted, `order` says where each was, and it has the runs that start in its share. */

KERNEL(scatter) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), source = LINE(own, 1), indices = LINE(own, 2), order = LINE(own, 3);
    const bool is_sorted = is_given(order);
    FOR_SHARE(i, own) {
        int64_t index = ELEMENT(int64_t, indices, i);
        if (is_sorted && i > 0 && ELEMENT(int64_t, indices, i - 1) == index) continue;
        if (!check_index(fault, plan.with.axis, index)) continue;
        int64_t j = i;
        do {
            int64_t from = is_sorted ? ELEMENT(int64_t, order, j) : j;
            if (CODE == KW_REDUCE_REPLACE) {
                store_raw(out, index, load_raw(source, from));
            } else {
                store(out, index, combine(CODE, load(out, index), load(source, from)));
            }
        } while (is_sorted && ++j < plan.length && ELEMENT(int64_t, indices, j) == index);
    }
}
