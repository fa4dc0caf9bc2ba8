#include "private.h"

#include <keyway/private/values.h>
#include <string.h>

kw_value map_refs(kw_scope *s, kw_value v, kw_value (*map)(kw_scope *s, int64_t value, void *data), void *data) {
    if (v.tag == KW_TAG_REF) return map(s, v.i, data);
    kw_value *items = v.tag == KW_TAG_LIST ? kw_alloc(s, v.n, sizeof *items) : NULL;
    if (!items) return v.tag == KW_TAG_LIST ? kw_list_value((kw_values){0}) : v;
    for (uint32_t i = 0; i < v.n; i++) items[i] = map_refs(s, v.list[i], map, data);
    return kw_list_value((kw_values){items, v.n});
}

kw_values draft_evaluate(kw_scope *s, const draft_node *node, kw_value (*map)(kw_scope *s, int64_t value, void *data),
                         void *data) {
    kw_values results = kw_invoke(s, node->op, as_values(map_refs(s, kw_list_value(args_of(node)), map, data)), NULL);
    kw_value *flat = kw_alloc(s, node->n_results, sizeof *flat);
    int64_t n = 0;
    for (int64_t r = 0; r < results.n && flat; r++) {
        for (int64_t i = 0; i < flat_count(results.at[r]); i++, n++) {
            if (n < node->n_results) flat[n] = flat_item(results.at[r], i);
        }
    }
    bool fits = KW_CHECK(s, n == node->n_results, "%s gave %" PRId64 " results, but the graph expects %" PRId64,
                         kw_op_name(node->op), n, node->n_results);
    return (kw_values){flat, fits ? n : 0};
}

/* Lifetime */

static void destroy_draft(kw_object *object) {
    draft *d = (draft *)object;
    for (const draft_node *node = d->first; node; node = node->next) {
        if (node->args) kw_value_release(kw_list_value(args_of(node)));
    }
    for (int64_t i = 0; i < d->values.n; i++) {
        kw_release(d->values.at[i].held);
        kw_value_release(d->values.at[i].example);
    }
    for (int64_t i = 0; i < d->sources.n; i++) kw_value_release(d->sources.at[i]);
    map_clear(&d->held_values, NULL);
    arena_free(&d->memory);
    free(d->values.at);
    free(d->inputs.at);
    free(d->sources.at);
}

static void keep_source(kw_scope *s, draft *d, const kw_graph *graph) {
    APPEND(s, d->sources, kw_value_own(s, kw_object_value(graph)));
}

/* Returns the number of the first. */
static int64_t add_values(kw_scope *s, draft *d, int64_t n) {
    int64_t first = d->values.n;
    for (int64_t i = first; i < first + n && kw_ok(s); i++) {
        APPEND(s, d->values, (draft_value){.next_alias = i, .alias_parent = i});
    }
    return first;
}

kw_value draft_hold(kw_scope *s, draft *d, kw_tensor *t) {
    kw_value *value = t ? map_add_address(s, &d->held_values, t, sizeof *value) : NULL;
    if (!value) return kw_none();
    if (held_tensor(d, *value) == t) return *value;
    int64_t number = add_values(s, d, 1);
    if (!kw_ok(s)) return kw_none();
    d->values.at[number].held = kw_retain(t);
    d->values.at[number].facts.is_external = true;
    return *value = kw_ref(number);
}

void draft_set_example(kw_scope *s, draft *d, int64_t value, kw_value example) {
    if (!kw_ok(s)) return;
    kw_value before = d->values.at[value].example;
    d->values.at[value].example = kw_value_own(s, example);
    kw_value_release(before);
}

/* Arguments */

/* `v` with references in place of its tensors. A wrapped number stays, as the literal that it is. */
static kw_value with_held_tensors(kw_scope *s, draft *d, kw_value v) {
    if (v.tag == KW_TAG_TENSOR) return v.tensor->flags & KW_IS_WRAPPED_NUMBER ? v : draft_hold(s, d, v.tensor);
    int64_t n_tensors = 0;
    for (int64_t i = 0; can_list_tensors(v) && i < v.n; i++) n_tensors += flat_item(v, i).tag >= KW_TAG_TENSOR;
    kw_value *items = n_tensors > 0 ? kw_alloc(s, v.n, sizeof *items) : NULL;
    if (!items) return v;
    for (uint32_t i = 0; i < v.n; i++) items[i] = with_held_tensors(s, d, flat_item(v, i));
    return kw_list_value((kw_values){items, v.n});
}

static void end_uses(draft *d, kw_value v) {
    if (v.tag == KW_TAG_REF) d->values.at[v.i].n_uses--;
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) end_uses(d, v.list[i]);
}

