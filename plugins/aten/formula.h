/* What the formulas of neural networks share: they widen their inputs, compute, and round once. */
#pragma once

#include "arrange.h"
#include "make.h"
#include <keyway/ops.h>
#include <keyway/shapes.h>

static inline bool aten_expect_float(kw_scope *s, const kw_tensor *t, const char *name) {
    return KW_CHECK(s, kw_dtype_kind(t->dtype) == KW_KIND_FLOAT, "%s must have a floating-point dtype, but is %s", name,
                    kw_tensor_text(s, t));
}

/* An absent `t` passes. */
static inline bool aten_expect_dtype(kw_scope *s, const kw_tensor *t, const char *name, kw_dtype dtype) {
    return KW_CHECK(s, !t || t->dtype == dtype, "%s must have the dtype %s, but is %s", name, kw_dtype_name(dtype),
                    kw_tensor_text(s, t));
}

/* An absent `t` passes. */
static inline bool aten_expect_sizes(kw_scope *s, const kw_tensor *t, const char *name, kw_ints sizes) {
    return KW_CHECK(s, !t || kw_same_ints(kw_sizes(t), sizes), "%s must have the sizes %s, but is %s", name,
                    kw_ints_text(s, sizes), kw_tensor_text(s, t));
}

/* Whether `t` can be expanded to `sizes`. An absent `t` passes. */
static inline bool aten_expect_expandable(kw_scope *s, const kw_tensor *t, const char *name, kw_ints sizes) {
    bool fits = !t || t->dim <= sizes.n;
    for (int64_t i = 1; t && fits && i <= t->dim; i++) {
        fits = t->sizes[t->dim - i] == 1 || t->sizes[t->dim - i] == sizes.at[sizes.n - i];
    }
    return KW_CHECK(s, fits, "%s is %s, which does not broadcast to %s", name, kw_tensor_text(s, t),
                    kw_ints_text(s, sizes));
}

/* A 16-bit float tensor as float32. Any other, or NULL, as it is. */
static inline kw_tensor *aten_widen(kw_scope *s, kw_tensor *t) {
    return t ? aten_cast(s, t, kw_compute_dtype(t->dtype)) : NULL;
}

/* `t` in a result's dtype and memory format, by one copy at most. */
static inline kw_tensor *aten_finish(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_memory_format format) {
    if (t->dtype == dtype) return kw_is_contiguous_in(t, format) ? t : kw_clone_ex(s, t, format);
    return kw__to_copy_ex(s, t, dtype, KW_NO_LAYOUT, KW_NO_DEVICE, kw_none(), false, format);
}

/* The same, in the dtype and the suggested memory format of `like`. */
static inline kw_tensor *aten_finish_like(kw_scope *s, kw_tensor *t, const kw_tensor *like) {
    return aten_finish(s, t, like->dtype, kw_suggested_format(like));
}

/* The same, but dense with its dimensions in `order`, outermost first. */
static inline kw_tensor *aten_finish_in_order(kw_scope *s, kw_tensor *t, kw_dtype dtype, kw_ints order) {
    aten_extents inverse;
    kw_tensor *dense = aten_finish(s, kw_permute(s, t, order), dtype, KW_CONTIGUOUS_FORMAT);
    return kw_permute(s, dense, aten_invert(&inverse, order));
}

/* Numbers that the host has computed, as a tensor of the dtype `to` on the device of `like`. */
static inline kw_tensor *aten_table(kw_scope *s, const kw_tensor *like, const void *numbers, kw_dtype from, kw_dtype to,
                                    kw_ints sizes) {
    kw_tensor *host = aten_cast(s, kw_tensor_from(s, numbers, from, sizes), to);
    return aten_moved(s, host, like, to);
}
