/* Finding a tree of calls in a draft. This finds x * sigmoid(x), in either order:
 *
 *     enum { X };
 *     const pattern *silu = COMMUTING("aten::mul.Tensor", ANY(X), CALL("aten::sigmoid", ANY(X)));
 *     captures found;
 *     if (match(d, silu, node, &found)) ... found.at[X] ...
 *
 * A call matches only if its keyword arguments have their defaults, and its work could be done where the tree ends. */
#pragma once

#include "draft.h"

enum { MAX_CAPTURES = 16, MAX_PATTERN_ARGS = 4 };

/* None where the tree that matched has no such part. */
typedef struct captures {
    kw_value at[MAX_CAPTURES];
} captures;

typedef enum pattern_kind { MATCH_ANY, MATCH_NUMBER, MATCH_CALL, MATCH_EITHER } pattern_kind;

typedef struct pattern {
    pattern_kind kind;
    int capture;     /* Counted from 1. Two parts with one capture must be the same value. */
    const char *ops; /* Separated by spaces. */
    bool commutes;   /* The first two arguments may come in either order. */
    double number;
    const struct pattern
        *parts[MAX_PATTERN_ARGS]; /* A call's leading arguments, where NULL is anything; or the choices. */
} pattern;

#define ANY(name) (&(const pattern){MATCH_ANY, (name) + 1})
#define NUMBER(x) (&(const pattern){MATCH_NUMBER, .number = (x)})
#define CALL(names, ...) (&(const pattern){MATCH_CALL, .ops = (names), .parts = {__VA_ARGS__}})
#define COMMUTING(names, ...) (&(const pattern){MATCH_CALL, .ops = (names), .commutes = true, .parts = {__VA_ARGS__}})
#define EITHER(...) (&(const pattern){MATCH_EITHER, .parts = {__VA_ARGS__}})

/* One of the choices, which is captured too. */
#define NAMED(name, ...) (&(const pattern){MATCH_EITHER, (name) + 1, .parts = {__VA_ARGS__}})

/* Whether the first result of `node` is such a tree. */
bool match(const draft *d, const pattern *p, const draft_node *node, captures *found);

/* The same for any value, where the work is to be done at `end`. */
bool match_value(const draft *d, const pattern *p, kw_value v, const draft_node *end, captures *found);

/* `ops` are full names, separated by spaces. The node may be NULL. */
static inline bool calls(const draft_node *node, const char *ops) {
    return node && node->op && has_word(ops, kw_op_name(node->op));
}

/* None if the operator has no argument of that name. */
static inline kw_value node_arg(const draft_node *node, const char *name) {
    int32_t at = kw_op_arg_index(node->op, name);
    return at < 0 ? kw_none() : node->args[at];
}

/* Whether `v` is a real number, or a tensor argument that wraps one. */
bool read_number(kw_value v, double *number);
