/* Whether code may be loaded from a place: whoever can write there could run anything as this user. */
#pragma once

#include <keyway/scope.h>
#include <sys/stat.h>

/* Fails, and says what to do, if others than this user and the administrators can write to the file or folder.
 * `peer`, if not NULL, is a place that the process already runs code from, whose writers gain nothing here. */
bool check_trusted(kw_scope *s, const char *path, const struct stat *peer);

/* The same for a file and its folder, and for the folder that it really lies in if it is a symbolic link. */
bool check_trusted_file(kw_scope *s, const char *path, const struct stat *peer);
