/* Operators, registrations and their owners, and the tables made from them. */
#pragma once

#include "keytable.h"

#include <keyway/inspect.h>

/* One recursive lock guards the registry and the key table. Calls do not take it: whatever they read is
 * published atomically and never freed. */
void lock_registry(void);
void unlock_registry(void);
void guard_registry_across_fork(void);

/* A plugin, or the host program. */
typedef struct owner {
    kw_plugin_info info;
    bool active; /* Its init has succeeded, so its kernels and claims count. */
    kw_registration *newest;
} owner;

void activate_owner(owner *plugin);
void refuse_owner(owner *plugin, const char *reason); /* Undoes all its registrations. NULL is for memory. */

/* A schema, and what the dispatcher needs of it, with a bit for each argument. */
typedef struct definition {
    int64_t n_args, n_results;
    uint64_t key_args;    /* Whatever may bring keys: tensors, lists, a Device, a Layout. */
    uint64_t later_args;  /* The same, less the first two if each is exactly one tensor. */
    uint64_t tensor_args; /* Those of them that are exactly one tensor. */
    uint64_t full_lists;  /* Those of them that are a Tensor[], in which none may be absent. */
    uint64_t written_args;
    uint8_t call_counts[8]; /* The fields of a new kw_call from n_args to internal_flags, for one store. */
    bool has_one_key_arg;   /* The first, which is exactly one tensor. */
    bool is_copy, mixes_devices;
    const char *name;
    kw_schema schema;
    kw_value memory; /* Owns all of the above. */
} definition;

const definition *parse_definition(kw_scope *s, const char *text, const char *tags);
bool is_op_name(const char *name);

/* Converts `v` to the type of `param`, or fails. References to a graph's values pass as they are. */
bool fit_argument(kw_scope *s, const kw_param *param, kw_value *v);

typedef enum registration_kind { SCHEMA, KERNEL, RULES, PROPERTY, CLAIM, SERVICE, OBSERVER } registration_kind;

struct kw_registration {
    registration_kind kind;
    bool removed;
    owner *owner;
    kw_registration *older;       /* Of the same operator, or else of the same kind. */
    kw_registration *owner_older; /* Of the same owner. */
    kw_op *op;
    kw_key key;
    const char *name; /* Of a property or service; for a kernel, the plugin that it overrides. */
    const void *data;
    uint64_t taken; /* For a kernel: a bit for the id of each layer that it `takes`. */
    union {
        kw_kernel_spec spec;
        kw_rules rules;
        kw_layer layer;
        kw_observer observer;
    };
};

/* Copies `what`, which it completes with the owner and the links. The caller holds the lock. */
kw_registration *add_registration(kw_scope *s, const kw_registration *what);

/* The newest of a kind that belongs to no operator: for KERNEL, the fallbacks. */
const kw_registration *newest_registration(registration_kind kind);

/* A kernel for each operator that has some but no schema. The scope owns the list. */
int64_t unmet_kernels(kw_scope *s, const kw_registration *const **list);

static inline bool in_force(const kw_registration *r) {
    return !LOAD(r->removed) && LOAD(r->owner->active);
}

/* kw_call's internal_flags. */
enum {
    WATCHED = 1,     /* Its hops go through watched_hop. */
    NOT_TAKEN = 2,   /* The backend's kernel has declined it, so no layer stands aside. */
    INTERCEPTED = 4, /* It has an internal_interceptor. */
    PREALLOCATED = 8 /* It has internal_results. */
};

typedef struct kw_entry {
    kw_entry_info info;
    kw_kernel kernel;
    const void *data;
    kw_keyset below; /* What is left of a key set for a redispatch. */
    kw_keyset takes; /* The layers that may stand aside for it. */
    const struct table *table;
    const owner *owner;
    kw_key key;
} kw_entry;

typedef struct table {
    kw_keyset live;     /* All but the keys that fall through. */
    kw_keyset always;   /* The layers that start switched on. */
    kw_keyset watching; /* A call with any of these is watched: the other backends, and perhaps its own. */
    kw_keyset direct;   /* The keys of an unwatched call that goes straight to the dense backend. */
    const kw_entry *from_top[MAX_FUNCTIONALITIES + 1]; /* By rank, the highest first. */
    int backend;
    const struct table *made_before; /* For the same operator. */
} table;

/* The entry of a set's highest key. */
static inline const kw_entry *top_entry(const table *in, kw_keyset set) {
    return in->from_top[MAX_FUNCTIONALITIES - top_rank(set)];
}

struct kw_op {
    const table *tables[MAX_BACKENDS]; /* By the bit of the backend. */
    const char *name;
    const definition *definition; /* Never NULL: without a schema, one that no call matches. */
    const kw_rules *rules;
    kw_registration *newest;
    const table *last_made;
    kw_op *next_with_table;
};

/* Stands for a table that is yet to be made. It watches every call, which keeps them off the short path. */
extern const table no_table __attribute__((visibility("hidden")));

void refresh_op(kw_op *op);
void note_first_table(kw_op *op); /* Few operators ever get one, and only those need refreshing. */
void refresh_all_ops(void);
const table *make_table(kw_scope *s, const kw_op *op, int backend);

static inline const table *find_table(kw_scope *s, const kw_op *op, int backend) {
    const table *found = LOAD(op->tables[backend - 1]);
    return likely(found != &no_table) ? found : make_table(s, op, backend);
}

/* Stands for kw_lower in a table, where no kernel needs the call back as it was. Its data is rules with a lowering. */
void lower_whole_call(kw_call *c);

/* The kernel of every entry that cannot run: it says why. */
void refuse_call(kw_call *c);
void refuse_arguments(kw_scope *s, const kw_op *op, const kw_value *args, int64_t n_args, int64_t n_results) COLD;

/* Where plugins were looked for, for the errors that a missing one causes. The loader sets it. */
extern const char *plugin_search_note;

void print_hop(kw_call *c, kw_hop hop, const kw_entry_info *info, void *stream);
