/* Operators that copy a tensor only if it is not already what is asked for, or that make a number of it. */
#include "aten.h"
#include <keyway/ops.h>

/* The arguments of to.dtype_layout after the tensor. */
typedef struct conversion {
    kw_dtype dtype;
    kw_layout layout;
    kw_device device;
    bool non_blocking;
    bool always_copies;
    kw_memory_format format;
    kw_value pin_memory;
} conversion;

static bool changes_nothing(kw_scope *s, const kw_tensor *t, conversion to) {
    if (to.always_copies || (to.dtype != KW_NO_DTYPE && to.dtype != t->dtype)) return false;
    if (to.pin_memory.i && !kw_storage_is_pinned(s, t->storage)) return false;
    if (to.layout != KW_NO_LAYOUT && to.layout != t->layout) return false;
    if (to.device.key && !kw_same_device(kw_resolve_device(s, to.device), t->device)) return false;
    return to.format == KW_NO_FORMAT || to.format == KW_PRESERVE_FORMAT || to.format == kw_suggested_format(t);
}

static void return_converted(kw_call *c, conversion to) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (changes_nothing(s, self, to)) return kw_return(c, self);
    kw_return(c, kw__to_copy_ex(s, self, to.dtype, to.layout, to.device, to.pin_memory, to.non_blocking, to.format));
}

static void follow(conversion *to, const kw_tensor *other) {
    to->dtype = other->dtype;
    to->layout = other->layout;
    to->device = other->device;
}

/* Every overload names its target first, and ends with non_blocking, copy and memory_format. */
static void convert(kw_call *c) {
    int last = c->n_args - 1;
    conversion to = {KW_NO_DTYPE,
                     KW_NO_LAYOUT,
                     KW_NO_DEVICE,
                     kw_arg_bool(c, last - 2),
                     kw_arg_bool(c, last - 1),
                     kw_arg_memory_format(c, last)};
    for (int i = 1; i < last - 2; i++) {
        if (c->args[i].tag == KW_TAG_DTYPE) to.dtype = kw_arg_dtype(c, i);
        if (c->args[i].tag == KW_TAG_LAYOUT) to.layout = kw_arg_layout(c, i);
        if (c->args[i].tag == KW_TAG_DEVICE) to.device = kw_arg_device(c, i);
        if (c->args[i].tag == KW_TAG_BOOL) to.pin_memory = c->args[i];
        if (c->args[i].tag == KW_TAG_TENSOR) follow(&to, kw_arg_tensor(c, i));
    }
    return_converted(c, to);
}

static void type_as(kw_call *c) {
    conversion to = {.format = KW_NO_FORMAT};
    follow(&to, kw_arg_tensor(c, 1));
    return_converted(c, to);
}

static void contiguous(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    kw_memory_format format = kw_arg_memory_format(c, 1);
    if (kw_is_contiguous_in(self, format)) return kw_return(c, self);
    if (!KW_CHECK(s, format != KW_PRESERVE_FORMAT, "preserve_format cannot make a tensor contiguous")) return;
    kw_return(c, kw_clone_ex(s, self, format));
}

static void item(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    kw_tensor *self = kw_arg_tensor(c, 0);
    if (!KW_CHECK(s, self->numel == 1, "%s has %" PRId64 " elements, but only a single one converts to a number",
                  kw_tensor_text(s, self), self->numel)) {
        return;
    }
    kw_return_value(c, kw__local_scalar_dense(s, self));
}

static void is_nonzero(kw_call *c) {
    kw_value number = kw_item(kw_call_scope(c), kw_arg_tensor(c, 0));
    bool has_imaginary_part = number.tag == KW_TAG_COMPLEX && number.floats[1] != 0;
    kw_return_value(c, kw_bool(kw_as_float(number) != 0 || has_imaginary_part));
}

static void can_cast(kw_call *c) {
    kw_return_value(c, kw_bool(kw_can_cast(kw_arg_dtype(c, 0), kw_arg_dtype(c, 1))));
}

static void promote_types(kw_call *c) {
    kw_return_value(c, kw_dtype_value(kw_promote_types(kw_arg_dtype(c, 0), kw_arg_dtype(c, 1))));
}

static void result_type(kw_call *c) {
    kw_return_value(c, kw_dtype_value(kw_result_type((kw_values){c->args, c->n_args})));
}

ATEN_RULES(DECOMPOSED("can_cast", can_cast), DECOMPOSED("promote_types", promote_types),
           DECOMPOSED("result_type.Scalar", result_type), DECOMPOSED("result_type.Scalar_Tensor", result_type),
           DECOMPOSED("result_type.Tensor", result_type), DECOMPOSED("to.dtype", convert),
           DECOMPOSED("to.device", convert), DECOMPOSED("to.other", convert), DECOMPOSED("to.dtype_layout", convert),
           DECOMPOSED("type_as", type_as), DECOMPOSED("contiguous", contiguous), DECOMPOSED("item", item),
           DECOMPOSED("is_nonzero", is_nonzero));
