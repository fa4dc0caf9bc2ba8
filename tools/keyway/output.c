#include "output.h"

void write_file(kw_scope *s, const char *path, file_writer put, const void *data) {
    if (!kw_ok(s)) return;
    file_replace_by(s, path, put, data);
    kw_error_context(s, "%s", path);
}

static void put_json(kw_scope *s, FILE *stream, const void *json) {
    if (json_dumpf(json, stream, JSON_COMPACT) != 0 && !ferror(stream)) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory");
    fputc('\n', stream);
}

void write_json_file(kw_scope *s, const char *path, const json_t *json) {
    write_file(s, path, put_json, json);
}
