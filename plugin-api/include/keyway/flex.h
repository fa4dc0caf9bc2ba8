/* FlexAttention, from the plugin `flex`: attention whose scores and mask are the caller's own formulas.
 *
 * The scores are made in tiles of 128 queries by 256 keys, and a tile that the mask hides is skipped. Finding those
 * reads the mask, so it cannot run with one on Meta. Gradients reach the inputs and the tensors that score_mod
 * indexes. There are no second derivatives. */
#pragma once

#include <keyway/runtime.h>
#include <keyway/tensor.h>

/* Where a score is. Each is an int32 tensor that stands for one number. */
typedef struct kw_flex_position {
    kw_tensor *batch, *head, *query, *key;
} kw_flex_position;

/* Each function is called once, on tensors that record what is done to them. It may use pointwise operators and
 * conversions, and index other tensors, but cannot read a value. Any field may be 0 or NULL. */
typedef struct kw_flex_options {
    size_t struct_size;
    kw_tensor *(*score_mod)(kw_scope *s, kw_tensor *score, kw_flex_position at, void *data);
    kw_tensor *(*mask_mod)(kw_scope *s, kw_flex_position at, void *data); /* True where the query may see the key. */
    void *data;
    kw_value scale; /* None is 1 / sqrt(features). */
} kw_flex_options;

typedef struct kw_flex_service {
    size_t struct_size;
    kw_tensor *(*attention)(kw_scope *s, kw_tensor *query, kw_tensor *key, kw_tensor *value,
                            const kw_flex_options *options);
} kw_flex_service;

KW_SERVICE(flex, "flex")

/* The inputs are [batch, heads, length, features], all dense or all jagged in length. The key's heads may be a divisor
 * of the query's. A query that sees no key gets zeros. `options` may be NULL. */
static inline kw_tensor *kw_flex_attention(kw_scope *s, kw_tensor *query, kw_tensor *key, kw_tensor *value,
                                           const kw_flex_options *options) {
    const kw_flex_service *flex = kw_flex_table(s);
    return flex ? flex->attention(s, query, key, value, options) : kw_placeholder();
}
