/* Reading a file by mapping it, and replacing one atomically. Callers add the path to an error. */
#pragma once

#include <errno.h>
#include <keyway/device.h>

/* The kind of error that errno tells of. */
static inline kw_status errno_status(void) {
    return errno == ENOMEM ? KW_OUT_OF_MEMORY : KW_IO_ERROR;
}

/* A whole file as host memory. Writes to it stay in the process. NULL on failure. */
kw_storage *file_map(kw_scope *s, const char *path);

bool file_starts_with(const kw_storage *file, const char *magic);

/* A range of the file, which is copied only if it is not aligned. NULL on failure, as when it ends past the file. */
kw_storage *file_range(kw_scope *s, kw_storage *file, uint64_t offset, uint64_t bytes, size_t alignment);

typedef struct file_chunk {
    const void *data;
    size_t bytes;
} file_chunk;

/* Readers see the old file or the whole new one, even after a crash. A pipe or a device is written directly. */
void file_replace(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n);
