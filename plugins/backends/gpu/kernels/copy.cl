/* prim::map where it only rearranges, and prim::gather, for which there is an index. */

KERNEL(copy) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), indices = LINE(own, 2);
    FOR_SHARE(i, own) {
        line from = input;
        if (is_given(indices)) {
            int64_t index = ELEMENT(int64_t, indices, i);
            from.offset += index * plan.with.axis.stride;
            /* What follows runs before the fault is reported, so it gets a definite value. */
            if (!check_index(fault, plan.with.axis, index)) {
                int size = DTYPE_SIZE(out.dtype);
                for (int byte = 0; byte < size; byte++) out.memory[(out.offset + i * out.step) * size + byte] = 0;
                continue;
            }
        }
        move(out, i, from, i);
    }
}
