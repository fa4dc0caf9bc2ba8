/* The zip container of a .pt2 or .npz file. */
#pragma once

#include "io/file.h"
#include "io/json.h"

#include <keyway/device.h>

typedef struct archive archive;

/* The scope owns the result; NULL on failure. */
archive *archive_of(kw_scope *s, const open_file *file);

/* From now on, members are named from below this folder, which has its slash. */
void archive_enter(archive *a, const char *folder);

/* What lies between `start` and `end` in the paths of the members that have both. The scope owns the list. */
kw_names archive_find(kw_scope *s, const archive *a, const char *start, const char *end);

/* All but folders. The scope owns the list. */
kw_names archive_members(kw_scope *s, const archive *a);

bool archive_has(kw_scope *s, const archive *a, const char *member);
size_t archive_size(kw_scope *s, const archive *a, const char *member);
uint32_t archive_checksum(kw_scope *s, const archive *a, const char *member); /* 0 if it has none. */

/* A member as host memory of its own, once its checksum has been compared. NULL on failure. */
kw_storage *archive_read(kw_scope *s, archive *a, const char *member);
json_t *archive_json(kw_scope *s, archive *a, const char *member);

/* The same, but it has its contents only after archive_finish, in the scope of archive_begin. Of a mapped archive it is
 * a part of the mapping, where it is stored and aligned, and then its checksum is not compared. */
void archive_begin(kw_scope *s, archive *a);
kw_storage *archive_read_later(kw_scope *s, archive *a, const char *member);
void archive_finish(kw_scope *s, archive *a);
