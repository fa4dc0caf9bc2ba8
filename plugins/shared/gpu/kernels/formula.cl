/* fused::map. The host defines FORMULA as a statement for each step, which starts from the tensors x1 to x5. */

static inline T rounded(T x, int dtype) {
    return dtype == KW_BOOL ? (T)(x != 0) : narrowed(x, dtype);
}

static inline T apply_formula(T x1, T x2, T x3, T x4, T x5) {
    FORMULA
}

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
        FOR_BATCH(n, first, own) {
            store(batch_line(out, first, own), n, apply_formula(x1.at[n], x2.at[n], x3.at[n], x4.at[n], x5.at[n]));
        }
    }
}
