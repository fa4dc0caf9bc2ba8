/* prim::map. The host defines EXPRESSIONS as a case for each row of expressions.def that the program needs. */

SWITCHING T evaluate(int expression, T a, T b, T c, T d) {
    switch (expression) { EXPRESSIONS }
    return a;
}

static inline T operand(line x, int64_t i, int via, T number) {
    return is_given(x) ? load_via(x, i, via) : number;
}

KERNEL(map) {
    const share own = find_share(&plan);
    const line out = LINE(own, 0), as = LINE(own, 1), bs = LINE(own, 2), cs = LINE(own, 3), ds = LINE(own, 4);
    FOR_SHARE(i, own) {
        T a = operand(as, i, VIA, NUMBER(0)), b = operand(bs, i, VIA, NUMBER(1));
        T c = operand(cs, i, VIA, NUMBER(2)), d = operand(ds, i, VIA, NUMBER(3));
#if IS_INTEGER
        if (DIVIDES(CODE) && b == 0) {
            report(fault, GPU_ZERO_DIVISOR, VIA, 0, 0);
            continue;
        }
        /* The low half of a result in 64 bits is the result in 32. */
        store(out, i, narrowed(evaluate(CODE, a, b, c, d), VIA == KW_INT64 ? KW_INT64 : KW_INT32));
#else
        store(out, i, evaluate(CODE, a, b, c, d));
#endif
    }
}
