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

/* What a key is, and whether it can be used. NULL on failure. */
KW_API const kw_key_info *kw_describe_key(kw_scope *s, kw_key key);

typedef enum kw_outcome {
    KW_ENTRY_RUNS,
    KW_ENTRY_FALLS_THROUGH,
    KW_ENTRY_MISSING,
    KW_ENTRY_AMBIGUOUS,
    KW_ENTRY_CONFLICTS, /* With the next entry: neither overrides the other. */
    KW_ENTRY_DISABLED
} kw_outcome;

/* One candidate for a slot of an operator's table. */
typedef struct kw_entry_info {
    kw_outcome outcome;
    kw_key registered_for; /* The key or alias. */
    bool is_fallback;
    const char *plugin;
    const char *label;                /* From kw_choice, or NULL. */
    const struct kw_entry_info *next; /* What it shadows. The last entry is always KW_ENTRY_MISSING. */
} kw_entry_info;

/* The winner for a runtime key. A key that is not per-backend has a slot in each backend's table, so
 * `backend` says which; 0 is the default device's. NULL on failure. */
KW_API const kw_entry_info *kw_table_entry(kw_scope *s, const kw_op *op, kw_key key, kw_key backend);

typedef enum kw_hop { KW_HOP_CALL, KW_HOP_REDISPATCH, KW_HOP_DECLINE, KW_HOP_RETURN } kw_hop;

/* Told of every hop on every thread before its kernel runs, and with KW_HOP_RETURN after. */
typedef void (*kw_observer)(kw_call *c, kw_hop hop, const kw_entry_info *entry, void *data);

/* kw_unregister ends it. While there is no observer, calls pay nothing. */
KW_API struct kw_registration *kw_observe(kw_scope *s, kw_observer observer, void *data);
