/* Searches in sorted sequences, and membership. */
#include "arrange.h"
#include "make.h"
#include "reduction.h"

#include <string.h>

/* For each value, how many of its row of `sorted` lie below it, or with `right` not above it. A binary search in
 * which all values step together, by falling powers of two. NaN is the largest. */
static kw_tensor *count_below(kw_scope *outer, kw_tensor *sorted, kw_tensor *values, bool right) {
    kw_scope scope = kw_scope_within(outer), *s = &scope;
    int64_t n = kw_size(s, sorted, -1);
    kw_tensor *count = aten_constant(s, values, KW_INT64, kw_sizes(values), kw_int(0));
    for (int64_t step = INT64_C(1) << 62; step > 0 && kw_ok(s); step /= 2) {
        if (step > n) continue;
        kw_tensor *tried = kw_clamp_max(s, kw_add_scalar(s, count, kw_int(step)), kw_int(n));
        kw_tensor *last = kw_gather(s, sorted, -1, kw_sub_scalar(s, tried, kw_int(1)));
        count = kw_where(s, right ? kw_le(s, last, values) : kw_lt(s, last, values), tried, count);
        kw_scope_reset_keeping(s, KW_TENSORS(count));
    }
    count = kw_masked_fill(s, count, kw_isnan(s, values), kw_int(n));
    kw_scope_close_keeping(s, KW_TENSORS(count));
    return kw_ok(outer) ? count : kw_placeholder();
}

static bool check_searchable(kw_scope *s, kw_dtype dtype) {
    return aten_check_ordered(s, dtype) &&
           KW_CHECK(s, dtype != KW_BOOL, "bool is not supported; convert to uint8 first");
}

static bool have_same_rows(const kw_tensor *a, const kw_tensor *b) {
    return a->dim == b->dim && kw_same_ints(aten_sizes_but_last(a, 1), aten_sizes_but_last(b, 1));
}

static bool searches_from_right(kw_scope *s, bool right, const char *side) {
    if (!side) return right;
    bool says_right = strcmp(side, "right") == 0;
    (void)KW_CHECK(s, says_right || strcmp(side, "left") == 0, "side must be \"left\" or \"right\", got \"%s\"", side);
    (void)KW_CHECK(s, says_right || !right, "side is \"left\", but right is true");
    return says_right;
}

static void searchsorted(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *sorted = kw_arg_tensor(c, 0);
    kw_tensor *self = kw_arg_tensor(c, 1);
    bool right = searches_from_right(s, kw_arg_bool(c, 3), kw_arg_string(c, 4));
    kw_tensor *sorter = kw_arg_tensor(c, 5);
    kw_dtype dtype = kw_result_type(KW_VALUES(c->args[0], c->args[1]));
    if (!check_searchable(s, dtype) ||
        !KW_CHECK(s, sorted->dim == 1 || (sorted->dim > 1 && have_same_rows(sorted, self)),
                  "the sequence %s must be a vector, or differ from the values %s only in its last size",
                  kw_tensor_text(s, sorted), kw_tensor_text(s, self)) ||
        !KW_CHECK(s, !sorter || (sorter->dtype == KW_INT64 && kw_same_ints(kw_sizes(sorter), kw_sizes(sorted))),
                  "sorter must be int64 with the sizes of %s, got %s", kw_tensor_text(s, sorted),
                  kw_tensor_text(s, sorter)))
        return;
    kw_dtype index_dtype = kw_arg_bool(c, 2) ? KW_INT32 : KW_INT64;
    if (c->shape_only) return kw_return(c, aten_empty(s, sorted, index_dtype, kw_sizes(self), KW_CONTIGUOUS_FORMAT));
    if (sorter) sorted = kw_gather(s, sorted, -1, sorter);
    kw_tensor *values = aten_moved(s, sorted->dim == 1 ? aten_flat(s, self) : self, sorted, dtype);
    kw_tensor *counts = kw_contiguous(s, count_below(s, aten_cast(s, sorted, dtype), values, right));
    kw_return(c, aten_cast(s, aten_reshaped(s, counts, kw_sizes(self)), index_dtype));
}

static void bucketize(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *boundaries = kw_arg_tensor(c, 1);
    if (!KW_CHECK(s, boundaries->dim == 1, "boundaries must be a vector, got %s", kw_tensor_text(s, boundaries)))
        return;
    kw_return(c,
              kw_searchsorted_ex(s, boundaries, kw_arg_tensor(c, 0), kw_arg_bool(c, 2), kw_arg_bool(c, 3), NULL, NULL));
}

/* Both are vectors. */
static kw_tensor *is_among(kw_scope *s, kw_tensor *elements, kw_tensor *set) {
    enum { FEW = 32 };
    if (set->numel <= FEW) return kw_any_dim(s, kw_eq(s, kw_unsqueeze(s, elements, 1), set), 1);
    kw_tensor *sorted = kw_sort(s, set).at[0];
    kw_tensor *place = kw_clamp_max(s, kw_searchsorted(s, sorted, elements), kw_int(set->numel - 1));
    return kw_eq(s, kw_gather(s, sorted, 0, place), elements);
}

static void isin(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *elements = kw_arg_tensor(c, 0);
    kw_tensor *set = kw_arg_tensor(c, 1);
    if (!check_searchable(s, elements->dtype) || !check_searchable(s, set->dtype)) return;
    kw_dtype dtype = kw_result_type(KW_VALUES(c->args[0], c->args[1]));
    kw_tensor *flat = aten_flat(s, aten_cast(s, elements, dtype));
    kw_tensor *found = is_among(s, flat, aten_flat(s, aten_moved(s, set, elements, dtype)));
    kw_return(c, aten_reshaped(s, kw_arg_bool(c, 3) ? kw_logical_not(s, found) : found, kw_sizes(elements)));
}

ATEN_RULES(SHAPED("searchsorted.Tensor", searchsorted), DECOMPOSED("bucketize.Tensor", bucketize),
           DECOMPOSED("isin.Tensor_Tensor", isin));
