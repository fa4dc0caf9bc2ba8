/* The order of the passes that need examples. */
#include "examples.h"
#include "rewriter.h"

static void rewrite(rewriter *r) {
    rewrite_each(r, drop_identity);
    find_aliases(r->s, r->d);
    make_writes_functional(r);
    anchor_layouts(r);
    rewrite_each(r, drop_copy);

    rewrite_each(r, recognise_bytes);
    rewrite_each(r, fold_the_rest);
    rewrite_each(r, recognise_codes);
    rewrite_each(r, recognise_activation);
    rewrite_each(r, recognise_norm);
    rewrite_each(r, fuse_attention);
    rewrite_each(r, share_key_heads);
    rewrite_each(r, fuse_experts);
    rewrite_each(r, fuse_rotation);
    rewrite_each(r, fuse_product);
    rewrite_each(r, join_siblings);
    rewrite_each(r, split_norm);
    rewrite_each(r, drop_unused_indices);
    rewrite_each(r, hoist_above_views);
    rewrite_each_backwards(r, fuse_elementwise);

    settle_layouts(r);
    rewrite_each(r, encode_cast_weight);
    rewrite_each(r, settle_sizes_of_codes);
    rewrite_each(r, read_codes);
    rewrite_each(r, widen_codes);
    rewrite_each(r, pair_copies);
    if (kw_ok(r->s)) attach_caches(r);
}

optimized optimize_segment(kw_scope *s, const kw_graph *graph, const workspace *w, kw_values inputs) {
    draft *d = draft_of(s, graph);
    rewriter r = {s, d, &w->target, w, scoped_map(s), scoped_map(s), scoped_map(s), scoped_map(s)};
    if (!kw_ok(s)) return (optimized){0};
    r.anchors = kw_alloc(s, d->values.n, sizeof *r.anchors);
    kw_scope rehearsal = kw_scope_within(s);
    r.s = &rehearsal;
    begin_rehearsal(r.s, r.on);
    set_input_examples(r.s, d, r.on, inputs);
    FOR_EACH_NODE(node, d) {
        if (kw_ok(r.s)) infer_examples(r.s, d, r.on, node);
    }
    if (kw_ok(r.s)) rewrite(&r);
    kw_scope_close(&rehearsal);
    for (int64_t i = 0; i < d->values.n; i++) draft_set_example(s, d, i, kw_none());
    return kw_ok(s) ? (optimized){d, {r.anchors, r.n_anchors}, r.has_permuted_anchor, r.spends_weights}
                    : (optimized){0};
}
