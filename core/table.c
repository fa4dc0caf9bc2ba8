/* An operator's table for one backend: which registration serves each runtime key, and what it shadows. */
#include "registry.h"

#include <errno.h>
#include <string.h>

enum { MAX_RIVALS = 32 };

/* For `direct`, where every call is watched. No call has every key. */
#define NO_CALL_KEYS (~(kw_keyset)0)

const table no_table = {.watching = BACKEND_BITS, .direct = NO_CALL_KEYS};

/* A slot being filled, from the winner down. */
typedef struct slot {
    kw_scope *s;
    const kw_op *op;
    table *table;
    kw_key key;
    const functionality *row;
    kw_entry *first, *last;
} slot;

/* The runtime key of a functionality in this slot's table. */
static kw_key key_here(const slot *at, int id) {
    return kw_key_on(id, make_key(ID_Dense, at->table->backend));
}

static kw_entry *append(slot *at, kw_outcome outcome) {
    kw_entry *entry = malloc(sizeof *entry);
    if (!entry) {
        fail_out_of_memory(at->s);
        return NULL;
    }
    *entry = (kw_entry){{outcome}, refuse_call, .table = at->table, .key = at->key};
    if (at->last) at->last->info.next = &entry->info;
    at->first = at->first ?: entry;
    return at->last = entry;
}

static bool is_kernel_for(const kw_registration *r, kw_key key) {
    return r->kind == KERNEL && r->key == key;
}

/* How many kernels lie under this one by overriding. Removed ones count, so that a chain survives the loss
 * of a link. One that overrides its own plugin's means the earlier ones. One that gives way to all has -1. */
static int height(const kw_registration *list, const kw_registration *r, int limit) {
    if (!r->name || limit == 0) return 0;
    if (!*r->name) return -1;
    bool of_its_own = strcmp(r->name, r->owner->info.name) == 0;
    for (const kw_registration *under = of_its_own ? r->older : list; under; under = under->older) {
        if (is_kernel_for(under, r->key) && strcmp(under->owner->info.name, r->name) == 0) {
            int below = height(list, under, limit - 1);
            return below > 0 ? 1 + below : 1;
        }
    }
    return 1;
}

typedef struct rival {
    const kw_registration *registration;
    kw_choice choice;
    int height;
} rival;

static int by_height(const void *a, const void *b) {
    const rival *x = a;
    const rival *y = b;
    return y->height - x->height ?: strcmp(x->registration->owner->info.name, y->registration->owner->info.name);
}

/* A choice that was not made for want of memory must not go into a table for good. */
static kw_choice ask(const slot *at, const kw_kernel_spec *spec) {
    errno = 0;
    kw_choice choice = spec->choose(at->op, at->key, spec->data);
    if (!choice.kernel && errno == ENOMEM) fail_out_of_memory(at->s);
    return choice;
}

/* The kernels in a list that are registered for `key` and serve this operator. */
static int find_rivals(const slot *at, const kw_registration *list, kw_key key, rival rivals[MAX_RIVALS]) {
    int n = 0;
    for (const kw_registration *r = list; r && n < MAX_RIVALS; r = r->older) {
        if (!is_kernel_for(r, key) || !in_force(r)) continue;
        kw_choice choice = {r->spec.kernel, r->spec.data};
        if (r->spec.choose) choice = ask(at, &r->spec);
        if (choice.kernel == kw_lower && at->op->rules && at->op->rules->lowering) {
            choice = (kw_choice){lower_whole_call, at->op->rules, choice.label};
        }
        if (choice.kernel) rivals[n++] = (rival){r, choice, height(list, r, MAX_RIVALS)};
    }
    return n;
}

