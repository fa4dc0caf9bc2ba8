/* For the many decompositions that are one expression. */
#pragma once

#include "aten.h"
#include "formula.h"
#include "shared/algebra.h"

#include <keyway/private/values.h>
#include <math.h>

#define ARG(i) kw_arg_tensor(c, i)

/* Defines a rule that returns the expression, in which x is the first argument if that is a tensor. */
#define GIVES(name, ...)                                                                                               \
    static void name(kw_call *c) {                                                                                     \
        __attribute__((unused)) kw_scope *s = kw_call_scope(c);                                                        \
        __attribute__((unused)) kw_tensor *x = kw_tensor_at(c->args[0], 0);                                            \
        kw_return(c, __VA_ARGS__);                                                                                     \
    }

/* As many of them as the operator has results. */
static inline void aten_return_all(kw_call *c, kw_tuple results) {
    for (int i = 0; i < c->n_results && i < KW_COUNT(results.at); i++) kw_return(c, results.at[i]);
}

#define TUPLE(...) ((kw_tuple){{__VA_ARGS__}})

/* None where the overload has no such argument. */
static inline kw_value aten_arg(const kw_call *c, const char *name) {
    return arg_named(c->op, c->args, name);
}

/* Integers and bools become floats. */
static inline kw_dtype aten_inexact_dtype(kw_dtype dtype) {
    return kw_is_inexact(dtype) ? dtype : kw_default_dtype();
}

/* `t` in the dtype that arithmetic on `dtype` is done in. */
static inline kw_tensor *aten_widened_for(kw_scope *s, kw_tensor *t, kw_dtype dtype) {
    return aten_cast(s, t, kw_compute_dtype(dtype));
}

static inline bool aten_expect_real(kw_scope *s, kw_dtype dtype) {
    return KW_CHECK(s, kw_dtype_kind(dtype) != KW_KIND_COMPLEX, "not defined for %s", kw_dtype_name(dtype));
}

static inline bool aten_expect_rank(kw_scope *s, const kw_tensor *t, const char *name, int least, int most) {
    const char *bound = t->dim < least ? "at least" : "at most";
    return KW_CHECK(s, t->dim >= least && t->dim <= most, "%s must have %s %d dimensions, but is %s", name,
                    least == most ? "exactly" : bound, t->dim < least ? least : most, kw_tensor_text(s, t));
}

/* The position of `text` among `names`. If it is none of them, the scope fails and it is 0. */
int aten_choice(kw_scope *s, const char *what, const char *text, kw_names names);

/* The elements of a tensor of lengths or counts. The scope owns them. */
kw_ints aten_read_ints(kw_scope *s, kw_tensor *t, const char *name);

/* An uninitialised result for an elementwise function of the call's tensors. */
kw_tensor *aten_broadcast_result(kw_call *c, kw_dtype dtype);

/* The gap between 1 and the next number of a float dtype, or of a complex one's parts. */
double aten_epsilon(kw_dtype dtype);

/* Closes a scope that was opened within `outer`, and keeps one result. */
static inline kw_tensor *aten_leave(kw_scope *outer, kw_scope *inner, kw_tensor *result) {
    kw_scope_close_keeping(inner, KW_TENSORS(result));
    return kw_ok(outer) ? result : kw_placeholder();
}

/* A decomposition works in pieces, so that no temporary has many more elements than this or than its operands. */
enum { ATEN_PIECE = 1 << 21 };
