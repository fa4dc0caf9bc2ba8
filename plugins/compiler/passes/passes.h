/* The rewrites of a graph. In all of them, a value that the draft holds is a constant. */
#pragma once

#include "compiled.h"
#include "workspace.h"

#include <string.h>

/* Inlines regions, folds constants, and drops dead and repeated work. It needs no shapes. */
void simplify(kw_scope *s, draft *d);

/* Calls the node's operator now and removes the node, if its arguments are constants and every run may share its
 * results. Returns those, which the scope owns. */
kw_values fold_constants(kw_scope *s, draft *d, draft_node *node);

/* Leaves only the nodes that no plan can hold, with a segment in place of each stretch between them. `inputs` are those
 * of the first run. */
void split_into_segments(kw_scope *s, draft *d, const target *on, kw_values inputs, bool gives_up_weights);

/* Whether it is a view, or arithmetic on sizes. */
static inline bool needs_no_kernel(const draft_node *node) {
    return kw_op_schema(node->op)->is_view || strncmp(kw_op_name(node->op), "sym::", strlen("sym::")) == 0;
}

/* The large constant of int8 that the node casts to float32, which simplify does not fold; or NULL. */
kw_tensor *widened_bytes(const draft *d, const draft_node *node);

/* The call of lowbit::weight on constants, of which `v` is a view or a copy; or NULL. */
const draft_node *coded_source(const draft *d, kw_value v);

/* Makes such a value again, from its codes on. */
kw_value repeat_coded(kw_scope *s, draft *d, draft_node *before, kw_value v);

/* A segment's graph after the passes that need examples. It suits all inputs of the dtypes and ranks that it was made
 * for, unless one of its assertions fails. */
typedef struct optimized {
    draft *draft; /* NULL on failure. */

    /* Values of the original graph. The draft takes their examples after its own inputs, to give its results the
     * strides that they had. It needs none if `anchors` is empty. */
    kw_ints anchors;
    bool has_permuted_anchor, spends_weights;
} optimized;

/* The scope owns the parts. */
optimized optimize_segment(kw_scope *s, const kw_graph *graph, const workspace *w, kw_values inputs);

/* The graph that needs no such examples. If there were anchors, it suits only contiguous inputs. NULL if an anchor may
 * have other strides even then. */
const kw_graph *without_anchors(kw_scope *s, const optimized *graph);

/* The same work, for an optimized graph that takes a number such as a decoder's position, and would be planned anew for
 * each. The nodes that the number reaches are dispatched as they are, and those between are segments. NULL if that
 * would not pay.
 */
compiled *cut_at_numbers(kw_scope *s, const kw_graph *graph, workspace *w, kw_values inputs);

void define_pass_operators(kw_scope *s);

/* For a checked call of an operator that takes a formula. The scope owns the text. */
const char *formula_text(kw_scope *s, const kw_op *op, const kw_value *args);
