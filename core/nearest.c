/* The valid name that a misspelt one most resembles. */
#include <ctype.h>
#include <keyway/private/library.h>
#include <string.h>

enum { LONGEST = 96 };

static int least(int a, int b) {
    return a < b ? a : b;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn a into b. */
static int edit_distance(const char *a, const char *b) {
    int m = (int)strnlen(a, LONGEST);
    int n = (int)strnlen(b, LONGEST);
    uint8_t d[LONGEST + 1][LONGEST + 1];
    for (int i = 0; i <= m; i++) {
        for (int j = 0; j <= n; j++) {
            int best = i + j;
            if (i && j)
                best = least(least(d[i - 1][j], d[i][j - 1]) + 1, d[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
                best = least(best, d[i - 2][j - 2] + 1);
            }
            d[i][j] = (uint8_t)best;
        }
    }
    return d[m][n];
}

const char *kw_nearest_name(const char *word, kw_names names) {
    const char *nearest = "";
    int best = INT32_MAX;
    for (int64_t i = 0; i < names.n; i++) {
        /* A name that merely goes on from the word is closer than two edits, and an overload of it closer than one. */
        int distance = 2 * edit_distance(word, names.at[i]);
        size_t length = strlen(word);
        if (strncasecmp(word, names.at[i], length) == 0) distance = least(distance, names.at[i][length] == '.' ? 1 : 3);
        if (distance < best) {
            best = distance;
            nearest = names.at[i];
        }
    }
    return nearest;
}
