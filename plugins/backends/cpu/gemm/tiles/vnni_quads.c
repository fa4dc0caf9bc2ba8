#define ARITHMETIC CPU_QUADS
#define BY_VNNI true
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_vnni_quads)(const cpu_strip *t) {
    if (CPU_ISA >= CPU_AVX2) multiply_strip(t);
}
