/* The helpers of the real column for float32. */
#include "float32_math.h"

typedef float T;
#include "real_kind.h"

/* While the quotient has at most 24 bits, double precision is exact here. Others go to cpu_run_remainders. */
static inline float float32_fmod(float a, float b) {
    return __builtin_copysignf((float)(a - (double)(int32_t)((double)a / b) * b), a);
}

#undef cosh
#undef erf
#undef erfc
#undef exp
#undef expm1
#undef fmod
#undef log
#undef log1p
#undef sinh
#undef tanh
#define cosh float32_cosh
#define erf float32_erf
#define erfc float32_erfc
#define exp float32_exp
#define expm1 float32_expm1
#define fmod float32_fmod
#define log float32_log
#define log1p float32_log1p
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
