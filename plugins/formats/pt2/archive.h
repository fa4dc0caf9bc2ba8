/* The zip container of a .pt2 file. Members are named from below the one folder that holds them all. */
#pragma once

#include "io/json.h"

#include <keyway/device.h>

typedef struct archive archive;

/* Refuses, by name, what is not an export that Keyway can read. The scope owns the result; NULL on failure. */
archive *archive_open(kw_scope *s, const char *path);

/* The name of the program: "model", unless the archive has only others. */
const char *archive_program(const archive *a);

bool archive_has(kw_scope *s, const archive *a, const char *member);
size_t archive_size(kw_scope *s, const archive *a, const char *member);

/* A member as host memory: a part of the mapped file where it is stored and aligned, else a copy. NULL on failure.
 * Its checksum is compared only if it is compressed, so that weights need not be read before they are used. */
kw_storage *archive_read(kw_scope *s, archive *a, const char *member);

/* Its checksum is compared. */
json_t *archive_json(kw_scope *s, archive *a, const char *member);
