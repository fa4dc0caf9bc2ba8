/* Batching rules. A rule runs outside its level, on call->args, in which a mapped tensor has the batch in front.
 * The call's own arguments still look like one sample. Every result that a rule gives has the batch in front. */
#pragma once

#include "traits.h"

typedef struct batch_family {
    const char *tag;                /* Of the operators' schemas. */
    bool (*rule)(level_call *call); /* False, with no results, if it cannot serve this call. */
    const char *arguments;          /* For the rules that let only some arguments be mapped. */
    int min_rank;                   /* Of a sample of the first argument. */
} batch_family;

static inline bool is_mapped(const level_call *call, int i) {
    return wrapper_at(call->level, kw_tensor_at(call->c->args[i], 0)) != NULL;
}

/* The whole batch of a tensor of the call. One that is not mapped is repeated, as a view. */
kw_tensor *batch_of(const level_call *call, kw_tensor *sample);

/* The same, with dimensions of size 1 after the batch until a sample has `rank` of them. */
kw_tensor *batch_of_rank(const level_call *call, kw_tensor *sample, int64_t rank);

static inline void set_tensor(level_call *call, int i, kw_tensor *t) {
    call->args[i] = kw_tensor_value(t);
}

/* elementwise.c */
bool batch_pointwise(level_call *call), batch_copy(level_call *call), batch_alike(level_call *call);
bool batch_new(level_call *call), batch_assertion(level_call *call);

/* dims.c */
bool batch_dims(level_call *call), batch_cat(level_call *call), batch_pad(level_call *call);

/* views.c */
bool batch_sizes(level_call *call), batch_expand(level_call *call), batch_unsqueeze(level_call *call);
bool batch_permute(level_call *call), batch_t(level_call *call), batch_squeeze(level_call *call);
bool batch_unfold(level_call *call), batch_as_strided(level_call *call), batch_as_strided_scatter(level_call *call);

/* folding.c */
bool batch_leading(level_call *call), batch_folded(level_call *call), batch_product(level_call *call);
bool batch_convolution(level_call *call);

/* random.c */
bool batch_random(level_call *call);

/* loop.c: the operator once for each sample. */
void loop_over_samples(level_call *call);
