#include "zip_stream.h"

#include <errno.h>

typedef struct sink {
    FILE *stream;
    zip_error_t error;
} sink;

static zip_int64_t checked(sink *to, zip_int64_t result) {
    if (result < 0) zip_error_set(&to->error, ZIP_ER_WRITE, errno);
    return result;
}

/* A zip_source that reads as an empty file. */
static zip_int64_t serve_stream(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    sink *to = state;
    const zip_source_args_seek_t *seek = data;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE: return checked(to, fwrite(data, 1, length, to->stream) == length ? (zip_int64_t)length : -1);
    case ZIP_SOURCE_SEEK_WRITE: return checked(to, fseeko(to->stream, seek->offset, seek->whence));
    case ZIP_SOURCE_TELL_WRITE: return checked(to, ftello(to->stream));
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&to->error, data, length);
    default: return 0;
    }
}

zip_t *begin_zip(kw_scope *s, FILE *stream) {
    sink *to = kw_alloc(s, 1, sizeof *to);
    if (!to) return NULL;
    to->stream = stream;
    zip_source_t *source = zip_source_function_create(serve_stream, to, NULL);
    zip_t *zip = source ? zip_open_from_source(source, ZIP_TRUNCATE, NULL) : NULL;
    if (zip) return zip;
    zip_source_free(source);
    kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for an archive");
    return NULL;
}

void end_zip(kw_scope *s, zip_t *zip) {
    if (kw_ok(s) && zip_close(zip) == 0) return;
    kw_fail(s, KW_IO_ERROR, "cannot write it: %s", zip_strerror(zip));
    zip_discard(zip);
}
