/* Staging copies. */
#include "stage.h"

#include "map/map.h"

void cpu_assign(kw_scope *s, const kw_tensor *to, const kw_tensor *from) {
    if (!kw_ok(s) || to == from || to->numel == 0) return;
    cpu_map_tiles(&(cpu_map){(kw_tensor *)to, KW_VALUES(kw_tensor_value(from)), KW_EXPR_COPY, .compute = to->dtype,
                             .grain = CPU_GRAIN});
}

static kw_tensor *new_like(kw_scope *s, const kw_tensor *t, kw_dtype dtype) {
    return kw_tensor_new(s, t->device, dtype, kw_sizes(t), NULL);
}

const kw_tensor *cpu_contiguous(kw_scope *s, const kw_tensor *t, kw_dtype dtype) {
    if (!t || (t->dtype == dtype && kw_is_contiguous(t))) return t;
    kw_tensor *copy = new_like(s, t, dtype);
    cpu_assign(s, copy, t);
    return copy;
}

const kw_tensor *cpu_with_dtype(kw_scope *s, const kw_tensor *t, kw_dtype dtype) {
    if (!t || t->dtype == dtype) return t;
    int64_t strides[KW_MAX_DIMS];
    kw_strides_like(kw_sizes(t), KW_VALUES(kw_tensor_value(t)), strides);
    kw_tensor *copy = kw_tensor_new(s, t->device, dtype, kw_sizes(t), strides);
    cpu_assign(s, copy, t);
    return copy;
}

const float *cpu_floats(kw_scope *s, const kw_tensor *t) {
    t = cpu_contiguous(s, t, KW_FLOAT32);
    return t && kw_ok(s) ? kw_data(t) : NULL;
}

const kw_tensor *cpu_target(kw_scope *s, const kw_tensor *out, kw_dtype dtype, bool suit) {
    return out->dtype == dtype && suit ? out : new_like(s, out, dtype);
}

void cpu_strides_around(kw_ints sizes, int32_t inner, int64_t strides[KW_MAX_DIMS]) {
    for (int64_t d = sizes.n - 1, stride = sizes.at[inner]; d >= 0; d--) {
        strides[d] = d == inner ? 1 : stride;
        stride *= d == inner ? 1 : sizes.at[d];
    }
}

static bool has_strides(const kw_tensor *t, const int64_t *strides) {
    bool has = true;
    for (int32_t d = 0; d < t->dim; d++) has &= t->sizes[d] == 1 || t->strides[d] == strides[d];
    return has;
}

bool cpu_is_dense_around(const kw_tensor *t, int32_t inner) {
    int64_t strides[KW_MAX_DIMS];
    cpu_strides_around(kw_sizes(t), inner, strides);
    return has_strides(t, strides);
}

const kw_tensor *cpu_target_with(kw_scope *s, const kw_tensor *out, const int64_t *strides) {
    bool suits = out->dtype == KW_FLOAT32 && has_strides(out, strides);
    return suits ? out : kw_tensor_new(s, out->device, KW_FLOAT32, kw_sizes(out), strides);
}

const kw_tensor *cpu_channels_last(kw_scope *s, const kw_tensor *t, bool is_dense) {
    if (!is_dense && t->dtype == KW_FLOAT32 && (t->sizes[1] == 1 || t->strides[1] == 1)) return t;
    int64_t strides[KW_MAX_DIMS];
    cpu_strides_around(kw_sizes(t), 1, strides);
    const kw_tensor *copy = cpu_target_with(s, t, strides);
    cpu_assign(s, copy, t);
    return copy;
}
