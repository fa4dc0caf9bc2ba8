/* Built programs on disk. A file holds a checksum, its whole key and the binary, so a clash of names or a damaged file
 * is only a miss. It appears by a rename, so processes may share a folder. */
#include "programs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *section;
static const char *setting; /* A folder, "off", or NULL for the user's cache. */

void gpu_cache_init(kw_scope *s, const char *plugin) {
    section = plugin;
    const char *value = kw_setting(s, plugin, "cache", NULL);
    setting = value ? strdup(value) : NULL;
}

static bool is_absolute(const char *path) {
    return path && path[0] == '/';
}

static const char *folder_path(kw_scope *s) {
    if (setting) return strcmp(setting, "off") == 0 ? NULL : kw_format(s, "%s", setting);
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

int gpu_cache_open(kw_scope *s) {
    const char *path = folder_path(s);
    if (!path || !kw_ok(s)) return -1;
    make_folders(s, path);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        /* A user with no writable home goes without; one who has named a folder is told. */
        if (setting) kw_fail(s, KW_IO_ERROR, "cannot open the program cache %s: %s", path, strerror(errno));
        return -1;
    }
    struct stat status;
    if (fstat(folder, &status) == 0 && is_private(&status)) return folder;
    close(folder);
    kw_fail(s, KW_IO_ERROR,
            "other users can write to the program cache %s; make it yours alone, or set `cache` in [%s] to another "
            "folder or to off",
            path, section);
    return -1;
}

static const char *file_name(kw_scope *s, const char *key) {
    return kw_format(s, "%016" PRIx64, gpu_hash(key, strlen(key)));
}

static gpu_binary read_file(kw_scope *s, int folder, const char *name) {
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) return (gpu_binary){0};
    gpu_binary whole = {0};
    struct stat status;
    if (fstat(file, &status) == 0 && is_private(&status)) whole.bytes = kw_alloc(s, status.st_size, 1);
    if (whole.bytes && read(file, whole.bytes, status.st_size) == status.st_size) whole.size = status.st_size;
    close(file);
    return whole;
}

/* The binary comes first, where it is aligned. The key and the checksum follow. */
gpu_binary gpu_cache_find(kw_scope *s, int folder, const char *key) {
    gpu_binary whole = read_file(s, folder, file_name(s, key));
    size_t key_size = strlen(key);
    if (whole.size <= key_size + sizeof(uint64_t)) return (gpu_binary){0};
    gpu_binary binary = {whole.bytes, whole.size - key_size - sizeof(uint64_t)};
    uint64_t checksum = gpu_hash(binary.bytes, binary.size);
    const char *rest = (const char *)whole.bytes + binary.size;
    bool is_intact = memcmp(rest, key, key_size) == 0 && memcmp(rest + key_size, &checksum, sizeof checksum) == 0;
    return is_intact ? binary : (gpu_binary){0};
}

static bool write_all(int file, const void *bytes, size_t size) {
    return write(file, bytes, size) == (ssize_t)size;
}

void gpu_cache_store(kw_scope *s, int folder, const char *key, gpu_binary binary) {
    const char *name = file_name(s, key), *draft = kw_format(s, "%s.%d", name, (int)getpid());
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return;
    uint64_t checksum = gpu_hash(binary.bytes, binary.size);
    bool is_written = write_all(file, binary.bytes, binary.size) && write_all(file, key, strlen(key)) &&
                      write_all(file, &checksum, sizeof checksum);
    if (close(file) != 0 || !is_written || renameat(folder, draft, folder, name) != 0) unlinkat(folder, draft, 0);
}
