/* The ways in which a graph multiplies matrices. */
#pragma once

#include "rewriter.h"

/* matmul(a, b). run_decompositions() writes that as view(bmm(view(a), view(b)), sizes), or the same with mm. */
typedef struct product {
    const draft_node *call;
    kw_value a, b;
    kw_value sizes; /* None unless the factors are yet to be reshaped to suit these. */
    kw_value depth; /* The last size of `a`, if the graph names it; or None. */
} product;

/* False unless the node's result is such a product, whose work can wait until `end`. */
bool read_product(const rewriter *r, const draft_node *node, const draft_node *end, product *found);

/* The factors, with the batch dimensions of the result. Each takes what may stand for that factor. */
kw_value left_factor(rewriter *r, draft_node *before, const product *p, kw_value a);
kw_value right_factor(rewriter *r, draft_node *before, const product *p, kw_value b);

/* An item of a list of sizes, counted from the end if it is negative. */
kw_value size_at(kw_value sizes, int64_t i);

/* Whether they are one literal, or one value of the graph. */
static inline bool is_same_size(kw_value a, kw_value b) {
    return a.tag == b.tag && a.i == b.i;
}
