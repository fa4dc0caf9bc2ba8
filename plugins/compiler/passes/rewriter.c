#include "rewriter.h"

#include "examples.h"

#include <keyway/shapes.h>

kw_value emit(rewriter *r, draft_node *before, const char *op, kw_values args) {
    kw_value result = draft_call(r->s, r->d, before, op, args);
    draft_node *node = kw_ok(r->s) ? live_node(before)->previous : NULL;
    if (!node) return kw_none();
    kw_values constants = fold_constants(r->s, r->d, node);
    if (constants.n > 0)
        return constants.at[0].tag == KW_TAG_TENSOR ? draft_hold(r->s, r->d, constants.at[0].tensor) : constants.at[0];
    if (!node->is_removed) infer_examples(r->s, r->d, r->on, node);
    return kw_ok(r->s) ? result : kw_none();
}

const kw_tensor *tensor_of(const rewriter *r, kw_value v) {
    return v.tag == KW_TAG_TENSOR ? v.tensor : held_tensor(r->d, v) ?: example_of(r->d, v);
}

void mark_loose(rewriter *r, kw_value v) {
    if (v.tag == KW_TAG_REF && r->loose) map_add(r->s, r->loose, &v.i, sizeof v.i, 0);
}

bool replace_result(rewriter *r, draft_node *node, kw_value with) {
    const kw_tensor *old = tensor_of(r, result_of(node)), *new = tensor_of(r, with);
    if (!kw_ok(r->s) || !old || !new || old->dtype != new->dtype || !kw_same_ints(kw_sizes(old), kw_sizes(new)))
        return false;
    draft_replace(r->s, r->d, node->first_result, with);
    return true;
}
