#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether a system call has succeeded. If not, the scope fails with errno's text. */
static bool succeeded(kw_scope *s, bool ok, const char *verb) {
    if (!ok) kw_fail(s, errno_status(), "cannot %s it: %s", verb, strerror(errno));
    return ok;
}

typedef struct mapping {
    kw_object object;
    void *start;
    size_t bytes;
} mapping;

static void unmap(kw_object *object) {
    mapping *m = (mapping *)object;
    if (m->start) munmap(m->start, m->bytes);
}

static const kw_type mapping_type = {"Mapping", unmap};

static void map_descriptor(kw_scope *s, mapping *m, int fd) {
    struct stat status;
    if (!succeeded(s, fstat(fd, &status) == 0, "read")) return;
    if (!KW_CHECK(s, !S_ISDIR(status.st_mode), "it is a folder, not a file")) return;
    if (!KW_CHECK(s, S_ISREG(status.st_mode), "it is not a regular file, so it cannot be mapped")) return;
    if (!KW_CHECK(s, status.st_size > 0, "the file is empty")) return;
    void *start = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (!succeeded(s, start != MAP_FAILED, "map")) return;
    m->start = start;
    m->bytes = status.st_size;
}

kw_storage *file_map(kw_scope *s, const char *path) {
    mapping *m = kw_object_new(s, &mapping_type, sizeof *m);
    if (!m) return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a pipe must not wait for a writer. */
    if (!succeeded(s, fd >= 0, "open")) return NULL;
    map_descriptor(s, m, fd);
    close(fd);
    kw_storage *file = kw_storage_wrap(s, kw_host_device(), m->start, m->bytes, m);
    if (!file) return NULL;
    bool is_pointer = file_starts_with(file, "version https://git-lfs");
    return KW_CHECK(s, !is_pointer, "it is a Git LFS pointer; fetch the file with `git lfs pull`") ? file : NULL;
}

bool file_starts_with(const kw_storage *file, const char *magic) {
    return file->bytes >= strlen(magic) && memcmp(file->memory, magic, strlen(magic)) == 0;
}

kw_storage *file_range(kw_scope *s, kw_storage *file, uint64_t offset, uint64_t bytes, size_t alignment) {
    if (!KW_CHECK(s, offset <= file->bytes && bytes <= file->bytes - offset,
                  "the file is cut short: it has %zu bytes, but should have %" PRIu64 " after the first %" PRIu64,
                  file->bytes, bytes, offset)) {
        return NULL;
    }
    if (offset % alignment == 0)
        return kw_storage_wrap(s, kw_host_device(), (char *)file->memory + offset, bytes, file);
    kw_storage *copy = kw_storage_new(s, kw_host_device(), bytes);
    kw_storage_copy(s, copy, 0, file, offset, bytes);
    return copy;
}

static void write_chunks(kw_scope *s, FILE *stream, const file_chunk *chunks, int64_t n) {
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        if (chunks[i].bytes > 0) succeeded(s, fwrite(chunks[i].data, chunks[i].bytes, 1, stream) == 1, "write");
    }
    succeeded(s, fflush(stream) == 0, "write");
}

static void write_directly(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n) {
    FILE *stream = fopen(path, "we");
    if (!succeeded(s, stream != NULL, "open")) return;
    write_chunks(s, stream, chunks, n);
    succeeded(s, fclose(stream) == 0, "write");
}

/* A new file in the folder of `path`, as only there is a rename atomic. mkstemp would ignore the umask. */
static FILE *create_beside(kw_scope *s, const char *path, const char **created) {
    static atomic_uint serial;
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash + 1 - path) : 0;
    FILE *stream;
    do {
        *created = kw_format(s, "%.*s.keyway-%d-%u", folder_length, path, getpid(), atomic_fetch_add(&serial, 1));
        stream = fopen(*created, "wxe");
    } while (!stream && errno == EEXIST);
    succeeded(s, stream != NULL, "create");
    return stream;
}

void file_replace(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n) {
    if (!kw_ok(s)) return;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        write_directly(s, path, chunks, n);
        return;
    }
    if (exists && !succeeded(s, access(path, W_OK) == 0, "write")) return;
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) path = resolved; /* A symbolic link stays one. */

    const char *temporary;
    FILE *stream = create_beside(s, path, &temporary);
    if (!stream) return;
    if (exists) fchmod(fileno(stream), old.st_mode & ACCESSPERMS); /* Some file systems have no modes. */
    write_chunks(s, stream, chunks, n);
    succeeded(s, fsync(fileno(stream)) == 0, "write");
    succeeded(s, fclose(stream) == 0, "write");
    if (kw_ok(s)) succeeded(s, rename(temporary, path) == 0, "replace");
    if (!kw_ok(s)) unlink(temporary);
}
