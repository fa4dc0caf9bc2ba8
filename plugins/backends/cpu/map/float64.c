/* The loops of prim::map in float64. */

typedef double T;
#define LOOPS CPU_VARIANT(cpu_float64_loops)
#include "real_kind.h"

#include "shared/arithmetic/real.h"

#include "loops.h"
