/* Reading parts of a file. Callers add the path to an error. */
#pragma once

#include <errno.h>
#include <keyway/device.h>

/* The kind of error that errno tells of. */
static inline kw_status errno_status(void) {
    return errno == ENOMEM ? KW_OUT_OF_MEMORY : KW_IO_ERROR;
}

typedef struct open_file {
    int descriptor;
    uint64_t bytes;
    char start[32];      /* Its first bytes, and zeros past its end. */
    kw_storage *mapping; /* The whole of it, or NULL. Writes to it stay in the process. */
    const char *memory;  /* In place of a descriptor, or NULL. */
} open_file;

/* A regular file that is not empty, which the scope closes. NULL on failure. */
open_file *file_open(kw_scope *s, const char *path, bool maps);

/* The same for bytes, which it borrows. */
open_file *file_in_memory(kw_scope *s, const void *bytes, size_t size);

/* Closes it sooner. What was read or mapped stays. */
void file_close(open_file *file);

bool file_starts_with(const open_file *file, const char *magic);

/* Fails unless the file has this range. */
bool file_check_range(kw_scope *s, const open_file *file, uint64_t offset, uint64_t bytes);

/* False, with errno set, unless all the bytes were read. Any thread may call it. */
bool file_read(const open_file *file, uint64_t offset, size_t bytes, void *to);

/* A range as host memory: a part of the mapping, if there is one and the range is aligned, and else a copy. NULL on
 * failure. */
kw_storage *file_range(kw_scope *s, const open_file *file, uint64_t offset, uint64_t bytes, size_t alignment);

/* Host memory that costs nothing until it is written to. NULL on failure. */
kw_storage *file_of_zeros(kw_scope *s, size_t bytes);

/* The length of the mark that some editors put before UTF-8, or 0 if the text has none. */
size_t byte_order_mark_bytes(const void *text, size_t bytes);

/* `ok` is a system call's outcome. If it is false, the scope fails with "cannot <verb> it" and errno's text. */
bool file_call_succeeded(kw_scope *s, bool ok, const char *verb);
