/* Writing a file whole or not at all. Callers add the path to an error. */
#pragma once

#include <keyway/scope.h>
#include <stdio.h>

/* It need not check its writes. A failed scope cancels the file. */
typedef void (*file_writer)(kw_scope *s, FILE *stream, const void *data);

/* Readers see the old file or the whole new one, even after a crash. A pipe or a device is written directly. */
void file_replace_by(kw_scope *s, const char *path, file_writer put, const void *data);

typedef struct file_chunk {
    const void *data;
    size_t bytes;
} file_chunk;

void file_replace(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n);

/* The same for a file that only this user may read or write, whatever was there before. */
void file_replace_privately(kw_scope *s, const char *path, const file_chunk *chunks, int64_t n);
