#include "json.h"

static void release_json(void *json) {
    json_decref(json);
}

json_t *adopt_json(kw_scope *s, json_t *json) {
    if (!json) kw_fail(s, KW_OUT_OF_MEMORY, "cannot make JSON: out of memory, or some text is not UTF-8");
    kw_defer(s, release_json, json);
    return kw_ok(s) ? json : NULL;
}

void set_member(kw_scope *s, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new_nocheck(object, key, value) != 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for JSON");
}

json_t *expect_json(kw_scope *s, json_t *json, json_type type, const char *what) {
    static const char *const type_names[] = {[JSON_OBJECT] = "an object",
                                             [JSON_ARRAY] = "a list",
                                             [JSON_STRING] = "a string",
                                             [JSON_INTEGER] = "an integer"};
    if (!KW_CHECK(s, json, "\"%s\" is missing", what)) return NULL;
    return KW_CHECK(s, json_typeof(json) == type, "\"%s\" is not %s", what, type_names[type]) ? json : NULL;
}

int64_t expect_int(kw_scope *s, json_t *json, const char *what) {
    return json_integer_value(expect_json(s, json, JSON_INTEGER, what));
}

const char *expect_string(kw_scope *s, json_t *json, const char *what) {
    return expect_json(s, json, JSON_STRING, what) ? json_string_value(json) : "";
}

json_t *object_field(kw_scope *s, json_t *object, const char *key) {
    return expect_json(s, json_object_get(object, key), JSON_OBJECT, key);
}

json_t *array_field(kw_scope *s, json_t *object, const char *key) {
    return expect_json(s, json_object_get(object, key), JSON_ARRAY, key);
}

int64_t int_field(kw_scope *s, json_t *object, const char *key) {
    return expect_int(s, json_object_get(object, key), key);
}

const char *string_field(kw_scope *s, json_t *object, const char *key) {
    return expect_string(s, json_object_get(object, key), key);
}

kw_ints ints_field(kw_scope *s, json_t *object, const char *key, int64_t (*read)(kw_scope *, json_t *, const char *)) {
    json_t *array = array_field(s, object, key);
    size_t n = json_array_size(array);
    int64_t *ints = kw_alloc(s, n, sizeof *ints);
    for (size_t i = 0; i < n && kw_ok(s); i++) ints[i] = read(s, json_array_get(array, i), key);
    return kw_ok(s) ? (kw_ints){ints, (int64_t)n} : KW_NO_INTS;
}

variant expect_variant(kw_scope *s, json_t *json, const char *what) {
    if (!KW_CHECK(s, json_object_size(json) == 1, "\"%s\" is not an object with one key", what)) return (variant){""};
    void *member = json_object_iter(json);
    return (variant){json_object_iter_key(member), json_object_iter_value(member)};
}
