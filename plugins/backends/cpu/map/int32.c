/* The loops of prim::map in int32. */
#include <stdint.h>

typedef int32_t T;
#define LOOPS CPU_VARIANT(cpu_int32_loops)
#include "integer_kind.h"

#include "loops.h"
