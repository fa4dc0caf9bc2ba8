/* inih's usual build cuts lines at 200 bytes and sections at 50, joins indented lines, and ends a value at a ";" even
 * within quotes. So it is given each line only up to its value, to tell what kind of line that is. */
#include "ini_file.h"
#include "file_limits.h"
#include "text_file.h"

#include <ini.h>
#include <string.h>

const char *ini_trimmed(kw_scope *s, const char *text) {
    text += strspn(text, " \t");
    int n = (int)strlen(text);
    while (n > 0 && strchr(" \t", text[n - 1])) n--;
    bool quoted = n >= 2 && strchr("\"'", text[0]) && strchr(text + 1, text[0]) == text + n - 1;
    return kw_format(s, "%.*s", n - 2 * quoted, text + quoted);
}

typedef struct reader {
    kw_scope *s;
    text_file *file;
    ini_taker take;
    void *data;
    const char *section;
    const char *value; /* Of the line that inih has. */
} reader;

/* Text that is pasted from a web page has no-break spaces. */
static void make_spaces_plain(char *line) {
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));) at = mempcpy(at, "  ", 2);
}

/* A comment starts with ";" or "#" after a space, outside the quotes that may surround a value. */
static const char *without_comment(char *value) {
    char *at = value + strspn(value, " \t");
    if (*at == '"' || *at == '\'') at = strchr(at + 1, *at) ?: at;
    while (*at && !(strchr(";#", *at) && at > value && strchr(" \t", at[-1]))) at++;
    *at = '\0';
    return value;
}

static char *read_line(char *buffer, int size, void *from) {
    reader *r = from;
    char *line = next_text_line(r->s, r->file);
    if (!line || !KW_CHECK(r->s, r->file->n_read <= MAX_INI_BYTES, "%s is over the limit of %d bytes", r->file->name,
                           MAX_INI_BYTES)) {
        return NULL;
    }
    make_spaces_plain(line);
    line += strspn(line, " \t\v\f");
    int length = (int)strcspn(line, *line == '[' ? "]" : "=:");
    if (*line == '[') r->section = kw_format(r->s, "%.*s", length < size ? length - 1 : size, line + 1);
    if (line[length]) length++;
    r->value = without_comment(line + length);
    snprintf(buffer, size - 1, "%.*s", length, line);
    return buffer;
}

static int take_line(void *from, const char *section, const char *name, const char *value) {
    (void)section, (void)value;
    reader *r = from;
    const char *place = kw_format(r->s, "%s:%" PRId64, r->file->name, r->file->line);
    r->take(r->s, &(ini_line){r->section, name, r->value, place}, r->data);
    return 1;
}

void read_ini_file(kw_scope *s, const char *path, const char *what, ini_taker take, void *data) {
    reader r = {s, open_text_file(s, path, MAX_INI_BYTES), take, data, ""};
    kw_error_context(s, "%s", what);
    int bad_line = r.file ? ini_parse_stream(read_line, &r, take_line, &r) : 0;
    if (bad_line < 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for %s", path);
    if (bad_line) kw_fail(s, KW_INVALID, "%s:%d: expected `[section]` or `name = value`", path, bad_line);
}