/* `args` have the types of the node's schema. */
static void set_args(kw_scope *s, draft *d, draft_node *node, kw_values args) {
    kw_value owned = kw_value_own(s, with_held_tensors(s, d, kw_list_value(args)));
    if (!kw_ok(s)) return;
    if (node->args) {
        end_uses(d, kw_list_value(args_of(node)));
        kw_value_release(kw_list_value(args_of(node)));
    }
    node->args = (kw_value *)owned.list;
    node->n_args = owned.n;
    node->n_rebinds++;
    add_uses(s, d, node, &owned);
    if (node->op) node->effects = effects_of(node->op, node->args);
}

static void bind_args(kw_scope *s, draft *d, draft_node *node, const kw_op *op, kw_values args,
                      const char *const *names) {
    kw_scope work = kw_scope_within(s);
    if (op) args = kw_bind(&work, op, args, names);
    if (kw_ok(&work)) node->op = op;
    set_args(&work, d, node, args);
    if (kw_ok(&work)) add_aliases(&work, d, node);
    kw_scope_close(&work);
}

void draft_set_arg(kw_scope *s, draft *d, draft_node *node, int64_t position, kw_value arg) {
    kw_value *args = kw_alloc(s, node->n_args, sizeof *args);
    if (!args) return;
    memcpy(args, node->args, node->n_args * sizeof *args);
    args[position] = arg;
    bind_args(s, d, node, node->op, (kw_values){args, node->n_args}, NULL);
}

void draft_set_op(kw_scope *s, draft *d, draft_node *node, const kw_op *op) {
    if (!kw_ok(s)) return;
    kw_value args[KW_MAX_ARGS];
    const char *names[KW_MAX_ARGS];
    int64_t n = 0;
    for (int64_t i = 0; i < node->n_args; i++) {
        names[n] = kw_op_schema(node->op)->args[i].name;
        if (kw_op_arg_index(op, names[n]) >= 0) args[n++] = node->args[i];
    }
    bind_args(s, d, node, op, (kw_values){args, n}, names);
}

/* Adding nodes */

/* The node has no arguments yet. Its results are values that have been added. */
static draft_node *link_node(kw_scope *s, draft *d, draft_node *before, const kw_op *op, int64_t first,
                             int64_t n_results) {
    draft_node *node = arena_alloc(s, &d->memory, 1, sizeof *node);
    if (!node) return NULL;
    *node = (draft_node){op,
                         .first_result = first,
                         .n_results = n_results,
                         .position = before->position,
                         .previous = before->previous,
                         .next = before};
    *(node->previous ? &node->previous->next : &d->first) = before->previous = node;
    for (int64_t i = 0; i < n_results; i++) d->values.at[first + i].producer = node;
    return node;
}

draft_node *draft_insert(kw_scope *s, draft *d, draft_node *before, const kw_op *op, kw_values args,
                         const char *const *names, int64_t n_results) {
    draft_node *node = link_node(s, d, live_node(before), op, add_values(s, d, n_results), n_results);
    if (node) bind_args(s, d, node, op, args, names);
    return kw_ok(s) ? node : NULL;
}

kw_value draft_call(kw_scope *s, draft *d, draft_node *before, const char *op, kw_values args) {
    const kw_op *found = kw_find_op(s, op);
    const draft_node *node =
        found ? draft_insert(s, d, before, found, args, NULL, kw_op_schema(found)->n_results) : NULL;
    return node && node->n_results > 0 ? result_of(node) : kw_none();
}

static kw_value item_at(kw_scope *s, int64_t i, void *values) {
    (void)s;
    return ((const kw_value *)values)[i];
}

kw_values draft_insert_graph(kw_scope *s, draft *d, draft_node *before, const kw_graph *graph, kw_values inputs) {
    kw_ints numbers = kw_graph_inputs(graph);
    (void)KW_CHECK(s, inputs.n == numbers.n, "the graph takes %" PRId64 " inputs, not %" PRId64, numbers.n, inputs.n);
    kw_value *values = kw_alloc(s, kw_graph_value_count(graph), sizeof *values);
    keep_source(s, d, graph);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) values[numbers.at[i]] = inputs.at[i];
    for (int64_t i = 0; i < kw_graph_node_count(graph) && kw_ok(s); i++) {
        const kw_node *old = kw_graph_node(graph, i);
        kw_values args = as_values(map_refs(s, kw_list_value(old->args), item_at, values));
        const draft_node *node = draft_insert(s, d, before, old->op, args, NULL, old->n_results);
        for (int64_t j = 0; node && j < old->n_results; j++) {
            values[old->first_result + j] = kw_ref(node->first_result + j);
            d->values.at[node->first_result + j].name = kw_graph_value_name(graph, old->first_result + j);
        }
    }
    return kw_ok(s) ? as_values(map_refs(s, kw_list_value(kw_graph_outputs(graph)), item_at, values)) : (kw_values){0};
}

