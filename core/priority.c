/* The order of the functionalities, and so their bits. */
#include "registry.h"

#include <stdio.h>
#include <string.h>

#define KW_BACKEND(...)
#define KW_LAYOUT(...)
#define KW_LAYER(...)
#define KW_ALIAS(...)
#define KW_PRESET(name, ...) {#name, #__VA_ARGS__},
static const struct {
    const char *name, *keys;
} presets[] = {
#include "../plugin-api/keys.def"
};

/* Ids, from the highest down. */
typedef struct order {
    int ids[MAX_FUNCTIONALITIES];
    int n;
} order;

static int position(const order *o, int id) {
    int at = 0;
    while (at < o->n && o->ids[at] != id) at++;
    return at;
}

static void insert(order *o, int at, int id) {
    memmove(&o->ids[at + 1], &o->ids[at], (o->n++ - at) * sizeof o->ids[0]);
    o->ids[at] = id;
}

/* Calls `visit` with each key that a list of names has. Unknown names are skipped. */
static void for_each_key(const char *names, void (*visit)(kw_key key, void *data), void *data) {
    char name[2 * MAX_KEY_NAME + 2];
    for (int length; names && sscanf(names, " %63[^ ,]%n", name, &length) == 1;) {
        names += length + strspn(names + length, ", ");
        kw_key key = key_named(name);
        if (key) visit(key, data);
    }
}

static void append_key(kw_key key, void *to) {
    insert(to, ((order *)to)->n, id_of(key));
}

static void add_to_set(kw_key key, void *set) {
    *(kw_keyset *)set |= kw_keyset_of(key) & ~BACKEND_BITS;
}

static void assign_bits(const order *o) {
    memset(keys.by_rank, 0, sizeof keys.by_rank);
    keys.layers = keys.layouts = keys.autograd = 0;
    for (int rank = 1; rank <= o->n; rank++) {
        keys.by_rank[rank] = o->ids[o->n - rank];
        functionality *row = &keys.functionalities[keys.by_rank[rank]];
        row->bit = bit_of_rank(rank);
        if (row->traits & LAYOUT) keys.layouts |= row->bit;
        if (!(row->traits & (LAYOUT | INTRINSIC))) keys.layers |= row->bit;
        if (row->traits & AUTOGRAD) keys.autograd |= row->bit;
    }
    for (int i = 0; i < o->n; i++) {
        functionality *row = &keys.functionalities[o->ids[i]];
        row->must_be_above = 0;
        if (row->claim) for_each_key(row->claim->layer.must_be_above, add_to_set, &row->must_be_above);
    }
}

static bool is_in_group(int id, kw_key named) {
    return named == ID_Autograd ? keys.functionalities[id].traits & AUTOGRAD : id == id_of(named);
}

/* Where a new layer goes, or -1 while its neighbour has no place. It never goes under a layout. */
static int place_for(const order *o, const kw_layer *layer) {
    const char *neighbour = layer->above ?: layer->below;
    kw_key key = neighbour ? key_named(neighbour) : ID_Dense;
    int place = -1;
    int first_layout = o->n;
    for (int at = o->n - 1; at >= 0; at--) {
        uint32_t traits = keys.functionalities[o->ids[at]].traits;
        if (traits & LAYOUT) first_layout = at;
        if (!is_in_group(o->ids[at], key)) continue;
        if (layer->above && !(traits & OUTERMOST)) {
            place = at;
        } else if (place < 0) {
            place = at + 1;
        }
    }
    return place < first_layout ? place : first_layout;
}

/* The waiting layer that is first by name, so that load order does not matter; 0 if there is none. */
static int next_layer(const order *o, bool placeable) {
    int first = 0;
    for (int id = N_KNOWN_IDS; id < MAX_IDS; id++) {
        const functionality *row = &keys.functionalities[id];
        if (!row->claim || position(o, id) < o->n || (placeable && place_for(o, &row->claim->layer) < 0)) continue;
        if (!first || strcmp(row->name, keys.functionalities[first].name) < 0) first = id;
    }
    return first;
}

