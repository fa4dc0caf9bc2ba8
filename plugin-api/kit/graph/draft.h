/* A graph that can be edited. Whatever analyses or rewrites a kw_graph does it through one of these:
 *
 *     draft *d = draft_of(s, graph);
 *     FOR_EACH_NODE(node, d) {
 *         if (calls(node, "aten::clone")) draft_replace(s, d, node->first_result, node->args[0]);
 *     }
 *     kw_graph *without_clones = draft_finish(s, d);
 *
 * Its values keep the numbers that they had in the graph, and new ones follow. A tensor among the graph's arguments
 * becomes a value too, which the draft holds. The functions do nothing once the scope has failed. */
#pragma once

#include "arena.h"
#include "array.h"
#include "effects.h"
#include "hash_map.h"

#include <keyway/private/words.h>
#include <keyway/tensor.h>
#include <string.h>

typedef struct draft_node {
    const kw_op *op; /* NULL for the last node, whose arguments are the outputs. */
    kw_value *args;  /* Change them with draft_set_arg. */
    int64_t n_args;
    int64_t first_result, n_results;
    effects effects;
    int64_t position; /* It never falls along the list. A new node has that of the node after it. */
    bool is_removed;
    int64_t n_rebinds; /* How often it has got new arguments. */
    struct draft_node *previous, *next;
} draft_node;

/* What is true of values that may share memory. */
typedef struct alias_facts {
    bool is_written;
    bool is_returned;
    bool is_external; /* One of them is an input, or is held. */
} alias_facts;

typedef struct draft_value {
    draft_node *producer; /* NULL for an input, and for a value that is held. */
    kw_tensor *held;
    bool is_input;
    kw_value example;
    const char *name;
    int64_t n_uses; /* Being an output is one. */
    struct draft_use *uses;

    /* The values that may share memory form a ring, and a tree whose root has their facts. */
    int64_t next_alias, alias_parent;
    alias_facts facts;
} draft_value;

typedef struct draft {
    kw_object object;
    draft_node *first, *outputs;
    ARRAY(draft_value) values;
    ARRAY(int64_t) inputs;   /* As the graph had them, held ones too. */
    ARRAY(kw_value) sources; /* The graphs that own the names. */
    arena memory;
    hash_map held_values; /* By tensor. */
} draft;

/* The node may be removed, and others inserted, along the way. */
#define FOR_EACH_NODE(node, d)                                                                                         \
    for (draft_node * (node) = live_node((d)->first); (node)->op; (node) = live_node((node)->next))

static inline draft_node *live_node(draft_node *node) {
    while (node->is_removed) node = node->next;
    return node;
}

/* draft.c: reading and writing graphs, and editing */

/* The scope owns the draft, whose aliases have been found. NULL on failure. */
draft *draft_of(kw_scope *s, const kw_graph *graph);

/* The nodes from `first` up to `end`, as a graph with these inputs and outputs. NULL on failure. */
kw_graph *draft_extract(kw_scope *s, const draft *d, draft_node *first, const draft_node *end, kw_ints inputs,
                        kw_values outputs);

/* The whole, less what is unused. The inputs that are held are left out. NULL on failure. */
kw_graph *draft_finish(kw_scope *s, draft *d);

/* A reference to a value that is `t`; None for NULL. */
kw_value draft_hold(kw_scope *s, draft *d, kw_tensor *t);

/* Makes an input stand for `t`. Call find_aliases afterwards, as two may share a storage. */
void draft_hold_input(kw_scope *s, draft *d, int64_t position, kw_tensor *t);

/* Adds an input after the others: a new value, or for a reference, one that was held until now. */
kw_value draft_add_input(kw_scope *s, draft *d, kw_value held_or_none);

/* Adds a call, with arguments as kw_bind takes them. NULL on failure. */
draft_node *draft_insert(kw_scope *s, draft *d, draft_node *before, const kw_op *op, kw_values args,
                         const char *const *names, int64_t n_results);

/* The same, for an operator with no list among its results. Returns the first result, or None. */
kw_value draft_call(kw_scope *s, draft *d, draft_node *before, const char *op, kw_values args);

