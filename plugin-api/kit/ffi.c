#include <keyway/ffi.h>

#include <keyway/op.h>
#include <keyway/private/values.h>
#include <stdlib.h>

kw_scope *kw_scope_new(void) {
    kw_scope *s = malloc(sizeof *s);
    if (s) *s = kw_scope_open();
    return s;
}

void kw_scope_free(kw_scope *s) {
    if (s) kw_scope_close(s);
    free(s);
}

kw_tensor *kw_tensor_of(kw_scope *s, const void *data, const char *dtype, const int64_t *sizes, int64_t dim) {
    return kw_tensor_from(s, data, (kw_dtype)kw_parse_enum(s, KW_TAG_DTYPE, dtype ?: "").i, (kw_ints){sizes, dim});
}

int64_t kw_tensor_dim(const kw_tensor *t) {
    return t->dim;
}

const char *kw_tensor_dtype(const kw_tensor *t) {
    return kw_dtype_name(t->dtype);
}

kw_tensor *kw_read_tensor(kw_scope *s, const char *path, const char *name) {
    kw_dict all = kw_read_tensors(s, path);
    if (name) return kw_dict_get(s, all, name);
    return KW_CHECK(s, all.n == 1, "%s has %" PRId64 " tensors, so name one", path, all.n) ? all.at[0].tensor
                                                                                           : kw_placeholder();
}

int64_t kw_session_call(kw_scope *s, kw_session *session, const char *const *names, kw_tensor *const *inputs,
                        int64_t n_inputs, kw_tensor **outputs, int64_t room) {
    kw_named_tensor *named = kw_alloc(s, n_inputs, sizeof *named);
    for (int64_t i = 0; named && i < n_inputs; i++) named[i] = (kw_named_tensor){names ? names[i] : NULL, inputs[i]};
    kw_dict given = kw_session_run(s, session, (kw_dict){named, n_inputs});
    for (int64_t i = 0; i < given.n && i < room; i++) outputs[i] = given.at[i].tensor;
    return given.n;
}

static kw_value value_at(kw_scope *s, kw_tag tag, const void *data, int64_t n) {
    switch (tag) {
    case KW_TAG_NONE: return kw_none();
    case KW_TAG_BOOL: return kw_bool(*(const int64_t *)data != 0);
    case KW_TAG_INT: return kw_int(*(const int64_t *)data);
    case KW_TAG_FLOAT: return kw_float(*(const double *)data);
    case KW_TAG_DEVICE: return kw_device_value(kw_parse_device(s, data));
    case KW_TAG_DTYPE:
    case KW_TAG_LAYOUT:
    case KW_TAG_MEMORY_FORMAT: return kw_parse_enum(s, tag, data);
    default: return kw_pointing(tag, data, tag >= KW_TAG_INTS ? n : 0);
    }
}

const kw_value *kw_argument(kw_scope *s, const char *type, const void *data, int64_t n) {
    static const char *const types[] = {[KW_TAG_NONE] = "None",
                                        [KW_TAG_BOOL] = "bool",
                                        [KW_TAG_INT] = "int",
                                        [KW_TAG_FLOAT] = "float",
                                        [KW_TAG_DTYPE] = "ScalarType",
                                        [KW_TAG_LAYOUT] = "Layout",
                                        [KW_TAG_MEMORY_FORMAT] = "MemoryFormat",
                                        [KW_TAG_DEVICE] = "Device",
                                        [KW_TAG_STRING] = "str",
                                        [KW_TAG_TENSOR] = "Tensor",
                                        [KW_TAG_INTS] = "int[]",
                                        [KW_TAG_FLOATS] = "float[]",
                                        [KW_TAG_TENSORS] = "Tensor[]"};
    int tag = 0;
    while (type && tag < KW_COUNT(types) && (!types[tag] || strcmp(types[tag], type) != 0)) tag++;
    (void)KW_CHECK(s, type && tag < KW_COUNT(types), "an argument cannot have the type \"%s\"", type ?: "");
    (void)KW_CHECK(s, data || tag == KW_TAG_NONE || (tag >= KW_TAG_INTS && n <= 0),
                   "the argument of type %s has no data", type);
    kw_value *made = kw_alloc(s, 1, sizeof *made);
    if (made) *made = kw_hold(s, value_at(s, tag, data, n));
    return made;
}

int64_t kw_call_operator(kw_scope *s, const char *name, const kw_value *const *args, int64_t n_args,
                         kw_tensor **results, int64_t room) {
    kw_value *values = kw_alloc(s, n_args, sizeof *values);
    for (int64_t i = 0; values && i < n_args; i++) values[i] = args[i] ? *args[i] : kw_none();
    kw_values given = kw_invoke(s, kw_find_op(s, name ?: ""), (kw_values){values, n_args}, NULL);
    int64_t n = 0;
    for (const kw_value *v = given.at; v < given.at + given.n; v++) {
        for (int64_t i = 0; i < flat_count(*v); i++, n++) {
            if (n < room) results[n] = tensor_for_caller(s, flat_item(*v, i));
        }
    }
    return kw_ok(s) ? n : 0;
}
