/* fused::map. */

#define LOAD_OPERAND(k)                                                                                                \
    const line line##k = LINE(own, k);                                                                                 \
    const batch x##k = load_batch(line##k, first, own, KW_FLOAT32, 0)

KERNEL(formula) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0);
    FOR_BATCHES(first, own) {
        LOAD_OPERAND(1);
        LOAD_OPERAND(2);
        LOAD_OPERAND(3);
        LOAD_OPERAND(4);
        LOAD_OPERAND(5);
        batch y;
        FOR_BATCH(n, first, own) y.at[n] = apply_formula(x1.at[n], x2.at[n], x3.at[n], x4.at[n], x5.at[n]);
        store_batch(out, first, own, y);
    }
}
