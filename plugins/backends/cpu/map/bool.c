/* The loops of prim::map for bool, which need no more than a byte. */
#include <stdint.h>

typedef int8_t T;
#define LOOPS CPU_VARIANT(cpu_bool_loops)
#define NARROW(x) ((x) != 0)
#include "integer_kind.h"

#include "loops.h"
