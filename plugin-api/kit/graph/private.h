/* What the files of a draft share. */
#pragma once

#include "draft.h"

/* One reference to a value. A use that has ended stays in the list until a walk passes it. */
typedef struct draft_use {
    draft_node *user;
    struct draft_use *next;
    kw_value
        *slot; /* Where in the user's arguments it is, which saves searching long lists. NULL for several places. */
    int64_t n_rebinds; /* The user's, when `slot` was noted. */
} draft_use;

static inline kw_value *known_slot(const draft_use *use) {
    return !use->user->is_removed && use->n_rebinds == use->user->n_rebinds ? use->slot : NULL;
}

/* Counts the references in `v` as uses by `user`. */
void add_uses(kw_scope *s, draft *d, draft_node *user, kw_value *v);

/* Notes what a new or changed node writes and aliases. */
void add_aliases(kw_scope *s, draft *d, const draft_node *node);
