/* Shape inference. A rehearsal runs a draft's nodes on the Meta device, which gives each value an example: a number, or
 * a tensor that has sizes and strides but no data. */
#pragma once

#include "graph/draft.h"
#include "target.h"

/* A guard: from now on Meta stands in for the target, and no layer but autocast sees a call. */
void begin_rehearsal(kw_scope *s, const target *on);

/* A guard: calls reach the target's kernels, and no layer. */
void begin_real_calls(kw_scope *s);

/* The same tensor on Meta. A number, and a 0-dim tensor that the host lends another device, stay as they are. A tensor
 * of any other device is an error. */
kw_value example_for(kw_scope *s, const target *on, kw_value v);

/* draft_evaluate during a rehearsal. */
kw_values rehearse_node(kw_scope *s, const target *on, const draft_node *node,
                        kw_value (*map)(kw_scope *s, int64_t value, void *data), void *data);

/* Gives the draft's inputs these examples, and takes away all others. An input that has none stays without. */
void set_input_examples(kw_scope *s, draft *d, const target *on, kw_values inputs);

/* Whether every value that the node reads has an example, or is held. */
bool has_known_arguments(const draft *d, const draft_node *node);

/* The node's results on the examples of its arguments, during a rehearsal. */
kw_values rehearse_on_examples(kw_scope *s, draft *d, const target *on, const draft_node *node);

/* Gives the node's results their examples, during a rehearsal. */
void infer_examples(kw_scope *s, draft *d, const target *on, const draft_node *node);