static void append_from(slot *at, const kw_registration *list, kw_key key) {
    rival rivals[MAX_RIVALS];
    int n = find_rivals(at, list, key, rivals);
    if (n > 1) qsort(rivals, n, sizeof *rivals, by_height);
    for (int i = 0; i < n; i++) {
        const rival *next = &rivals[i];
        kw_outcome outcome = next->choice.kernel == kw_fallthrough ? KW_ENTRY_FALLS_THROUGH : KW_ENTRY_RUNS;
        if (i + 1 < n && rivals[i + 1].height == next->height) outcome = KW_ENTRY_CONFLICTS;
        kw_entry *entry = append(at, outcome);
        if (!entry) return;
        entry->owner = next->registration->owner;
        entry->info =
            (kw_entry_info){outcome, key, !next->registration->op, entry->owner->info.name, next->choice.label};
        entry->data = next->choice.data;
        FOR_EACH_BIT(id, next->registration->taken) entry->takes |= keys.functionalities[id].bit;
        if (outcome != KW_ENTRY_CONFLICTS) entry->kernel = next->choice.kernel;
    }
}

static bool has_kernel(const kw_op *op, kw_key key) {
    const kw_registration *r = op->newest;
    while (r && !(is_kernel_for(r, key) && in_force(r))) r = r->older;
    return r != NULL;
}

bool kw_has_kernel(const kw_op *op, kw_key key) {
    lock_registry();
    bool found = has_kernel(op, key) || has_kernel(op, id_of(key));
    unlock_registry();
    return found;
}

/* Whether the operator has a kernel for one of the layouts that this autograd key sits on. */
static bool has_backend_kernel(const slot *at) {
    for (const kw_registration *r = at->op->newest; r; r = r->older) {
        if (r->kind != KERNEL || !in_force(r)) continue;
        bool on_this_backend = !backend_of(at->key) || !backend_of(r->key) || backend_of(r->key) == backend_of(at->key);
        if (keys.functionalities[id_of(r->key)].autograd == id_of(at->key) && on_this_backend) return true;
    }
    return false;
}

static void append_composites(slot *at) {
    const kw_registration *own = at->op->newest;
    uint32_t traits = at->row->traits | keys.backends[at->table->backend].traits;
    if (!(traits & (NOT_EXPLICIT | FUNCTIONAL))) append_from(at, own, ID_CompositeExplicitAutogradNonFunctional);
    if (!(traits & NOT_EXPLICIT)) append_from(at, own, ID_CompositeExplicitAutograd);
    append_from(at, own, ID_CompositeImplicitAutograd);
}

/* A composite kernel at an autograd key would hide the backend's own, so it yields to one. */
static void append_autograd_aliases(slot *at) {
    bool hides_a_kernel = has_backend_kernel(at);
    if (hides_a_kernel && at->row->traits & SHARED && has_kernel(at->op, ID_CompositeImplicitAutograd)) {
        append(at, KW_ENTRY_AMBIGUOUS);
    } else if (!hides_a_kernel && !has_kernel(at->op, ID_CompositeExplicitAutograd)) {
        append_from(at, at->op->newest, ID_CompositeImplicitAutograd);
    }
    append_from(at, at->op->newest, ID_Autograd);
}

static void fill(slot *at) {
    bool is_autograd = at->row->traits & AUTOGRAD;
    kw_key every_backend = is_autograd ? ID_Autograd : id_of(at->key);
    if (key_disabled_by(at->key)) append(at, KW_ENTRY_DISABLED);
    append_from(at, at->op->newest, at->key);
    if (is_autograd) {
        append_autograd_aliases(at);
    } else if (every_backend != at->key) {
        append_from(at, at->op->newest, every_backend);
    }
    if (at->row->traits & LAYOUT) append_composites(at);
    append_from(at, newest_registration(KERNEL), at->key);
    if (every_backend != at->key) append_from(at, newest_registration(KERNEL), every_backend);
    append(at, KW_ENTRY_MISSING);
}

/* A disabled layer is passed over: whatever would give it work has already been refused. Not so an autograd key,
 * as history can come to it from another backend or layout. */
static bool is_skipped(const slot *at) {
    kw_outcome outcome = at->first->info.outcome;
    return outcome == KW_ENTRY_FALLS_THROUGH ||
           (outcome == KW_ENTRY_DISABLED && !(at->row->traits & (LAYOUT | AUTOGRAD)));
}

