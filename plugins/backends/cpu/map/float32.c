/* The loops of prim::map in float32. */
#include <stdbool.h>

typedef float T;
#define LOOPS CPU_VARIANT(cpu_float32_loops)
#include "real_kind.h"
