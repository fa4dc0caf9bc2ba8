/* prim::map. */

KERNEL(map) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), as = LINE(own, 1), bs = LINE(own, 2), cs = LINE(own, 3), ds = LINE(own, 4);
    FOR_BATCHES(first, own) {
        const batch a = load_batch(as, first, own, VIA, NUMBER(0)), b = load_batch(bs, first, own, VIA, NUMBER(1));
        const batch c = load_batch(cs, first, own, VIA, NUMBER(2)), d = load_batch(ds, first, own, VIA, NUMBER(3));
        batch y = a;
        FOR_BATCH(n, first, own) {
#if IS_INTEGER
            if (DIVIDES(CODE) && b.at[n] == 0) {
                report(fault, GPU_ZERO_DIVISOR, VIA, 0, 0);
                continue;
            }
#endif
            y.at[n] = evaluate(CODE, a.at[n], b.at[n], c.at[n], d.at[n]);
            /* The low half of a result in 64 bits is the result in 32. */
            if (IS_INTEGER && VIA != KW_INT64) y.at[n] = narrowed(y.at[n], KW_INT32);
        }
        store_batch(out, first, own, y);
    }
}
