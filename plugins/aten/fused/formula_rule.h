/* What the rules of the operators that take a formula share. `at` is the position of the argument `operands`. */
#pragma once

#include <keyway/fused.h>

/* What a formula gives. */
typedef struct aten_outcome {
    kw_dtype dtype;
    kw_ints sizes;
    int64_t room[KW_MAX_DIMS];
} aten_outcome;

/* Checks the formula. `outcome` starts as the dtype and sizes of the product, or as KW_NO_DTYPE if there is none. */
bool aten_check_formula(kw_call *c, int at, aten_outcome *outcome);

/* Applies the formula to the product, by a call of fused::map. */
kw_tensor *aten_apply_formula(kw_call *c, int at, kw_tensor *product);
