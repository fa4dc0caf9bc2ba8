#pragma once

#include <keyway/registry.h>

/* The `choose` of kw_serve_dense. It gives no kernel for an operator that has no rules. */
kw_choice choose_dense_rule(const kw_op *op, kw_key key, const void *data);
