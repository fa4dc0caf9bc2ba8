#define ARITHMETIC CPU_QUADS
#define BY_VNNI false
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_quads)(const cpu_strip *t) {
    if (LANES >= 8) multiply_strip(t);
}
