/* Sums, products and extremes: the operators that lower to prim::reduce and prim::arg_reduce. */
#include "arrange.h"
#include "make.h"
#include "reduction.h"

reduced_dims aten_reduced_dims(kw_scope *s, const kw_tensor *self, kw_ints dims, bool keepdim) {
    reduced_dims reduced;
    reduced.mask = dims.n > 0 ? kw_dim_mask(s, dims, self->dim) : UINT64_MAX;
    reduced.count = 1;
    reduced.kept.n = self->dim;
    reduced.result.n = 0;
    for (int64_t d = 0; d < self->dim; d++) {
        bool goes = reduced.mask >> d & 1;
        reduced.kept.at[d] = goes ? 1 : self->sizes[d];
        if (goes) reduced.count = aten_checked_product(s, reduced.count, self->sizes[d]);
        if (keepdim || !goes) reduced.result.at[reduced.result.n++] = reduced.kept.at[d];
    }
    return reduced;
}

bool aten_check_reduces_something(kw_scope *s, const kw_tensor *self, kw_ints dims) {
    if (self->numel > 0) return kw_ok(s);
    for (int64_t i = 0; i < dims.n; i++) {
        (void)KW_CHECK(s, kw_size(s, self, dims.at[i]) > 0,
                       "cannot reduce dimension %" PRId64 " of %s: it is empty, and the reduction has no identity",
                       dims.at[i], kw_tensor_text(s, self));
    }
    return KW_CHECK(s, dims.n > 0, "cannot reduce all of the empty tensor %s; name a dimension that is not empty",
                    kw_tensor_text(s, self));
}

/* Returns a new result, and gives it back with the reduced dimensions kept, as the primitives take it. */
static kw_tensor *return_reduced(kw_call *c, const kw_tensor *self, kw_dtype dtype, const reduced_dims *reduced) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *out = aten_empty(s, self, dtype, aten_ints(&reduced->result), KW_CONTIGUOUS_FORMAT);
    kw_return(c, out);
    return aten_reshaped(s, out, aten_ints(&reduced->kept));
}

/* For (self, dims, keepdim, ...). */
static void lower_reduction(kw_call *c, kw_reduction reduction, kw_ints dims, kw_dtype dtype) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    reduced_dims reduced = aten_reduced_dims(s, self, dims, kw_arg_bool(c, 2));
    kw_tensor *out = return_reduced(c, self, dtype, &reduced);
    if (!c->shape_only) kw_prim_reduce(s, out, reduction, self);
}

static void sum_dims(kw_call *c) {
    kw_dtype dtype = aten_total_dtype(kw_arg_tensor(c, 0), kw_arg_dtype(c, 3));
    lower_reduction(c, KW_REDUCE_SUM, kw_arg_ints(c, 1), dtype);
}

static void prod_dim(kw_call *c) {
    kw_dtype dtype = aten_total_dtype(kw_arg_tensor(c, 0), kw_arg_dtype(c, 3));
    lower_reduction(c, KW_REDUCE_PRODUCT, KW_INTS(kw_arg_int(c, 1)), dtype);
}

static void extreme_dims(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = kw_arg_ints(c, 1);
    if (!aten_check_ordered(s, self->dtype) || !aten_check_reduces_something(s, self, dims)) return;
    lower_reduction(c, aten_row_reduction(c), dims, self->dtype);
}

static void extreme_with_index(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    int64_t dim = kw_wrap_dim(s, kw_arg_int(c, 1), self->dim);
    if (!aten_check_ordered(s, self->dtype) || !aten_check_reduces_something(s, self, KW_INTS(dim))) return;
    reduced_dims reduced = aten_reduced_dims(s, self, KW_INTS(dim), kw_arg_bool(c, 2));
    kw_tensor *values = aten_with_a_dim(s, return_reduced(c, self, self->dtype, &reduced));
    kw_tensor *indices = aten_with_a_dim(s, return_reduced(c, self, KW_INT64, &reduced));
    if (!c->shape_only) kw_prim_arg_reduce(s, values, indices, aten_row_reduction(c), aten_with_a_dim(s, self), dim);
}

static void sum_all(kw_call *c) {
    kw_return(c, kw_sum_dim_intlist_ex(kw_call_scope(c), kw_arg_tensor(c, 0), KW_NO_INTS, false, kw_arg_dtype(c, 1)));
}

static void prod_all(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_prod_dim_int_ex(s, aten_flat(s, kw_arg_tensor(c, 0)), 0, false, kw_arg_dtype(c, 1)));
}

static void max_all(kw_call *c) {
    kw_return(c, kw_amax(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void min_all(kw_call *c) {
    kw_return(c, kw_amin(kw_call_scope(c), kw_arg_tensor(c, 0)));
}

static void aminmax(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_return(c, kw_amin_ex(s, kw_arg_tensor(c, 0), aten_optional_dim(c, 1), kw_arg_bool(c, 2)));
    kw_return(c, kw_amax_ex(s, kw_arg_tensor(c, 0), aten_optional_dim(c, 1), kw_arg_bool(c, 2)));
}

/* argmax and argmin. With no dim, the index is into the flattened tensor. */
static void index_of_extreme(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_ints dims = aten_optional_dim(c, 1);
    if (!KW_CHECK(s, self->dtype != KW_BOOL, "bool is not supported; convert to uint8 first")) return;
    if (!aten_check_reduces_something(s, self, dims)) return;
    reduced_dims reduced = aten_reduced_dims(s, self, dims, kw_arg_bool(c, 2));
    kw_tensor *input = dims.n > 0 ? self : aten_flat(s, self);
    int64_t dim = kw_arg_int(c, 1);
    kw_tuple found = aten_row_reduction(c) == KW_REDUCE_MAX ? kw_max_dim(s, input, dim) : kw_min_dim(s, input, dim);
    kw_return(c, aten_reshaped(s, found.at[1], aten_ints(&reduced.result)));
}

ATEN_RULES(LOWERED("sum.dim_IntList", sum_dims), LOWERED("prod.dim_int", prod_dim),
           LOWERED("amax", extreme_dims, REDUCTION(MAX)), LOWERED("amin", extreme_dims, REDUCTION(MIN)),
           LOWERED("max.dim", extreme_with_index, REDUCTION(MAX)),
           LOWERED("min.dim", extreme_with_index, REDUCTION(MIN)), DECOMPOSED("sum", sum_all),
           DECOMPOSED("prod", prod_all), DECOMPOSED("max", max_all), DECOMPOSED("min", min_all),
           DECOMPOSED("aminmax", aminmax), DECOMPOSED("argmax", index_of_extreme, REDUCTION(MAX)),
           DECOMPOSED("argmin", index_of_extreme, REDUCTION(MIN)));
