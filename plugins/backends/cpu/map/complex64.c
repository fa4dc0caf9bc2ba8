/* The loops of prim::map in complex64. */
typedef float R;
#define LOOPS cpu_complex64_loops
#include "complex_kind.h"

#include "loops.h"
