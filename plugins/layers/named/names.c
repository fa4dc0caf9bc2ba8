#include "names.h"

#include <string.h>

kw_key named_key;
kw_slot named_slot;

/* Never changed once made. The strings follow the pointers, in the same block. */
typedef struct stored_names {
    kw_object object;
    int64_t n;
    const char *at[];
} stored_names;

static const kw_type stored_type = {"Names"};

bool has_names(const kw_tensor *t) {
    return t && kw_tensor_slot(t, named_slot) != NULL;
}

dim_names names_of(kw_scope *s, const kw_tensor *t) {
    dim_names names = {t->dim};
    stored_names *stored = kw_tensor_slot(t, named_slot);
    /* Code that runs with the layer off can change a tensor's rank, and so outdate its names. */
    if (!stored || stored->n != t->dim) return names;
    kw_hold(s, kw_object_value(stored));
    memcpy(names.at, stored->at, (size_t)stored->n * sizeof names.at[0]);
    return names;
}

/* NULL if no dimension has a name. */
static stored_names *store(kw_scope *s, const dim_names *names) {
    size_t text_bytes = 0;
    for (int64_t d = 0; d < names->n; d++) text_bytes += names->at[d] ? strlen(names->at[d]) + 1 : 0;
    if (text_bytes == 0) return NULL;
    stored_names *stored =
        kw_object_new(s, &stored_type, sizeof *stored + (size_t)names->n * sizeof stored->at[0] + text_bytes);
    if (!stored) return NULL;
    stored->n = names->n;
    char *text = (char *)&stored->at[names->n];
    for (int64_t d = 0; d < names->n; d++) {
        if (!names->at[d]) continue;
        stored->at[d] = text;
        text = stpcpy(text, names->at[d]) + 1;
    }
    return stored;
}

void set_names(kw_scope *s, kw_tensor *t, const dim_names *names) {
    stored_names *stored = store(s, names);
    if (!kw_ok(s)) return;
    kw_tensor_set_key(s, t, named_key, stored != NULL);
    kw_tensor_set_slot(s, t, named_slot, stored);
}

int64_t find_name(const dim_names *names, const char *name) {
    for (int64_t d = 0; name && d < names->n; d++) {
        if (names->at[d] && !strcmp(names->at[d], name)) return d;
    }
    return -1;
}

bool check_unique(kw_scope *s, const dim_names *names) {
    for (int64_t d = 0; d < names->n; d++) {
        if (!names->at[d] || find_name(names, names->at[d]) == d) continue;
        kw_fail(s, KW_INVALID, "the result would have the name %s twice, in %s", names->at[d], names_text(s, names));
    }
    return kw_ok(s);
}

void unify_names(kw_scope *s, dim_names *names, const dim_names *other) {
    const dim_names *shorter = other->n > names->n ? names : other;
    dim_names unified = other->n > names->n ? *other : *names;
    for (int64_t d = 0; d < shorter->n; d++) {
        const char **name = &unified.at[unified.n - shorter->n + d];
        if (!*name) *name = shorter->at[d];
        if (!shorter->at[d] || !strcmp(*name, shorter->at[d])) continue;
        kw_fail(s, KW_INVALID, "the names %s and %s do not match from the right: %s meets %s; use align_to or rename",
                names_text(s, names), names_text(s, other), *name, shorter->at[d]);
    }
    *names = unified;
}

const char *names_text(kw_scope *s, const dim_names *names) {
    const char *text = "";
    for (int64_t d = 0; d < names->n; d++) {
        text = kw_format(s, "%s%s%s", text, d ? ", " : "", names->at[d] ? names->at[d] : "*");
    }
    return kw_format(s, "[%s]", text);
}
