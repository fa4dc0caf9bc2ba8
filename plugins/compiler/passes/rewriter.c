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

void mark_restrided(rewriter *r, kw_value v) {
    if (v.tag == KW_TAG_REF && r->restrided) map_add(r->s, r->restrided, &v.i, sizeof v.i, 0);
}

bool is_single_precision(const rewriter *r, kw_value v) {
    const kw_tensor *t = v.tag == KW_TAG_REF ? tensor_of(r, v) : NULL;
    return t && kw_compute_dtype(t->dtype) == KW_FLOAT32 && t->dtype <= KW_BFLOAT16;
}

kw_value emit_like(rewriter *r, draft_node *before, const draft_node *model, const char *op, kw_value first) {
    kw_value args[KW_MAX_ARGS] = {first};
    memcpy(args + 1, model->args + 1, (model->n_args - 1) * sizeof *args);
    return emit(r, before, op, (kw_values){args, model->n_args});
}

kw_value emit_cast(rewriter *r, draft_node *before, kw_value v, kw_dtype dtype) {
    const kw_tensor *t = tensor_of(r, v);
    return !t || t->dtype == dtype ? v : EMIT(r, before, "aten::_to_copy", v, kw_dtype_value(dtype));
}

/* A constant cannot stand for what each run must have to itself. */
bool replace_result_alike(rewriter *r, draft_node *node, kw_value with) {
    const kw_tensor *old = tensor_of(r, result_of(node)), *new = tensor_of(r, with);
    if (!kw_ok(r->s) || !old || !new || old->dtype != new->dtype || !kw_same_ints(kw_sizes(old), kw_sizes(new)))
        return false;
    if (is_pinned(r, result_of(node))) {
        if (facts_of(r->d, with).is_external) return false;
        map_add(r->s, r->pinned, &with.i, sizeof with.i, 0);
    }
    if (r->restrided && map_find(r->restrided, &node->first_result, sizeof node->first_result)) mark_restrided(r, with);
    if (producer_of(r->d, with)) r->d->values.at[with.i].name = r->d->values.at[node->first_result].name;
    draft_replace(r->s, r->d, node->first_result, with);
    return true;
}

bool replace_result(rewriter *r, draft_node *node, kw_value with) {
    bool is_replaced = replace_result_alike(r, node, with);
    if (is_replaced) mark_restrided(r, with);
    return is_replaced;
}

/* The nodes that a rewrite adds are not visited. */
static void rewrite_in_order(rewriter *r, node_rewrite *rewrite, bool is_backwards) {
    kw_scope *outer = r->s, work = kw_scope_within(outer);
    int64_t n = 0;
    FOR_EACH_NODE(node, r->d) n++;
    draft_node **nodes = kw_alloc(&work, n, sizeof(draft_node *)), **next = nodes;
    FOR_EACH_NODE(node, r->d) {
        if (nodes) *next++ = node;
    }
    kw_scope turn = kw_scope_within(&work);
    r->s = &turn;
    for (int64_t i = 0; nodes && i < n && kw_ok(&turn); i++, kw_scope_reset(&turn)) {
        draft_node *node = nodes[is_backwards ? n - 1 - i : i];
        if (!node->is_removed) rewrite(r, node);
        if (kw_error_kind(&turn) != KW_OUT_OF_MEMORY) kw_error_clear(&turn);
    }
    r->s = outer;
    kw_scope_close(&turn);
    kw_scope_close(&work);
    if (kw_ok(outer)) draft_prune(r->d);
}

void rewrite_each(rewriter *r, node_rewrite *rewrite) {
    rewrite_in_order(r, rewrite, false);
}

void rewrite_each_backwards(rewriter *r, node_rewrite *rewrite) {
    rewrite_in_order(r, rewrite, true);
}
