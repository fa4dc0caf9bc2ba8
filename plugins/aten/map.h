/* prim::map, for lowerings. */
#pragma once

#include <keyway/primitives.h>
#include <keyway/tensor.h>

/* out = expression(operands...), computed in the dtype `compute`. An operand is a number, or a tensor that
 * broadcasts to `out`. Wrapped numbers and 0-dim host tensors may go with an `out` on any device. */
void aten_map(kw_scope *s, kw_tensor *out, kw_expression expression, kw_dtype compute, kw_values operands);
