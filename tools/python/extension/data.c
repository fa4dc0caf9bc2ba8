/* What a tensor is and holds, the constants that describe it, and generators. */
#include "binding.h"

#include <keyway/kit.h>
#include <keyway/ops.h>
#include <keyway/private/library.h>
#include <keyway/random.h>

#define TENSOR_FACT(name, value)                                                                                       \
    static kw_value name(kw_scope *s, const kw_value *args) {                                                          \
        (void)s;                                                                                                       \
        kw_tensor *t = args[0].tensor;                                                                                 \
        return value;                                                                                                  \
    }
TENSOR_FACT(sizes, kw_ints_value(kw_sizes(t)))
TENSOR_FACT(strides, kw_ints_value(kw_strides(t)))
TENSOR_FACT(offset, kw_int(t->offset))
TENSOR_FACT(dim, kw_int(t->dim))
TENSOR_FACT(numel, kw_int(t->layout == KW_JAGGED ? kw_sym_numel(s, t) : t->numel))
TENSOR_FACT(dtype, kw_dtype_value(t->dtype))
TENSOR_FACT(layout, kw_layout_value(t->layout))
TENSOR_FACT(device, kw_device_value(t->device))
TENSOR_FACT(is_inference, kw_bool(t->flags &KW_IS_INFERENCE))
TENSOR_FACT(keys, kw_int((int64_t)t->keys))
TENSOR_FACT(base, kw_tensor_value(kw_tensor_base(t)))
TENSOR_FACT(storage, kw_object_value(t->storage))
TENSOR_FACT(storage_identity, kw_int((intptr_t)t->storage))
TENSOR_FACT(address, kw_int(t->flags &KW_IS_HOST ? (intptr_t)kw_data(t) : 0))
TENSOR_FACT(keep_memory, kw_object_value(kw_storage_keep(s, t->storage)))
TENSOR_FACT(text, kw_string_value(kw_repr(s, t)))

static kw_value has_key(kw_scope *s, const kw_value *args) {
    return kw_bool(kw_keyset_has(args[0].tensor->keys, kw_find_key(s, args[1].string)));
}

static kw_value rebind(kw_scope *s, const kw_value *args) {
    kw_tensor *t = args[0].tensor, *like = args[1].tensor;
    /* A subclass with memory of its own differs from a plain tensor only in keys that do not concern its data. */
    kw_keyset of_hooks = kw_keyset_of(kw_find_key(s, "Python")) | kw_keyset_of(kw_find_key(s, "PythonTLSSnapshot"));
    if (KW_CHECK(s, !((t->keys ^ like->keys) & ~of_hooks) && t->layout == KW_STRIDED,
                 "%s cannot take the data of %s, of another kind", kw_tensor_text(s, t), kw_tensor_text(s, like))) {
        kw_tensor_rebind(s, t, like);
    }
    return kw_none();
}

/* -> (bytes, device, address or 0, identity) */
static kw_value describe_storage(kw_scope *s, const kw_value *args) {
    kw_storage *memory = object_in(s, args[0], "Storage");
    if (!memory) return kw_none();
    bool is_host = kw_same_device(memory->device, kw_host_device());
    return kw_hold(s,
                   kw_list_value(KW_VALUES(kw_int((int64_t)memory->bytes), kw_device_value(memory->device),
                                           kw_int(is_host ? (intptr_t)memory->memory : 0), kw_int((intptr_t)memory))));
}

static kw_value grow_storage(kw_scope *s, const kw_value *args) {
    kw_storage *memory = object_in(s, args[0], "Storage");
    if (KW_CHECK(s, args[1].i >= 0, "a storage cannot have %" PRId64 " bytes", args[1].i))
        kw_storage_grow(s, memory, args[1].i);
    return kw_none();
}

bool check_geometry(kw_scope *s, kw_value sizes, kw_value strides) {
    return KW_CHECK(s, !strides.tag || strides.n == sizes.n, "the sizes %s and the strides %s differ in length",
                    kw_value_text(s, sizes), kw_value_text(s, strides));
}

/* (storage, dtype, sizes, strides, offset) */
static kw_value tensor_on(kw_scope *s, const kw_value *args) {
    kw_storage *memory = object_in(s, args[0], "Storage");
    if (!check_geometry(s, args[2], args[3]) ||
        !KW_CHECK(s, memory->memory || memory->bytes == 0 || memory->device.key == kw_find_key(s, "Meta"),
                  "this storage is a wrapper's, and holds no data")) {
        return kw_none();
    }
    return kw_tensor_value(kw_tensor_on(s, memory, (kw_dtype)args[1].i, as_ints(args[2]), args[3].ints, args[4].i));
}

/* (numbers in row-major order, sizes, dtype) */
static kw_value from_numbers(kw_scope *s, const kw_value *args) {
    kw_tensor *t = kw_tensor_new(s, kw_host_device(), (kw_dtype)args[2].i, as_ints(args[1]), NULL);
    if (!KW_CHECK(s, t->numel == args[0].n, "%" PRIu32 " numbers cannot fill %s", args[0].n, kw_tensor_text(s, t))) {
        return kw_none();
    }
    for (int64_t i = 0; i < t->numel; i++) {
        kw_store_element(t->dtype, (char *)kw_data(t) + i * kw_dtype_size(t->dtype), args[0].list[i]);
    }
    return kw_tensor_value(t);
}

