/* The helpers of the integer column of expressions.def, for the type T, in C, OpenCL C and CUDA C at once. No divisor
 * is 0: the kernel has checked. */
#define BITS ((T)sizeof(T) * 8)

/* The lowest number over -1 overflows, and the processor would trap. */
static inline T quotient(T a, T b) {
    return b == -1 ? -a : a / b;
}

static inline T modulo(T a, T b) {
    return b == -1 ? 0 : a % b;
}

static inline bool rounds_down(T a, T b) {
    return modulo(a, b) != 0 && (a < 0) != (b < 0);
}

static inline T floor_quotient(T a, T b) {
    return quotient(a, b) - rounds_down(a, b);
}

static inline T floor_modulo(T a, T b) {
    return modulo(a, b) + (rounds_down(a, b) ? b : 0);
}

/* A negative power is truncated, so it is 0 unless the base is 1 or -1. */
static inline T power(T base, T exponent) {
    if (exponent < 0) {
        if (base != 1 && base != -1) return 0;
        exponent &= 1;
    }
    T result = 1;
    for (; exponent > 0; exponent >>= 1, base *= base) {
        if (exponent & 1) result *= base;
    }
    return result;
}
