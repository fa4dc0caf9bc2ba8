/* The loops of prim::map in float32. */
#include "float32_math.h"

typedef float T;
#define LOOPS CPU_VARIANT(cpu_float32_loops)
#include "real_kind.h"

#undef erf
#undef exp
#undef tanh
#define erf float32_erf
#define exp float32_exp
#define tanh float32_tanh

#include "loops.h"
