/* The passes over a whole graph that need no shapes. */
#include "graph/match.h"
#include "passes.h"

#include <keyway/autocast.h>
#include <keyway/private/values.h>

/* Regions */

/* The graph that a node of control flow is known to run once, and to no other effect; or NULL. Nothing that is compiled
 * requires a gradient. */
static const kw_graph *plain_body(kw_scope *s, const draft_node *node) {
    if (calls(node, "higher_order::cond")) {
        kw_value predicate = node_arg(node, "pred");
        return kw_is_number(predicate)
                   ? graph_in(node_arg(node, kw_as_float(predicate) != 0 ? "true_graph" : "false_graph"))
                   : NULL;
    }
    bool switches = calls(node, "higher_order::wrap_with_set_grad_enabled") ||
                    (calls(node, "higher_order::wrap_with_autocast") && !kw_autocast_in_use(s));
    return switches && node_arg(node, "enabled").tag == KW_TAG_BOOL && !node_arg(node, "enabled").i
               ? graph_in(node_arg(node, "graph"))
               : NULL;
}

/* Returns the node to go on with, or NULL if it did nothing. */
static draft_node *inline_region(kw_scope *s, draft *d, draft_node *node) {
    const kw_graph *body = plain_body(s, node);
    kw_values operands = body ? as_values(node_arg(node, "operands")) : (kw_values){0};
    if (!body || kw_graph_outputs(body).n != node->n_results || kw_graph_inputs(body).n != operands.n) return NULL;
    const draft_node *before = node->previous;
    kw_values outputs = draft_insert_graph(s, d, node, body, operands);
    draft_node *first = before ? before->next : d->first;
    for (int64_t i = 0; i < outputs.n; i++) draft_replace_after(s, d, node->first_result + i, outputs.at[i], node);
    if (kw_ok(s)) draft_remove(d, node);
    return live_node(first);
}

/* x.t_() is x.t() if nothing else has the tensor x. */
static void make_view_functional(kw_scope *s, draft *d, draft_node *node) {
    const kw_op *view = kw_op_has_tag(node->op, "inplace_view") ? kw_op_property(node->op, "functional") : NULL;
    const draft_node *maker = view && kw_op_schema(view)->is_view ? producer_of(d, node->args[0]) : NULL;
    if (!maker || sole_user(d, node->args[0]) != node || !is_pure(maker->effects)) return;
    const kw_rules *rules = kw_op_rules(maker->op);
    if (!maker->effects.aliased || (rules && rules->metadata_only)) draft_set_op(s, d, node, view);
}

/* Folding */

static bool is_constant(const draft *d, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (!is_constant(d, v.list[i])) return false;
    }
    return v.tag != KW_TAG_REF || held_tensor(d, v);
}

static bool gives_only_numbers(const draft_node *node) {
    const kw_schema *schema = kw_op_schema(node->op);
    for (int32_t i = 0; i < schema->n_results; i++) {
        uint32_t tag = schema->results[i].tag;
        if (!schema->results[i].is_scalar && (tag < KW_TAG_BOOL || tag > KW_TAG_COMPLEX)) return false;
    }
    return true;
}

/* Whether one set of results can serve for several calls: nothing writes to them, and the caller gets none. */
static bool can_share_results(const draft *d, const draft_node *node) {
    for (int64_t i = 0; i < node->n_results && !gives_only_numbers(node); i++) {
        alias_facts facts = facts_of(d, kw_ref(node->first_result + i));
        if (facts.is_written || facts.is_returned) return false;
    }
    return is_pure(node->effects);
}

static kw_value held_value(kw_scope *s, int64_t value, void *d) {
    (void)s;
    return kw_tensor_value(held_tensor(d, kw_ref(value)));
}

/* The operators of other plugins are left alone even if they are pure: they widen quantized weights. */
kw_values fold_constants(kw_scope *s, draft *d, draft_node *node) {
    const kw_values none = {0};
    if (!kw_ok(s) || !is_constant(d, kw_list_value(args_of(node))) || !can_share_results(d, node) ||
        kw_op_has_tag(node->op, "pure"))
        return none;
    kw_values results = draft_evaluate(s, node, held_value, d);
    bool folds = kw_ok(s) && is_plain(s, kw_list_value(results));
    kw_error_clear(s); /* The run will report the same error. */
    if (!folds) return none;
    for (int64_t i = 0; i < results.n; i++) draft_replace_after(s, d, node->first_result + i, results.at[i], node);
    if (kw_ok(s)) draft_remove(d, node);
    return kw_ok(s) ? results : none;
}

