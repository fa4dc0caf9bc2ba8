/* Copies that bring a kernel's tensors to the dtype and order that its loops take. They call no operator, so no
 * layer sees them. The scope owns what they make; test it before using the data. */
#pragma once

#include "cpu.h"

#include <keyway/private/values.h>

/* to = from, broadcast and converted. */
void cpu_assign(kw_scope *s, const kw_tensor *to, const kw_tensor *from);

/* `t` if it is NULL or has the dtype, or else a copy that has it. */
const kw_tensor *cpu_with_dtype(kw_scope *s, const kw_tensor *t, kw_dtype dtype);

/* The same, and contiguous. */
const kw_tensor *cpu_contiguous(kw_scope *s, const kw_tensor *t, kw_dtype dtype);

/* A batch of images as float32, with adjacent channels. If it `is_dense`, its pixels follow each other too. */
const kw_tensor *cpu_channels_last(kw_scope *s, const kw_tensor *t, bool is_dense);

/* Dense strides in which the dimension `inner` is the innermost, and the others keep their order. */
void cpu_strides_around(kw_ints sizes, int32_t inner, int64_t strides[KW_MAX_DIMS]);

/* Whether `t` has those strides. */
bool cpu_is_dense_around(const kw_tensor *t, int32_t inner);

/* The elements of a contiguous float32 copy. NULL for NULL, and once the scope has failed. */
const float *cpu_floats(kw_scope *s, const kw_tensor *t);

/* Where to compute `out`: itself if it has the dtype and its strides `suit` the kernel, or else a new contiguous
 * tensor. cpu_assign then brings the result home, and does nothing if it is there already. */
const kw_tensor *cpu_target(kw_scope *s, const kw_tensor *out, kw_dtype dtype, bool suit);

/* The same for a kernel that needs float32 with these strides. */
const kw_tensor *cpu_target_with(kw_scope *s, const kw_tensor *out, const int64_t *strides);

/* Whether the fused kernels take `t`: it is computed in float32, and is not empty. */
static inline bool cpu_is_fusable(const kw_tensor *t) {
    return is_float32_or_half(t->dtype) && t->numel > 0;
}

/* The size and stride of the dimension `back` from the end, where 1 is the last, as broadcasting sees them. */
static inline int64_t cpu_size_back(const kw_tensor *t, int back) {
    return back <= t->dim ? t->sizes[t->dim - back] : 1;
}

static inline int64_t cpu_stride_back(const kw_tensor *t, int back) {
    return cpu_size_back(t, back) == 1 ? 0 : t->strides[t->dim - back];
}
