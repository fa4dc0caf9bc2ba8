#include "indices.h"

bool aten_check_index_dtype(kw_scope *s, const kw_tensor *index, bool takes_int32) {
    return KW_CHECK(s, index->dtype == KW_INT64 || (takes_int32 && index->dtype == KW_INT32),
                    "indices must be %s, got %s", takes_int32 ? "int64 or int32" : "int64", kw_tensor_text(s, index));
}

kw_tensor *aten_wrap_indices(kw_scope *s, kw_tensor *index, int64_t size) {
    kw_tensor *shifted = kw_add_scalar(s, index, kw_int(size));
    kw_tensor *changed_sign = kw_lt_scalar(s, kw_bitwise_xor(s, index, shifted), kw_int(0));
    return kw_where(s, changed_sign, shifted, index);
}

void aten_check_index_range(kw_scope *s, kw_tensor *index, int64_t dim, int64_t size) {
    aten_extents sizes = aten_ones(dim);
    aten_push(&sizes, size);
    kw_tensor *nothing = aten_constant(s, index, KW_BOOL, aten_ints(&sizes), kw_bool(false));
    kw_gather(s, nothing, dim, aten_along(s, aten_flat(s, index), dim, sizes.n));
}

kw_tensor *aten_slice_indices(kw_scope *s, kw_tensor *index, const kw_tensor *self, int64_t dim) {
    aten_extents sizes = aten_sizes_with(self, dim, index->numel);
    kw_tensor *line = aten_along(s, aten_moved(s, index, self, KW_INT64), dim, sizes.n);
    return kw_expand(s, line, aten_ints(&sizes));
}

void aten_scatter_into(kw_scope *s, kw_tensor *out, kw_reduction reduction, int64_t dim, kw_tensor *index,
                       kw_tensor *source) {
    if (!kw_ok(s) || index->numel == 0) return;
    index = aten_with_a_dim(s, aten_moved(s, index, out, KW_INT64));
    source = aten_with_a_dim(s, aten_moved(s, source, out, out->dtype));
    source = kw_tensor_view(s, source, source->dtype, kw_sizes(index), source->strides, source->offset);
    if (kw_may_overlap(out, index)) index = kw_clone(s, index);
    if (kw_may_overlap(out, source)) source = kw_clone(s, source);
    kw_prim_scatter(s, aten_with_a_dim(s, out), reduction, source, dim, index);
}
