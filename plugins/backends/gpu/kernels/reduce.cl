/* One pass of prim::reduce: a total for each piece of a lane. */

KERNEL(reduce) {
    SHARED T totals[GROUP];
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1);
    T total = identity(CODE);
    FOR_SHARE(i, own) total = combine(CODE, total, load_via(input, i, VIA));
    total = join_team(own, totals, CODE, total);
    if (own.leads) store(out, own.piece, total);
}
