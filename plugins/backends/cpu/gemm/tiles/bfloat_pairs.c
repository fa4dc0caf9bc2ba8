#define ARITHMETIC CPU_BFLOAT_PAIRS
#define BY_VNNI false
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_bfloat_pairs)(const cpu_strip *t) {
    if (CPU_ISA == CPU_AVX512) multiply_strip(t);
}
