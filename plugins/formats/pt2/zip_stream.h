/* libzip, writing to an open stream. Given a path, it would leave a file of its own behind if the process died. */
#pragma once

#include <keyway/scope.h>
#include <stdio.h>

typedef struct zip_writer zip_writer;

/* An empty archive. NULL on failure. */
zip_writer *begin_zip(kw_scope *s, FILE *stream);

/* Stores a member, with its data aligned as PyTorch aligns it. `bytes` must last until the archive has ended. */
void add_to_zip(kw_scope *s, zip_writer *zip, const char *path, const void *bytes, size_t n);

/* The same for bytes that are made only when their turn comes, in a scope that is closed after it. */
typedef const void *member_maker(kw_scope *s, void *data);
void add_to_zip_later(kw_scope *s, zip_writer *zip, const char *path, size_t n, member_maker *make, void *data);

/* Writes the archive unless the scope has failed, and frees it either way. */
void end_zip(kw_scope *s, zip_writer *zip);
