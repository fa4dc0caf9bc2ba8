/* The loops of prim::map in complex128. */
typedef double R;
#define LOOPS cpu_complex128_loops
#include "complex_kind.h"

#include "loops.h"
