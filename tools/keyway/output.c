#include "output.h"
#include "io/file.h"

#include <stdlib.h>

void write_file(kw_scope *s, const char *path, void (*put)(kw_scope *s, FILE *stream, const void *data),
                const void *data) {
    if (!kw_ok(s)) return;
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (stream) put(s, stream, data);
    if (!stream || (ferror(stream) | fclose(stream))) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory");
    file_replace(s, path, &(file_chunk){text, length}, 1);
    free(text);
    kw_error_context(s, "%s", path);
}

static void put_json(kw_scope *s, FILE *stream, const void *json) {
    if (json_dumpf(json, stream, JSON_COMPACT) != 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory");
    fputc('\n', stream);
}

void write_json_file(kw_scope *s, const char *path, const json_t *json) {
    write_file(s, path, put_json, json);
}
