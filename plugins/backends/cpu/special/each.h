/* Runs a loop of a kernel's own on the tiles of prim::map. */
#pragma once

#include "map/map.h"

/* The loop gets `choice` in place of an expression, and arrays of the dtype `wide`. */
static inline void map_result(const kw_call *c, int result, kw_values operands, const cpu_loops *loops, int64_t choice,
                              kw_dtype wide) {
    enum { GRAIN = 2048 };
    _Static_assert(KW_EXPR_COPY == 0, "A copy would skip the loop, so a choice is from 1.");
    cpu_map map = {kw_result(c, result), operands, (kw_expression)choice, wide, wide, wide, loops, GRAIN};
    if (map.out->numel > 0) cpu_map_tiles(&map);
}
