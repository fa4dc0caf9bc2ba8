/* index_select and its kin, which take an index for each slice along one dimension. */
#include "indices.h"

/* For (self, dim, index, ...); gives the dim. */
static int64_t check_index_vector(kw_call *c, bool takes_int32) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *index = kw_arg_tensor(c, 2);
    (void)KW_CHECK(s, index->dim <= 1, "the index must be a vector, got %s", kw_tensor_text(s, index));
    aten_check_index_dtype(s, index, takes_int32);
    return kw_wrap_dim(s, kw_arg_int(c, 1), kw_arg_tensor(c, 0)->dim);
}

static void index_select(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 2);
    int64_t dim = check_index_vector(c, true);
    if (!KW_CHECK(s, self->dim > 0 || index->numel == 1, "a 0-dim tensor takes one index, got %s",
                  kw_tensor_text(s, index)))
        return;
    /* An empty gather looks at no index. */
    if (self->numel == 0) aten_check_index_range(s, index, dim, self->sizes[dim]);
    kw_tensor *selected = kw_gather(s, self, dim, aten_slice_indices(s, index, self, dim));
    kw_return(c, self->dim > 0 ? selected : kw_squeeze(s, selected));
}

/* Checks (self, dim, index, source, ...), and gives the index for a scatter. */
static kw_tensor *check_slices(kw_call *c, bool takes_int32) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *index = kw_arg_tensor(c, 2);
    kw_tensor *source = kw_arg_tensor(c, 3);
    int64_t dim = check_index_vector(c, takes_int32);
    aten_extents wanted = aten_sizes_with(self, dim, index->numel);
    kw_ints given = source->dim > 0 ? kw_sizes(source) : KW_INTS(1);
    aten_expect_dtype(s, source, "source", self->dtype);
    (void)KW_CHECK(s, kw_same_ints(given, aten_ints(&wanted)),
                   "%" PRId64 " indices into dimension %" PRId64 " of %s need a source of sizes %s, got %s",
                   index->numel, dim, kw_tensor_text(s, self), kw_ints_text(s, aten_ints(&wanted)),
                   kw_tensor_text(s, source));
    if (kw_op_schema(c->op)->writes) kw_check_writable(s, self, KW_VALUES(c->args[2], c->args[3]), false);
    return aten_slice_indices(s, index, self, dim);
}

static void index_copy(kw_call *c) {
    kw_tensor *index = check_slices(c, false);
    __auto_type scatter = kw_op_schema(c->op)->writes ? kw_scatter_ : kw_scatter;
    kw_return(c, scatter(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_int(c, 1), index, kw_arg_tensor(c, 3)));
}

static void index_add(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *source = kw_arg_tensor(c, 3);
    kw_value alpha = c->args[4];
    kw_tensor *index = check_slices(c, true);
    if (!KW_CHECK(s, source->dim == self->dim, "the source %s must have the rank of self, %s",
                  kw_tensor_text(s, source), kw_tensor_text(s, self)))
        return;
    if (alpha.tag == KW_TAG_COMPLEX || kw_as_float(alpha) != 1) {
        source = kw_mul(s, source, aten_constant(s, self, self->dtype, KW_NO_INTS, alpha));
    }
    __auto_type scatter_add = kw_op_schema(c->op)->writes ? kw_scatter_add_ : kw_scatter_add;
    kw_return(c, scatter_add(s, self, kw_arg_int(c, 1), index, source));
}

static void index_fill_tensor(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_tensor *value = kw_arg_tensor(c, 3);
    int64_t dim = check_index_vector(c, false);
    if (!KW_CHECK(s, value->dim == 0, "value must be 0-dim, got %s", kw_tensor_text(s, value))) return;
    kw_tensor *wrapped = aten_wrap_indices(s, kw_arg_tensor(c, 2), kw_size(s, self, dim));
    kw_tensor *index = aten_slice_indices(s, wrapped, self, dim);
    kw_tensor *source = kw_expand(s, aten_moved(s, value, self, self->dtype), kw_sizes(index));
    kw_return(c, aten_laid_out_like(s, kw_scatter(s, self, dim, index, source), self));
}

static void index_fill(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, c->args[3].tag != KW_TAG_COMPLEX || kw_dtype_kind(self->dtype) == KW_KIND_COMPLEX,
                  "cannot fill %s with the complex number %s", kw_tensor_text(s, self), kw_value_text(s, c->args[3])))
        return;
    kw_tensor *value = aten_constant(s, self, self->dtype, KW_NO_INTS, c->args[3]);
    kw_return(c, kw_index_fill_int_tensor(s, self, kw_arg_int(c, 1), kw_arg_tensor(c, 2), value));
}

ATEN_RULES(DECOMPOSED("index_select", index_select), DECOMPOSED("index_copy", index_copy),
           DECOMPOSED("index_copy_", index_copy), DECOMPOSED("index_add", index_add),
           DECOMPOSED("index_add_", index_add), DECOMPOSED("index_fill.int_Scalar", index_fill),
           DECOMPOSED("index_fill.int_Tensor", index_fill_tensor));
