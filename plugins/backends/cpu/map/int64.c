/* The loops of prim::map in int64. */
#include <stdint.h>

typedef int64_t T;
#define LOOPS CPU_VARIANT(cpu_int64_loops)
#include "integer_kind.h"

#include "loops.h"
