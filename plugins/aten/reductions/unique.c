/* Distinct elements or slices. Once they are in order, each is compared with the one before. */
#include "brief.h"

/* The order that sorts the rows of a matrix as words are sorted. */
static kw_tensor *lexical_order(kw_scope *outer, kw_tensor *rows) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    kw_tensor *order = NULL;
    for (int64_t column = rows->sizes[1] - 1; column >= 0 && kw_ok(s); column--) {
        kw_tensor *keys = kw_select(s, rows, 1, column);
        kw_tensor *next = kw_argsort_stable(s, order ? kw_gather(s, keys, 0, order) : keys, true);
        order = order ? kw_gather(s, order, 0, next) : next;
        kw_scope_reset_keeping(s, KW_TENSORS(order));
    }
    return aten_leave(outer, s, order ?: aten_range(s, rows, 0, rows->sizes[0]));
}

/* The distinct slices along the first dimension; and if asked, which of them each slice is, and how often each comes.
 */
static kw_tuple distinct(kw_scope *s, kw_tensor *x, bool sorts, bool inverts, bool counts) {
    int64_t n = kw_size(s, x, 0);
    kw_tensor *none = aten_range(s, x, 0, 0);
    if (n == 0) return TUPLE(kw_clone(s, x), none, kw_clone(s, none));
    kw_tensor *rows = kw_reshape(s, kw_detach(s, x), KW_INTS(n, x->numel / n));
    kw_tensor *order = sorts && kw_ok(s) ? lexical_order(s, rows) : NULL;
    if (order) rows = kw_index_select(s, rows, 0, order);
    kw_tensor *differs = kw_ne(s, kw_narrow(s, rows, 0, 1, n - 1), kw_narrow(s, rows, 0, 0, n - 1));
    differs = x->numel == n ? kw_squeeze_dim(s, differs, 1) : kw_any_dim(s, differs, 1);
    kw_tensor *is_first = kw_constant_pad_nd_ex(s, differs, KW_INTS(1, 0), kw_bool(true));
    kw_tensor *starts = kw_select(s, kw_nonzero(s, is_first), 1, 0);
    kw_tensor *inverse = inverts ? kw_sub_scalar(s, kw_cumsum(s, is_first, 0), kw_int(1)) : none;
    if (inverts && order) inverse = kw_scatter(s, inverse, 0, order, inverse);
    kw_tensor *values = kw_index_select(s, x, 0, order ? kw_gather(s, order, 0, starts) : starts);
    return TUPLE(values, inverse,
                 counts ? kw_diff(s, kw_constant_pad_nd_ex(s, starts, KW_INTS(0, 1), kw_int(n))) : kw_clone(s, none));
}

/* What was not asked for is empty, except along a dimension. */
static void unique(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_value dim = aten_arg(c, "dim");
    bool sorts = aten_arg(c, "sorted").tag != KW_TAG_NONE;
    bool counts = dim.tag || aten_arg(c, "return_counts").i, inverts = dim.tag || aten_arg(c, "return_inverse").i;
    kw_tuple found =
        distinct(s, dim.tag ? kw_movedim(s, ARG(0), dim.i, 0) : aten_flat(s, ARG(0)), sorts, inverts, counts);
    if (dim.tag) found.at[0] = kw_movedim(s, found.at[0], 0, dim.i);
    if (!dim.tag && inverts) found.at[1] = aten_reshaped(s, found.at[1], kw_sizes(ARG(0)));
    aten_return_all(c, found);
}

ATEN_RULES(DECOMPOSED("_unique", unique), DECOMPOSED("_unique2", unique), DECOMPOSED("unique_dim", unique),
           DECOMPOSED("unique_consecutive", unique), DECOMPOSED("unique_dim_consecutive", unique));
