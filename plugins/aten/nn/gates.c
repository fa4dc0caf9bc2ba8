/* Activations that are not elementwise in one tensor. */
#include "aten.h"
#include "extents.h"
#include "formula.h"

/* a sigmoid(b), where a and b are the halves of x along dim. */
static void glu(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    int64_t dim = kw_arg_int(c, 1);
    int64_t n = kw_size(s, x, dim);
    (void)KW_CHECK(s, n % 2 == 0, "dimension %" PRId64 " of %s cannot be halved", dim, kw_tensor_text(s, x));
    if (!aten_expect_float(s, x, "the input")) return;
    kw_tensor *wide = aten_widen(s, x);
    kw_tensor *a = kw_narrow(s, wide, dim, 0, n / 2);
    kw_tensor *gate = kw_sigmoid(s, kw_narrow(s, wide, dim, n / 2, n / 2));
    kw_return(c, aten_cast(s, kw_mul(s, a, gate), x->dtype));
}

/* x where it is positive, and elsewhere x times its channel's slope. */
static void prelu(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *x = kw_arg_tensor(c, 0);
    kw_tensor *weight = kw_arg_tensor(c, 1);
    aten_expect_float(s, x, "the input");
    aten_expect_dtype(s, weight, "the weight", x->dtype);
    (void)KW_CHECK(s, weight->dim <= 1 && (weight->numel == 1 || (x->dim > 1 && weight->numel == x->sizes[1])),
                   "the weight must be one slope, or one for each channel of %s, but is %s", kw_tensor_text(s, x),
                   kw_tensor_text(s, weight));
    aten_extents sizes = {0};
    for (int i = 0; i < x->dim; i++) aten_push(&sizes, i == 1 ? weight->numel : 1);
    kw_return(c, kw__prelu_kernel(s, x, kw_reshape(s, weight, aten_ints(&sizes))));
}

ATEN_RULES(PLANNED("glu", glu), DECOMPOSED("prelu", prelu));
