#include "products.h"

#include <keyway/keyway.h>
#include <keyway/private/values.h>

static bool equals(kw_value number, double x) {
    return number.tag != KW_TAG_COMPLEX && kw_as_float(number) == x;
}

static kw_tensor *multiply_each(kw_scope *s, kw_tensor *out, kw_tensor *a, kw_tensor *b) {
    for (int64_t i = 0; i < out->sizes[0] && kw_ok(s); i++) {
        kw_scope turn = kw_scope_within(s);
        kw_tensor *left = kw_select(&turn, a, 0, i), *right = kw_select(&turn, b, 0, i);
        kw_tensor *product = kw_mm(&turn, left, right);
        kw_copy_(&turn, kw_select(&turn, out, 0, i), product);
        kw_scope_close(&turn);
    }
    return out;
}

void multiply_by_mm(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool adds = kw_op_has_tag(c->op, "added_product");
    kw_tensor *a = kw_arg_tensor(c, adds), *b = kw_arg_tensor(c, adds + 1);
    /* The operator's rules know how integers truncate a coefficient, and which NaNs must not spread. */
    if (adds && (kw_dtype_kind(a->dtype) != KW_KIND_FLOAT || equals(arg_named(c->op, c->args, "alpha"), 0)))
        return kw_lower(c);
    kw_below_layers(s);
    if (!kw_allocate_results(c)) return;
    kw_tensor *result = a->dim == 2 ? kw_mm(s, a, b) : multiply_each(s, kw_result(c, 0), a, b);
    if (adds) {
        kw_value alpha = arg_named(c->op, c->args, "alpha"), beta = arg_named(c->op, c->args, "beta");
        if (!equals(alpha, 1)) result = kw_mul_scalar(s, result, alpha);
        /* With a beta of 0, not even a NaN is added. */
        if (!equals(beta, 0)) result = kw_add_ex(s, result, kw_arg_tensor(c, 0), beta);
    }
    c->n_returned = 0;
    kw_return(c, result);
}