static kw_value nested_numbers(kw_scope *s, const kw_tensor *t, int d, const char **next) {
    if (d == t->dim) {
        kw_value number = kw_load_element(s, t->dtype, *next);
        *next += kw_dtype_size(t->dtype);
        return number;
    }
    kw_value *items = kw_alloc(s, t->sizes[d], sizeof *items);
    for (int64_t i = 0; i < t->sizes[d] && kw_ok(s); i++) items[i] = nested_numbers(s, t, d + 1, next);
    return kw_list_value((kw_values){items, t->sizes[d]});
}

static kw_value to_numbers(kw_scope *s, const kw_value *args) {
    const kw_tensor *t = kw_to_host(s, args[0].tensor);
    if (!KW_CHECK(s, t->numel == 0 || t->flags & KW_IS_HOST, "%s holds no data of its own", kw_tensor_text(s, t))) {
        return kw_none();
    }
    const char *next = kw_data(t);
    return nested_numbers(s, t, 0, &next);
}

/* (name, size, kind, is_signed) for each dtype's number, or None. */
static kw_value describe_dtypes(kw_scope *s, const kw_value *args) {
    (void)args;
    kw_value *rows = kw_alloc(s, KW_MAX_DTYPES, sizeof *rows);
    for (int i = 0; rows && i < KW_MAX_DTYPES; i++) {
        const kw_dtype_info *info = &kw_dtypes[i];
        kw_values row =
            KW_VALUES(kw_string_value(info->name), kw_int(info->size), kw_int(info->kind), kw_bool(info->is_signed));
        if (info->name) rows[i] = kw_hold(s, kw_list_value(row));
    }
    return kw_list_value((kw_values){rows, KW_MAX_DTYPES});
}

static kw_value value_text(kw_scope *s, const kw_value *args) {
    return kw_string_value(kw_value_text(s, args[0]));
}

static kw_value parse_constant(kw_scope *s, const kw_value *args) {
    if (args[0].i == KW_TAG_DEVICE) return kw_device_value(kw_parse_device(s, args[1].string));
    return kw_parse_enum(s, (kw_tag)args[0].i, args[1].string);
}

static kw_value device_count(kw_scope *s, const kw_value *args) {
    return kw_int(kw_device_count(kw_resolve_device(s, args[0].device).key));
}

static kw_value new_generator(kw_scope *s, const kw_value *args) {
    return kw_object_value(kw_generator_new(s, args[0].i));
}

static kw_object *generator_in(kw_scope *s, kw_value v) {
    return v.tag ? object_in(s, v, "Generator") : NULL;
}

static kw_value seed(kw_scope *s, const kw_value *args) {
    kw_generator_seed(s, generator_in(s, args[0]), args[1].i);
    return kw_none();
}

static kw_value default_generator(kw_scope *s, const kw_value *args) {
    return kw_object_value(kw_default_generator(s, args[0].device));
}

static kw_value generator_state(kw_scope *s, const kw_value *args) {
    kw_random_state state = kw_generator_state(s, generator_in(s, args[0]));
    return kw_hold(s, kw_ints_value(KW_INTS((int64_t)state.seed, (int64_t)state.offset)));
}

static kw_value set_generator_state(kw_scope *s, const kw_value *args) {
    kw_generator_set_state(s, generator_in(s, args[0]), (kw_random_state){args[1].i, args[2].i});
    return kw_none();
}

const service tensor_services[] = {
    {"sizes", "t", sizes},
    {"strides", "t", strides},
    {"offset", "t", offset},
    {"dim", "t", dim},
    {"numel", "t", numel},
    {"dtype", "t", dtype},
    {"layout", "t", layout},
    {"device", "t", device},
    {"has_key", "ts", has_key},
    {"is_inference", "t", is_inference},
    {"keys", "t", keys},
    {"base", "t", base},
    {"storage", "t", storage},
    {"describe_storage", "v", describe_storage},
    {"grow_storage", "vi", grow_storage, LONG},
    {"tensor_on", "vyIIi", tensor_on},
    {"generator_state", "v", generator_state},
    {"set_generator_state", "vii", set_generator_state},
    {"storage_identity", "t", storage_identity},
    {"address", "t", address},
    {"keep_memory", "t", keep_memory},
    {"text", "t", text, LONG},
    {"rebind", "tt", rebind},
    {"from_numbers", "NIy", from_numbers},
    {"to_numbers", "t", to_numbers, LONG},
    {"describe_dtypes", "", describe_dtypes},
    {"value_text", "v", value_text},
    {"parse_constant", "is", parse_constant},
    {"device_count", "d", device_count, LONG},
    {"new_generator", "i", new_generator},
    {"default_generator", "d", default_generator},
    {"seed", "vi", seed},
    {NULL},
};
