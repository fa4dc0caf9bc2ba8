/* In-place, out=, _copy and _foreach_ operators, which follow from another operator and the two schemas. */
#pragma once

#include "aten.h"

typedef enum variant_kind {
    VARIANT_IN_PLACE,
    VARIANT_IN_PLACE_VIEW,
    VARIANT_OUT,
    VARIANT_COPY,
    VARIANT_EACH
} variant_kind;

typedef struct variant {
    const kw_op *op;
    variant_kind kind;
    /* What it is derived from. That takes the variant's arguments but for the out= ones, and then perhaps more
     * that have defaults. For VARIANT_EACH it takes one item of each list. */
    const kw_op *source;
    bool is_pointwise;
} variant;

/* Sorts `ops`, finds the variants among them, and registers their "functional" property. Once, at load. */
void aten_find_variants(kw_scope *s, const kw_op **ops, int64_t n_ops);

/* NULL if the operator is no variant. */
const variant *aten_variant_of(const kw_op *op);

/* Adds to an operator's own rules, which may be all NULL, the ones that can be derived. */
void aten_derive_rules(const kw_op *op, kw_rules *rules);

/* The operator that `op` is a second name of, or else itself. */
const kw_op *aten_meant_by(kw_scope *s, const kw_op *op);

/* They are all NULL unless the operator is another by a second name. */
kw_rules aten_synonym_rules(kw_scope *s, const kw_op *op);
