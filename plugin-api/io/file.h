/* Reading a file by mapping it. Callers add the path to an error. */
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

/* Host memory that costs nothing until it is written to. NULL on failure. */
kw_storage *file_of_zeros(kw_scope *s, size_t bytes);

/* The length of the mark that some editors put before UTF-8, or 0 if the text has none. */
size_t byte_order_mark_bytes(const void *text, size_t bytes);

/* `ok` is a system call's outcome. If it is false, the scope fails with "cannot <verb> it" and errno's text. */
bool file_call_succeeded(kw_scope *s, bool ok, const char *verb);
