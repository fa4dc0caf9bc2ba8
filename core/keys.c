/* The key table: its rows, their names, and which of them are enabled. */
#include "registry.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define KW_BACKEND(...)
#define KW_LAYOUT(id, traits, its_autograd, selected_by)                                                               \
    [ID_##id] = {#id, (traits) | KNOWN | LAYOUT | PER_BACKEND, ID_##its_autograd, selected_by},
#define KW_LAYER(id, traits) [ID_##id] = {#id, (traits) | KNOWN},
#define KW_ALIAS(id) [ID_##id] = {#id, KNOWN},
#define KW_PRESET(...)
key_table keys = {.functionalities = {
#include "../plugin-api/keys.def"
                  }};

#define KW_BACKEND(name, traits) {#name, (traits) | KNOWN},
#define KW_LAYOUT(...)
#define KW_LAYER(...)
#define KW_ALIAS(...)
#define KW_PRESET(...)
static const struct {
    const char *name;
    uint32_t traits;
} known_backends[] = {
#include "../plugin-api/keys.def"
};

static char runtime_names[N_KNOWN_IDS][MAX_BACKENDS + 1][2 * MAX_KEY_NAME];

void name_keys(void) {
    for (int id = 1; id < N_KNOWN_IDS; id++) {
        const functionality *row = &keys.functionalities[id];
        for (int b = 1; row->traits & PER_BACKEND && b <= MAX_BACKENDS; b++) {
            char name[sizeof runtime_names[0][0]];
            stpcpy(stpcpy(name, id == ID_Dense ? "" : row->name), keys.backends[b].name);
            if (strcmp(runtime_names[id][b], name) != 0) memcpy(runtime_names[id][b], name, sizeof name);
        }
    }
}

static void load_known_keys(void) {
    for (int i = 0; i < KW_COUNT(known_backends); i++) {
        int b = i + 1 < KW_COUNT(known_backends) ? i + 1 : MAX_BACKENDS;
        snprintf(keys.backends[b].name, sizeof keys.backends[b].name, "%s", known_backends[i].name);
        keys.backends[b].traits = known_backends[i].traits;
        if (known_backends[i].traits & HOST) keys.host = keys.default_device = (kw_device){make_key(ID_Dense, b), 0};
    }
    name_keys();
    order_by_preset(NULL);
    guard_registry_across_fork();
}

void init_keys(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_known_keys);
}

bool key_exists(kw_key key) {
    int id = id_of(key);
    int b = backend_of(key);
    if (id >= MAX_IDS || b > MAX_BACKENDS || !keys.functionalities[id].name[0]) return false;
    return b == 0 || (keys.functionalities[id].traits & PER_BACKEND && keys.backends[b].name[0]);
}

bool check_key(kw_scope *s, kw_key key) {
    return KW_CHECK(s, key_exists(key), "%" PRIu32 " is not a key; get one from kw_find_key", key);
}

bool check_started(kw_scope *s) {
    return KW_CHECK(s, LOAD(keys.fixed), "the runtime has not started; call kw_start first");
}

const char *kw_key_name(kw_key key) {
    if (!key_exists(key)) return "Undefined";
    return backend_of(key) ? runtime_names[id_of(key)][backend_of(key)] : keys.functionalities[id_of(key)].name;
}

/* The key after `key` in an order that visits every key and alias, starting and ending at 0. */
static kw_key next_key(kw_key key) {
    do {
        key = id_of(key) + 1 < MAX_IDS ? key + 1 : make_key(0, backend_of(key) + 1);
    } while (backend_of(key) <= MAX_BACKENDS && !key_exists(key));
    return backend_of(key) <= MAX_BACKENDS ? key : 0;
}

kw_key key_named(const char *name) {
    for (int id = 1; id < MAX_IDS; id++) {
        const functionality *row = &keys.functionalities[id];
        if (row->name[0] && strcasecmp(row->name, name) == 0) return id;
        size_t prefix = id == ID_Dense ? 0 : strlen(row->name);
        if (!(row->traits & PER_BACKEND) || strncasecmp(row->name, name, prefix) != 0) continue;
        for (int b = 1; b <= MAX_BACKENDS; b++) {
            const char *backend_name = keys.backends[b].name;
            if (backend_name[0] && strcasecmp(backend_name, name + prefix) == 0) return make_key(id, b);
        }
    }
    return 0;
}

kw_key kw_find_key(kw_scope *s, const char *name) {
    if (!kw_ok(s)) return 0;
    lock_registry();
    kw_key found = key_named(name);
    if (!found) {
        const char *names[MAX_IDS * (MAX_BACKENDS + 1)];
        int64_t n = 0;
        for (kw_key key = next_key(0); key; key = next_key(key)) names[n++] = kw_key_name(key);
        kw_fail(s, KW_INVALID, "unknown key \"%s\"; the nearest is \"%s\"", name,
                kw_nearest_name(name, (kw_names){names, n}));
    }
    unlock_registry();
    return found;
}

/* Whether a setting or an alias that names `general` means the runtime key `key` too. */
static bool covers(kw_key general, kw_key key) {
    if (backend_of(general)) return general == key;
    if (general == ID_Autograd) return keys.functionalities[id_of(key)].traits & AUTOGRAD;
    return general == 0 || id_of(general) == id_of(key);
}

