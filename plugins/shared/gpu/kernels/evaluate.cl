/* The host defines EXPRESSIONS as a case for each row of expressions.def that the program needs. */

SWITCHING T evaluate(int expression, T a, T b, T c, T d) {
    switch (expression) { EXPRESSIONS }
    return a;
}
