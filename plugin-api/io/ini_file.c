#include "ini_file.h"

#include "file.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE = 1 << 16 };

const char *ini_trimmed(kw_scope *s, const char *text) {
    text += strspn(text, " \t");
    int n = (int)strlen(text);
    while (n > 0 && strchr(" \t", text[n - 1])) n--;
    bool quoted = n >= 2 && strchr("\"'", text[0]) && strchr(text + 1, text[0]) == text + n - 1;
    return kw_format(s, "%.*s", n - 2 * quoted, text + quoted);
}

typedef struct reader {
    kw_scope *s;
    FILE *file;
    const char *path;
    ini_taker take;
    void *data;
    int line;
} reader;

/* Gives inih a line, however it ends. It has no indent, which inih would take for the rest of the value before,
 * and the no-break spaces of text pasted from a web page are plain ones. */
static char *read_line(char *buffer, int size, void *from) {
    reader *r = from;
    int length = 0;
    int byte;
    r->line++;
    while ((byte = getc(r->file)) != EOF && byte != '\n' && byte != '\r') {
        if (!KW_CHECK(r->s, byte, "%s is not UTF-8 text; save it as UTF-8", r->path) ||
            !KW_CHECK(r->s, length + 2 < size, "%s:%d: the line is over %d bytes long", r->path, r->line, size)) {
            return NULL;
        }
        if (byte == 0xa0 && length > 0 && buffer[length - 1] == '\xc2') {
            length--;
            byte = ' ';
        }
        if (length > 0 || (byte != ' ' && byte != '\t')) buffer[length++] = (char)byte;
    }
    if (byte == '\r' && (byte = getc(r->file)) != '\n') ungetc(byte, r->file);
    buffer[length] = '\0';
    return byte == EOF && length == 0 ? NULL : buffer;
}

static int take_line(void *from, const char *section, const char *name, const char *value) {
    reader *r = from;
    r->take(r->s, &(ini_line){section, name, value, kw_format(r->s, "%s:%d", r->path, r->line)}, r->data);
    return 1;
}

/* inih's options are the whole process's, so they are put back for the program's own use of it. */
static int parse_lines(reader *r) {
    int max_line = ini_max_line;
    char *comments = ini_inline_comment_prefixes;
    ini_max_line = MAX_LINE;
    ini_inline_comment_prefixes = ";#";
    int bad_line = ini_parse_stream(read_line, r, take_line, r);
    ini_max_line = max_line;
    ini_inline_comment_prefixes = comments;
    return bad_line;
}

void read_ini_file(kw_scope *s, const char *path, const char *what, ini_taker take, void *data) {
    reader r = {s, fopen(path, "re"), path, take, data};
    int bad_line = r.file ? parse_lines(&r) : 0;
    if (!r.file || ferror(r.file)) kw_fail(s, errno_status(), "cannot read %s %s: %s", what, path, strerror(errno));
    if (bad_line < 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a line of %s", path);
    if (bad_line) kw_fail(s, KW_INVALID, "%s:%d: expected `[section]` or `name = value`", path, bad_line);
    if (r.file) fclose(r.file);
}
