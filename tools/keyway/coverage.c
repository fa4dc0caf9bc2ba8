#include "coverage.h"

#include <fnmatch.h>
#include <string.h>

kw_key find_runtime_key(kw_scope *s, const char *name) {
    if (!kw_ok(s)) return 0;
    kw_key key = kw_find_key(s, name);
    const kw_key_info *info = kw_describe_key(s, key);
    KW_CHECK(s, !info->is_alias, "%s is an alias, and only a runtime key will do here; `keyway keys` lists them", name);
    blame_usage(s);
    return key;
}

key_list find_runtime_keys(kw_scope *s, kw_names names) {
    kw_key *keys = kw_alloc(s, names.n, sizeof *keys);
    for (int64_t i = 0; i < names.n && kw_ok(s); i++) keys[i] = find_runtime_key(s, names.at[i]);
    return (key_list){keys, kw_ok(s) ? names.n : 0};
}

bool is_served(kw_scope *s, kw_key key) {
    const kw_key_info *info = kw_describe_key(s, key);
    return info && info->plugin && (!info->backend || info->backend == key || is_served(s, info->backend));
}

const char *coverage_word(const kw_entry_info *entry) {
    static const char *const words[] = {
        [KW_ENTRY_FALLS_THROUGH] = "fallthrough", [KW_ENTRY_MISSING] = "missing",   [KW_ENTRY_AMBIGUOUS] = "ambiguous",
        [KW_ENTRY_CONFLICTS] = "conflict",        [KW_ENTRY_DISABLED] = "disabled",
    };
    if (entry->outcome != KW_ENTRY_RUNS) return words[entry->outcome];
    if (entry->label) return entry->label;
    if (entry->is_fallback) return "fallback";
    return is_composite(entry) ? "composite" : "native";
}

bool is_composite(const kw_entry_info *entry) {
    static const char prefix[] = "Composite";
    return entry->outcome == KW_ENTRY_RUNS && strncmp(kw_key_name(entry->registered_for), prefix, strlen(prefix)) == 0;
}

bool name_matches(const char *pattern, const char *name) {
    if (!strpbrk(pattern, "*?[")) return strcasestr(name, pattern) != NULL;
    const char *bare = strrchr(name, ':');
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0 || (bare && fnmatch(pattern, bare + 1, FNM_CASEFOLD) == 0);
}
