/* The loops of prim::map in float32. */
#define LOOPS CPU_VARIANT(cpu_float32_loops)
#include "float32_kind.h"

#include "loops.h"
