/* Building the formulas of keyway/fused.h out of a draft's elementwise nodes. */
#pragma once

#include "rewriter.h"

#include <keyway/fused.h>

/* Until it is emitted, a source counts from one of these, so that each list can grow. */
enum { TENSOR_SOURCE = 0, NUMBER_SOURCE = 1000, STEP_SOURCE = 2000 };

typedef struct formula {
    int64_t n_tensors, n_numbers, n_steps;
    kw_value tensors[KW_MAX_FUSED_TENSORS];
    double numbers[KW_MAX_FUSED_STEPS * KW_MAX_OPERANDS];
    kw_step steps[KW_MAX_FUSED_STEPS];
} formula;

/* These give the new source, or -1 if there is no room. A tensor that is there already is not added again. */
int64_t add_tensor(formula *f, kw_value tensor);
int64_t add_number(formula *f, double number);
int64_t add_step(formula *f, kw_step step);

/* What a call of prim::map is as a step, less its sources. The expression is -1 if it cannot be one. */
kw_step step_for(int64_t expression, kw_dtype compute, kw_dtype result);

/* add_number for a number or a 0-dim host tensor, as prim::map would convert it. */
int64_t source_for_number(kw_scope *s, formula *f, kw_value number, kw_dtype compute);

/* Not if prim::map would first round it to 16 bits. */
bool can_be_operand(const kw_tensor *t, kw_dtype compute);

/* Appends the steps of `part`, whose tensors become these sources. */
int64_t add_formula(formula *f, const formula *part, const int64_t *sources);

/* What a node does, if that is a formula on this target; or NULL. The scope owns it. */
const formula *formula_of(rewriter *r, const draft_node *node);

/* Fills in the arguments `operands, numbers, steps`. The first `n_products` tensors are left out. */
void write_formula(kw_scope *s, const formula *f, int n_products, kw_value args[3]);

/* groups.c */

/* Elementwise nodes that one formula can do, and of which only the root's result is used outside. */
typedef struct group {
    formula formula;
    int64_t n_nodes;
    draft_node *product; /* Its result is the first tensor, and nothing else uses it. Or NULL. */
} group;

/* The largest that ends in `root`. If it reaches a call that `is_product`, it keeps to the nodes that follow from it.
 */
bool find_group(rewriter *r, draft_node *root, bool (*is_product)(const rewriter *r, const draft_node *node),
                group *found);
