/* What the levels need to know of an operator, worked out once. */
#pragma once

#include "level.h"

#include <keyway/private/words.h>

typedef struct plan {
    const struct batch_family *batching; /* NULL if no family takes it. */
    const struct tangent_family *tangents;
    const kw_op *functional; /* For an in-place operator, the one that returns what it writes. */
    bool is_implicit, is_decomposable, is_random, is_pointwise, is_factory, is_view_in_place;
} plan;

/* Whether the operator is one of `names`, which are ATen's, without "aten::" and separated by spaces. */
bool is_listed(const kw_op *op, const char *names);

const struct batch_family *find_batch_family(const kw_op *op);
const struct tangent_family *find_tangent_family(const kw_op *op);

/* Each kind of level serves a call. */
void serve_vmap(level_call *call);
void serve_grad(level_call *call);
void serve_jvp(level_call *call);

/* For t_ and its like, under vmap and jvp: the wrapper turns into the view that the functional operator gives.
 * False for any other call. */
bool serve_view_in_place(level_call *call);
