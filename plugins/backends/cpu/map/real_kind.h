/* The helpers of the real column, for the type T. */
#include <tgmath.h>

#include "map.h"

#define COLUMN(integer, real, complex_) real

/* libsleefgnuabi has these under the names of the vector ABI, so the compiler may call it from a loop. Its
 * sinh, cosh, asinh, acosh and fmod give up before the end of the range, so they are not used. */
#if __has_attribute(simd) && !defined NO_SLEEF
#define VECTORIZED(name, ...)                                                                                          \
    __attribute__((simd("notinbranch"), const)) __typeof__(name) name;                                                 \
    __attribute__((simd("notinbranch"), const)) __typeof__(name##f) name##f
VECTORIZED(acos);
VECTORIZED(asin);
VECTORIZED(atan);
VECTORIZED(atan2);
VECTORIZED(atanh);
VECTORIZED(cos);
VECTORIZED(erf);
VECTORIZED(erfc);
VECTORIZED(exp);
VECTORIZED(exp2);
VECTORIZED(expm1);
VECTORIZED(hypot);
VECTORIZED(log);
VECTORIZED(log10);
VECTORIZED(log1p);
VECTORIZED(log2);
VECTORIZED(pow);
VECTORIZED(sin);
VECTORIZED(tan);
VECTORIZED(tanh);
#endif
