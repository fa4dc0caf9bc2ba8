/* Calls prim::map with operands that are all on the result's device. */
#include "map.h"

#include <keyway/keyway.h>

static kw_value number_if_on_host(kw_scope *s, kw_value operand) {
    if (operand.tag != KW_TAG_TENSOR) return operand;
    const kw_tensor *t = operand.tensor;
    return t->dim == 0 && (t->flags & KW_IS_HOST) ? kw_load_element(s, t->dtype, kw_data(t)) : operand;
}

void aten_map(kw_scope *s, kw_tensor *out, kw_expression expression, kw_dtype compute, kw_values operands) {
    kw_value local[KW_MAX_OPERANDS];
    if (!(out->flags & KW_IS_HOST) && operands.n <= KW_MAX_OPERANDS) {
        for (int64_t i = 0; i < operands.n; i++) local[i] = number_if_on_host(s, operands.at[i]);
        operands.at = local;
    }
    kw_prim_map(s, out, expression, compute, operands);
}
