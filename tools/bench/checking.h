/* A time counts only if the result is right. */
#pragma once

#include <keyway/keyway.h>

/* Fails the scope if the relative error is over `tolerance`. */
static inline void check_close(kw_scope *s, kw_tensor *got, kw_tensor *want, double tolerance) {
    kw_tensor *error = kw_linalg_vector_norm(s, kw_sub(s, got, want));
    double relative = kw_as_float(kw_item(s, kw_div(s, error, kw_linalg_vector_norm(s, want))));
    KW_CHECK(s, relative <= tolerance, "the relative error is %g, which is over %g", relative, tolerance);
}
