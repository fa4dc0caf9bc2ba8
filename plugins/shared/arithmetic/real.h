/* The helpers of the real column of expressions.def, for the type T, in C, OpenCL C and CUDA C at once. */

static inline bool rounds_down(T rest, T b) {
    return (rest != 0) & ((rest < 0) != (b < 0));
}

static inline T floor_modulo(T a, T b) {
    T rest = fmod(a, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

/* Not floor(a / b), whose division may round up to an integer that the quotient does not reach. */
static inline T floor_quotient(T a, T b) {
    T rest = fmod(a, b), plain = a / b;
    T near_integer = (a - rest) / b - (rounds_down(rest, b) ? (T)1 : (T)0);
    T below = floor(near_integer), rounded = near_integer - below > (T)0.5 ? below + 1 : below;
    rounded = near_integer == 0 ? copysign((T)0, plain) : rounded;
    return b == 0 ? plain : rounded;
}