static void read_graph(kw_scope *s, draft *d, const kw_graph *graph) {
    keep_source(s, d, graph);
    add_values(s, d, kw_graph_value_count(graph));
    for (int64_t i = 0; i < d->values.n; i++) {
        d->values.at[i].name = kw_graph_value_name(graph, i);
        draft_set_example(s, d, i, kw_graph_value_example(graph, i));
    }
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; i < inputs.n; i++) {
        if (APPEND(s, d->inputs, inputs.at[i])) d->values.at[inputs.at[i]].is_input = true;
    }
    d->first = d->outputs = arena_alloc(s, &d->memory, 1, sizeof(draft_node));
    for (int64_t i = 0; i < kw_graph_node_count(graph) && kw_ok(s); i++) {
        const kw_node *old = kw_graph_node(graph, i);
        draft_node *node = link_node(s, d, d->outputs, old->op, old->first_result, old->n_results);
        set_args(s, d, node, old->args);
        d->outputs->position++;
    }
    set_args(s, d, d->outputs, kw_graph_outputs(graph));
}

draft *draft_of(kw_scope *s, const kw_graph *graph) {
    static const kw_type type = {"Draft", destroy_draft};
    draft *d = KW_CHECK(s, graph, "no graph was given") ? kw_object_new(s, &type, sizeof *d) : NULL;
    if (!d) return NULL;
    kw_scope work = kw_scope_within(s);
    read_graph(&work, d, graph);
    find_aliases(&work, d);
    kw_scope_close(&work);
    return kw_ok(s) ? d : NULL;
}

/* Removing nodes */

/* Even an unused call may matter: a random one moves its generator on. */
static bool is_needed(const draft *d, const draft_node *node) {
    bool is_used = node->n_results == 0 || d->values.at[node->first_result].n_uses > 0 || uses_later_results(d, node);
    return is_used || !is_pure(node->effects) || node->effects.checks_indices;
}

/* A removed node keeps `next`, for whoever is walking the list. Its `previous` links those that have yet to let go of
 * their arguments. */
static void unlink_node(draft *d, draft_node *node, draft_node **pending) {
    *(node->previous ? &node->previous->next : &d->first) = node->next;
    node->next->previous = node->previous;
    node->is_removed = true;
    node->previous = *pending;
    *pending = node;
}

static void unlink_unneeded(draft *d, kw_value v, draft_node **pending) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) unlink_unneeded(d, v.list[i], pending);
    if (v.tag != KW_TAG_REF) return;
    draft_node *producer = d->values.at[v.i].producer;
    if (producer && !producer->is_removed && !is_needed(d, producer)) unlink_node(d, producer, pending);
}

void draft_remove(draft *d, draft_node *node) {
    draft_node *pending = NULL;
    if (!node->is_removed) unlink_node(d, node, &pending);
    while (pending) {
        draft_node *gone = pending;
        kw_value args = kw_list_value(args_of(gone));
        pending = gone->previous;
        end_uses(d, args);
        unlink_unneeded(d, args, &pending);
        kw_value_release(args);
    }
}

void draft_prune(draft *d) {
    FOR_EACH_NODE(node, d) {
        if (!is_needed(d, node)) draft_remove(d, node);
    }
    for (int64_t i = 0; i < d->values.n; i++) draft_let_go(d, kw_ref(i));
}

void draft_let_go(draft *d, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) draft_let_go(d, v.list[i]);
    draft_value *value = v.tag == KW_TAG_REF ? &d->values.at[v.i] : NULL;
    if (!value || value->n_uses > 0 || value->is_input) return;
    kw_release(value->held);
    value->held = NULL;
}

/* Replacing values */

typedef struct substitution {
    int64_t value;
    kw_value with;
} substitution;

static kw_value substituted(kw_scope *s, int64_t value, void *data) {
    (void)s;
    const substitution *sub = data;
    return value == sub->value ? sub->with : kw_ref(value);
}

static bool comes_after(const draft_node *node, const draft_node *earlier) {
    if (node->position != earlier->position) return node->position > earlier->position;
    while (earlier->next && earlier->next->position == node->position) {
        earlier = earlier->next;
        if (earlier == node) return true;
    }
    return false;
}

/* One reference for another needs no binding, and so no copy of arguments that may be thousands long. */
static void redirect(kw_scope *s, draft *d, draft_node *user, kw_value *v, const substitution *sub) {
    for (uint32_t i = 0; v->tag == KW_TAG_LIST && i < v->n; i++) redirect(s, d, user, (kw_value *)&v->list[i], sub);
    if (v->tag != KW_TAG_REF || v->i != sub->value) return;
    end_uses(d, *v);
    *v = sub->with;
    add_uses(s, d, user, v);
}

