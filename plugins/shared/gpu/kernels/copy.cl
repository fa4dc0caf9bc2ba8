/* prim::map where it only rearranges, and prim::gather, for which there is an index. The operands 3 and 4 may be the
 * result and the input of a second copy. */

KERNEL(copy) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), indices = LINE(own, 2);
    const line second_out = LINE(own, 3), second_input = LINE(own, 4);
    const gpu_axis axis = plan.with.axis;
    FOR_BATCHES(first, own) {
#if IS_PACKED
        if (input.step == 1 && !is_given(second_out)) {
            pack room;
            read_pack(batch_line(input, first, own), &room);
            write_pack(batch_line(out, first, own), &room);
            continue;
        }
#endif
        int64_t picks[BATCH];
        raw elements[BATCH];
        FOR_BATCH(n, first, own) picks[n] = is_given(indices) ? ELEMENT(int64_t, batch_line(indices, first, own), n) : 0;
        FOR_BATCH(n, first, own) {
            line from = batch_line(input, first, own);
            from.offset += picks[n] * axis.stride;
            /* What follows runs before a fault is reported, so it gets a definite value. */
            const raw zero = {0, 0};
            elements[n] = !is_given(indices) || is_on_axis(axis, picks[n]) ? load_raw(from, n) : zero;
        }
        FOR_BATCH(n, first, own) {
            store_raw(batch_line(out, first, own), n, elements[n]);
            if (is_given(indices)) check_index(fault, axis, picks[n]);
        }
        if (!is_given(second_out)) continue;
        FOR_BATCH(n, first, own) elements[n] = load_raw(batch_line(second_input, first, own), n);
        FOR_BATCH(n, first, own) store_raw(batch_line(second_out, first, own), n, elements[n]);
    }
}
