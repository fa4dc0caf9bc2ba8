/* The operators of named.schemas. */
#pragma once

#include <keyway/registry.h>

void define_named_operators(kw_scope *s);

/* Whether `op` is one of them. They see to names themselves. */
bool is_named_operator(const kw_op *op);
