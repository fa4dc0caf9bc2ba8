/* The tangents of a jvp level's wrappers. Only a base owns one. A view's is the same view of its parent's, and a write
 * through a view gives the base a new one, so a tangent is never changed once another tensor may share it.
 * All of these call operators, and so run outside the level. */
#pragma once

#include "traits.h"

bool has_tangent(const level *l, const kw_tensor *t);

/* NULL if it has none, which stands for zeros. */
kw_tensor *tangent_of(kw_scope *s, const level *l, const kw_tensor *t);

/* For a tensor that is new, or has been written. The tangent is broadcast and converted to match; NULL means zeros. */
void set_tangent(kw_scope *s, const level *l, const kw_tensor *t, kw_tensor *tangent);

/* Notes that the wrapped results of the call are views of `parent`. */
void link_views(level_call *call, const kw_tensor *parent);

/* Zeros that take no memory. */
kw_tensor *zero_tangent(kw_scope *s, kw_tensor *like);

/* `t` broadcast and converted to the sizes, dtype and device of `result`. */
kw_tensor *like_result(kw_scope *s, kw_tensor *t, const kw_tensor *result);

/* rules.c: a tangent or NULL for each tensor result of a call that has been passed on and writes nothing. */
kw_tensors result_tangents(level_call *call);
