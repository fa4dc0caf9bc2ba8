/* What the layer does for one operator, worked out once from its schema, tags and derivative. */
#pragma once

#include "node.h"

#include <keyway/private/library.h>

typedef enum method {
    PASSES,     /* Nothing that it gives has a gradient. */
    RECORDS,    /* It goes down whole, and gets a node. */
    DECOMPOSES, /* Its decomposition is recorded instead: running that at backward would draw or write again. */
    REFUSES,    /* It has out= arguments. */
} method;

enum { MAX_READS = 32 };

/* One word of a derivative's `reads`. */
typedef struct reading {
    int8_t condition; /* An argument that must need a gradient, or a bool that must be false; or -1. */
    int8_t position;
    bool is_result;
} reading;

/* The registrations that a plan was made from. */
typedef struct plan_basis {
    const kw_schema *schema;
    const kw_op *counterpart;
    const kw_derivative *registered;
    const kw_rules *rules;
} plan_basis;

typedef struct plan {
    node_kind kind; /* First, so that a node's kind leads to its plan. */
    const kw_op *op;
    const kw_schema *schema;
    const kw_op *functional; /* What is differentiated: `op`, or its functional counterpart. */
    const kw_schema *functional_schema;
    const kw_derivative *derivative; /* NULL if it has none. */
    bool has_decomposition;
    kw_keyset guard;   /* What is excluded under it. */
    kw_keyset detours; /* A call with one of these keys needs that guard even if it records nothing. */
    kw_keyset python;  /* That key's bit. */
    method method;
    bool is_implicit, is_inplace_view, is_detach, keeps_strides, saves_every_input;
    bool is_fusible;                  /* Its derivative is Keyway's own, and may take several passes. */
    bool has_hidden_writes;           /* Its tags name arguments that it may write to, and its schema does not. */
    uint64_t single_args, other_args; /* A bit for each that is one tensor, or may hold several. */
    uint64_t written_args, single_results;
    bool is_tracked_view; /* Its results are views that share the history of its first argument. */
    reading reads[MAX_READS];
    int n_reads;
    int64_t n_differentiable; /* The results after these have no gradient. */
    plan_basis basis;
    const struct plan *next;
} plan;

/* plan.c. It lives as long as the process. NULL if memory runs out. */
const plan *plan_for(const kw_op *op);

static inline bool has_own_formula(const plan *p) {
    return p->derivative && p->derivative->formula;
}

static inline bool is_differentiable(const plan *p, kw_tensors results, int64_t i) {
    return results.at[i] && kw_is_inexact(results.at[i]->dtype) && i < p->n_differentiable;
}

/* record.c and writes.c: the kernels of Autograd and ADInplaceOrView, whose data is the plan. */
void autograd_kernel(kw_call *c);
void inplace_or_view_kernel(kw_call *c);
void view_kernel(kw_call *c); /* The same, for a tracked view that writes nothing. */

/* The second, with `below` in place of the redispatch. */
void track_call(kw_call *c, const plan *p, kw_kernel below);

/* derive.c */
void differentiate_call(kw_scope *s, const node *n, kw_operand *operands);
kw_value saved_argument(kw_scope *s, const node *n, kw_operand *operands, int32_t position);

/* The service's functions. */
void record_call(kw_call *c, kw_kernel below);
bool has_formula(kw_scope *s, const kw_op *op);
kw_tensors call_vjp(kw_scope *outer, const kw_op *op, const kw_value *args, kw_tensors results, kw_tensors grads,
                    const bool *needs_grad);
