/* Sorting, and the largest or smallest few. Every sort is stable. */
#include "arrange.h"
#include "make.h"
#include "reduction.h"

static void sort_stable(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    if (!aten_check_ordered(s, self->dtype)) return;
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(self), KW_VALUES(c->args[0]), strides);
    kw_tensor *values = kw_tensor_new(s, self->device, self->dtype, kw_sizes(self), strides);
    kw_tensor *indices = kw_tensor_new(s, self->device, KW_INT64, kw_sizes(self), strides);
    kw_return(c, values);
    kw_return(c, indices);
    if (c->shape_only) return;
    values = aten_with_a_dim(s, values);
    indices = aten_with_a_dim(s, indices);
    kw_prim_sort(s, values, indices, aten_with_a_dim(s, self), dim, kw_arg_bool(c, 3));
}

static void sort(kw_call *c) {
    kw_tuple sorted =
        kw_sort_stable_ex(kw_call_scope(c), kw_arg_tensor(c, 0), kw_bool(false), kw_arg_int(c, 1), kw_arg_bool(c, 2));
    kw_return(c, sorted.at[0]);
    kw_return(c, sorted.at[1]);
}

static void argsort(kw_call *c) {
    kw_return(c, kw_sort_ex(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_int(c, 1), kw_arg_bool(c, 2)).at[1]);
}

static void argsort_stable(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_sort_stable_ex(s, kw_arg_tensor(c, 0), c->args[1], kw_arg_int(c, 2), kw_arg_bool(c, 3)).at[1]);
}

static void topk(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t k = kw_arg_int(c, 1);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 2), self->dim);
    if (!KW_CHECK(s, k >= 0 && k <= kw_size(s, self, dim),
                  "k is %" PRId64 ", but dimension %" PRId64 " of %s has %" PRId64 " elements", k, dim,
                  kw_tensor_text(s, self), kw_size(s, self, dim)) ||
        !KW_CHECK(s, self->dtype != KW_BOOL, "bool is not supported; convert to uint8 first") ||
        !aten_check_ordered(s, self->dtype))
        return;
    if (c->shape_only) {
        aten_extents sizes = aten_sizes_with(self, dim, k);
        sizes.n = self->dim;
        kw_return(c, aten_empty(s, self, self->dtype, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
        kw_return(c, aten_empty(s, self, KW_INT64, aten_ints(&sizes), KW_CONTIGUOUS_FORMAT));
        return;
    }
    kw_tuple sorted = kw_sort_ex(s, self, dim, kw_arg_bool(c, 3));
    for (int i = 0; i < 2; i++) {
        kw_tensor *first = self->dim > 0 ? kw_narrow(s, sorted.at[i], dim, 0, k) : sorted.at[i];
        kw_return(c, kw_clone_ex(s, first, KW_CONTIGUOUS_FORMAT));
    }
}

ATEN_RULES(LOWERED("sort.stable", sort_stable), DECOMPOSED("sort", sort), DECOMPOSED("argsort", argsort),
           DECOMPOSED("argsort.stable", argsort_stable), SHAPED("topk", topk));
