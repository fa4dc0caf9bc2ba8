/* What the passes that need examples share. They run during a rehearsal, and keep every value's example up to date. */
#pragma once

#include "graph/match.h"
#include "passes.h"

typedef struct rewriter {
    kw_scope *s;
    draft *d;
    const target *on;
    const workspace *workspace;
    hash_map *loose; /* The values whose strides may differ from those of the value that they stand for. */
    bool spends_weights;
} rewriter;

/* Adds a call before a node, and gives its first result, which is a constant if the arguments are. */
kw_value emit(rewriter *r, draft_node *before, const char *op, kw_values args);

#define EMIT(r, before, op, ...) emit(r, before, op, KW_VALUES(__VA_ARGS__))

/* Has `with` stand for the first result of the node, if it has that dtype and those sizes. Returns whether it does. */
bool replace_result(rewriter *r, draft_node *node, kw_value with);

void mark_loose(rewriter *r, kw_value v);

/* The example of a value, whether or not it is held. NULL unless it is a tensor. */
const kw_tensor *tensor_of(const rewriter *r, kw_value v);

/* writes.c */

/* Turns x.relu_() and its like into x.relu(), where nothing else can see x. Aliases are found again afterwards. */
void make_writes_functional(rewriter *r);

/* batch_norm.c */

/* A vector for each, along the channels. */
typedef struct affine {
    kw_value scale, shift;
} affine;

/* Whether it is a batch norm with fixed statistics, of which only the first result is used. */
bool is_fixed_norm(const draft *d, const draft_node *node);

/* What the norm does to x + bias, as x * scale + shift. `bias` may be None. */
affine norm_as_affine(rewriter *r, draft_node *norm, kw_value bias);