/* Rank 0 is for a call that has no key left. */
static void fill_table(kw_scope *s, const kw_op *op, table *made) {
    made->live = BACKEND_BITS;
    for (int rank = 0; rank <= MAX_FUNCTIONALITIES && (rank == 0 || keys.by_rank[rank]); rank++) {
        slot at = {s, op, made, .row = &keys.functionalities[keys.by_rank[rank]]};
        at.key = key_here(&at, keys.by_rank[rank]);
        if (rank == 0) {
            append(&at, KW_ENTRY_MISSING);
        } else {
            fill(&at);
        }
        made->from_top[MAX_FUNCTIONALITIES - rank] = at.first;
        if (!kw_ok(s)) return;
        for (kw_entry *entry = at.first; entry; entry = (kw_entry *)entry->info.next) entry->below = made->live;
        if (!is_skipped(&at)) made->live |= at.row->bit;
    }
}

static const kw_entry *shadowed_by(const kw_entry *entry) {
    return (const kw_entry *)entry->info.next;
}

static bool same_entries(const kw_entry *a, const kw_entry *b) {
    if (!a || !b) return a == b;
    bool same_source = a->owner == b->owner && a->info.registered_for == b->info.registered_for &&
                       a->info.is_fallback == b->info.is_fallback && a->info.label == b->info.label;
    bool same_effect = a->info.outcome == b->info.outcome && a->kernel == b->kernel && a->data == b->data &&
                       a->below == b->below && a->takes == b->takes;
    return same_source && same_effect && same_entries(shadowed_by(a), shadowed_by(b));
}

static bool same_tables(const table *a, const table *b) {
    bool same = a->backend == b->backend && a->live == b->live && a->always == b->always && a->watching == b->watching;
    for (int i = 0; same && i <= MAX_FUNCTIONALITIES; i++) {
        same = same_entries(a->from_top[i], b->from_top[i]);
    }
    return same;
}

static void free_table(table *unused) {
    for (int i = 0; i <= MAX_FUNCTIONALITIES; i++) {
        for (const kw_entry *entry = unused->from_top[i], *next; entry; entry = next) {
            next = shadowed_by(entry);
            free((void *)entry);
        }
    }
    free(unused);
}

/* A published table is never freed, as a call on another thread may be reading it. It serves again whenever the
 * registrations come back to what they were, so an operator has only as many as differ. */
static const table *publish(kw_op *op, table *made) {
    const table *found = op->last_made;
    while (found && !same_tables(found, made)) found = found->made_before;
    if (!op->last_made) note_first_table(op);
    if (!found) {
        made->made_before = op->last_made;
        found = op->last_made = made;
    }
    STORE(op->tables[made->backend - 1], found);
    return found;
}

COLD const table *make_table(kw_scope *s, const kw_op *op, int backend) {
    if (!check_started(s)) return NULL;
    table *made = calloc(1, sizeof *made);
    if (!made) {
        fail_out_of_memory(s);
        return NULL;
    }
    made->backend = backend;
    lock_registry();
    fill_table(s, op, made);
    made->always = keys.always_included;
    made->watching = (BACKEND_BITS & ~backend_bit(backend)) | keys.watched;
    made->direct = made->watching & backend_bit(backend) ? NO_CALL_KEYS : DENSE_BIT | backend_bit(backend);
    const table *published = kw_ok(s) ? publish((kw_op *)op, made) : NULL;
    unlock_registry();
    if (published != made) free_table(made);
    return published;
}

const kw_entry_info *kw_table_entry(kw_scope *s, const kw_op *op, kw_key key, kw_key backend) {
    const kw_key_info *info = kw_describe_key(s, key);
    if (!info || !KW_CHECK(s, !info->is_alias, "%s is an alias, not a runtime key", kw_key_name(key)) ||
        (backend && !check_key(s, backend)) ||
        !KW_CHECK(s, kw_op_schema(op), "the schema of %s is missing", op->name)) {
        return NULL;
    }
    kw_key on = info->backend ?: backend_of(backend) ? backend : kw_resolve_device(s, KW_NO_DEVICE).key;
    const table *found = find_table(s, op, backend_of(on));
    return found ? &top_entry(found, keys.functionalities[id_of(key)].bit)->info : NULL;
}
