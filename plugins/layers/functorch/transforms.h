/* The functions of the service, as keyway/func.h describes them. */
#pragma once

#include "level.h"

#include <keyway/private/values.h>
#include <string.h>

kw_closure vmap(kw_scope *s, kw_closure f, const kw_vmap_options *given);
kw_closure derivative(kw_scope *s, kw_func_kind kind, kw_closure f, const kw_func_options *given);
kw_tensors vjp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_closure *result);
kw_tensors jvp(kw_scope *caller, kw_closure f, kw_tensors primals, kw_tensors tangents, kw_tensors *output_tangents);
int64_t loop_count(void);
void check_custom_function(kw_scope *s, kw_tensors inputs);

/* A list that an object keeps. kw_value_release frees it. */
static inline kw_value own_ints(kw_scope *s, kw_ints ints) {
    return kw_value_own(s, kw_ints_value(ints));
}
