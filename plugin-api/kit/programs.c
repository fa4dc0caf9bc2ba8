/* Built programs on disk. A file holds a checksum, its whole key and the binary, so a clash of names or a damaged file
 * is only a miss. It appears whole or not at all, so processes may share a folder. */
#include "hash_map.h"
#include "io/replace.h"
#include "io/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <keyway/plugin.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct contents {
    char *bytes;
    size_t size;
} contents;

static bool is_absolute(const char *path) {
    return path && path[0] == '/';
}

/* `setting` is a folder, "off", or NULL for the user's cache. */
static const char *folder_path(kw_scope *s, const char *section, const char *setting) {
    if (setting) return strcmp(setting, "off") == 0 ? NULL : setting;
    const char *cache_home = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (is_absolute(cache_home)) return kw_format(s, "%s/keyway/%s", cache_home, section);
    return is_absolute(home) ? kw_format(s, "%s/.cache/keyway/%s", home, section) : NULL;
}

static void make_folders(kw_scope *s, const char *path) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        mkdir(kw_format(s, "%.*s", (int)(end - path), path), S_IRWXU);
    }
}

/* A binary is code that this process will run, so nobody else may have written it. */
static bool is_private(const struct stat *status) {
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

/* The file for a key; NULL where there is no cache. */
static const char *file_path(kw_scope *s, const char *section, const char *key) {
    const char *setting = kw_setting(s, section, "cache", NULL), *folder = folder_path(s, section, setting);
    if (!folder || !kw_ok(s)) return NULL;
    make_folders(s, folder);
    if (access(kw_format(s, "%s/", folder), X_OK) != 0) {
        /* A user with no writable home goes without; one who has named a folder is told. */
        if (setting) kw_fail(s, KW_IO_ERROR, "cannot open the program cache %s: %s", folder, strerror(errno));
        return NULL;
    }
    check_trusted(s, folder, NULL);
    kw_error_context(s, "the program cache, which `cache` in [%s] can move or set to off", section);
    const char *path = kw_format(s, "%s/%016" PRIx64, folder, hash_bytes(key, strlen(key)));
    return kw_ok(s) ? path : NULL;
}

static contents read_file(kw_scope *s, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) return (contents){0};
    contents whole = {0};
    struct stat status;
    if (fstat(file, &status) == 0 && is_private(&status)) whole.bytes = kw_alloc(s, status.st_size, 1);
    if (whole.bytes && read(file, whole.bytes, status.st_size) == status.st_size) whole.size = status.st_size;
    close(file);
    return whole;
}

/* The binary comes first, where it is aligned. The key and the checksum follow. */
const void *kw_program_cache_find(kw_scope *s, const char *backend, const char *key, size_t *size) {
    const char *path = file_path(s, backend, key);
    if (!path) return NULL;
    contents whole = read_file(s, path);
    size_t key_size = strlen(key);
    if (whole.size <= key_size + sizeof(uint64_t)) return NULL;
    *size = whole.size - key_size - sizeof(uint64_t);
    uint64_t checksum = hash_bytes(whole.bytes, *size);
    const char *rest = whole.bytes + *size;
    bool is_intact = memcmp(rest, key, key_size) == 0 && memcmp(rest + key_size, &checksum, sizeof checksum) == 0;
    return is_intact ? whole.bytes : NULL;
}

/* Without the file, the next process only builds again. */
void kw_program_cache_store(kw_scope *s, const char *backend, const char *key, const void *bytes, size_t size) {
    const char *path = file_path(s, backend, key);
    if (!path) return;
    uint64_t checksum = hash_bytes(bytes, size);
    const file_chunk chunks[] = {{bytes, size}, {key, strlen(key)}, {&checksum, sizeof checksum}};
    kw_scope attempt = kw_scope_open();
    file_replace_privately(&attempt, path, chunks, KW_COUNT(chunks));
    kw_scope_close(&attempt);
}
