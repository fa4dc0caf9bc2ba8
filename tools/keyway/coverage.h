/* What serves a key, in the words that the reports share. */
#pragma once

#include "command.h"

#include <keyway/inspect.h>

typedef struct key_list {
    const kw_key *at;
    int64_t n;
} key_list;

/* An unknown key, or an alias, is a usage error. */
kw_key find_runtime_key(kw_scope *s, const char *name);
key_list find_runtime_keys(kw_scope *s, kw_names names);

/* Whether a call can reach the key's plugin: one has claimed it, and its backend too if it names one. */
bool is_served(kw_scope *s, kw_key key);

/* "native", "composite", "fallback", "missing"..., or a fallback's own label, such as "decomposed". */
const char *coverage_word(const kw_entry_info *entry);

/* Whether the kernel is registered under one of the Composite aliases, and so calls other operators. */
bool is_composite(const kw_entry_info *entry);

/* A plain word matches anywhere in the name. A wildcard pattern matches all of it, namespace or not. */
bool name_matches(const char *pattern, const char *name);
