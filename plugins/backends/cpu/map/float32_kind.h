/* The helpers of the real column for float32. */
#include "float32_math.h"

typedef float T;
#include "real_kind.h"

#undef erf
#undef exp
#undef tanh
#define erf float32_erf
#define exp float32_exp
#define tanh float32_tanh
