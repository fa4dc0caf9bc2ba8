/* Lists of words that are separated by spaces, such as an operator's tags. */
#pragma once

#include <stdbool.h>
#include <string.h>

static inline bool has_word(const char *words, const char *word) {
    size_t n = strlen(word);
    for (const char *at = words; n > 0 && (at = strstr(at, word)); at++) {
        if ((at == words || at[-1] == ' ') && (at[n] == ' ' || at[n] == '\0')) return true;
    }
    return false;
}
