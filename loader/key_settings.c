/* The [keys] section: `enable`, `disable` and `priority`. */
#include "loader.h"

#include <string.h>

/* The key that a word names: 0 for "*", and the same key with or without a closing star. */
static kw_key listed_key(kw_scope *s, const char *word) {
    int n = (int)strlen(word);
    if (strcmp(word, "*") == 0) return 0;
    return kw_find_key(s, kw_format(s, "%.*s", n - (word[n - 1] == '*'), word));
}

/* 0 for every key, 1 for a functionality on every backend, 2 for one runtime key. */
static int narrowness(kw_key key) {
    if (!key) return 0;
    return !backend_of(key) && keys.functionalities[id_of(key)].traits & PER_BACKEND ? 1 : 2;
}

/* The line that disables each key, by its id and its backend. */
typedef const setting *key_lines[MAX_IDS][MAX_BACKENDS + 1];

static void switch_listed(kw_scope *s, bool enabled, int level, key_lines disabling) {
    for (const setting *line = NULL; (line = next_setting(s, "keys", enabled ? "enable" : "disable", line));) {
        const char *list = line->value;
        for (const char *word; (word = next_word(s, &list));) {
            kw_key key = listed_key(s, word);
            if (!KW_CHECK(s, !is_composite(id_of(key)), "%s is an alias, which cannot be switched", word)) break;
            const setting **disabled = &disabling[id_of(key)][backend_of(key)];
            if (!enabled) *disabled = line;
            if (enabled && *disabled)
                kw_fail(s, KW_INVALID, "%s is enabled here but disabled at %s", word, (*disabled)->place);
            if (narrowness(key) == level) switch_key(key, enabled, line->description);
        }
        blame_setting(s, line);
    }
}

static void apply_priority(kw_scope *s, const setting *line) {
    if (order_by_preset(line->value)) return;
    order_by_preset(NULL);
    const char *list = line->value;
    kw_key *listed = kw_alloc(s, strlen(list), sizeof *listed);
    int64_t n = 0;
    bool one_word = !strpbrk(list, " \t,");
    if (one_word) {
        kw_fail(s, KW_INVALID, "priority must be a preset or a list of keys, not \"%s\"; the nearest preset is \"%s\"",
                list, kw_nearest_name(list, preset_names()));
    }
    for (const char *word; (word = next_word(s, &list));) {
        listed[n] = listed_key(s, word);
        if (KW_CHECK(s, listed[n], "\"*\" has no meaning in a priority")) n++;
    }
    if (kw_ok(s)) reorder_keys(s, listed, n);
    blame_setting(s, line);
}

void apply_key_settings(kw_scope *s) {
    const setting *priority = NULL;
    for (const setting *line = NULL; (line = next_setting(s, "keys", "priority", line));) priority = line;
    if (priority && *priority->value) {
        apply_priority(s, priority);
    } else {
        order_by_preset(NULL);
    }
    /* The narrower name wins, whichever line it is on. */
    key_lines disabling = {0};
    for (int level = 0; level <= 2; level++) {
        switch_listed(s, false, level, disabling);
        switch_listed(s, true, level, disabling);
    }
}
