/* A rule takes its masked arguments apart, computes with plain operators, and masks the result. It runs as a function
 * hook, above autograd, which so differentiates the plain operators and needs no formulas for masked ones. */
#pragma once

#include <keyway/masked.h>

extern const kw_subclass masked_subclass;

/* tensor.c. No mask is ever written, so tensors may share one. */

static inline bool is_masked(kw_scope *s, const kw_tensor *t) {
    return kw_is_instance(s, t, &masked_subclass);
}

/* These take plain tensors too. Gradients flow through all that give data. */
kw_tensor *mask_of(kw_scope *s, kw_tensor *t);
kw_tensor *data_of(kw_scope *s, kw_tensor *t);
kw_tensor *filled(kw_scope *s, kw_tensor *t, kw_value fill);

kw_tensor *with_mask(kw_scope *s, kw_tensor *data, kw_tensor *mask);

/* The call's one result, with `first` in place of its first argument. No other may be masked. */
kw_value call_with_first(kw_call *c, kw_value first);

/* elements.c */

void apply_pointwise(kw_call *c);
void keep_mask(kw_call *c);
void select_where(kw_call *c);
void move_elements(kw_call *c);
void reshape_elements(kw_call *c);
void read_element(kw_call *c);

/* reductions.c. Those that treat hidden elements as some number are named for it. */

void reduce_hiding_zero(kw_call *c);
void reduce_hiding_one(kw_call *c);
void reduce_hiding_lowest(kw_call *c);
void reduce_hiding_highest(kw_call *c);
void reduce_norm(kw_call *c);
void reduce_mean(kw_call *c);
void reduce_variance(kw_call *c);
void reduce_deviation(kw_call *c);
