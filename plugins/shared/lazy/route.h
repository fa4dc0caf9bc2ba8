/* Which operators can take a tensor whose memory does not hold its values. */
#pragma once

#include <keyway/registry.h>

/* The way past a lazy layer for an operator that reads no values itself; otherwise `resolving`. */
kw_choice lazy_route(const kw_op *op, kw_choice resolving);
