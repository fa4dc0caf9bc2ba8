#include "printable.h"

#include <stdio.h>
#include <string.h>

/* Control characters, the separators of lines and changes of direction, surrogates, and what XML cannot hold. */
static const struct {
    uint32_t first, last;
} hidden[] = {{0, 0x1f},        {0x7f, 0x9f},     {0x2028, 0x202e},      {0x2066, 0x2069},
              {0xd800, 0xdfff}, {0xfffe, 0xffff}, {0x110000, UINT32_MAX}};

/* The bytes of the UTF-8 character at `at`, or 0 if it is malformed or hidden. */
static int shown_length(const unsigned char *at) {
    static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    int n_ones = __builtin_clz(~((uint32_t)*at << 24));
    if (n_ones == 1 || n_ones > 4) return 0;
    int length = n_ones ?: 1;
    uint32_t code = *at & 0x7f >> n_ones;
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    for (int64_t i = 0; i < KW_COUNT(hidden) && code >= hidden[i].first; i++) {
        if (code <= hidden[i].last) return 0;
    }
    return code >= least_of_length[length] ? length : 0;
}

static size_t shown_span(const char *text, bool keeps_lines) {
    size_t span = 0;
    for (int length = 1; length > 0; span += length) {
        length = keeps_lines && text[span] == '\n' ? 1 : shown_length((const unsigned char *)text + span);
    }
    return span;
}

static const char *escaped(kw_scope *s, const char *text, bool keeps_lines) {
    if (!text[shown_span(text, keeps_lines)]) return text;
    char *copy = kw_alloc(s, strlen(text) + 1, strlen("\\xNN"));
    for (char *end = copy; end && *text;) {
        size_t span = shown_span(text, keeps_lines);
        end = mempcpy(end, text, span);
        text += span;
        if (*text) end += sprintf(end, "\\x%02x", (unsigned char)*text++);
    }
    return copy ?: "";
}

const char *printable(kw_scope *s, const char *text) {
    return escaped(s, text, false);
}

const char *printable_lines(kw_scope *s, const char *text) {
    return escaped(s, text, true);
}
