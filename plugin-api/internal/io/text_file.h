/* Reading a text file a line at a time, as any editor saves it. */
#pragma once

#include <keyway/scope.h>
#include <stdio.h>

typedef struct text_file {
    FILE *stream;
    const char *name; /* For messages. */
    int64_t max_line; /* In bytes. */
    int64_t line;     /* The number of the last one read. */
    int64_t n_read;   /* Bytes. */
    char *buffer;
    int64_t capacity;
    bool after_return;
} text_file;

/* Standard input for a NULL path. The scope closes it. NULL on failure. */
text_file *open_text_file(kw_scope *s, const char *path, int64_t max_line);

/* The next line, which lasts until the next call, without a byte order mark and without its LF, CRLF or CR.
 * NULL at the end, and on failure. */
char *next_text_line(kw_scope *s, text_file *file);
