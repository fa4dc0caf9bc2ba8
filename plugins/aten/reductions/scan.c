/* Running sums and products. */
#include "arrange.h"
#include "make.h"
#include "reduction.h"

static void scan(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    kw_dtype dtype = aten_total_dtype(self, kw_arg_dtype(c, 2));
    bool accumulates = self->dim > 0 && self->numel > 0;
    if (!KW_CHECK(s, dtype != KW_BOOL || !accumulates, "cannot accumulate in bool; choose an integer dtype")) return;
    kw_tensor *out = aten_empty(s, self, dtype, kw_sizes(self), KW_CONTIGUOUS_FORMAT);
    kw_return(c, out);
    if (c->shape_only) return;
    kw_tensor *input = aten_with_a_dim(s, self);
    kw_prim_scan(s, aten_with_a_dim(s, out), aten_row_reduction(c), input, dim);
}

ATEN_RULES(LOWERED("cumsum", scan, REDUCTION(SUM)), LOWERED("cumprod", scan, REDUCTION(PRODUCT)));
