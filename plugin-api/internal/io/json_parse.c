/* Parsing JSON, within the limits. */
#include "file.h"
#include "file_limits.h"
#include "json.h"

bool check_json_bytes(kw_scope *s, size_t bytes) {
    return KW_CHECK(s, bytes <= MAX_JSON_BYTES, "it has %zu bytes of JSON, and the limit is %d", bytes, MAX_JSON_BYTES);
}

/* Each value follows a comma, or is the first in its list or object. */
static size_t count_values(const char *text, size_t bytes) {
    size_t n = 0;
    bool in_string = false;
    for (size_t i = 0; i < bytes; i++) {
        in_string ^= text[i] == '"';
        n += !in_string && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        i += text[i] == '\\';
    }
    return n;
}

json_t *parse_json(kw_scope *s, const void *text, size_t bytes) {
    if (!check_json_bytes(s, bytes) ||
        !KW_CHECK(s, bytes <= MAX_JSON_VALUES || count_values(text, bytes) <= MAX_JSON_VALUES,
                  "its JSON has more than the limit of %d values", MAX_JSON_VALUES)) {
        return NULL;
    }
    size_t start = byte_order_mark_bytes(text, bytes);
    json_error_t error;
    json_t *json = NULL;
    /* Where an allocation fails, jansson may blame the text, or leave out a part of it. But malloc also leaves ENOMEM
     * when the heap cannot grow and it maps memory instead. A second try reuses that memory. */
    for (int tries = 0; tries == 0 || (errno == ENOMEM && tries < 3); tries++) {
        json_decref(json);
        errno = 0;
        json = json_loadb(bytes ? (const char *)text + start : "", bytes - start, JSON_REJECT_DUPLICATES, &error);
    }
    if (errno == ENOMEM) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for JSON");
    if (!json) kw_fail(s, KW_INVALID, "bad JSON at byte %zu: %s", start + error.position, error.text);
    return adopt_json(s, json);
}
