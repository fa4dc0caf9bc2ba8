/* The functions of the service, as keyway/func.h describes them. */
#pragma once

#include "level.h"

#include <keyway/private/transforms.h>
#include <keyway/private/values.h>
#include <string.h>

kw_closure vmap(kw_scope *s, kw_closure f, const kw_vmap_options *given);
kw_closure derivative(kw_scope *s, kw_func_kind kind, kw_closure f, const kw_func_options *given);
kw_tensors vjp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_closure *result);
kw_tensors jvp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_tensors tangents, kw_tensors *output_tangents);
int64_t loop_count(void);
void check_custom_function(kw_scope *s, kw_tensors inputs);
bool apply_at_level(kw_scope *s, const kw_function *function, kw_object *state, kw_tensors inputs, kw_tensors *outputs);

/* A wrapper of the grad level `l`. */
kw_tensor *lift(kw_scope *s, kw_tensor *t, void *l);

/* Wraps a batch, whose samples lie along `dim`. The first gives the level its size. */
kw_tensor *map_input(kw_scope *s, level *l, kw_tensor *input, int64_t dim);

/* A wrapper with a tangent, which may be NULL. Call it outside the level. */
kw_tensor *make_dual(kw_scope *s, level *l, kw_tensor *primal, kw_tensor *tangent, int64_t i);

/* jvp/forward_ad.c */
void enter_dual_level(kw_scope *s);
kw_tensor *attach_tangent(kw_scope *s, kw_tensor *primal, kw_tensor *tangent);
kw_tuple unpack_dual(kw_scope *s, kw_tensor *t);
kw_tensor *with_history(kw_tensor *t);

/* A list that an object keeps. kw_value_release frees it. */
static inline kw_value own_ints(kw_scope *s, kw_ints ints) {
    return kw_value_own(s, kw_ints_value(ints));
}