/* Adds the nodes of `graph`, on these inputs. The scope owns the list of its outputs. */
kw_values draft_insert_graph(kw_scope *s, draft *d, draft_node *before, const kw_graph *graph, kw_values inputs);

void draft_set_arg(kw_scope *s, draft *d, draft_node *node, int64_t position, kw_value arg);

/* Another operator for the node, with the same results. Arguments go by name, and those that it lacks are dropped. */
void draft_set_op(kw_scope *s, draft *d, draft_node *node, const kw_op *op);

void draft_set_example(kw_scope *s, draft *d, int64_t value, kw_value example);

/* The nodes after `after`, or all for NULL, use `with` in place of the value. */
void draft_replace_after(kw_scope *s, draft *d, int64_t value, kw_value with, const draft_node *after);

/* All use `with`, and then the nodes that nothing needs any longer are removed. */
void draft_replace(kw_scope *s, draft *d, int64_t value, kw_value with);

/* Removes a node whose results are unused, whatever its effects, and then the nodes that only it needed. */
void draft_remove(draft *d, draft_node *node);

/* Removes every node whose results are unused and that has no effect, and lets go of every value. */
void draft_prune(draft *d);

/* Releases the tensors that `v` refers to and that are held but unused. They must not be used again. */
void draft_let_go(draft *d, kw_value v);

/* `v` with each reference in it replaced by map(s, its number, data). The scope owns any new list. */
kw_value map_refs(kw_scope *s, kw_value v, kw_value (*map)(kw_scope *s, int64_t value, void *data), void *data);

/* Calls the node's operator on its arguments, mapped so. The scope owns the results, which are flattened. */
kw_values draft_evaluate(kw_scope *s, const draft_node *node, kw_value (*map)(kw_scope *s, int64_t value, void *data),
                         void *data);

/* uses.c: who makes and reads a value */

static inline kw_values args_of(const draft_node *node) {
    return (kw_values){node->args, node->n_args};
}

static inline kw_value result_of(const draft_node *node) {
    return kw_ref(node->first_result);
}

/* These give NULL unless `v` refers to a value that has one. */
static inline draft_node *producer_of(const draft *d, kw_value v) {
    return v.tag == KW_TAG_REF ? d->values.at[v.i].producer : NULL;
}

static inline kw_tensor *held_tensor(const draft *d, kw_value v) {
    return v.tag == KW_TAG_REF ? d->values.at[v.i].held : NULL;
}

static inline kw_tensor *example_of(const draft *d, kw_value v) {
    return v.tag == KW_TAG_REF && d->values.at[v.i].example.tag == KW_TAG_TENSOR ? d->values.at[v.i].example.tensor
                                                                                 : NULL;
}

/* The node of its one use. */
draft_node *sole_user(const draft *d, kw_value v);

/* Each node that uses the value, in no order; perhaps more than once. The scope owns the list, which ends with NULL. */
draft_node **users_of(kw_scope *s, const draft *d, int64_t value);

/* The position of its last user, or -1. */
int64_t last_use(const draft *d, int64_t value);

/* Whether any result but the first is used. */
bool uses_later_results(const draft *d, const draft_node *node);

/* What the nodes from `first` up to `end` read that is made before them and is not held; and what they make that is
 * used from `end` on. The scope owns the lists. */
kw_ints values_taken(kw_scope *s, const draft *d, draft_node *first, const draft_node *end);
kw_values values_given(kw_scope *s, const draft *d, draft_node *first, const draft_node *end);

/* aliases.c: which values may share memory */

/* Edits only ever add aliases and facts, so this makes them exact again. */
void find_aliases(kw_scope *s, draft *d);

void join_aliases(draft *d, int64_t a, int64_t b);
bool may_alias(const draft *d, int64_t a, int64_t b);

/* Of every value that `v` refers to, together. */
alias_facts facts_of(const draft *d, kw_value v);

/* Whether what `node` reads is still as it was when `later` runs, so that its work can be done there. */
bool can_delay(const draft *d, const draft_node *node, const draft_node *later);
