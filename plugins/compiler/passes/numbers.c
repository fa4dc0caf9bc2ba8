/* Finds what a number reaches by rehearsing the graph with two of them. A wrong guess costs only time, as each segment
 * is bound for the shapes that it really gets. */
#include "examples.h"
#include "passes.h"
#include "segment.h"

#include <keyway/shapes.h>

/* NULL if the graph does not take the numbers that are so far from those of `inputs`. */
static draft *rehearsed(kw_scope *s, const kw_graph *graph, const target *on, kw_values inputs, int64_t distance) {
    draft *d = draft_of(s, graph);
    kw_scope rehearsal = kw_scope_within(s);
    kw_value *moved = kw_alloc(&rehearsal, inputs.n, sizeof *moved);
    for (int64_t i = 0; moved && i < inputs.n; i++)
        moved[i] =
            inputs.at[i].tag == KW_TAG_INT ? kw_int((int64_t)((uint64_t)inputs.at[i].i + distance)) : inputs.at[i];
    begin_rehearsal(&rehearsal, on);
    if (moved) set_input_examples(&rehearsal, d, on, (kw_values){moved, inputs.n});
    for (const draft_node *node = moved ? d->first : NULL; kw_ok(&rehearsal) && node && node->op; node = node->next)
        infer_examples(&rehearsal, d, on, node);
    bool has_worked = kw_ok(&rehearsal);
    kw_error_clear(&rehearsal);
    kw_scope_close(&rehearsal);
    return has_worked ? d : NULL;
}

static bool differs(const draft *a, const draft *b, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (differs(a, b, v.list[i])) return true;
    }
    if (v.tag != KW_TAG_REF) return false;
    const kw_tensor *x = example_of(a, v), *y = example_of(b, v);
    if (!x || !y) return a->values.at[v.i].example.i != b->values.at[v.i].example.i;
    return x->offset != y->offset || !kw_same_ints(kw_sizes(x), kw_sizes(y));
}

static bool only_takes_views(const draft_node *first, const draft_node *end) {
    while (first != end && needs_no_kernel(first)) first = first->next;
    return first == end;
}

static compiled *make_segment(kw_scope *s, const kw_graph *graph, void *w) {
    return segment_new(s, graph, w, true);
}

compiled *cut_at_numbers(kw_scope *s, const kw_graph *graph, workspace *w, kw_values inputs) {
    if (!kw_ok(s)) return NULL;
    draft *d = rehearsed(s, graph, &w->target, inputs, 0);
    const draft *other = rehearsed(s, graph, &w->target, inputs, 1) ?: rehearsed(s, graph, &w->target, inputs, -1);
    hash_map *cuts = scoped_map(s);
    if (!d || !other || !cuts) return NULL;
    int64_t n_cut = 0, n_kept = 0;
    FOR_EACH_NODE(node, d) {
        bool is_cut = differs(d, other, kw_list_value(args_of(node)));
        if (is_cut) map_add_address(s, cuts, node, 0);
        *(is_cut ? &n_cut : &n_kept) += !only_takes_views(node, node->next);
    }
    if (n_cut > n_kept) return NULL;
    draft_node *first = d->first;
    for (draft_node *node = first; node && kw_ok(s); node = node->next) {
        if (node->op && !map_find_address(cuts, node)) continue;
        if (!only_takes_views(first, node)) compile_stretch(s, d, first, node, make_segment, w);
        first = node->next;
    }
    return interpreted(s, draft_finish(s, d));
}
