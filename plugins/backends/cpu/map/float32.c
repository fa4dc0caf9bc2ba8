/* The loops of prim::map in float32. */
#define LOOPS CPU_VARIANT(cpu_float32_loops)
#include "float32_kind.h"

#include <float.h>

static bool run_activation(kw_expression expression, float *out, const cpu_arrays *operands, int64_t n) {
    if (!cpu_is_activation(expression)) return false;
    CPU_VARIANT(cpu_activate)(expression, out, operands->at[0], operands->constant ? 1 : n);
    for (int64_t i = 1; operands->constant && i < n; i++) out[i] = out[0];
    return true;
}

static inline bool is_hard(float a, float b) {
    return !(__builtin_fabsf(a) < 0x1p23F * __builtin_fabsf(b)) | (__builtin_fabsf(b) > FLT_MAX);
}

static bool run_hard_remainders(kw_expression expression, float *out, const cpu_arrays *operands, int64_t n) {
    const float *a = operands->at[0], *b = operands->at[1];
    int32_t has_hard = 0;
    switch (operands->constant & 3) {
    case 0:
        for (int64_t i = 0; i < n; i++) has_hard |= is_hard(a[i], b[i]);
        break;
    case 1:
        for (int64_t i = 0; i < n; i++) has_hard |= is_hard(a[0], b[i]);
        break;
    case 2:
        for (int64_t i = 0; i < n; i++) has_hard |= is_hard(a[i], b[0]);
        break;
    default: has_hard = 1;
    }
    if (has_hard) cpu_run_remainders(expression, out, operands, n);
    return has_hard;
}

#define RUN_APART(expression, ...)                                                                                     \
    (cpu_takes_remainder(expression) ? run_hard_remainders : run_activation)(expression, __VA_ARGS__)
#include "loops.h"
