/* A list at the end of an error's message. */
#pragma once

#include <keyway/scope.h>
#include <string.h>

/* Each item on an indented line of its own. The scope owns the text. */
static inline const char *listing(kw_scope *s, kw_names items) {
    static const char line_start[] = "\n  ";
    size_t bytes = 1;
    for (int64_t i = 0; i < items.n; i++) bytes += strlen(line_start) + strlen(items.at[i]);
    char *text = kw_alloc(s, bytes, 1);
    if (!text) return "";
    char *end = text;
    for (int64_t i = 0; i < items.n; i++) end = stpcpy(stpcpy(end, line_start), items.at[i]);
    return text;
}
