/* The helpers of the real column for float32. */
#include "float32_math.h"

typedef float T;
#include "real_kind.h"

/* While the quotient has at most 24 bits, double precision is exact here, and much faster than libm. It goes lane by
 * lane, but in a function of its own, so that what is around it still vectorizes. */
#if __has_attribute(simd)
__attribute__((simd("notinbranch"), const, noinline))
#endif
static float
float32_fmod(float a, float b) {
    double quotient = (double)a / b;
    if (!(__builtin_fabs(quotient) < 0x1p24) || __builtin_isinf(b)) return __builtin_fmodf(a, b);
    return __builtin_copysignf((float)(a - (double)(int32_t)quotient * b), a);
}

#undef cosh
#undef erf
#undef exp
#undef fmod
#undef log
#undef sinh
#undef tanh
#define cosh float32_cosh
#define erf float32_erf
#define exp float32_exp
#define fmod float32_fmod
#define log float32_log
#define sinh float32_sinh
#define tanh float32_tanh

#include "shared/arithmetic/real.h"

/* Each choice is apart from the others, which keeps the compiler from joining their masks. */
static inline float float32_clamp(float x, float low, float high) {
    x = x < low ? low : x;
    x = x > high ? high : x;
    return kw_bits_to_float(kw_float_to_bits(x) | (__builtin_isunordered(low, high) ? 0x7fc00000 : 0));
}

#define VALUE(expression, value) ((expression) == KW_EXPR_CLAMP ? float32_clamp(a, b, c) : (value))
