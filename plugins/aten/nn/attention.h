#pragma once

#include <keyway/tensor.h>

/* Checks the dtypes, and the last two sizes of the query, the key and the value. */
bool aten_check_attention_operands(kw_scope *s, const kw_tensor *q, const kw_tensor *k, const kw_tensor *v);
