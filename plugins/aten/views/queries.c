/* Operators that report a tensor's metadata. */
#include "geometry.h"

#include <keyway/hooks.h>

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

/* The elements of a jagged tensor are those of its values. */
static void sym_numel(kw_call *c) {
    kw_tensor *t = kw_arg_tensor(c, 0);
    kw_tensors inner = t->layout == KW_JAGGED ? kw_flatten_subclass(&c->scope, t).inner : (kw_tensors){0};
    kw_return_value(c, kw_int((inner.n > 0 ? inner.at[0] : t)->numel));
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
