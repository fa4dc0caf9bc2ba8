/* Whether files are mapped or read. */
#pragma once

#include <keyway/scope.h>

/* kw_set_mmap's choice on this thread, or else the setting's. */
bool maps_files(const kw_scope *s);
