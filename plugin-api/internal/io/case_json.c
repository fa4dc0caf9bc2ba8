/* From values to the JSON of cases and replies. It copies storages and walks them itself, so that a faulty copy kernel
 * spoils only its own cases; only the lazy bits call an operator. */
#include "case_json.h"

#include <keyway/kit.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>
#include <keyway/shapes.h>
#include <math.h>

static json_t *float_json(double x) {
    if (isnan(x)) return json_string("nan");
    if (isinf(x)) return json_string(x > 0 ? "inf" : "-inf");
    return json_real(x);
}

json_t *ints_json(kw_ints ints) {
    json_t *array = json_array();
    for (int64_t i = 0; i < ints.n; i++) json_array_append_new(array, json_integer(ints.at[i]));
    return array;
}

/* A complex element adds two numbers, and a bool adds 0 or 1. */
static void append_element(kw_scope *s, json_t *data, kw_dtype dtype, const char *element) {
    kw_dtype part = kw_real_dtype(dtype);
    for (size_t at = 0; at < kw_dtype_size(dtype); at += kw_dtype_size(part)) {
        kw_value v = kw_load_element(s, part, element + at);
        if (json_array_append_new(data, v.tag == KW_TAG_FLOAT ? float_json(v.f) : json_integer(v.i)) != 0) {
            kw_fail(s, KW_OUT_OF_MEMORY, "out of memory after %zu numbers of a reply", json_array_size(data));
        }
    }
}

static const char *host_bytes(kw_scope *s, const kw_storage *storage) {
    kw_storage *host = kw_storage_new(s, kw_host_device(), storage->bytes);
    kw_storage_copy(s, host, 0, storage, 0, storage->bytes);
    return kw_ok(s) ? host->memory : NULL;
}

/* Where the element numbered `i` in row-major order lies in the storage. */
static int64_t element_offset(const kw_tensor *t, int64_t i) {
    int64_t offset = t->offset;
    for (int d = t->dim - 1; d >= 0; d--) {
        offset += i % t->sizes[d] * t->strides[d];
        i /= t->sizes[d];
    }
    return offset;
}

static bool has_key(kw_scope *s, const kw_tensor *t, const char *name) {
    return kw_keyset_has(t->keys, kw_find_key(s, name));
}

/* Whether the numbers in the storage are the tensor's values. */
static bool is_plain(kw_scope *s, const kw_tensor *t) {
    return t->storage->memory && !has_key(s, t, "Conjugate") && !has_key(s, t, "Negative");
}

static json_t *data_json(kw_scope *s, kw_tensor *t) {
    if (t->layout != KW_STRIDED || kw_dtype_kind(t->dtype) == KW_KIND_OPAQUE) {
        kw_fail(s, KW_UNSUPPORTED, "a reply cannot hold a %s tensor of %s; end the case with to_dense or dequantize",
                kw_value_text(s, kw_layout_value(t->layout)), kw_dtype_name(t->dtype));
    }
    if (!kw_ok(s) || !has_values(s, t->keys)) return json_null();
    if (t->numel > 0 && !is_plain(s, t)) t = kw_to_host(s, t);
    const char *bytes = kw_ok(s) && t->numel > 0 ? host_bytes(s, t->storage) : NULL;
    json_t *data = json_array();
    for (int64_t i = 0; bytes && i < t->numel && kw_ok(s); i++) {
        append_element(s, data, t->dtype, bytes + element_offset(t, i) * kw_dtype_size(t->dtype));
    }
    return data;
}

json_t *tensor_json(kw_scope *s, kw_tensor *t) {
    return json_pack("{ss so so}", "dtype", kw_dtype_name(t->dtype), "shape", ints_json(kw_sizes(t)), "data",
                     data_json(s, t));
}

json_t *storage_json(kw_scope *s, case_storage stored) {
    return data_json(s, kw_tensor_on(s, stored.storage, stored.dtype, KW_INTS(stored.length), NULL, 0));
}

json_t *plain_json(kw_scope *s, kw_value v) {
    switch (v.tag) {
    case KW_TAG_NONE: return json_null();
    case KW_TAG_BOOL: return json_boolean(v.i);
    case KW_TAG_INT: return json_integer(v.i);
    case KW_TAG_FLOAT: return isfinite(v.f) ? json_real(v.f) : json_pack("{so}", "float", float_json(v.f));
    case KW_TAG_COMPLEX: return json_pack("{s[oo]}", "complex", float_json(v.floats[0]), float_json(v.floats[1]));
    case KW_TAG_DTYPE:
    case KW_TAG_LAYOUT:
    case KW_TAG_MEMORY_FORMAT: return json_pack("{ss}", enumeration_field(v.tag), kw_value_text(s, v));
    case KW_TAG_DEVICE: return json_pack("{ss}", "device", kw_device_text(s, v.device));
    case KW_TAG_STRING: return json_string(v.string);
    default: kw_fail(s, KW_UNSUPPORTED, "a reply cannot hold %s", kw_value_text(s, v)); return NULL;
    }
}

json_t *input_json(kw_scope *s, json_t *json, const kw_tensor *t) {
    json_t *storages = json_object_get(json, "storages"), *inputs = json_object_get(json, "inputs");
    json_int_t number = (json_int_t)json_array_size(inputs);
    case_storage stored = {t->storage, t->dtype, (int64_t)(t->storage->bytes / kw_dtype_size(t->dtype))};
    json_array_append_new(storages,
                          json_pack("{ss so}", "dtype", kw_dtype_name(t->dtype), "data", storage_json(s, stored)));
    json_array_append_new(inputs, json_pack("{sI so so sI}", "storage", number, "shape", ints_json(kw_sizes(t)),
                                            "stride", ints_json(kw_strides(t)), "offset", (json_int_t)t->offset));
    return json_pack("{sI}", "value", number);
}

json_t *argument_json(kw_scope *s, json_t *json, kw_value v) {
    switch (v.tag) {
    case KW_TAG_TENSOR: return input_json(s, json, v.tensor);
    case KW_TAG_DEVICE: return json_pack("{ss}", "device", "target");
    case KW_TAG_REF: return json_pack("{sI}", "value", (json_int_t)v.i);
    case KW_TAG_INTS: return ints_json(as_ints(v));
    case KW_TAG_FLOATS:
    case KW_TAG_TENSORS:
    case KW_TAG_LIST: break;
    default: return plain_json(s, v);
    }
    json_t *items = json_array();
    for (uint32_t i = 0; i < v.n; i++) {
        kw_value item = v.tag == KW_TAG_FLOATS ? kw_float(v.floats[i]) : flat_item(v, i);
        json_array_append_new(items, argument_json(s, json, item));
    }
    return items;
}

const char *replay_command(kw_scope *s, const char *path, const char *device) {
    const char *command = kw_format(s, "keyway replay %s --device %s", path, device);
    kw_names folders = kw_plugin_dirs(); /* The last is the library's own. */
    for (int64_t i = 0; i < folders.n - 1; i++) command = kw_format(s, "%s --plugin-dir %s", command, folders.at[i]);
    return kw_config_path() ? kw_format(s, "%s --config %s", command, kw_config_path()) : command;
}
