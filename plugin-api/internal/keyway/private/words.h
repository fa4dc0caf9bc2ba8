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

/* Which of the words is the one at `at`, which ends at a space or a comma. -1 if it is none. */
static inline int word_position(const char *at, const char *const *words, int n_words) {
    size_t n = strcspn(at, " ,");
    for (int i = 0; i < n_words; i++) {
        if (strncmp(at, words[i], n) == 0 && !words[i][n]) return i;
    }
    return -1;
}
