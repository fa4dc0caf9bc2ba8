/* Opening a library at its first use, so that a plugin loads where that is absent. */
#pragma once

#include <keyway/plugin.h>

/* Opens the first of `files` that loads, for good, and fills `table` with a pointer for each of `symbols`. */
bool open_late_library(kw_scope *s, kw_names files, kw_names symbols, void *table);
