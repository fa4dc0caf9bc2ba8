#include "archive.h"
#include "io/file.h"
#include "io/file_limits.h"
#include "stored.h"

#include <string.h>
#include <zip.h>

struct archive {
    const open_file *file;
    zip_t *zip;
    json_t *members;    /* The index of each, by its path. */
    const char *folder; /* With its slash, or "". */
    uint64_t unpacked;  /* The bytes that have been read or inflated. */
    stored_reader *stored;
    zip_error_t error;
    uint64_t position;
    uint64_t last_read; /* libzip does not tell where a member's data starts, but shows it by reading there. */
};

static zip_int64_t read_on(archive *a, void *data, uint64_t wanted) {
    uint64_t left = a->file->bytes - a->position;
    uint64_t n = wanted < left ? wanted : left;
    if (!file_read(a->file, a->position, n, data)) {
        zip_error_set(&a->error, ZIP_ER_READ, errno);
        return -1;
    }
    a->last_read = a->position;
    a->position += n;
    return (zip_int64_t)n;
}

/* A zip_source over the open file. */
static zip_int64_t serve_file(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    archive *a = state;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ: return read_on(a, data, length);
    case ZIP_SOURCE_TELL: return (zip_int64_t)a->position;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&a->error, data, length);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t to = zip_source_seek_compute_offset(a->position, a->file->bytes, data, length, &a->error);
        if (to < 0) return -1;
        a->position = to;
        return 0;
    }
    case ZIP_SOURCE_STAT: {
        zip_stat_t *status = data;
        status->size = a->file->bytes;
        status->valid |= ZIP_STAT_SIZE;
        return sizeof *status;
    }
    default: return 0; /* Opening, closing and freeing have nothing to do. */
    }
}

static void close_zip(void *zip) {
    zip_discard(zip);
}

/* After libzip has failed, with errno cleared before. It may blame the file for an allocation that failed. */
static void check_memory(kw_scope *s) {
    if (errno == ENOMEM) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory");
}

static void open_zip(kw_scope *s, archive *a) {
    errno = 0;
    zip_source_t *source = zip_source_function_create(serve_file, a, &a->error);
    a->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &a->error) : NULL;
    if (a->zip) {
        kw_defer(s, close_zip, a->zip);
        return;
    }
    zip_source_free(source);
    check_memory(s);
    KW_CHECK(s, file_starts_with(a->file, "PK"), "it is not a zip archive, so torch.export.save did not write it");
    kw_fail(s, KW_INVALID, "the archive is damaged or cut short (%s)", zip_error_strerror(&a->error));
    zip_error_fini(&a->error);
}

/* Some archivers on Windows write paths with backslashes. Readers differ on which of two namesakes counts. */
static void list_members(kw_scope *s, archive *a) {
    a->members = adopt_json(s, json_object());
    kw_scope step = kw_scope_within(s);
    for (zip_int64_t i = 0; kw_ok(&step) && i < zip_get_num_entries(a->zip, 0); i++) {
        char *path = (char *)kw_format(&step, "%s", zip_get_name(a->zip, i, 0) ?: "");
        for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
        KW_CHECK(&step, !json_object_get(a->members, path), "the archive holds %s twice; unzip it and zip it anew",
                 path);
        set_member(&step, a->members, path, json_integer(i));
        kw_scope_reset(&step);
    }
    kw_scope_close(&step);
}

static json_t *index_of(kw_scope *s, const archive *a, const char *member) {
    return json_object_get(a->members, kw_format(s, "%s%s", a->folder, member));
}

static zip_stat_t find_member(kw_scope *s, const archive *a, const char *member) {
    zip_stat_t status = {0};
    json_t *index = index_of(s, a, member);
    KW_CHECK(s, index && zip_stat_index(a->zip, json_integer_value(index), 0, &status) == 0, "the archive has no %s",
             member);
    return status;
}

bool archive_has(kw_scope *s, const archive *a, const char *member) {
    return index_of(s, a, member) != NULL;
}

size_t archive_size(kw_scope *s, const archive *a, const char *member) {
    return find_member(s, a, member).size;
}

/* Members can inflate a thousandfold, and many can share the same bytes of the file. */
static bool count_unpacked(kw_scope *s, archive *a, uint64_t bytes) {
    uint64_t limit = MAX_UNPACKED_BYTES + MAX_UNPACKED_RATIO * a->file->bytes;
    bool fits = bytes <= limit - a->unpacked;
    if (fits) a->unpacked += bytes;
    return KW_CHECK(s, fits,
                    "its %" PRIu64 " bytes take the archive past the limit of %" PRIu64
                    " unpacked, which is %d MiB and %d times its size; zip it without compression",
                    bytes, limit, MAX_UNPACKED_BYTES / MEBIBYTE, MAX_UNPACKED_RATIO);
}

