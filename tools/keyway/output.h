/* Files that a command writes. Each replaces the old one atomically, and an error names it. */
#pragma once

#include "io/replace.h"
#include "json.h"

/* The file gets what `put` prints. */
void write_file(kw_scope *s, const char *path, file_writer put, const void *data);

/* On one line. */
void write_json_file(kw_scope *s, const char *path, const json_t *json);
