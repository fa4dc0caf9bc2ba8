/* The helpers of the real column, for the type T. */
#include <tgmath.h>

#include "map.h"

#define COLUMN(integer, real, complex_) real

/* libsleefgnuabi has these under the names of the vector ABI, so the compiler may call it from a loop. Its
 * hyperbolic functions (but tanh) and its fmod give up before the end of the range, so libm keeps those. */
#if __has_attribute(simd)
#define VECTORIZED(name, ...)                                                                                          \
    __attribute__((simd("notinbranch"), const)) __typeof__(name) name;                                                 \
    __attribute__((simd("notinbranch"), const)) __typeof__(name##f) name##f
VECTORIZED(acos);
VECTORIZED(asin);
VECTORIZED(atan);
VECTORIZED(atan2);
VECTORIZED(cos);
VECTORIZED(erf);
VECTORIZED(erfc);
VECTORIZED(exp);
VECTORIZED(exp2);
VECTORIZED(expm1);
VECTORIZED(log);
VECTORIZED(log10);
VECTORIZED(log1p);
VECTORIZED(log2);
VECTORIZED(pow);
VECTORIZED(sin);
VECTORIZED(tan);
VECTORIZED(tanh);
#endif

static inline bool rounds_down(T rest, T b) {
    return rest != 0 && (rest < 0) != (b < 0);
}

static inline T floor_modulo(T a, T b) {
    T rest = fmod(a, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

/* Not floor(a / b), whose division may round up to an integer that the quotient does not reach. */
static inline T floor_quotient(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T near_integer = (a - rest) / b - (T)rounds_down(rest, b);
    if (near_integer == 0) return copysign((T)0, a / b);
    T below = floor(near_integer);
    return near_integer - below > (T)0.5 ? below + 1 : below;
}
