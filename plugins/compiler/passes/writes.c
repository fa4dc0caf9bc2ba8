/* Models write in place to save memory, which a plan saves anyway; and no pattern can match across a write. */
#include "examples.h"
#include "rewriter.h"

#include <keyway/shapes.h>

/* Whether a tensor that may share memory with the node's target was made before the node, and is read after it. */
static bool has_live_alias(const draft *d, const draft_node *node) {
    enum { MOST_ALIASES = 256 }; /* Keeps the time linear. */
    int64_t target = node->args[0].i, n_seen = 0;
    for (int64_t v = d->values.at[target].next_alias; v != target; v = d->values.at[v].next_alias) {
        const draft_node *maker = d->values.at[v].producer;
        bool is_older = maker && !maker->is_removed && maker->position < node->position;
        if (++n_seen > MOST_ALIASES || (is_older && last_use(d, v) > node->position)) return true;
    }
    return false;
}

/* In place, the result has the target's dtype and sizes, whatever the other operands are. */
static bool gives_the_same(rewriter *r, draft_node *node, const kw_op *functional) {
    const kw_tensor *target = tensor_of(r, node->args[0]);
    kw_scope attempt = kw_scope_within(r->s);
    const draft_node *trial = draft_insert(&attempt, r->d, node, functional, args_of(node), NULL, 1);
    if (trial) infer_examples(&attempt, r->d, r->on, trial);
    const kw_tensor *result = trial && kw_ok(&attempt) ? example_of(r->d, result_of(trial)) : NULL;
    bool is_same = result && result->dtype == target->dtype && kw_same_ints(kw_sizes(result), kw_sizes(target));
    if (kw_error_kind(&attempt) != KW_OUT_OF_MEMORY) kw_error_clear(&attempt);
    kw_scope_close(&attempt);
    if (trial) draft_remove(r->d, (draft_node *)trial);
    return is_same;
}

static void make_functional(rewriter *r, draft_node *node) {
    draft *d = r->d;
    if (node->effects.written != 1 || node->n_results != 1 || !kw_op_has_tag(node->op, "pointwise")) return;
    const kw_op *functional = kw_op_property(node->op, "functional");
    kw_value target = node->args[0];
    const draft_node *maker = producer_of(d, target);
    const kw_tensor *t = tensor_of(r, target);
    if (!functional || !maker || !t || facts_of(d, target).is_external) return;
    if (!kw_is_dense(t) || t->numel * kw_dtype_size(t->dtype) != t->storage->bytes) return;
    if (has_live_alias(d, node) || !gives_the_same(r, node, functional)) return;
    draft_replace_after(r->s, d, target.i, result_of(node), node);
    draft_set_op(r->s, d, node, functional);
    mark_restrided(r, result_of(node));
}

void make_writes_functional(rewriter *r) {
    FOR_EACH_NODE(node, r->d) {
        if (kw_ok(r->s)) make_functional(r, node);
    }
    find_aliases(r->s, r->d);
}
