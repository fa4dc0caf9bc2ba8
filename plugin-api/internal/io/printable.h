/* Text from a file, made safe to show. */
#pragma once

#include <keyway/scope.h>

/* `text`, or a copy that the scope owns, with \xNN for each byte of what a terminal would obey and not show: control
 * characters, changes of writing direction, and bytes that are not UTF-8. */
const char *printable(kw_scope *s, const char *text);

/* The same, but line breaks stay. */
const char *printable_lines(kw_scope *s, const char *text);
