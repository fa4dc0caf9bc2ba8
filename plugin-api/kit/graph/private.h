/* What the files of a draft share. */
#pragma once

#include "draft.h"

/* One reference to a value. A use that has ended stays in the list until a walk passes it. */
typedef struct draft_use {
    draft_node *user;
    struct draft_use *next;
} draft_use;

/* Counts the references in `v` as uses by `user`. */
void add_uses(kw_scope *s, draft *d, draft_node *user, kw_value v);

/* Notes what a new or changed node writes and aliases. */
void add_aliases(kw_scope *s, draft *d, const draft_node *node);
