/* The loops of prim::map in float32. */
#define LOOPS CPU_VARIANT(cpu_float32_loops)
#include "float32_kind.h"

static bool run_activation(kw_expression expression, float *out, const cpu_arrays *operands, int64_t n) {
    if (!cpu_is_activation(expression)) return false;
    CPU_VARIANT(cpu_activate)(expression, out, operands->at[0], operands->constant ? 1 : n);
    for (int64_t i = 1; operands->constant && i < n; i++) out[i] = out[0];
    return true;
}

#define RUN_APART run_activation
#include "loops.h"
