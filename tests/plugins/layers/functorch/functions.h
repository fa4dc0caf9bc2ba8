/* Functions of two tensors, and transforms that turn one into another, for the tests to combine. */
#pragma once

#include "support.h"

#include <keyway/func.h>

typedef kw_tensor *binary(kw_scope *s, kw_tensor *x, kw_tensor *y);

/* Defines a function, in which `s` is the scope that the transform gives it. */
#define FUNCTION(name) static kw_tensor *name(kw_scope *s, kw_tensor *x, __attribute__((unused)) kw_tensor *y)

kw_closure closure_of(binary *f);

/* The first output. */
kw_tensor *call_with(kw_closure f, kw_tensor *x, kw_tensor *y);

kw_closure mapped(kw_closure f, int64_t x_dim, int64_t y_dim);

/* The same by a loop over dimension 0. */
kw_closure looped(kw_closure f, bool maps_x, bool maps_y);

/* The Jacobian by x, from central differences. */
kw_closure differenced(kw_closure f);

/* Seeded float64 numbers between 0.5 and 1.5. */
kw_tensor *numbers(kw_ints sizes);

typedef struct program {
    const char *what;
    binary *f;
} program;

/* Smooth functions of a 2x3 x and y, over every family of rules. */
extern const program programs[];
extern const int64_t n_programs;

#define EXPECT_SAME(what, got, want, tolerance)                                                                        \
    do {                                                                                                               \
        kw_tensor *got_ = got;                                                                                         \
        kw_tensor *want_ = want;                                                                                       \
        cr_assert(kw_ok(s), "%s: %s", what, kw_error_message(s));                                                      \
        const char *why_ = tensors_differ(got_, want_, tolerance);                                                     \
        cr_expect_null(why_, "%s: %s", what, why_);                                                                    \
    } while (0)
