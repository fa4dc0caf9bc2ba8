#include "json.h"
#include "command.h"

#include <errno.h>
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
    return KW_CHECK(s, status == 0, "%s", error.text);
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
    json_t *message = json_string(kw_error_message(s));
    if (!message) message = json_string("the error's message is not UTF-8");
    json_t *reply = json_pack("{so ss}", "error", message, "kind", kw_status_name(kw_error_kind(s)));
    kw_error_clear(s);
    return adopt_json(s, reply);
}

typedef struct line_reader {
    FILE *file;
    const char *name;
    char *buffer;
    size_t capacity;
    int64_t number;
} line_reader;

static void close_reader(void *data) {
    line_reader *reader = data;
    if (reader->file && reader->file != stdin) fclose(reader->file);
    free(reader->buffer);
}

static line_reader *open_reader(kw_scope *s, const char *path) {
    line_reader *reader = kw_alloc(s, 1, sizeof *reader);
    if (!reader) return NULL;
    bool is_stdin = strcmp(path, "-") == 0;
    reader->name = is_stdin ? "standard input" : path;
    reader->file = is_stdin ? stdin : fopen(path, "r");
    if (!reader->file) kw_fail(s, KW_IO_ERROR, "cannot open %s: %s", path, strerror(errno));
    kw_defer(s, close_reader, reader);
    return reader;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The next line that is not blank, and its length; or NULL. */
static const char *next_line(kw_scope *s, line_reader *reader, size_t *length) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    for (ssize_t n; kw_ok(s) && (n = getline(&reader->buffer, &reader->capacity, reader->file)) >= 0;) {
        const char *text = reader->buffer;
        if (++reader->number == 1) {
            KW_CHECK(s, !starts_with(text, "\x1f\x8b"), "%s is compressed; pass it through zcat", reader->name);
            KW_CHECK(s, !starts_with(text, "\xff\xfe"), "%s is in UTF-16; save it as UTF-8", reader->name);
        }
        if (starts_with(text, byte_order_mark)) text += strlen(byte_order_mark);
        *length = reader->buffer + n - text;
        if (kw_ok(s) && strspn(text, " \t\r\n") < *length) return text;
    }
    if (kw_ok(s) && !feof(reader->file)) kw_fail(s, KW_IO_ERROR, "cannot read %s: %s", reader->name, strerror(errno));
    return NULL;
}

static json_t *parse_line(kw_scope *s, const line_reader *reader, const char *text, size_t length) {
    json_error_t error;
    json_t *json = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    KW_CHECK(s, json, "line %" PRId64 " of %s is not JSON: %s", reader->number, reader->name, error.text);
    return adopt_json(s, json);
}

void answer_lines(kw_scope *s, const char *path, json_t *(*answer)(kw_scope *s, json_t *request, const void *data),
                  const void *data) {
    line_reader *reader = open_reader(s, path);
    size_t length;
    for (const char *text; kw_ok(s) && (text = next_line(s, reader, &length));) {
        kw_scope turn = kw_scope_within(s);
        json_t *request = parse_line(&turn, reader, text, length);
        json_t *reply = request ? answer(&turn, request, data) : NULL;
        if (!kw_ok(&turn)) reply = take_error_json(&turn);
        print_json(&turn, reply, JSON_COMPACT);
        kw_scope_close(&turn);
    }
}