/* A chain of steps from one weight then takes no more memory than it does in a run. */
static void fold_and_let_go(kw_scope *s, draft *d, draft_node *node) {
    if (!is_constant(d, kw_list_value(args_of(node))) || widened_bytes(d, node)) return;
    kw_value args = kw_hold(s, kw_list_value(args_of(node)));
    fold_constants(s, d, node);
    draft_let_go(d, args);
}

/* Repeated work */

typedef ARRAY(char) bytes;

static void add_bytes(kw_scope *s, bytes *key, const void *from, size_t n) {
    if (n == 0 || !RESERVE(s, *key, (int64_t)n)) return;
    memcpy(key->at + key->n, from, n);
    key->n += (int64_t)n;
}

/* The only tensors among a draft's arguments are wrapped numbers. */
static void add_to_key(kw_scope *s, bytes *key, kw_value v) {
    if (v.tag == KW_TAG_TENSOR) v = kw_load_element(s, v.tensor->dtype, kw_data(v.tensor));
    add_bytes(s, key, &v, offsetof(kw_value, i));
    switch (v.tag) {
    case KW_TAG_STRING: return add_bytes(s, key, v.string, strlen(v.string) + 1);
    case KW_TAG_COMPLEX:
    case KW_TAG_INTS:
    case KW_TAG_FLOATS: return add_bytes(s, key, v.pointer, v.n * sizeof(int64_t));
    case KW_TAG_TENSORS:
    case KW_TAG_LIST:
        for (uint32_t i = 0; i < v.n; i++) add_to_key(s, key, flat_item(v, i));
        return;
    default: add_bytes(s, key, &v.i, sizeof v.i);
    }
}

typedef struct history {
    hash_map *calls; /* The first node that made each. */
    int64_t n_writes;
    bytes key;
} history;

static void reuse_earlier_call(kw_scope *s, draft *d, draft_node *node, history *h) {
    h->n_writes += node->effects.written || node->effects.writes_within || node->effects.is_unknown;
    if (!can_share_results(d, node)) return;
    alias_facts read = facts_of(d, kw_list_value(args_of(node)));
    int64_t head[] = {(intptr_t)node->op, read.is_written || read.is_external ? h->n_writes : 0};
    h->key.n = 0;
    add_bytes(s, &h->key, head, sizeof head);
    add_to_key(s, &h->key, kw_list_value(args_of(node)));
    draft_node **first = map_add(s, h->calls, h->key.at, h->key.n, sizeof(draft_node *));
    if (!first) return;
    if (!*first || (*first)->is_removed || (*first)->n_results != node->n_results) {
        *first = node;
        return;
    }
    for (int64_t i = 0; i < node->n_results; i++)
        draft_replace_after(s, d, node->first_result + i, kw_ref((*first)->first_result + i), node);
    if (kw_ok(s)) draft_remove(d, node);
}

void simplify(kw_scope *s, draft *d) {
    kw_scope work = kw_scope_within(s);
    history h = {scoped_map(&work)};
    kw_scope step = kw_scope_within(&work);
    for (draft_node *node = d->first; node->op && kw_ok(&step); kw_scope_reset(&step)) {
        draft_node *inlined = inline_region(&step, d, node);
        if (!inlined) make_view_functional(&step, d, node);
        node = inlined ?: node->next;
    }
    draft_prune(d);
    find_aliases(&step, d);
    for (draft_node *node = d->first; node->op && kw_ok(&step); kw_scope_reset(&step)) {
        draft_node *inlined = inline_region(&step, d, node);
        if (!inlined) fold_and_let_go(&step, d, node);
        if (!node->is_removed) reuse_earlier_call(&step, d, node, &h);
        node = inlined ?: live_node(node->next);
    }
    kw_scope_close(&step);
    free(h.key.at);
    kw_scope_close(&work);
}
