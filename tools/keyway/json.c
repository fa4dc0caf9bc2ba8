#include "json.h"
#include "command.h"
#include "io/file_limits.h"
#include "io/printable.h"
#include "io/text_file.h"

#include <stdlib.h>
#include <string.h>

json_t *names_json(kw_names names) {
    json_t *array = json_array();
    for (int64_t i = 0; i < names.n; i++) json_array_append_new(array, json_string(names.at[i]));
    return array;
}

bool unpack_json(kw_scope *s, json_t *json, const char *format, ...) {
    if (!kw_ok(s)) return false;
    json_error_t error;
    va_list targets;
    va_start(targets, format);
    int status = json_vunpack_ex(json, &error, 0, format, targets);
    va_end(targets);
    return KW_CHECK(s, status == 0, "%s, in %s", error.text, quote_json(s, json));
}

const char *quote_json(kw_scope *s, const json_t *json) {
    enum { LONGEST = 60 };
    char text[LONGEST] = "";
    char *whole = json_dumps(json, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    bool is_cut = snprintf(text, sizeof text, "%s", whole ? whole : "nothing") >= LONGEST;
    free(whole);
    return kw_format(s, "%s%s", text, is_cut ? "..." : "");
}

bool require_array(kw_scope *s, const json_t *json, const char *what) {
    return KW_CHECK(s, json_is_array(json), "%s must be a list, not %s", what, quote_json(s, json));
}

void print_json(kw_scope *s, const json_t *json, size_t flags) {
    if (!kw_ok(s)) return;
    json_dumpf(json, stdout, flags);
    putchar('\n');
    flush_output(s);
}

json_t *take_error_json(kw_scope *s) {
    /* A message may quote bytes that are not UTF-8, and its request must still be answered. */
    kw_scope sound = kw_scope_open();
    const char *message = printable_lines(&sound, kw_error_message(s));
    json_t *reply = json_pack("{ss ss}", "error", message, "kind", kw_status_name(kw_error_kind(s)));
    kw_scope_close(&sound);
    kw_error_clear(s);
    return adopt_json(s, reply);
}

static json_t *parse_line(kw_scope *s, const text_file *file, const char *text) {
    json_t *json = parse_json(s, text, strlen(text));
    kw_error_context(s, "line %" PRId64 " of %s is not JSON on one line", file->line, file->name);
    return json;
}

void answer_lines(kw_scope *s, const char *path, json_t *(*answer)(kw_scope *s, json_t *request, const void *data),
                  const void *data) {
    text_file *file = open_text_file(s, strcmp(path, "-") == 0 ? NULL : path, MAX_JSON_BYTES);
    for (const char *text; kw_ok(s) && (text = next_text_line(s, file));) {
        if (!text[strspn(text, " \t")]) continue;
        kw_scope turn = kw_scope_within(s);
        json_t *request = parse_line(&turn, file, text);
        json_t *reply = request ? answer(&turn, request, data) : NULL;
        if (!kw_ok(&turn)) reply = take_error_json(&turn);
        print_json(&turn, reply, JSON_COMPACT);
        kw_scope_close(&turn);
    }
}
