#define ARITHMETIC CPU_BFLOAT_PAIRS
#define BY_VNNI false
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_bfloat_pairs)(const cpu_strip *t) {
    if (LANES == 16) multiply_strip(t);
}