void draft_replace_after(kw_scope *s, draft *d, int64_t value, kw_value with, const draft_node *after) {
    kw_scope work = kw_scope_within(s);
    substitution sub = {value, with_held_tensors(&work, d, with)};
    for (const draft_use *use = d->values.at[value].uses; use && sub.with.tag == KW_TAG_REF; use = use->next) {
        if (known_slot(use) && (!after || comes_after(use->user, after)))
            redirect(&work, d, use->user, use->slot, &sub);
    }
    for (draft_node **user = users_of(&work, d, value); *user && kw_ok(&work); user++) {
        kw_value args = kw_list_value(args_of(*user));
        if (after && !comes_after(*user, after)) continue;
        if (sub.with.tag == KW_TAG_REF) {
            redirect(&work, d, *user, &args, &sub);
        } else {
            bind_args(&work, d, *user, (*user)->op, as_values(map_refs(&work, args, substituted, &sub)), NULL);
        }
    }
    if (kw_ok(&work) && sub.with.tag == KW_TAG_REF) {
        join_aliases(d, value, sub.with.i);
        d->values.at[sub.with.i].name = d->values.at[sub.with.i].name ?: d->values.at[value].name;
    }
    kw_scope_close(&work);
}

void draft_replace(kw_scope *s, draft *d, int64_t value, kw_value with) {
    draft_replace_after(s, d, value, with, NULL);
    draft_node *producer = kw_ok(s) ? d->values.at[value].producer : NULL;
    if (producer && !is_needed(d, producer)) draft_remove(d, producer);
}

/* Writing graphs */

typedef struct writer {
    const draft *d;
    kw_graph *graph;
    hash_map *numbers; /* In the graph, by value. */
} writer;

static void carry_over(kw_scope *s, writer *w, int64_t value, int64_t number) {
    int64_t *noted = map_add(s, w->numbers, &value, sizeof value, sizeof *noted);
    if (noted) *noted = number;
    kw_graph_label(s, w->graph, number, w->d->values.at[value].name, w->d->values.at[value].example);
}

static kw_value written_value(kw_scope *s, int64_t value, void *data) {
    const writer *w = data;
    const int64_t *number = map_find(w->numbers, &value, sizeof value);
    if (number) return kw_ref(*number);
    kw_tensor *held = w->d->values.at[value].held;
    if (!held) kw_fail(s, KW_INTERNAL, "the value %" PRId64 " is used before it is made", value);
    return kw_tensor_value(held);
}

kw_graph *draft_extract(kw_scope *s, const draft *d, draft_node *first, const draft_node *end, kw_ints inputs,
                        kw_values outputs) {
    kw_graph *graph = kw_graph_new(s);
    kw_scope work = kw_scope_within(s);
    writer w = {d, graph, scoped_map(&work)};
    kw_scope step = kw_scope_within(&work);
    for (int64_t i = 0; i < inputs.n && kw_ok(&step); i++)
        carry_over(&step, &w, inputs.at[i], kw_graph_add_input(&step, graph));
    for (const draft_node *node = first; node != end && kw_ok(&step); node = node->next) {
        kw_values args = as_values(map_refs(&step, kw_list_value(args_of(node)), written_value, &w));
        int64_t number = kw_graph_add_node(&step, graph, node->op, args, NULL, node->n_results);
        for (int64_t i = 0; i < node->n_results; i++) carry_over(&step, &w, node->first_result + i, number + i);
        kw_scope_reset(&step);
    }
    if (kw_ok(&step))
        kw_graph_finish(&step, graph, as_values(map_refs(&step, kw_list_value(outputs), written_value, &w)));
    kw_scope_close(&step);
    kw_scope_close(&work);
    return kw_ok(s) ? graph : NULL;
}

kw_graph *draft_finish(kw_scope *s, draft *d) {
    int64_t *inputs = kw_ok(s) ? kw_alloc(s, d->inputs.n, sizeof *inputs) : NULL, n = 0;
    if (!inputs) return NULL;
    draft_prune(d);
    for (int64_t i = 0; i < d->inputs.n; i++) {
        if (!d->values.at[d->inputs.at[i]].held) inputs[n++] = d->inputs.at[i];
    }
    return draft_extract(s, d, d->first, d->outputs, (kw_ints){inputs, n}, args_of(d->outputs));
}

void draft_hold_input(kw_scope *s, draft *d, int64_t position, kw_tensor *t) {
    if (kw_ok(s)) d->values.at[d->inputs.at[position]].held = kw_retain(t);
}

kw_value draft_add_input(kw_scope *s, draft *d, kw_value held_or_none) {
    int64_t number = held_or_none.tag == KW_TAG_REF ? held_or_none.i : add_values(s, d, 1);
    if (!APPEND(s, d->inputs, number)) return kw_none();
    draft_value *value = &d->values.at[number];
    kw_release(value->held);
    value->held = NULL;
    value->is_input = value->facts.is_external = true;
    return kw_ref(number);
}
