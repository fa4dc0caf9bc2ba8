#include "program.h"

#include <string.h>

static const char *requoted(const char *text) {
    char *copy = kw_alloc(s, strlen(text) + 1, 1);
    for (size_t i = 0; text[i]; i++) copy[i] = text[i] == '\'' ? '"' : text[i];
    return copy;
}

static void release(void *json) {
    json_decref(json);
}

json_t *parse(const char *text) {
    json_error_t error;
    json_t *json = json_loads(strchr(text, '"') ? text : requoted(text), 0, &error);
    cr_assert_not_null(json, "%s in %s", error.text, text);
    kw_defer(s, release, json);
    return json;
}

const char *output_of(const char *arguments, const char *input) {
    const char *path = scratch_file("input", requoted(input), strlen(input));
    shell_result result = shell(KEYWAY " %s < %s", arguments, path);
    cr_assert_eq(result.status, 0, "keyway %s: %s", arguments, result.output);
    return result.output;
}

json_t *reported(const char *arguments, const char *list, const char *field, const char *value) {
    const char *output = output_of(kw_format(s, "%s --json", arguments), "");
    const json_t *rows = json_object_get(parse(output), list);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *text = json_string_value(json_object_get(json_array_get(rows, i), field));
        if (text && strcmp(text, value) == 0) return json_array_get(rows, i);
    }
    cr_assert_fail("no %s in %s has the %s %s: %.2000s", field, list, field, value, output);
    return NULL;
}

const char *fields_differ(const json_t *got, const char *want) {
    json_t *wanted = parse(want), *value;
    const char *field;
    json_object_foreach(wanted, field, value) {
        if (json_equal(json_object_get(got, field), value)) continue;
        char *text = json_dumps(got, JSON_ENCODE_ANY);
        kw_defer(s, free, text);
        return kw_format(s, "\"%s\" differs: expected %s, got %s", field, want, text);
    }
    return NULL;
}

const char *configured(const char *text) {
    return kw_format(s, "--config %s", scratch_file("keyway.conf", text, strlen(text)));
}
