/* The zip container of a .pt2 file. Members are named from below the one folder that holds them all. */
#pragma once

#include "io/json.h"

#include <keyway/device.h>

typedef struct archive archive;

/* Refuses, by name, what is not an export that Keyway can read. The scope owns the result; NULL on failure. */
archive *archive_open(kw_scope *s, const char *path, bool maps);

/* The name of the program: "model", or else the only one. */
const char *archive_program(const archive *a);

/* All but folders. The scope owns the list. */
kw_names archive_members(kw_scope *s, const archive *a);

bool archive_has(kw_scope *s, const archive *a, const char *member);
size_t archive_size(kw_scope *s, const archive *a, const char *member);

/* A member as host memory of its own, once its checksum has been compared. NULL on failure. */
kw_storage *archive_read(kw_scope *s, archive *a, const char *member);
json_t *archive_json(kw_scope *s, archive *a, const char *member);

/* The same, but it has its contents only after archive_finish. Of a mapped archive it is a part of the mapping, where
 * it is stored and aligned, and then its checksum is not compared. */
kw_storage *archive_read_later(kw_scope *s, archive *a, const char *member);
void archive_finish(kw_scope *s, archive *a);
