/* Small readers of values and tensors, which several plugins and tools need. */
#pragma once

#include <keyway/call.h>

/* A list value's items. None has none. */
static inline kw_ints as_ints(kw_value v) {
    return (kw_ints){v.ints, v.n};
}

static inline kw_tensors as_tensors(kw_value v) {
    return (kw_tensors){v.tensors, v.n};
}

static inline kw_values as_values(kw_value v) {
    return (kw_values){v.list, v.n};
}

/* Whether it is one of the two kinds of list whose items may be tensors. */
static inline bool can_list_tensors(kw_value v) {
    return v.tag == KW_TAG_TENSORS || v.tag == KW_TAG_LIST;
}

/* A result as a graph counts it: a list of tensors stands for its items, and anything else for itself. */
static inline int64_t flat_count(kw_value v) {
    return can_list_tensors(v) ? v.n : 1;
}

static inline kw_value flat_item(kw_value v, int64_t i) {
    return v.tag == KW_TAG_TENSORS ? kw_tensor_value(v.tensors[i]) : v.tag == KW_TAG_LIST ? v.list[i] : v;
}

/* None if the operator has no argument of that name. */
static inline kw_value arg_named(const kw_op *op, const kw_value *args, const char *name) {
    int32_t at = kw_op_arg_index(op, name);
    return at < 0 ? kw_none() : args[at];
}

/* The dtypes that fused kernels take, and compute in float32. */
static inline bool is_float32_or_half(kw_dtype dtype) {
    return dtype == KW_FLOAT32 || dtype == KW_FLOAT16 || dtype == KW_BFLOAT16;
}

/* What its elements take when they lie side by side. */
static inline size_t tensor_bytes(const kw_tensor *t) {
    return (size_t)t->numel * kw_dtype_size(t->dtype);
}

/* A view of the whole of `t`, made without a call that a layer could see. */
static inline kw_tensor *plain_alias(kw_scope *s, const kw_tensor *t) {
    return kw_tensor_view(s, t, t->dtype, kw_sizes(t), t->strides, t->offset);
}

/* A number becomes a 0-dim tensor. NULL for anything else that is no tensor. */
static inline kw_tensor *tensor_for_caller(kw_scope *s, kw_value v) {
    static const kw_dtype dtypes[] = {[KW_TAG_BOOL] = KW_BOOL,
                                      [KW_TAG_INT] = KW_INT64,
                                      [KW_TAG_FLOAT] = KW_FLOAT64,
                                      [KW_TAG_COMPLEX] = KW_COMPLEX128};
    if (!kw_is_number(v)) return v.tag == KW_TAG_TENSOR ? v.tensor : NULL;
    double element[2];
    kw_store_element(dtypes[v.tag], element, v);
    return kw_tensor_from(s, element, dtypes[v.tag], KW_NO_INTS);
}
