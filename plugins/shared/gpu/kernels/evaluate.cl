/* The host defines EXPRESSIONS as a case for each row of expressions.def that the program needs. */

SWITCHING T evaluate(int expression, T a, T b, T c, T d) {
    switch (expression) { EXPRESSIONS }
    return a;
}

/* It defines FORMULA as a statement for each step, which starts from the tensors x1 to x5. */
#ifdef FORMULA
static inline T rounded(T x, int dtype) {
    return dtype == KW_BOOL ? (T)(x != 0) : narrowed(x, dtype);
}

static inline T apply_formula(T x1, T x2, T x3, T x4, T x5) {
    FORMULA
}
#endif
