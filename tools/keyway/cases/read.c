/* From a case's JSON to storages, tensors and arguments. Only the lazy bits call an operator. */
#include "case.h"

#include <keyway/autograd.h>
#include <keyway/ops.h>
#include <keyway/shapes.h>
#include <math.h>
#include <string.h>

/* A number as data holds it: JSON has no way to write those that are not finite. */
static kw_value read_number(kw_scope *s, const json_t *json) {
    if (json_is_integer(json)) return kw_int(json_integer_value(json));
    if (json_is_real(json)) return kw_float(json_real_value(json));
    if (json_is_boolean(json)) return kw_bool(json_is_true(json));
    const char *word = json_is_string(json) ? json_string_value(json) : "";
    if (strcmp(word, "inf") == 0) return kw_float(INFINITY);
    if (strcmp(word, "-inf") == 0) return kw_float(-INFINITY);
    KW_CHECK(s, strcmp(word, "nan") == 0, "%s is not a number, \"nan\", \"inf\" or \"-inf\"", quote_json(s, json));
    return kw_float(NAN);
}

static kw_ints read_ints(kw_scope *s, const json_t *json, const char *what) {
    require_array(s, json, what);
    int64_t *ints = kw_alloc(s, json_array_size(json), sizeof *ints);
    for (size_t i = 0; i < json_array_size(json) && kw_ok(s); i++) {
        const json_t *item = json_array_get(json, i);
        KW_CHECK(s, json_is_integer(item), "%s must hold integers, not %s", what, quote_json(s, item));
        ints[i] = json_integer_value(item);
    }
    return kw_ok(s) ? (kw_ints){ints, (int64_t)json_array_size(json)} : KW_NO_INTS;
}

static kw_storage *move_to(kw_scope *s, kw_storage *host, kw_device device) {
    if (!kw_ok(s) || device.key == host->device.key) return host;
    kw_storage *storage = kw_storage_new(s, device, host->bytes);
    if (has_values(s, kw_keyset_of(device.key))) kw_storage_copy(s, storage, 0, host, 0, host->bytes);
    return storage;
}

static case_storage read_data(kw_scope *s, const char *dtype_name, const json_t *data, kw_device device) {
    kw_dtype dtype = (kw_dtype)kw_parse_enum(s, KW_TAG_DTYPE, dtype_name).i;
    if (!require_array(s, data, "data")) return (case_storage){0};
    kw_dtype part = kw_real_dtype(dtype);
    size_t n = json_array_size(data), size = kw_dtype_size(part);
    KW_CHECK(s, kw_dtype_kind(dtype) != KW_KIND_OPAQUE, "%s data cannot be written as plain numbers", dtype_name);
    KW_CHECK(s, part == dtype || n % 2 == 0, "%s data takes two numbers an element, but there are %zu", dtype_name, n);
    kw_storage *host = kw_storage_new(s, kw_host_device(), n * size);
    for (size_t i = 0; i < n && kw_ok(s); i++) {
        kw_store_element(part, (char *)host->memory + i * size, read_number(s, json_array_get(data, i)));
    }
    return (case_storage){move_to(s, host, device), dtype, (int64_t)(n * size / kw_dtype_size(dtype))};
}

kw_tensor *read_tensor(kw_scope *s, json_t *json, kw_device device) {
    if (json_is_null(json)) return NULL;
    const char *dtype;
    json_t *shape, *data;
    if (!unpack_json(s, json, "{ss so so}", "dtype", &dtype, "shape", &shape, "data", &data)) return kw_placeholder();
    case_storage stored = read_data(s, dtype, data, device);
    return kw_tensor_on(s, stored.storage, stored.dtype, read_ints(s, shape, "shape"), NULL, 0);
}

static case_storage read_storage(kw_scope *s, json_t *json, kw_device device) {
    const char *dtype;
    json_t *data;
    if (!unpack_json(s, json, "{ss so !}", "dtype", &dtype, "data", &data)) return (case_storage){0};
    return read_data(s, dtype, data, device);
}

static kw_tensor *read_input(kw_scope *s, json_t *json, const loaded_case *c) {
    json_int_t index = 0, offset = 0;
    json_t *shape = NULL, *stride = NULL;
    int conj = 0, neg = 0, requires_grad = 0;
    unpack_json(s, json, "{sI so s?o s?I s?b s?b s?b !}", "storage", &index, "shape", &shape, "stride", &stride,
                "offset", &offset, "conj", &conj, "neg", &neg, "requires_grad", &requires_grad);
    kw_ints sizes = read_ints(s, shape, "shape");
    kw_ints strides = stride ? read_ints(s, stride, "stride") : (kw_ints){NULL, sizes.n};
    KW_CHECK(s, strides.n == sizes.n, "the shape %s and the stride %s differ in length", kw_ints_text(s, sizes),
             kw_ints_text(s, strides));
    KW_CHECK(s, index >= 0 && index < c->n_storages, "there is no storage %lld among %" PRId64, index, c->n_storages);
    if (!kw_ok(s)) return kw_placeholder();
    kw_tensor *t = kw_tensor_on(s, c->storages[index].storage, c->storages[index].dtype, sizes, strides.at, offset);
    if (conj) t = kw__conj(s, t);
    if (neg) t = kw__neg_view(s, t);
    return requires_grad ? kw_set_requires_grad(s, t, true) : t;
}

