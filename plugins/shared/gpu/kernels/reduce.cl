/* One pass of prim::reduce: a total for each piece of a lane. */

KERNEL(reduce) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1);
    T total = identity(CODE);
    FOR_BATCHES(first, own) total = combine(CODE, total, fold(CODE, load_batch(input, first, own, VIA, identity(CODE))));
    total = join_team(own, totals, CODE, total);
    if (own.leads) store(out, own.piece, total);
}
