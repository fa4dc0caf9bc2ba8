#include "private.h"

void add_uses(kw_scope *s, draft *d, draft_node *user, kw_value *v) {
    for (uint32_t i = 0; v->tag == KW_TAG_LIST && i < v->n; i++) add_uses(s, d, user, (kw_value *)&v->list[i]);
    if (v->tag != KW_TAG_REF) return;
    draft_value *value = &d->values.at[v->i];
    value->n_uses++;
    if (value->uses && value->uses->user == user) {
        value->uses->slot = value->uses->n_rebinds == user->n_rebinds ? NULL : v;
        value->uses->n_rebinds = user->n_rebinds;
        return;
    }
    draft_use *use = arena_alloc(s, &d->memory, 1, sizeof *use);
    if (!use) return;
    *use = (draft_use){user, value->uses, v, user->n_rebinds};
    value->uses = use;
}

static bool refers_to(kw_value v, int64_t value) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (refers_to(v.list[i], value)) return true;
    }
    return v.tag == KW_TAG_REF && v.i == value;
}

/* The first use from `*link` on that has not ended. Those before it are unlinked. */
static draft_use *current_use(draft_use **link, int64_t value) {
    for (; *link; *link = (*link)->next) {
        const kw_value *slot = known_slot(*link);
        if (!(*link)->user->is_removed && refers_to(slot ? *slot : kw_list_value(args_of((*link)->user)), value)) break;
    }
    return *link;
}

#define FOR_EACH_USE(use, d, value)                                                                                    \
    for (draft_use * (use) = current_use(&(d)->values.at[value].uses, value); use;                                     \
         (use) = current_use(&(use)->next, value))

draft_node *sole_user(const draft *d, kw_value v) {
    if (v.tag != KW_TAG_REF || d->values.at[v.i].n_uses != 1) return NULL;
    const draft_use *use = current_use(&d->values.at[v.i].uses, v.i);
    return use ? use->user : NULL;
}

draft_node **users_of(kw_scope *s, const draft *d, int64_t value) {
    static draft_node *none;
    int64_t n = 0;
    FOR_EACH_USE(use, d, value) n++;
    draft_node **users = kw_alloc(s, n + 1, sizeof(draft_node *));
    if (!users) return &none;
    for (const draft_use *use = d->values.at[value].uses; use; use = use->next) users[--n] = use->user;
    return users;
}

int64_t last_use(const draft *d, int64_t value) {
    int64_t last = -1;
    FOR_EACH_USE(use, d, value) last = use->user->position > last ? use->user->position : last;
    return last;
}

bool uses_later_results(const draft *d, const draft_node *node) {
    for (int64_t i = 1; i < node->n_results; i++) {
        if (d->values.at[node->first_result + i].n_uses > 0) return true;
    }
    return false;
}

typedef struct tally {
    const draft *d;
    hash_map *uses; /* By value: its uses within the nodes, plus one if they make it. */
    ARRAY(int64_t) taken;
} tally;

static kw_value count_use(kw_scope *s, int64_t value, void *data) {
    tally *t = data;
    int64_t *count = map_add(s, t->uses, &value, sizeof value, sizeof *count);
    if (count && ++*count == 1 && !t->d->values.at[value].held) APPEND(s, t->taken, value);
    return kw_none();
}

static tally tally_uses(kw_scope *s, const draft *d, draft_node *first, const draft_node *end) {
    tally t = {d, scoped_map(s)};
    for (const draft_node *node = first; node != end && kw_ok(s); node = node->next) {
        map_refs(s, kw_list_value(args_of(node)), count_use, &t);
        for (int64_t value = node->first_result; value < node->first_result + node->n_results; value++) {
            int64_t *count = map_add(s, t.uses, &value, sizeof value, sizeof *count);
            if (count) *count = 1;
        }
    }
    kw_defer(s, free, t.taken.at);
    return t;
}

kw_ints values_taken(kw_scope *s, const draft *d, draft_node *first, const draft_node *end) {
    tally t = tally_uses(s, d, first, end);
    return kw_ok(s) ? (kw_ints){t.taken.at, t.taken.n} : KW_NO_INTS;
}

kw_values values_given(kw_scope *s, const draft *d, draft_node *first, const draft_node *end) {
    tally t = tally_uses(s, d, first, end);
    kw_value *given = kw_ok(s) ? kw_alloc(s, t.uses->n_entries, sizeof *given) : NULL;
    int64_t n = 0;
    for (const draft_node *node = first; node != end && given; node = node->next) {
        for (int64_t value = node->first_result; value < node->first_result + node->n_results; value++) {
            const int64_t *count = map_find(t.uses, &value, sizeof value);
            if (d->values.at[value].n_uses > *count - 1) given[n++] = kw_ref(value);
        }
    }
    return (kw_values){given, n};
}
