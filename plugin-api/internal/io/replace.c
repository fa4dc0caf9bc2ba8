#include "replace.h"
#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char descriptors[] = "/proc/self/fd";

/* A file being written in the folder of its target, as only there is a rename atomic. Where the file system allows,
 * it has no name until it is whole, so that not even a killed process leaves it behind. */
typedef struct draft {
    const char *target;
    const char *name; /* Or NULL. */
    int fd;
} draft;

static const char *beside(kw_scope *s, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return kw_format(s, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

static const char *next_draft_name(kw_scope *s, const char *target) {
    static atomic_uint serial;
    return beside(s, target, kw_format(s, ".keyway-%d-%u", getpid(), atomic_fetch_add(&serial, 1)));
}

static draft begin_draft(kw_scope *s, const char *target, mode_t mode) {
    draft d = {target, NULL, -1};
    if (access(descriptors, F_OK) == 0) d.fd = open(beside(s, target, "."), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    while (d.fd < 0 && kw_ok(s)) {
        const char *name = next_draft_name(s, target);
        d.fd = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode); /* mkstemp would ignore the umask. */
        if (d.fd >= 0) d.name = name;
        file_call_succeeded(s, d.fd >= 0 || errno == EEXIST, "create");
    }
    return d;
}

/* A link cannot replace a file. So where there is one, the whole draft has another name for a moment. */
static void publish(kw_scope *s, draft *d) {
    const char *source = kw_format(s, "%s/%d", descriptors, d->fd);
    for (const char *name = d->target; !d->name && kw_ok(s);) {
        if (linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0) {
            d->name = name;
        } else if (file_call_succeeded(s, errno == EEXIST, "create")) {
            name = next_draft_name(s, d->target);
        }
    }
    if (kw_ok(s) && d->name != d->target) file_call_succeeded(s, rename(d->name, d->target) == 0, "replace");
}

/* Closes the stream, which may be NULL with errno set. */
static void fill(kw_scope *s, FILE *stream, file_writer put, const void *data) {
    if (!file_call_succeeded(s, stream != NULL, "open")) return;
    put(s, stream, data);
    file_call_succeeded(s, fflush(stream) == 0 && !ferror(stream), "write");
    file_call_succeeded(s, fclose(stream) == 0, "write");
}

static void finish_draft(kw_scope *s, draft d, file_writer put, const void *data) {
    if (d.fd < 0) return;
    int copy = fcntl(d.fd, F_DUPFD_CLOEXEC, 0);
    FILE *stream = copy < 0 ? NULL : fdopen(copy, "w");
    fill(s, stream, put, data);
    if (!stream && copy >= 0) close(copy);
    if (kw_ok(s) && file_call_succeeded(s, fsync(d.fd) == 0, "write")) publish(s, &d);
    if (!kw_ok(s) && d.name) unlink(d.name);
    close(d.fd);
}

/* As far as it is allowed: some file systems have no modes, and only root may give a file away. */
static void take_permissions(int fd, const struct stat *old) {
    fchmod(fd, old->st_mode & ACCESSPERMS);
    if (fchown(fd, old->st_uid, old->st_gid) != 0) (void)!fchown(fd, -1, old->st_gid);
}

void file_replace_by(kw_scope *s, const char *path, file_writer put, const void *data) {
    if (!kw_ok(s)) return;
    struct stat old;
    char resolved[PATH_MAX]; /* A symbolic link stays one. */
    if (stat(path, &old) != 0) {
        finish_draft(s, begin_draft(s, path, DEFFILEMODE), put, data);
    } else if (!S_ISREG(old.st_mode) || old.st_nlink == 0) {
        fill(s, fopen(path, "we"), put, data);
    } else if (file_call_succeeded(s, access(path, W_OK) == 0 && realpath(path, resolved), "write")) {
        draft d = begin_draft(s, resolved, S_IRUSR | S_IWUSR);
        if (d.fd >= 0) take_permissions(d.fd, &old);
        finish_draft(s, d, put, data);
    }
}

typedef struct chunk_list {
    const file_chunk *at;
    int64_t n;
} chunk_list;

static void put_chunks(kw_scope *s, FILE *stream, const void *data) {
    const chunk_list *chunks = data;
    for (const file_chunk *chunk = chunks->at; chunk < chunks->at + chunks->n && kw_ok(s); chunk++) {
        if (chunk->bytes > 0) file_call_succeeded(s, fwrite(chunk->data, chunk->bytes, 1, stream) == 1, "write");
    }
}

void file_replace(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n) {
    file_replace_by(s, path, put_chunks, &(chunk_list){chunks, n});
}

void file_replace_privately(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n) {
    finish_draft(s, begin_draft(s, path, S_IRUSR | S_IWUSR), put_chunks, &(chunk_list){chunks, n});
}
