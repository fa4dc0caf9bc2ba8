/* INI files as people save them: keyway.conf, and the waivers of `keyway conform`. */
#pragma once

#include <keyway/scope.h>

typedef struct ini_line {
    const char *section, *name, *value; /* These last only as long as the call that gets them. */
    const char *place;                  /* "path:line", which the scope owns. */
} ini_line;

typedef void (*ini_taker)(kw_scope *s, const ini_line *line, void *data);

/* `what` names the file in an error: "the configuration". */
void read_ini_file(kw_scope *s, const char *path, const char *what, ini_taker take, void *data);

/* Without the spaces around it, and a pair of quotes. The scope owns the text. */
const char *ini_trimmed(kw_scope *s, const char *text);
