/* What the levels need to know of an operator, worked out once. */
#pragma once

#include "level.h"

#include <keyway/private/op_lists.h>
#include <keyway/private/words.h>

typedef struct op_traits {
    const struct batch_family *batching; /* NULL if no family takes it. */
    const kw_op *functional;             /* For an in-place operator, the one that returns what it writes. */
    int8_t first_factor;                 /* If it is linear in each of two neighbouring arguments; otherwise -1. */
    bool is_linear; /* In all its tensors together, or would be if one of those two were held fixed. */
    bool has_batched_kernel, has_autograd_kernel;
    bool is_implicit, is_decomposable, is_random, is_pointwise, is_factory, is_view_in_place;
} op_traits;

const struct batch_family *find_batch_family(const kw_op *op);

/* Each kind of level serves a call. */
void serve_vmap(level_call *call);
void serve_grad(level_call *call);
void serve_jvp(level_call *call);

/* For t_ and its like, under vmap and jvp: the wrapper turns into the view that the functional operator gives.
 * False for any other call. */
bool serve_view_in_place(level_call *call);
