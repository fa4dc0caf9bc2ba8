#define ARITHMETIC CPU_PAIRS
#define BY_VNNI false
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_pairs)(const cpu_strip *t) {
    multiply_strip(t);
}
