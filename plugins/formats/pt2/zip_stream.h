/* libzip, writing to an open stream. Given a path, it would leave a file of its own behind if the process died. */
#pragma once

#include <keyway/scope.h>
#include <stdio.h>
#include <zip.h>

/* An empty archive. NULL on failure. */
zip_t *begin_zip(kw_scope *s, FILE *stream);

/* Writes the archive unless the scope has failed, and frees it either way. */
void end_zip(kw_scope *s, zip_t *zip);
