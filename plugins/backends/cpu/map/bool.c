/* The loops of prim::map for bool, which need no more than a byte. */
#include <stdint.h>

typedef int8_t T;
#define LOOPS CPU_VARIANT(cpu_bool_loops)
#define NARROW(x) ((x) != 0)
#define WIDEN(x) ((x) != 0) /* A view of bytes, or a file, may hold any byte. */
#include "integer_kind.h"

#include "loops.h"
