/* Values that may share memory are joined in sets. It errs on the safe side: two halves of one tensor count as
 * aliases, and so do the argument and the result of a reshape that happens to copy. */
#include "private.h"

#include <keyway/private/library.h>

static draft_value *root_of(const draft *d, int64_t value) {
    draft_value *values = d->values.at;
    while (values[value].alias_parent != value) {
        value = values[value].alias_parent = values[values[value].alias_parent].alias_parent;
    }
    return &values[value];
}

static alias_facts either(alias_facts a, alias_facts b) {
    return (alias_facts){a.is_written || b.is_written, a.is_returned || b.is_returned, a.is_external || b.is_external};
}

void join_aliases(draft *d, int64_t a, int64_t b) {
    draft_value *kept = root_of(d, a), *joined = root_of(d, b);
    if (kept == joined) return;
    joined->alias_parent = kept->alias_parent;
    kept->facts = either(kept->facts, joined->facts);
    int64_t next = kept->next_alias;
    kept->next_alias = joined->next_alias;
    joined->next_alias = next;
}

bool may_alias(const draft *d, int64_t a, int64_t b) {
    return root_of(d, a) == root_of(d, b);
}

alias_facts facts_of(const draft *d, kw_value v) {
    alias_facts facts = v.tag == KW_TAG_REF ? root_of(d, v.i)->facts : (alias_facts){0};
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) facts = either(facts, facts_of(d, v.list[i]));
    return facts;
}

static void add_facts(draft *d, kw_value v, alias_facts facts) {
    if (v.tag == KW_TAG_REF) root_of(d, v.i)->facts = either(root_of(d, v.i)->facts, facts);
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) add_facts(d, v.list[i], facts);
}

static void join_all(draft *d, kw_value v, int64_t value) {
    if (v.tag == KW_TAG_REF) join_aliases(d, v.i, value);
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) join_all(d, v.list[i], value);
}

/* `outside` stands for `inside` of a subgraph. `firsts` has, by set of the subgraph, the first value that did so. */
static void link_through(kw_scope *s, draft *d, kw_value outside, const draft *inner, kw_value inside,
                         hash_map *firsts) {
    if (outside.tag != KW_TAG_REF || inside.tag != KW_TAG_REF) return;
    kw_value *first = map_add_address(s, firsts, root_of(inner, inside.i), sizeof *first);
    if (!first) return;
    if (first->tag == KW_TAG_NONE) *first = outside;
    join_aliases(d, first->i, outside.i);
    add_facts(d, outside, (alias_facts){.is_written = facts_of(inner, inside).is_written});
}

/* The lists among a higher-order operator's arguments, joined, are the inputs of each of its graphs. A loop's results
 * are new tensors, but from its second turn on it writes to what the turn before returned. */
static void add_aliases_within(kw_scope *s, draft *d, const draft_node *node, const kw_graph *graph) {
    kw_scope work = kw_scope_within(s);
    const draft *inner = draft_of(&work, graph);
    hash_map *firsts = scoped_map(&work);
    bool feeds_back = node->effects.writes_within && kw_op_has_tag(node->op, "loop");
    int64_t n = 0;
    for (int64_t i = 0; i < node->n_args && kw_ok(&work); i++) {
        kw_value list = node->args[i];
        for (uint32_t j = 0; list.tag == KW_TAG_LIST && j < list.n && n < inner->inputs.n; j++, n++) {
            link_through(&work, d, list.list[j], inner, kw_ref(inner->inputs.at[n]), firsts);
            if (feeds_back && n < node->n_results) join_all(d, list.list[j], node->first_result + n);
        }
    }
    for (int64_t i = 0; i < node->n_results && kw_ok(&work) && i < inner->outputs->n_args; i++) {
        kw_value result = kw_ref(node->first_result + i), output = inner->outputs->args[i];
        link_through(&work, d, result, inner, output, firsts);
        add_facts(d, result, (alias_facts){.is_external = facts_of(inner, output).is_external});
    }
    kw_scope_close(&work);
}

void add_aliases(kw_scope *s, draft *d, const draft_node *node) {
    if (!node->op) return add_facts(d, kw_list_value(args_of(node)), (alias_facts){.is_returned = true});
    FOR_EACH_BIT(i, node->effects.written) add_facts(d, node->args[i], (alias_facts){.is_written = true});
    FOR_EACH_BIT(i, node->effects.aliased) {
        for (int64_t j = 0; j < node->n_results; j++) join_all(d, node->args[i], node->first_result + j);
    }
    for (int64_t i = 0; i < node->n_args; i++) {
        if (graph_in(node->args[i])) add_aliases_within(s, d, node, graph_in(node->args[i]));
    }
}

void find_aliases(kw_scope *s, draft *d) {
    kw_scope work = kw_scope_within(s);
    hash_map *holders = scoped_map(&work); /* By storage, counted from 1. */
    for (int64_t i = 0; i < d->values.n && kw_ok(&work); i++) {
        draft_value *value = &d->values.at[i];
        value->next_alias = value->alias_parent = i;
        value->facts = (alias_facts){.is_external = !value->producer};
        int64_t *first = value->held ? map_add_address(&work, holders, value->held->storage, sizeof *first) : NULL;
        if (first && !*first) *first = i + 1;
        if (first) join_aliases(d, *first - 1, i);
    }
    for (const draft_node *node = d->first; node && kw_ok(&work); node = node->next) add_aliases(&work, d, node);
    kw_scope_close(&work);
}

/* Nothing tells whether two inputs share memory. */
static bool may_overlap(const draft *d, kw_value a, kw_value b) {
    for (uint32_t i = 0; a.tag == KW_TAG_LIST && i < a.n; i++) {
        if (may_overlap(d, b, a.list[i])) return true;
    }
    if (a.tag != KW_TAG_REF) return false;
    if (b.tag != KW_TAG_REF) return b.tag == KW_TAG_LIST && may_overlap(d, b, a);
    return may_alias(d, a.i, b.i) || (facts_of(d, a).is_external && facts_of(d, b).is_external);
}

bool can_delay(const draft *d, const draft_node *node, const draft_node *later) {
    enum { FARTHEST = 1000 }; /* Keeps the time linear. */
    kw_value read = kw_list_value(args_of(node));
    alias_facts facts = facts_of(d, read);
    if (node == later || (!facts.is_written && !facts.is_external)) return true;
    const draft_node *between = node->next;
    for (int n = 0; between && between != later && n < FARTHEST; between = between->next, n++) {
        if (between->effects.writes_within || between->effects.is_unknown) return false;
        FOR_EACH_BIT(i, between->effects.written) {
            if (may_overlap(d, between->args[i], read)) return false;
        }
    }
    return between == later;
}
