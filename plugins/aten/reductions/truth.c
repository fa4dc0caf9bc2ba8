/* Reductions that ask whether elements are zero, or equal. A sum in bool is "any". */
#include "arrange.h"
#include "make.h"
#include "reduction.h"

/* Here an empty list reduces nothing, and None everything. */
static kw_tensor *any_of(kw_scope *s, kw_tensor *x, kw_ints dims, bool keepdim) {
    if (dims.n == 0) return kw_to_ex(s, x, KW_BOOL, false, true, KW_CONTIGUOUS_FORMAT);
    return kw_sum_dim_intlist_ex(s, x, dims, keepdim, KW_BOOL);
}

/* MAX is any(x), and MIN is all(x) = not any(not x). uint8 stays uint8, as in PyTorch. */
static void return_truth(kw_call *c, kw_ints dims, bool keepdim) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    bool is_all = aten_row_reduction(c) == KW_REDUCE_MIN;
    kw_tensor *found = any_of(s, is_all ? kw_logical_not(s, self) : self, dims, keepdim);
    kw_tensor *truth = is_all ? kw_logical_not(s, found) : found;
    kw_return(c, self->dtype == KW_UINT8 ? aten_cast(s, truth, KW_UINT8) : truth);
}

static void truth_of_all(kw_call *c) {
    return_truth(c, KW_NONE_INTS, false);
}

static void truth_along_dim(kw_call *c) {
    return_truth(c, KW_INTS(kw_arg_int(c, 1)), kw_arg_bool(c, 2));
}

static void truth_along_dims(kw_call *c) {
    return_truth(c, kw_arg_given(c, 1) ? kw_arg_ints(c, 1) : KW_NONE_INTS, kw_arg_bool(c, 2));
}

static void count_nonzero_dims(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_sum_dim_intlist(s, aten_cast(s, kw_arg_tensor(c, 0), KW_BOOL), kw_arg_ints(c, 1)));
}

static void count_nonzero(kw_call *c) {
    kw_return(c, kw_count_nonzero_dim_intlist(kw_call_scope(c), kw_arg_tensor(c, 0), aten_optional_dim(c, 1)));
}

static kw_value holds_everywhere(kw_scope *s, kw_tensor *condition) {
    return kw_bool(kw_item(s, kw_all(s, condition)).i != 0);
}

static void equal(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *a = kw_arg_tensor(c, 0);
    kw_tensor *b = kw_arg_tensor(c, 1);
    bool same_sizes = kw_same_ints(kw_sizes(a), kw_sizes(b));
    kw_return_value(c, same_sizes ? holds_everywhere(s, kw_eq(s, a, b)) : kw_bool(false));
}

static void allclose(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *close = kw_isclose_ex(s, kw_arg_tensor(c, 0), kw_arg_tensor(c, 1), kw_arg_float(c, 2),
                                     kw_arg_float(c, 3), kw_arg_bool(c, 4));
    kw_return_value(c, holds_everywhere(s, close));
}

ATEN_RULES(DECOMPOSED("any", truth_of_all, REDUCTION(MAX)), DECOMPOSED("any.dim", truth_along_dim, REDUCTION(MAX)),
           DECOMPOSED("any.dims", truth_along_dims, REDUCTION(MAX)), DECOMPOSED("all", truth_of_all, REDUCTION(MIN)),
           DECOMPOSED("all.dim", truth_along_dim, REDUCTION(MIN)),
           DECOMPOSED("all.dims", truth_along_dims, REDUCTION(MIN)), DECOMPOSED("count_nonzero", count_nonzero),
           DECOMPOSED("count_nonzero.dim_IntList", count_nonzero_dims), DECOMPOSED("equal", equal),
           DECOMPOSED("allclose", allclose));
