#include "zip_stream.h"
#include "stored.h"

#include <string.h>
#include <zip.h>

struct zip_writer {
    FILE *stream;
    zip_error_t error;
    zip_t *archive;
    uint64_t length; /* Of the members so far, with their headers. */
};

static zip_int64_t checked(zip_writer *to, zip_int64_t result) {
    if (result < 0) zip_error_set(&to->error, ZIP_ER_WRITE, errno);
    return result;
}

/* A zip_source that reads as an empty file. */
static zip_int64_t serve_stream(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    zip_writer *to = state;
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

zip_writer *begin_zip(kw_scope *s, FILE *stream) {
    zip_writer *to = kw_alloc(s, 1, sizeof *to);
    if (!to) return NULL;
    to->stream = stream;
    zip_source_t *source = zip_source_function_create(serve_stream, to, NULL);
    to->archive = source ? zip_open_from_source(source, ZIP_TRUNCATE, NULL) : NULL;
    if (to->archive) return to;
    zip_source_free(source);
    kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for an archive");
    return NULL;
}

/* A member's own header ends with an extra field of padding. libzip adds one for the sizes where they need 64 bits. */
static void add_source(kw_scope *s, zip_writer *zip, const char *path, zip_source_t *source, size_t n) {
    enum { HEADER_BYTES = 30, FIELD_BYTES = 4, LARGE_SIZES_BYTES = 20, PADDING_FIELD = 'F' | 'B' << 8 };
    static const zip_uint8_t zeros[WEIGHT_ALIGNMENT];
    zip->length += HEADER_BYTES + strlen(path) + FIELD_BYTES + (n >= UINT32_MAX ? LARGE_SIZES_BYTES : 0);
    zip_uint16_t padding = -zip->length % WEIGHT_ALIGNMENT;
    zip->length += padding + n;
    zip_int64_t index = source ? zip_file_add(zip->archive, path, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(zip->archive, index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_extra_field_set(zip->archive, index, PADDING_FIELD, ZIP_EXTRA_FIELD_NEW, zeros, padding,
                                 ZIP_FL_LOCAL) != 0) {
        kw_fail(s, KW_IO_ERROR, "cannot add %s: %s", path, zip_strerror(zip->archive));
    }
}

void add_to_zip(kw_scope *s, zip_writer *zip, const char *path, const void *bytes, size_t n) {
    if (kw_ok(s)) add_source(s, zip, path, zip_source_buffer(zip->archive, bytes, n, 0), n);
}

typedef struct later {
    kw_scope *outer, turn;
    member_maker *make;
    void *data;
    const char *bytes;
    size_t n, n_left;
} later;

static zip_int64_t serve_later(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    later *l = state;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = l->n;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_OPEN:
        l->turn = kw_scope_within(l->outer);
        l->bytes = l->make(&l->turn, l->data);
        l->n_left = l->n;
        if (kw_ok(&l->turn)) return 0;
        kw_scope_close(&l->turn);
        return -1;
    case ZIP_SOURCE_READ:
        length = length < l->n_left ? length : l->n_left;
        if (length > 0) memcpy(data, l->bytes + l->n - l->n_left, length);
        l->n_left -= length;
        return (zip_int64_t)length;
    case ZIP_SOURCE_CLOSE: kw_scope_close(&l->turn); return 0;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&(zip_error_t){ZIP_ER_READ}, data, length);
    default: return 0;
    }
}

void add_to_zip_later(kw_scope *s, zip_writer *zip, const char *path, size_t n, member_maker *make, void *data) {
    later *l = kw_alloc(s, 1, sizeof *l);
    if (!l) return;
    *l = (later){s, .make = make, data, .n = n};
    add_source(s, zip, path, zip_source_function(zip->archive, serve_later, l), n);
}

void end_zip(kw_scope *s, zip_writer *zip) {
    if (kw_ok(s) && zip_close(zip->archive) == 0) return;
    kw_fail(s, KW_IO_ERROR, "cannot write it: %s", zip_strerror(zip->archive));
    zip_discard(zip->archive);
}
