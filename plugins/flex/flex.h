#pragma once

#include <keyway/autograd.h>
#include <keyway/flex.h>
#include <keyway/plugin.h>
#include <keyway/shapes.h>

enum { N_POSITION_INPUTS = 5, MAX_CAPTURED = 32 };

/* A score_mod or mask_mod as a graph. It takes the score and the four indices, which may be of any sizes that
 * broadcast, and then the other tensors that the function used. */
typedef struct captured {
    kw_graph *graph; /* NULL if there is no function. */
    kw_tensor *others[MAX_CAPTURED];
    int64_t n_others;
} captured;

/* The scope owns the graph and the tensors. */
void capture(kw_scope *s, const kw_flex_options *options, bool is_mask, const kw_tensor *query, captured *into);

/* All that attention on one sequence needs beside its tensors. */
typedef struct plan {
    kw_object object;
    const kw_graph *score_mod, *mask_mod;
    int64_t n_score_others;
    int64_t batch;
    double scale;
} plan;

/* Its inputs are the query, key and value as [heads, length, features] in the dtype to compute in, and then the other
 * tensors of the score_mod and of the mask_mod. Its state is a plan. */
extern const kw_function tiled_attention;
