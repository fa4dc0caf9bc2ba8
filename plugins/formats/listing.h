/* A list at the end of an error's message. */
#pragma once

#include "io/printable.h"

/* Each item on an indented line of its own. The scope owns the text. */
static inline const char *listing(kw_scope *s, kw_names items) {
    enum { MAX_LISTED = 200 };
    const char *text = "";
    for (int64_t i = 0; i < items.n && i < MAX_LISTED; i++)
        text = kw_format(s, "%s\n  %s", text, printable(s, items.at[i]));
    return items.n > MAX_LISTED ? kw_format(s, "%s\n  and %" PRId64 " more", text, items.n - MAX_LISTED) : text;
}
