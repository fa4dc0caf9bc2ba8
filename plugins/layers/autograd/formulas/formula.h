/* What the formulas share. In them `g` is the gradient of the result. For complex numbers, as in PyTorch, the gradient
 * of an input is g times the conjugate of the derivative. */
#pragma once

#include "../node.h"
#include "shared/algebra.h"

#include <keyway/private/op_lists.h>
#include <keyway/private/values.h>
#include <math.h>

typedef struct formula_row {
    const char *names; /* The first row that lists an operator is used. */
    kw_derivative derivative;
} formula_row;

/* Each ends with an empty row. In-place and _copy variants use the row of their counterpart. */
extern const formula_row unary_formulas[], binary_formulas[], view_formulas[], movement_formulas[],
    reduction_formulas[], indexing_formulas[], nn_formulas[], special_formulas[], linalg_formulas[];

/* The fields of a kw_derivative: a formula, what it reads, and its data. */
#define ROW(names, ...)                                                                                                \
    { ATEN_OPS(names), {sizeof(kw_derivative), __VA_ARGS__}, }

/* The decomposition is linear in its float inputs, so it is differentiated at zero and only `reads` are saved. */
#define LINEAR(names, reads) ROW(names, NULL, reads)

/* Sets the gradient of argument `i`. The expression is evaluated only if that is needed. */
#define GRADIENT(i, expression)                                                                                        \
    do {                                                                                                               \
        if (b->inputs[i]->needs_grad) b->inputs[i]->grad = (expression);                                               \
    } while (0)

/* Defines a formula for an operator whose one differentiable argument is its first, x. Its result is y. */
#define OF_SELF(name, expression)                                                                                      \
    static void name(kw_scope *s, const kw_backward_call *b) {                                                         \
        __attribute__((unused)) kw_tensor *g = b->grad, *x = b->inputs[0]->value, *y = b->results[0].value;            \
        GRADIENT(0, expression);                                                                                       \
    }

static inline kw_tensor *arg_tensor(const kw_backward_call *b, int i) {
    return b->args[i].tensor;
}

static inline kw_ints arg_ints(const kw_backward_call *b, int i) {
    return as_ints(b->args[i]);
}

static inline double arg_float(const kw_backward_call *b, int i) {
    return kw_as_float(b->args[i]);
}

/* None where the overload has no such argument. */
static inline kw_value named_arg(const kw_backward_call *b, const char *name) {
    return arg_named(b->op, b->args, name);
}

/* A dimension of the first argument, counted from the front. */
static inline int64_t arg_dim(kw_scope *s, const kw_backward_call *b, int i) {
    return kw_wrap_dim(s, b->args[i].i, b->inputs[0]->sizes.n);
}

static inline kw_ints self_sizes(const kw_backward_call *b) {
    return b->inputs[0]->sizes;
}

static inline int64_t volume(kw_ints sizes) {
    int64_t product = 1;
    for (int64_t d = 0; d < sizes.n; d++) product *= sizes.at[d];
    return product;
}

static inline kw_tensor *zeros_for_self(kw_scope *s, const kw_backward_call *b) {
    return kw_new_zeros(s, b->grad, self_sizes(b));
}

static inline kw_tensor *indices_like(kw_scope *s, int64_t n, const kw_tensor *like) {
    return kw_arange_ex(s, kw_int(n), KW_INT64, KW_NO_LAYOUT, like->device, kw_none());
}

/* For an operator that is constant almost everywhere, in all its arguments. */
void zero_formula(kw_scope *s, const kw_backward_call *b);

/* NAME_backward, for the operator NAME or NAME_forward; and the formula that is one call of it. */
const kw_op *backward_operator(kw_scope *s, const kw_backward_call *b);
void by_backward_operator(kw_scope *s, const kw_backward_call *b);