static void refuse_unplaced(int id) {
    const functionality *row = &keys.functionalities[id];
    const kw_layer *layer = &row->claim->layer;
    char reason[256];
    snprintf(reason, sizeof reason, "its layer %s asks to go %s \"%s\", which is no key with a place in the order",
             row->name, layer->above ? "above" : "below", layer->above ?: layer->below);
    refuse_owner(row->claim->owner, reason);
}

bool order_by_preset(const char *name) {
    int chosen = 0;
    while (name && chosen < KW_COUNT(presets) && strcasecmp(presets[chosen].name, name) != 0) chosen++;
    if (chosen == KW_COUNT(presets)) return false;
    for (;;) {
        order o = {.n = 0};
        for (int id = 1; id < N_KNOWN_IDS; id++) {
            if (keys.functionalities[id].traits & OUTERMOST) insert(&o, 0, id);
        }
        for_each_key(presets[chosen].keys, append_key, &o);
        for (int id; (id = next_layer(&o, true));)
            insert(&o, place_for(&o, &keys.functionalities[id].claim->layer), id);
        int unplaced = next_layer(&o, false);
        if (!unplaced) {
            assign_bits(&o);
            return true;
        }
        refuse_unplaced(unplaced);
    }
}

kw_names preset_names(void) {
    static const char *names[KW_COUNT(presets)];
    for (int i = 0; i < KW_COUNT(presets); i++) names[i] = presets[i].name;
    return (kw_names){names, KW_COUNT(presets)};
}

/* The functionalities that a list names. Several runtime keys of one, side by side, count once. The Autograd
 * alias brings along the autograd keys that the list does not name. */
static order listed_ids(kw_scope *s, const order *now, const kw_key *listed, int64_t n) {
    uint64_t named = 0;
    for (int64_t i = 0; i < n; i++) named |= UINT64_C(1) << id_of(listed[i]);
    order wanted = {.n = 0};
    for (int64_t i = 0; i < n; i++) {
        int id = id_of(listed[i]);
        if (i > 0 && id == id_of(listed[i - 1]) && listed[i] != listed[i - 1]) continue;
        const char *name = kw_key_name(listed[i]);
        bool has_place = !is_composite(id) && !(keys.functionalities[id].traits & OUTERMOST);
        if (!KW_CHECK(s, has_place, "%s has no place in the order to change", name) ||
            !KW_CHECK(s, position(&wanted, id) == wanted.n, "%s is given a second place", name)) {
            break;
        }
        for (int at = 0; at < now->n; at++) {
            int member = now->ids[at];
            if (member == id || (is_in_group(member, listed[i]) && !(named >> member & 1))) append_key(member, &wanted);
        }
    }
    return wanted;
}

void reorder_keys(kw_scope *s, const kw_key *listed, int64_t n) {
    order o = {.n = 0};
    for (int rank = 1; rank <= MAX_FUNCTIONALITIES && keys.by_rank[rank]; rank++) insert(&o, 0, keys.by_rank[rank]);
    order wanted = listed_ids(s, &o, listed, n);
    for (int at = 0, next = 0; at < o.n; at++) {
        if (position(&wanted, o.ids[at]) < wanted.n) o.ids[at] = wanted.ids[next++];
    }
    for (int at = 1; at < o.n; at++) {
        const functionality *upper = &keys.functionalities[o.ids[at - 1]];
        const functionality *lower = &keys.functionalities[o.ids[at]];
        bool unreachable = o.ids[at - 1] == ID_Dense || (upper->traits & LAYOUT && !(lower->traits & LAYOUT));
        if (!KW_CHECK(s, !unreachable, "%s would never run below %s, which computes the result", lower->name,
                      upper->name)) {
            return;
        }
    }
    assign_bits(&o);
}
