/* The names of a tensor's dimensions. A tensor has the Named key while at least one dimension has a name. */
#pragma once

#include <keyway/plugin.h>

extern kw_key named_key;
extern kw_slot named_slot;

/* NULL is no name. The strings are borrowed. */
typedef struct dim_names {
    int64_t n;
    const char *at[KW_MAX_DIMS];
} dim_names;

bool has_names(const kw_tensor *t);

/* The scope keeps the strings alive, even if the tensor gets other names. */
dim_names names_of(kw_scope *s, const kw_tensor *t);

/* `names` has one entry for each dimension of `t`. */
void set_names(kw_scope *s, kw_tensor *t, const dim_names *names);

/* The position of `name`, or -1; NULL is never found. */
int64_t find_name(const dim_names *names, const char *name);

bool check_unique(kw_scope *s, const dim_names *names);

/* Matches `other` to `names` from the right, and takes each name that `names` lacks. */
void unify_names(kw_scope *s, dim_names *names, const dim_names *other);

/* "[N, *, C]". The scope owns the text. */
const char *names_text(kw_scope *s, const dim_names *names);
