/* The helpers of the integer column, for the type T. */
#include "map.h"

#define COLUMN(integer, real, complex_) integer

#include "shared/arithmetic/integer.h"
