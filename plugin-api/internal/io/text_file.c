#include "text_file.h"
#include "file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void close_text_file(void *data) {
    text_file *file = data;
    if (file->stream && file->stream != stdin) fclose(file->stream);
    free(file->buffer);
}

text_file *open_text_file(kw_scope *s, const char *path, int64_t max_line) {
    text_file *file = kw_alloc(s, 1, sizeof *file);
    if (!file) return NULL;
    *file = (text_file){path ? fopen(path, "re") : stdin, path ?: "standard input", max_line};
    if (!file->stream) kw_fail(s, errno_status(), "cannot open %s: %s", path, strerror(errno));
    kw_defer(s, close_text_file, file);
    return kw_ok(s) ? file : NULL;
}

static bool make_room(kw_scope *s, text_file *file, int64_t length) {
    if (!KW_CHECK(s, length <= file->max_line, "%s:%" PRId64 ": the line is over the limit of %" PRId64 " bytes",
                  file->name, file->line, file->max_line)) {
        return false;
    }
    if (length < file->capacity) return true;
    char *grown = realloc(file->buffer, 2 * length + BUFSIZ);
    if (!grown) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a line of %s", file->name);
        return false;
    }
    file->buffer = grown;
    file->capacity = 2 * length + BUFSIZ;
    return true;
}

/* A CR ends a line at once, since waiting for an LF could block on a pipe. */
static int next_byte(text_file *file) {
    int byte = getc_unlocked(file->stream);
    if (byte == '\n' && file->after_return) byte = getc_unlocked(file->stream);
    file->after_return = byte == '\r';
    file->n_read++;
    return byte == '\r' ? '\n' : byte;
}

static void check_is_text(kw_scope *s, const text_file *file, int64_t length) {
    bool is_gzip = length == 2 && memcmp(file->buffer, "\x1f\x8b", 2) == 0;
    KW_CHECK(s, !is_gzip, "%s is compressed; pass it through zcat", file->name);
    KW_CHECK(s, file->buffer[length - 1], "%s is not UTF-8 text, and may be UTF-16; save it as UTF-8", file->name);
}

char *next_text_line(kw_scope *s, text_file *file) {
    int64_t length = 0;
    int byte = EOF;
    file->line++;
    while (make_room(s, file, length) && (byte = next_byte(file)) != EOF && byte != '\n') {
        file->buffer[length++] = (char)byte;
        check_is_text(s, file, length);
    }
    if (ferror(file->stream)) kw_fail(s, errno_status(), "cannot read %s: %s", file->name, strerror(errno));
    if (!kw_ok(s) || (byte == EOF && length == 0)) return NULL;
    file->buffer[length] = '\0';
    return file->buffer + byte_order_mark_bytes(file->buffer, length);
}
