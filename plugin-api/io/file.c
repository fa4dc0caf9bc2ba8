#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_call_succeeded(kw_scope *s, bool ok, const char *verb) {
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

static void map(kw_scope *s, mapping *m, int fd, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (!file_call_succeeded(s, start != MAP_FAILED, "map")) return;
    m->start = start;
    m->bytes = bytes;
}

static void map_descriptor(kw_scope *s, mapping *m, int fd) {
    struct stat status;
    if (!file_call_succeeded(s, fstat(fd, &status) == 0, "read")) return;
    if (!KW_CHECK(s, !S_ISDIR(status.st_mode), "it is a folder, not a file")) return;
    if (!KW_CHECK(s, S_ISREG(status.st_mode), "it is not a regular file, so it cannot be mapped")) return;
    if (!KW_CHECK(s, status.st_size > 0, "the file is empty")) return;
    map(s, m, fd, status.st_size);
}

kw_storage *file_map(kw_scope *s, const char *path) {
    mapping *m = kw_object_new(s, &mapping_type, sizeof *m);
    if (!m) return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a pipe must not wait for a writer. */
    if (!file_call_succeeded(s, fd >= 0, "open")) return NULL;
    map_descriptor(s, m, fd);
    close(fd);
    kw_storage *file = kw_storage_wrap(s, kw_host_device(), m->start, m->bytes, m);
    if (!file) return NULL;
    bool is_pointer = file_starts_with(file, "version https://git-lfs");
    return KW_CHECK(s, !is_pointer, "it is a Git LFS pointer; fetch the file with `git lfs pull`") ? file : NULL;
}

kw_storage *file_of_zeros(kw_scope *s, size_t bytes) {
    mapping *m = kw_object_new(s, &mapping_type, sizeof *m);
    if (m && bytes > 0) map(s, m, -1, bytes);
    return m ? kw_storage_wrap(s, kw_host_device(), m->start, m->bytes, m) : NULL;
}

size_t byte_order_mark_bytes(const void *text, size_t bytes) {
    static const char mark[] = "\xef\xbb\xbf";
    return bytes >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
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
