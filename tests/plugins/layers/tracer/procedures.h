/* Small functions to trace, written as PROCEDURE(name) { return GIVE(...); } over the inputs x[0], x[1]... */
#pragma once

#include "support.h"

#include <keyway/autograd.h>
#include <keyway/tracing.h>
#include <string.h>

#define PROCEDURE(name)                                                                                                \
    static kw_values name##_body(kw_scope *s, kw_tensor *const *x);                                                    \
    static kw_values name##_call(kw_scope *s, kw_tensors inputs, void *unused) {                                       \
        (void)unused;                                                                                                  \
        return name##_body(s, inputs.at);                                                                              \
    }                                                                                                                  \
    static const kw_procedure name = {name##_call};                                                                    \
    static kw_values name##_body(kw_scope *s, kw_tensor *const *x)

#define GIVE(t) give(s, t)

static inline kw_values give(kw_scope *scope, kw_tensor *t) {
    kw_value list = kw_hold(scope, kw_list_value(KW_VALUES(kw_tensor_value(t))));
    return (kw_values){list.list, list.n};
}

static inline kw_tensor *only(kw_values outputs) {
    return outputs.n == 1 ? outputs.at[0].tensor : kw_placeholder();
}

static inline kw_tensor *leaf(kw_tensor *t) {
    return kw_set_requires_grad(s, t, true);
}

/* The operators of a graph that write, or with `all`, every one. */
static inline const char *operators(const kw_graph *graph, bool all) {
    EXPECT_OK();
    const char *names = "";
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_op *op = kw_graph_node(graph, i)->op;
        if (!all && !kw_op_schema(op)->writes) continue;
        names = kw_format(s, "%s%s%s", names, *names ? " " : "", strrchr(kw_op_name(op), ':') + 1);
    }
    return names;
}
