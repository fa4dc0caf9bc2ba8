/* Between a quantized tensor and its parts. */
#include "quantized.h"

static kw_slot slot;
static kw_key quantized_key, meta_key;

static const struct {
    kw_dtype quantized, integer;
} dtypes[] = {{KW_QINT8, KW_INT8}, {KW_QUINT8, KW_UINT8}, {KW_QINT32, KW_INT32}};

void find_quantized_key(kw_scope *s) {
    slot = kw_find_slot(s, "quantized");
    quantized_key = kw_find_key(s, "Quantized");
    meta_key = kw_find_key(s, "Meta");
}

bool has_values(const kw_tensor *t) {
    return t->numel > 0 && !kw_keyset_has(t->keys, meta_key);
}

bool is_quantized(const kw_tensor *t) {
    return kw_tensor_slot(t, slot) != NULL;
}

kw_dtype integer_dtype(kw_scope *s, kw_dtype quantized) {
    for (int i = 0; i < KW_COUNT(dtypes); i++) {
        if (dtypes[i].quantized == quantized) return dtypes[i].integer;
    }
    kw_fail(s, KW_INVALID, "the dtype must be qint8, quint8 or qint32, not %s", kw_dtype_name(quantized));
    return KW_INT8;
}

static kw_dtype quantized_dtype(kw_scope *s, kw_dtype integer) {
    for (int i = 0; i < KW_COUNT(dtypes); i++) {
        if (dtypes[i].integer == integer) return dtypes[i].quantized;
    }
    kw_fail(s, KW_INVALID, "the integers must be int8, uint8 or int32, not %s", kw_dtype_name(integer));
    return KW_QINT8;
}

quantized_parts parts_of(kw_scope *s, const kw_tensor *t) {
    const quantized_parts *parts = kw_tensor_slot(t, slot);
    if (KW_CHECK(s, parts, "%s is not quantized; convert it with quantize_per_tensor", kw_tensor_text(s, t))) {
        return *parts;
    }
    return (quantized_parts){.integers = kw_placeholder(), .scale = 1};
}

quantized_parts per_tensor_parts(kw_scope *s, const kw_tensor *t) {
    quantized_parts parts = parts_of(s, t);
    (void)KW_CHECK(s, !parts.scales, "%s is quantized per channel, not per tensor; convert it with dequantize first",
                   kw_tensor_text(s, t));
    return parts;
}

affine map_of(kw_scope *s, quantized_parts parts) {
    if (!parts.scales) return uniform_map(s, parts.scale, parts.zero_point);
    kw_tensor *scales = along_axis(s, parts.scales, parts.integers, parts.axis);
    return (affine){scales, along_axis(s, parts.zero_points, parts.integers, parts.axis)};
}

static void destroy_parts(kw_object *object) {
    quantized_parts *parts = (quantized_parts *)object;
    kw_release(parts->integers);
    kw_release(parts->scales);
    kw_release(parts->zero_points);
}

static void attach_parts(kw_scope *s, kw_tensor *t, quantized_parts parts) {
    static const kw_type type = {"QuantizedParts", destroy_parts};
    quantized_parts *held = kw_object_new(s, &type, sizeof *held);
    if (!held) return;
    parts.object = held->object;
    *held = parts;
    kw_retain(parts.integers);
    kw_retain(parts.scales);
    kw_retain(parts.zero_points);
    kw_tensor_set_slot(s, t, slot, held);
}

kw_tensor *from_parts(kw_scope *s, quantized_parts parts) {
    const kw_tensor *integers = parts.integers;
    kw_dtype dtype = quantized_dtype(s, integers->dtype);
    if (!kw_ok(s)) return kw_placeholder();
    kw_tensor *t = kw_tensor_shell(s, &(kw_shell){.key = kw_key_on(quantized_key, integers->device.key),
                                                  .device = integers->device,
                                                  .dtype = dtype,
                                                  .sizes = kw_sizes(integers),
                                                  .strides = integers->strides,
                                                  .offset = integers->offset,
                                                  .storage = integers->storage});
    attach_parts(s, t, parts);
    return t;
}

void replace_parts(kw_scope *s, kw_tensor *t, quantized_parts parts) {
    kw_tensor_rebind(s, t, from_parts(s, parts));
    attach_parts(s, t, parts);
}

kw_tensor *quantize_uniformly(kw_scope *s, kw_tensor *x, double scale, int64_t zero_point, kw_dtype dtype) {
    kw_dtype stored = integer_dtype(s, dtype);
    if (!check_scale(s, scale) || !check_zero_point(s, (double)zero_point, dtype)) return kw_placeholder();
    interval held = interval_of(s, dtype);
    kw_tensor *integers =
        kw_quantized_decomposed_quantize_per_tensor(s, x, (float)scale, zero_point, held.min, held.max, stored);
    return from_parts(s, (quantized_parts){.integers = integers, .scale = scale, .zero_point = zero_point});
}
