/* Remainders and floor quotients in float32, for the operands that the vector loops cannot take. */
#include "map.h"

#include <tgmath.h>

typedef float T;
#include "shared/arithmetic/real.h"

void cpu_run_remainders(kw_expression expression, float *out, const cpu_arrays *operands, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float a = CPU_OPERAND(float, operands, 0, i), b = CPU_OPERAND(float, operands, 1, i);
        out[i] = expression == KW_EXPR_FMOD        ? fmod(a, b)
                 : expression == KW_EXPR_REMAINDER ? floor_modulo(a, b)
                                                   : floor_quotient(a, b);
    }
}
