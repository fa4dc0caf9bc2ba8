#define ARITHMETIC CPU_FLOATS
#define BY_VNNI false
#include "gemm/tile_loops.h"

void CPU_VARIANT(cpu_multiply_strip)(const cpu_strip *t) {
    multiply_strip(t);
}

const cpu_tiles CPU_VARIANT(cpu_tile_loops) = {LANES,
                                               PANEL,
                                               TILE_ROWS,
                                               CPU_VARIANT(cpu_multiply_strip),
                                               CPU_VARIANT(cpu_pack_block),
                                               CPU_VARIANT(cpu_multiply_by_dots),
                                               CPU_VARIANT(cpu_multiply_by_weighing)};