void switch_key(kw_key general, bool enabled, const char *setting) {
    for (int id = 1; id < MAX_IDS; id++) {
        functionality *row = &keys.functionalities[id];
        for (int b = 0; b <= MAX_BACKENDS && !is_composite(id); b++) {
            if (!covers(general, make_key(id, b))) continue;
            row->disabled_by[b] = enabled ? NULL : setting;
            if (enabled) row->disabled_by[0] = NULL;
        }
    }
    functionality *named = &keys.functionalities[id_of(general)];
    if (general && !(named->traits & KNOWN)) named->starts_on = enabled;
}

const char *key_disabled_by(kw_key key) {
    return keys.functionalities[id_of(key)].disabled_by[backend_of(key)];
}

const kw_registration *key_claim(kw_key key) {
    bool is_dense = id_of(key) == ID_Dense;
    const kw_registration *claim =
        is_dense ? LOAD(keys.backends[backend_of(key)].claim) : LOAD(keys.functionalities[id_of(key)].claim);
    return claim && in_force(claim) ? claim : NULL;
}

bool kw_require_key(kw_scope *s, kw_key key) {
    if (!check_key(s, key) || !check_started(s)) return false;
    if (key_disabled_by(key)) {
        kw_fail(s, KW_UNSUPPORTED, "the key %s is disabled by %s", kw_key_name(key), key_disabled_by(key));
    } else if (!key_claim(key)) {
        kw_fail(s, KW_UNSUPPORTED, "no loaded plugin serves the key %s; %s", kw_key_name(key), plugin_search_note);
    }
    return kw_ok(s);
}

static kw_keyset bit_if_usable(kw_key key) {
    return key_claim(key) && !key_disabled_by(key) ? keys.functionalities[id_of(key)].bit : 0;
}

/* A tensor of another layout can get history from a dense call. It carries its autograd key even if that is disabled,
 * so that its next call is refused and the history is not lost. */
kw_keyset carried_keys(kw_key key) {
    kw_key autograd = kw_key_on(keys.functionalities[id_of(key)].autograd, key);
    kw_keyset carried = bit_if_usable(autograd);
    if (id_of(key) != ID_Dense && key_claim(autograd)) carried = keys.functionalities[id_of(autograd)].bit;
    for (int id = 1; id < N_KNOWN_IDS; id++) {
        if (keys.functionalities[id].traits & CARRIED) carried |= bit_if_usable(id);
    }
    return carried;
}

static void mark_dense_tensors(int b) {
    dense_marks *marks = keys.backends[b].marks;
    uint32_t flags = keys.backends[b].traits & HOST ? KW_IS_HOST : 0;
    STORE(marks[false].keys, DENSE_BIT | backend_bit(b) | carried_keys(make_key(ID_Dense, b)));
    STORE(marks[false].flags, flags);
    STORE(marks[true].keys, DENSE_BIT | backend_bit(b));
    STORE(marks[true].flags, flags | KW_IS_INFERENCE);
}

void refresh_keys(void) {
    kw_keyset always = 0;
    for (int id = 1; id < MAX_IDS; id++) {
        if (keys.functionalities[id].starts_on) always |= bit_if_usable(id);
    }
    kw_keyset watched = 0;
    for (int b = 1; b <= MAX_BACKENDS; b++) {
        mark_dense_tensors(b);
        if (keys.backends[b].n_found > 1 || keys.backends[b].lost || narrowed_dtypes(b)) watched |= backend_bit(b);
    }
    for (const kw_registration *r = newest_registration(OBSERVER); r; r = r->older) {
        if (in_force(r)) watched = BACKEND_BITS;
    }
    if (always == keys.always_included && watched == keys.watched) return;
    STORE(keys.always_included, always);
    keys.watched = watched;
    refresh_all_ops();
}

int64_t kw_keys(kw_scope *s, const kw_key **list) {
    kw_key *found = kw_alloc(s, (size_t)MAX_IDS * MAX_BACKENDS, sizeof *found);
    int64_t n = 0;
    lock_registry();
    for (int rank = MAX_FUNCTIONALITIES; found && rank > 0; rank--) {
        int id = keys.by_rank[rank];
        if (id && !(keys.functionalities[id].traits & PER_BACKEND)) found[n++] = id;
        for (int b = MAX_BACKENDS; b > 0; b--) {
            if (key_exists(make_key(id, b))) found[n++] = make_key(id, b);
        }
    }
    unlock_registry();
    *list = found;
    return n;
}

const kw_key_info *kw_describe_key(kw_scope *s, kw_key key) {
    kw_key_info *info = check_key(s, key) ? kw_alloc(s, 1, sizeof *info) : NULL;
    if (!info) return NULL;
    const functionality *row = &keys.functionalities[id_of(key)];
    const kw_registration *claim = key_claim(key);
    info->plugin = claim ? claim->owner->info.name : NULL;
    info->disabled_by = key_disabled_by(key);
    info->backend = backend_of(key) ? kw_key_on(ID_Dense, key) : 0;
    info->device = info->backend && key_claim(info->backend) ? keys.backends[backend_of(key)].runtime.name : NULL;
    info->is_alias = is_composite(id_of(key)) || (row->traits & PER_BACKEND && !backend_of(key));
    info->is_layer = !is_composite(id_of(key)) && !(row->traits & LAYOUT);
    info->starts_on = (LOAD(keys.always_included) & row->bit) != 0;
    if (row->traits & LAYOUT) info->tensor_keys = kw_keyset_of(key) | carried_keys(key);
    return info;
}
