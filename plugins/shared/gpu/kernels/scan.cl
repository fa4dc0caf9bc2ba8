/* prim::scan, in teams of one. If there are several pieces, `carries` has the running total at the end of each. */

KERNEL(scan) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), input = LINE(own, 1), carries = LINE(own, 2);
    T total = own.leads && own.piece > 0 ? load(carries, own.piece - 1) : identity(CODE);
    FOR_SHARE(i, own) {
        total = combine(CODE, total, load_via(input, i, VIA));
        store(out, i, total);
    }
}