static kw_storage *read_stored(kw_scope *s, archive *a, zip_file_t *stream, const zip_stat_t *status, bool can_wait) {
    char first;
    if (status->size == 0) return kw_storage_new(s, kw_host_device(), 0);
    KW_CHECK(s, zip_fread(stream, &first, 1) == 1, "%s", zip_file_strerror(stream));
    stored_member member = {status->name + strlen(a->folder), a->last_read, status->size, status->crc};
    if (can_wait && is_mapped(a->file, &member)) return file_range(s, a->file, member.offset, member.bytes, 1);
    if (!count_unpacked(s, a, member.bytes)) return NULL;
    return can_wait ? read_later(s, a->stored, member) : read_now(s, a->file, member);
}

static kw_storage *unpack(kw_scope *s, archive *a, zip_file_t *stream, size_t bytes) {
    kw_storage *storage = count_unpacked(s, a, bytes) ? kw_storage_new(s, kw_host_device(), bytes) : NULL;
    if (!storage || bytes == 0) return storage;
    char extra; /* libzip compares the checksum only once it meets the end. */
    bool whole = zip_fread(stream, storage->memory, bytes) == (zip_int64_t)bytes && zip_fread(stream, &extra, 1) == 0;
    if (!whole) check_memory(s);
    KW_CHECK(s, whole, "it is damaged, and does not unpack to its %zu bytes (%s)", bytes, zip_file_strerror(stream));
    return kw_ok(s) ? storage : NULL;
}

typedef enum reading { AS_JSON, AT_ONCE, BY_THE_END } reading;

static kw_storage *read_member(kw_scope *s, archive *a, const char *member, reading how) {
    zip_stat_t status = find_member(s, a, member);
    if (!kw_ok(s)) return NULL;
    bool is_stored = status.comp_method == ZIP_CM_STORE && status.comp_size == status.size;
    errno = 0;
    zip_file_t *stream =
        how != AS_JSON || check_json_bytes(s, status.size) ? zip_fopen_index(a->zip, status.index, 0) : NULL;
    kw_storage *storage = NULL;
    if (!stream) check_memory(s);
    if (KW_CHECK(s, stream, "cannot unpack it (%s); zip it again, with deflate and no password",
                 zip_strerror(a->zip))) {
        storage = is_stored ? read_stored(s, a, stream, &status, how == BY_THE_END) : unpack(s, a, stream, status.size);
        zip_fclose(stream);
    }
    kw_error_context(s, "%s", member);
    return storage;
}

kw_storage *archive_read(kw_scope *s, archive *a, const char *member) {
    return read_member(s, a, member, AT_ONCE);
}

kw_storage *archive_read_later(kw_scope *s, archive *a, const char *member) {
    return read_member(s, a, member, BY_THE_END);
}

void archive_begin(kw_scope *s, archive *a) {
    a->stored = stored_reader_new(s, a->file);
    a->unpacked = 0;
}

uint32_t archive_checksum(kw_scope *s, const archive *a, const char *member) {
    return find_member(s, a, member).crc;
}

void archive_finish(kw_scope *s, archive *a) {
    finish_reading(s, a->stored);
}

json_t *archive_json(kw_scope *s, archive *a, const char *member) {
    kw_storage *text = read_member(s, a, member, AS_JSON);
    if (!text) return NULL;
    json_t *json = parse_json(s, text->memory, text->bytes);
    kw_error_context(s, "%s", member);
    return json;
}

kw_names archive_find(kw_scope *s, const archive *a, const char *start, const char *end) {
    const char *prefix = kw_format(s, "%s%s", a->folder, start);
    const char **found = kw_alloc(s, json_object_size(a->members), sizeof *found);
    int64_t n = 0;
    for (void *at = json_object_iter(a->members); at && found; at = json_object_iter_next(a->members, at)) {
        const char *name = json_object_iter_key(at);
        if (strncmp(name, prefix, strlen(prefix)) != 0) continue;
        name += strlen(prefix);
        int length = (int)strlen(name) - (int)strlen(end);
        if (length >= 0 && strcmp(name + length, end) == 0) found[n++] = kw_format(s, "%.*s", length, name);
    }
    return (kw_names){found, n};
}

kw_names archive_members(kw_scope *s, const archive *a) {
    kw_names all = archive_find(s, a, "", "");
    int64_t n = 0;
    for (int64_t i = 0; i < all.n; i++) {
        if (*all.at[i] && all.at[i][strlen(all.at[i]) - 1] != '/') ((const char **)all.at)[n++] = all.at[i];
    }
    return (kw_names){all.at, n};
}

void archive_enter(archive *a, const char *folder) {
    a->folder = folder;
}

archive *archive_of(kw_scope *s, const open_file *file) {
    archive *a = kw_alloc(s, 1, sizeof *a);
    if (!a) return NULL;
    *a = (archive){file, .folder = ""};
    open_zip(s, a);
    list_members(s, a);
    return kw_ok(s) ? a : NULL;
}