static void load_storages(kw_scope *s, loaded_case *c, const json_t *list) {
    case_storage *storages = kw_alloc(s, json_array_size(list), sizeof *storages);
    c->storages = storages;
    for (size_t i = 0; i < json_array_size(list) && kw_ok(s); i++) {
        storages[c->n_storages++] = read_storage(s, json_array_get(list, i), c->device);
        kw_error_context(s, "storages[%zu]", i);
    }
}

static void load_inputs(kw_scope *s, loaded_case *c, const json_t *list) {
    kw_tensor **inputs = kw_alloc(s, json_array_size(list), sizeof *inputs);
    c->inputs.at = inputs;
    for (size_t i = 0; i < json_array_size(list) && kw_ok(s); i++) {
        inputs[c->inputs.n++] = read_input(s, json_array_get(list, i), c);
        kw_error_context(s, "inputs[%zu]", i);
    }
}

static void release_storage(void *stored) {
    kw_object_release(((case_storage *)stored)->storage);
}

loaded_case load_case(kw_scope *s, json_t *json, kw_device device) {
    static const char *const lists[] = {"storages", "inputs", "steps", "outputs"};
    for (int64_t i = 0; i < KW_COUNT(lists); i++) {
        const json_t *list = json_object_get(json, lists[i]);
        if (KW_CHECK(s, list, "the case has no \"%s\"", lists[i])) require_array(s, list, lists[i]);
    }
    loaded_case c = {.json = json, .reply = adopt_json(s, json_object()), .device = device};
    load_storages(s, &c, json_object_get(json, "storages"));
    for (int64_t i = 0; i < c.n_storages && kw_ok(s); i++) {
        kw_object_retain(c.storages[i].storage);
        kw_defer(s, release_storage, &c.storages[i]);
    }
    load_inputs(s, &c, json_object_get(json, "inputs"));
    return c;
}

kw_value read_reference(kw_scope *s, const json_t *number, kw_values values) {
    json_int_t i = json_is_integer(number) ? json_integer_value(number) : -1;
    bool exists =
        KW_CHECK(s, i >= 0 && i < values.n, "there is no value %s among %" PRId64, quote_json(s, number), values.n);
    return exists ? values.at[i] : kw_none();
}

static kw_value read_complex(kw_scope *s, const json_t *pair) {
    KW_CHECK(s, json_array_size(pair) == 2, "a complex number is a list of two numbers, not %s", quote_json(s, pair));
    double parts[2];
    for (size_t i = 0; i < 2; i++) parts[i] = kw_as_float(read_number(s, json_array_get(pair, i)));
    return kw_hold(s, kw_complex_value(parts));
}

/* An object with one field, whose name says what its content is. */
static kw_value read_tagged(kw_scope *s, json_t *json, kw_values values, kw_device target) {
    void *field = json_object_size(json) == 1 ? json_object_iter(json) : NULL;
    const char *tag = field ? json_object_iter_key(field) : "";
    const json_t *content = json_object_iter_value(field);
    if (strcmp(tag, "value") == 0) return read_reference(s, content, values);
    if (strcmp(tag, "float") == 0) return kw_float(kw_as_float(read_number(s, content)));
    if (strcmp(tag, "complex") == 0) return read_complex(s, content);
    const char *word = json_string_value(content);
    if (word && strcmp(tag, "device") == 0) {
        return kw_device_value(strcmp(word, "target") == 0 ? target : kw_parse_device(s, word));
    }
    for (kw_tag kind = KW_TAG_DTYPE; word && kind <= KW_TAG_MEMORY_FORMAT; kind++) {
        if (strcmp(tag, enumeration_field(kind)) == 0) return kw_parse_enum(s, kind, word);
    }
    kw_fail(s, KW_INVALID,
            "%s is not an argument; an object has one field: value, float, complex, dtype, layout, memory_format or "
            "device",
            quote_json(s, json));
    return kw_none();
}

static kw_value read_list(kw_scope *s, const json_t *json, kw_values values, kw_device target) {
    int64_t n = json_array_size(json);
    kw_value *items = kw_alloc(s, n, sizeof *items);
    for (int64_t i = 0; i < n && kw_ok(s); i++) items[i] = read_argument(s, json_array_get(json, i), values, target);
    return kw_ok(s) ? kw_list_value((kw_values){items, n}) : kw_none();
}

kw_value read_argument(kw_scope *s, json_t *json, kw_values values, kw_device target) {
    switch (json_typeof(json)) {
    case JSON_NULL: return kw_none();
    case JSON_STRING: return kw_string_value(json_string_value(json));
    case JSON_ARRAY: return read_list(s, json, values, target);
    case JSON_OBJECT: return read_tagged(s, json, values, target);
    default: return read_number(s, json);
    }
}
