/* For tools: what is loaded, how tables are filled, and where each call goes. The scope owns every list. */
#pragma once

#include <keyway/call.h>

typedef struct kw_plugin_info {
    const char *name;    /* The file's stem if it was refused before its descriptor was read. */
    const char *path;    /* NULL if it is linked into the program. */
    const char *refusal; /* Why it was skipped, or NULL if it is loaded. */
} kw_plugin_info;

/* Each returns how many there are, and points `*list` to them. */
KW_API int64_t kw_plugins(kw_scope *s, const kw_plugin_info *const **list);
KW_API int64_t kw_ops(kw_scope *s, const kw_op *const **list); /* Those with a schema, by name. */
KW_API int64_t kw_keys(kw_scope *s, const kw_key **list);      /* Every runtime key, highest first. */

KW_API const char *kw_config_path(void); /* NULL if no file was read. */
KW_API kw_names kw_plugin_dirs(void);

/* What is amiss in the process without being an error, such as two OpenMP runtimes. */
KW_API kw_names kw_warnings(kw_scope *s);

typedef struct kw_key_info {
    const char *plugin;      /* That claimed it, or NULL. */
    const char *disabled_by; /* The setting, with its file and line, or NULL. */
    const char *device;      /* The name of its backend's devices, or NULL. */
    kw_key backend;          /* Its backend's dense key, or 0. */
    bool is_layer;
    bool is_alias;
    bool starts_on;
    kw_keyset tensor_keys; /* Unless it is a layer: the keys of a new tensor outside inference mode. */
} kw_key_info;

KW_API const kw_key_info *kw_describe_key(kw_scope *s, kw_key key);

typedef enum kw_outcome {
    KW_RUNS,
    KW_FALLS_THROUGH,
    KW_IS_MISSING,
    KW_IS_AMBIGUOUS,
    KW_CONFLICTS, /* With the next entry: neither overrides the other. */
    KW_IS_DISABLED
} kw_outcome;

/* One candidate for a slot of an operator's table. */
typedef struct kw_entry_info {
    kw_outcome outcome;
    kw_key registered_for; /* The key or alias. */
    bool is_fallback;
    const char *plugin;
    const char *label;                /* From kw_choice, or NULL. */
    const struct kw_entry_info *next; /* What it shadows. The last entry is always KW_IS_MISSING. */
} kw_entry_info;

/* The winner for a runtime key. A key that is not per-backend has a slot in each backend's table, so
 * `backend` says which; 0 is the default device's. NULL on failure. */
KW_API const kw_entry_info *kw_table_entry(kw_scope *s, const kw_op *op, kw_key key, kw_key backend);

/* The keys that these arguments give a call, before the thread's sets apply. */
KW_API kw_keyset kw_argument_keys(kw_scope *s, const kw_op *op, const kw_value *args);

/* Whether `t` has more than one owner. For a garbage collector, which holds one reference itself. */
KW_API bool kw_tensor_is_shared(const kw_tensor *t);

typedef enum kw_hop { KW_HOP_CALL, KW_HOP_REDISPATCH, KW_HOP_DECLINE, KW_HOP_RETURN } kw_hop;

/* Told of every hop on every thread before its kernel runs, and with KW_HOP_RETURN after. */
typedef void (*kw_observer)(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data);

/* kw_unregister ends it. While there is no observer, calls pay nothing. */
KW_API struct kw_registration *kw_observe(kw_scope *s, kw_observer observer, void *data);
KW_API bool kw_is_observed(void);

/* It changes whenever an operator gains or loses a kernel, so that what was worked out from the tables can be dropped.
 */
KW_API uint64_t kw_tables_version(void);

/* The name that takes the fewest edits to reach from `word`, whatever the letter case. "" if there is none. */
KW_API const char *kw_nearest_name(const char *word, kw_names names);
