/* How plugins claim keys, known or new. */
#include "registry.h"

#include <ctype.h>
#include <keyway/private/sized.h>
#include <stdio.h>
#include <string.h>

static bool check_name(kw_scope *s, const char *name) {
    size_t n = 0;
    while (name && (isalnum((unsigned char)name[n]) || name[n] == '_')) n++;
    return KW_CHECK(s, n > 0 && n <= MAX_KEY_NAME && !name[n] && isalpha((unsigned char)name[0]),
                    "\"%s\" cannot name a key or device: use a letter, then up to %d letters, digits and underscores",
                    name ?: "", MAX_KEY_NAME - 1);
}

static bool check_unclaimed(kw_scope *s, const char *name, const kw_registration *claim) {
    return KW_CHECK(s, !claim, "the key %s is already claimed by the plugin \"%s\"", name, claim->owner->info.name);
}

/* The id of a known layer, or a free one for a new layer; 0 on failure. */
static int layer_id(kw_scope *s, const char *name) {
    kw_key known = key_named(name);
    int id = id_of(known);
    if (known) {
        bool claimable = id != ID_Dense && !is_composite(id) && !backend_of(known);
        return KW_CHECK(s, claimable, "%s is not a layer or a layout", name) ? id : 0;
    }
    if (!KW_CHECK(s, !keys.fixed,
                  "the new layer %s comes too late, as the priority is fixed when the runtime "
                  "starts; put its plugin in a plugin directory, or in kw_start_options",
                  name)) {
        return 0;
    }
    for (id = N_KNOWN_IDS; id < MAX_IDS; id++) {
        if (!keys.functionalities[id].name[0]) return id;
    }
    kw_fail(s, KW_UNSUPPORTED, "there is no room for the layer %s: %d can be added", name, MAX_IDS - N_KNOWN_IDS);
    return 0;
}

kw_key kw_claim_layer(kw_scope *s, const char *name, const kw_layer *layer) {
    if (!check_name(s, name)) return 0;
    kw_registration claim = {CLAIM};
    READ_SIZED(claim.layer, layer, must_be_above);
    lock_registry();
    claim.key = layer_id(s, name);
    functionality *row = &keys.functionalities[claim.key];
    const kw_registration *made = NULL;
    if (check_unclaimed(s, name, row->claim) &&
        KW_CHECK(s, !claim.layer.above || !claim.layer.below, "the layer %s gives both `above` and `below`", name)) {
        made = add_registration(s, &claim);
    }
    if (made) {
        if (!row->name[0]) snprintf(row->name, sizeof row->name, "%s", name);
        row->starts_on = made->layer.starts_on;
        STORE(row->claim, made);
        refresh_keys();
    }
    unlock_registry();
    return made ? made->key : 0;
}

static int first_unclaimed_backend(uint32_t traits) {
    for (int b = 1; b <= MAX_BACKENDS; b++) {
        if (keys.backends[b].traits == traits && !keys.backends[b].claim) return b;
    }
    return 0;
}

static uint64_t held_dtypes(const kw_backend *runtime) {
    uint64_t existing = 0;
    for (kw_dtype dtype = 0; (int)dtype < KW_MAX_DTYPES; dtype++) existing |= (uint64_t)kw_dtype_exists(dtype) << dtype;
    uint64_t first_ones = (UINT64_C(2) << KW_BFLOAT16) - 1;
    return existing & (((runtime->dtypes ?: first_ones) & first_ones) | (runtime->later_dtypes & ~first_ones));
}

/* The id of the backend that a runtime asks for; 0 on failure. */
static int backend_id(kw_scope *s, const kw_backend *runtime) {
    int spare = runtime->key ? 0 : first_unclaimed_backend(SPARE | KNOWN);
    if (spare) return spare;
    const char *name = runtime->key ?: runtime->name;
    kw_key known = check_name(s, name) ? key_named(name) : 0;
    if (known)
        return KW_CHECK(s, id_of(known) == ID_Dense && backend_of(known), "%s is not a backend", name)
                   ? backend_of(known)
                   : 0;
    int b = first_unclaimed_backend(0);
    if (!b) kw_fail(s, KW_UNSUPPORTED, "there is no room for the backend %s: all %d are taken", name, MAX_BACKENDS);
    return b;
}

static bool check_device_name(kw_scope *s, const char *name, int own) {
    for (int b = 1; b <= MAX_BACKENDS; b++) {
        const backend *other = &keys.backends[b];
        bool taken = strcasecmp(other->name, name) == 0 || (other->claim && strcasecmp(other->runtime.name, name) == 0);
        if (!KW_CHECK(s, b == own || !taken, "the device name \"%s\" belongs to the backend %s", name, other->name))
            break;
    }
    return kw_ok(s);
}

static bool check_optional_parts(kw_scope *s, const kw_backend *b) {
    const struct {
        bool is_whole;
        const char *parts;
    } groups[] = {
        {!b->open_stream == !b->synchronize, "open_stream and synchronize"},
        {!b->record_event == !b->reached_event && !b->record_event == !b->free_event,
         "record_event, reached_event and free_event"},
        {!b->allocate_pinned == !b->free_pinned, "allocate_pinned and free_pinned"},
    };
    for (int i = 0; i < KW_COUNT(groups); i++) {
        KW_CHECK(s, groups[i].is_whole, "the backend \"%s\" must give %s, or none of them", b->name, groups[i].parts);
    }
    return kw_ok(s);
}

kw_backend read_backend(const kw_backend *given) {
    kw_backend runtime;
    READ_SIZED(runtime, given, batch);
    return runtime;
}

kw_key kw_claim_backend(kw_scope *s, const kw_backend *backend) {
    return claim_backend(s, read_backend(backend), NULL);
}

kw_key claim_backend(kw_scope *s, kw_backend runtime, const struct kw_device_hooks *hooks) {
    if (!check_name(s, runtime.name) ||
        !KW_CHECK(s, runtime.count && runtime.allocate && runtime.free && runtime.copy,
                  "the backend \"%s\" must give count, allocate, free and copy", runtime.name)) {
        return 0;
    }
    if (!check_optional_parts(s, &runtime)) return 0;
    lock_registry();
    int b = backend_id(s, &runtime);
    backend *row = &keys.backends[b];
    const kw_registration *made = NULL;
    if (check_unclaimed(s, row->name, row->claim) && check_device_name(s, runtime.name, b)) {
        made = add_registration(s, &(kw_registration){CLAIM, .key = make_key(ID_Dense, b), .name = runtime.name});
    }
    if (made) {
        if (!row->name[0]) snprintf(row->name, sizeof row->name, "%s", runtime.key ?: runtime.name);
        row->runtime = runtime;
        row->dtypes = held_dtypes(&runtime);
        row->runtime.name = made->name;
        row->hooks = hooks;
        name_keys();
        STORE(row->claim, made);
    }
    unlock_registry();
    return made ? made->key : 0;
}

void release_claim(const kw_registration *claim) {
    if (id_of(claim->key) == ID_Dense) {
        backend *row = &keys.backends[backend_of(claim->key)];
        STORE(row->claim, NULL);
        if (!(row->traits & KNOWN)) row->name[0] = '\0';
    } else {
        functionality *row = &keys.functionalities[id_of(claim->key)];
        STORE(row->claim, NULL);
        row->starts_on = false;
        if (!(row->traits & KNOWN)) row->name[0] = '\0';
    }
}
