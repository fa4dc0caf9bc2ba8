/* The keys that the process knows: the rows of keys.def, and those that plugins have added. */
#pragma once

#include "state.h"
#include <keyway/private/device_hooks.h>

#include <keyway/plugin.h>

enum { MAX_FUNCTIONALITIES = 64 - MAX_BACKENDS, MAX_KEY_NAME = 31 };
#define BACKEND_BITS ((UINT64_C(1) << MAX_BACKENDS) - 1)

/* keys.def explains these. */
enum trait {
    HOST = 1 << 0,
    SINGLE = 1 << 1,
    FUNCTIONAL = 1 << 2,
    SPARE = 1 << 3,
    NOT_EXPLICIT = 1 << 4,
    PER_BACKEND = 1 << 5,
    AUTOGRAD = 1 << 6,
    SHARED = 1 << 7,
    CARRIED = 1 << 8,
    INTRINSIC = 1 << 9,
    OUTERMOST = 1 << 10,
    LAYOUT = 1 << 11,
    KNOWN = 1 << 12
};

/* A key's low byte is one of these ids, or a new layer's; the next byte is its backend's id, or 0. */
#define KW_BACKEND(...)
#define KW_LAYOUT(name, ...) ID_##name,
#define KW_LAYER(name, ...) ID_##name,
#define KW_ALIAS(name) ID_##name,
#define KW_PRESET(...)
enum {
    ID_NONE,
#include "../plugin-api/keys.def"
    N_KNOWN_IDS
};
enum { N_ALIASES = 3, MAX_IDS = 1 + MAX_FUNCTIONALITIES + N_ALIASES };

static inline int id_of(kw_key key) {
    return (int)(key & 0xff);
}

/* A backend's id is one more than its bit. */
static inline int backend_of(kw_key key) {
    return (int)(key >> 8);
}

static inline kw_key make_key(int id, int backend) {
    return (kw_key)(id | backend << 8);
}

static inline bool is_composite(int id) {
    return id >= ID_CompositeExplicitAutogradNonFunctional && id <= ID_CompositeImplicitAutograd;
}

static inline kw_keyset backend_bit(int backend) {
    return UINT64_C(1) << backend >> 1;
}

/* The highest backend of a set, or 0. */
static inline int top_backend(kw_keyset set) {
    return 63 - __builtin_clzll((set & BACKEND_BITS) << 1 | 1);
}

/* Ranks count from 1, the lowest priority, which has the top bit: finding the lowest set bit is the cheaper
 * instruction on some processors. */
static inline kw_keyset bit_of_rank(int rank) {
    return UINT64_C(1) << (64 - rank);
}

/* The rank of a set's highest functionality; 0 if it has none. */
static inline size_t top_rank(kw_keyset set) {
    return MAX_FUNCTIONALITIES -
           (size_t)(unsigned)__builtin_ctzll(set >> MAX_BACKENDS | UINT64_C(1) << MAX_FUNCTIONALITIES);
}

typedef struct functionality {
    char name[2 * MAX_KEY_NAME]; /* Empty for an unused id. */
    uint32_t traits;
    int autograd;     /* For a layout, the id of its autograd key. */
    uint32_t layouts; /* The Layout arguments that select it. */
    kw_keyset bit;
    kw_keyset must_be_above;
    bool starts_on;
    const struct kw_registration *claim;
    const char *disabled_by[MAX_BACKENDS + 1]; /* By backend; only [0] counts unless it is per-backend. */
} functionality;

/* What a new dense tensor starts with. */
typedef struct dense_marks {
    kw_keyset keys;
    uint32_t flags;
} dense_marks;

typedef struct backend {
    int32_t n_usable; /* 0 until its devices have been counted. */
    int32_t n_found;  /* The same, but set before the tables have caught up. */
    uint32_t traits;
    uint64_t dtypes;                     /* A bit for each that it holds. */
    dense_marks marks[2];                /* Outside inference mode, and in it. */
    const struct kw_device_hooks *hooks; /* NULL unless kw_add_backend claimed it. */
    kw_backend runtime;
    char name[MAX_KEY_NAME + 1];
    const struct kw_registration *claim;
    bool counted;
    bool lost;           /* In a fork. */
    const char *absence; /* Why it has no device. */
} backend;

typedef struct key_table {
    kw_keyset always_included;
    kw_keyset watched; /* Backends whose calls take the slow path: all, while there is an observer. */
    kw_keyset layers;  /* Those that lowering switches off. */
    kw_keyset layouts;
    kw_keyset autograd;
    kw_device host, default_device;
    bool fixed; /* The priority is, as the runtime has started. */
    int by_rank[MAX_FUNCTIONALITIES + 1];
    functionality functionalities[MAX_IDS];
    backend backends[MAX_BACKENDS + 1];
} key_table;

extern key_table keys __attribute__((visibility("hidden")));

/* Dense is always the lowest functionality. */
#define DENSE_BIT bit_of_rank(1)

void init_keys(void);
bool key_exists(kw_key key);
bool check_key(kw_scope *s, kw_key key);
bool check_started(kw_scope *s);
kw_key key_named(const char *name); /* 0 if there is none. */
void name_keys(void);               /* After a row is added or removed. */
const char *key_disabled_by(kw_key key);
const struct kw_registration *key_claim(kw_key key); /* NULL unless a loaded plugin has claimed it. */

/* What a new tensor with this runtime key has outside inference mode, beside that key. */
kw_keyset carried_keys(kw_key key);

/* Derives again whatever depends on claims, settings, device counts and observers, the tables included. */
void refresh_keys(void);
void release_claim(const struct kw_registration *claim);

/* The configuration's say. `setting` must live for good. Key 0 stands for all of them. */
void switch_key(kw_key general, bool enabled, const char *setting);

/* Orders the functionalities by a preset, or by the default one if `name` is NULL. False if there is no such
 * preset. A new layer whose neighbour is missing has its plugin refused. */
bool order_by_preset(const char *name);
kw_names preset_names(void);

/* Puts these functionalities in this order, in the places that they hold between them. */
void reorder_keys(kw_scope *s, const kw_key *listed, int64_t n);

static inline kw_device default_device(const kw_thread *thread) {
    uint64_t chosen = thread->switches[DEFAULT_DEVICE];
    return chosen ? kw_int((int64_t)chosen).device : keys.default_device;
}

/* The dtypes that a backend takes although it does not list them. */
static inline uint64_t narrowed_dtypes(int backend) {
    const struct kw_device_hooks *hooks = keys.backends[backend].hooks;
    return hooks ? hooks->narrowed_dtypes : 0;
}

/* In the child of a fork. */
void lose_started_backends(void);

void prepare_device_slowly(kw_scope *s, kw_device *device);

static inline const backend *backend_row(kw_device device) {
    return keys.backends + (device.key >> 8);
}

static inline bool is_ready(kw_device device) {
    return backend_of(device.key) <= MAX_BACKENDS &&
           (uint32_t)device.index < (uint32_t)LOAD(backend_row(device)->n_usable);
}

/* Resolves a device and checks that it can hold tensors. */
static inline bool prepare_device(kw_scope *s, kw_device *device) {
    if (likely(is_ready(*device))) return true;
    prepare_device_slowly(s, device);
    return kw_ok(s);
}
