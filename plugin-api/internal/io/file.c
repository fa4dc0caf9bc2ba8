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

static kw_storage *map(kw_scope *s, int fd, size_t bytes) {
    mapping *m = kw_object_new(s, &mapping_type, sizeof *m);
    if (!m) return NULL;
    int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
    void *start = bytes > 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0) : NULL;
    if (!file_call_succeeded(s, start != MAP_FAILED, "map")) return NULL;
    m->start = start;
    m->bytes = bytes;
    return kw_storage_wrap(s, kw_host_device(), start, bytes, m);
}

void file_close(open_file *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    file->descriptor = -1;
}

static void close_file(void *file) {
    file_close(file);
}

static bool find_size(kw_scope *s, open_file *file) {
    struct stat status;
    if (!file_call_succeeded(s, fstat(file->descriptor, &status) == 0, "read")) return false;
    file->bytes = status.st_size;
    return KW_CHECK(s, !S_ISDIR(status.st_mode), "it is a folder, not a file") &&
           KW_CHECK(s, S_ISREG(status.st_mode), "it is not a regular file") &&
           KW_CHECK(s, status.st_size > 0, "the file is empty");
}

open_file *file_open(kw_scope *s, const char *path, bool maps) {
    open_file *file = kw_alloc(s, 1, sizeof *file);
    if (!file) return NULL;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a pipe must not wait for a writer. */
    if (!file_call_succeeded(s, file->descriptor >= 0, "open")) return NULL;
    kw_defer(s, close_file, file);
    if (!kw_ok(s) || !find_size(s, file)) return NULL;
    size_t n_first = file->bytes < sizeof file->start ? file->bytes : sizeof file->start;
    file_call_succeeded(s, file_read(file, 0, n_first, file->start), "read");
    KW_CHECK(s, !file_starts_with(file, "version https://git-lfs"),
             "it is a Git LFS pointer; fetch the file with `git lfs pull`");
    if (maps) file->mapping = map(s, file->descriptor, file->bytes);
    return kw_ok(s) ? file : NULL;
}

open_file *file_in_memory(kw_scope *s, const void *bytes, size_t size) {
    open_file *file = KW_CHECK(s, bytes && size > 0, "the file is empty") ? kw_alloc(s, 1, sizeof *file) : NULL;
    if (!file) return NULL;
    *file = (open_file){-1, size, .memory = bytes};
    memcpy(file->start, bytes, size < sizeof file->start ? size : sizeof file->start);
    return file;
}

kw_storage *file_of_zeros(kw_scope *s, size_t bytes) {
    return map(s, -1, bytes);
}

size_t byte_order_mark_bytes(const void *text, size_t bytes) {
    static const char mark[] = "\xef\xbb\xbf";
    return bytes >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

bool file_starts_with(const open_file *file, const char *magic) {
    return memcmp(file->start, magic, strlen(magic)) == 0;
}

bool file_check_range(kw_scope *s, const open_file *file, uint64_t offset, uint64_t bytes) {
    return KW_CHECK(s, offset <= file->bytes && bytes <= file->bytes - offset,
                    "the file is cut short: it has %" PRIu64 " bytes, but should have %" PRIu64
                    " after the first %" PRIu64,
                    file->bytes, bytes, offset);
}

bool file_read(const open_file *file, uint64_t offset, size_t bytes, void *to) {
    if (file->memory && offset <= file->bytes && bytes <= file->bytes - offset)
        return bytes == 0 || memcpy(to, file->memory + offset, bytes);
    for (size_t done = 0; done < bytes;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pread(file->descriptor, (char *)to + done, bytes - done, (off_t)(offset + done)));
        if (n == 0) errno = ENODATA; /* It has shrunk since it was opened. */
        if (n <= 0) return false;
        done += n;
    }
    return true;
}

kw_storage *file_range(kw_scope *s, const open_file *file, uint64_t offset, uint64_t bytes, size_t alignment) {
    if (!file_check_range(s, file, offset, bytes)) return NULL;
    if (file->mapping && offset % alignment == 0) {
        return kw_storage_wrap(s, kw_host_device(), (char *)file->mapping->memory + offset, bytes, file->mapping);
    }
    kw_storage *copy = kw_storage_new(s, kw_host_device(), bytes);
    return copy && file_call_succeeded(s, file_read(file, offset, bytes, copy->memory), "read") ? copy : NULL;
}
