/* Operators that report a tensor's metadata. */
#include "geometry.h"

static void return_along_dim(kw_call *c, const int64_t *numbers) {
    int64_t dim = existing_dim(kw_call_scope(c), kw_arg_tensor(c, 0), kw_arg_int(c, 1));
    if (dim >= 0) kw_return_value(c, kw_int(numbers[dim]));
}

static void sym_size(kw_call *c) {
    return_along_dim(c, kw_arg_tensor(c, 0)->sizes);
}

static void sym_stride(kw_call *c) {
    return_along_dim(c, kw_arg_tensor(c, 0)->strides);
}

static void sym_numel(kw_call *c) {
    kw_return_value(c, kw_int(kw_arg_tensor(c, 0)->numel));
}

static void sym_storage_offset(kw_call *c) {
    kw_return_value(c, kw_int(kw_arg_tensor(c, 0)->offset));
}

static void sym_is_contiguous(kw_call *c) {
    kw_return_value(c, kw_bool(kw_is_contiguous_in(kw_arg_tensor(c, 0), kw_arg_memory_format(c, 1))));
}

ATEN_RULES(DECOMPOSED("sym_size.int", sym_size), DECOMPOSED("sym_stride.int", sym_stride),
           DECOMPOSED("sym_numel", sym_numel), DECOMPOSED("sym_storage_offset", sym_storage_offset),
           DECOMPOSED("sym_is_contiguous", sym_is_contiguous));
