/* The shapes of the pointwise operators that have no expression, because they need loops and branches. */
#include "brief.h"

kw_tensor *aten_broadcast_result(kw_call *c, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    int64_t room[KW_MAX_DIMS], strides[KW_MAX_DIMS];
    kw_ints sizes = KW_NO_INTS;
    for (int i = 0; i < c->n_args; i++) {
        if (c->args[i].tag == KW_TAG_TENSOR) sizes = kw_broadcast_sizes(s, sizes, kw_sizes(ARG(i)), room);
    }
    kw_strides_like(sizes, (kw_values){c->args, c->n_args}, strides);
    return kw_tensor_new(s, kw_call_device(c), dtype, sizes, strides);
}

/* A first argument that is a number is the order of a derivative. */
static void special_function(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    bool has_order = c->args[0].tag == KW_TAG_INT;
    kw_dtype dtype = kw_result_type((kw_values){c->args + has_order, c->n_args - has_order});
    (void)KW_CHECK(s, !has_order || kw_arg_int(c, 0) >= 0, "n must not be negative, but is %" PRId64, kw_arg_int(c, 0));
    if (aten_expect_real(s, dtype)) kw_return(c, aten_broadcast_result(c, aten_inexact_dtype(dtype)));
}

static void gcd(kw_call *c) {
    kw_dtype dtype = kw_result_type((kw_values){c->args, 2});
    if (KW_CHECK(kw_call_scope(c), kw_dtype_kind(dtype) == KW_KIND_INTEGER, "not defined for %s", kw_dtype_name(dtype)))
        kw_return(c, aten_broadcast_result(c, dtype));
}

static void frexp_rule(kw_call *c) {
    if (!aten_expect_float(kw_call_scope(c), ARG(0), "the input")) return;
    kw_return(c, aten_broadcast_result(c, ARG(0)->dtype));
    kw_return(c, aten_broadcast_result(c, KW_INT32));
}

/* Its arguments are not in the order of polygamma's, so it is not derived from that. */
static void polygamma_in_place(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    if (!aten_expect_float(s, ARG(0), "the input")) return;
    kw_return(c, kw_copy_(s, ARG(0), kw_polygamma(s, kw_arg_int(c, 1), kw_clone(s, ARG(0)))));
}

static const aten_row rows[] = {
#define X(name, ...) ON_HOST(name, special_function),
#define P X
#include "shared/special_functions.def"
    ON_HOST("_dirichlet_grad", special_function), ON_HOST("gcd", gcd), ON_HOST("frexp.Tensor", frexp_rule),
    DECOMPOSED("polygamma_", polygamma_in_place)};

ATEN_FAMILY(rows);
