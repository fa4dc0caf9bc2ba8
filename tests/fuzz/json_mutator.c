/* Changes an input that is JSON into other JSON. Changing its bytes would seldom get past jansson, which is not ours.
 */
#include <jansson.h>
#include <keyway/base.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* A member of an object, or an item of a list if it has no key. */
typedef struct place {
    json_t *parent, *value;
    const char *key;
    size_t index;
} place;

typedef struct picker {
    unsigned *seed;
    const char *key; /* If given, only members of this name count. */
    int n_seen;
    place picked;
} picker;

static void visit_children(picker *p, json_t *parent);

/* Reservoir sampling: the n-th place replaces the choice so far with the chance 1/n. */
static void visit(picker *p, place at) {
    bool counts = !p->key || (at.key && strcmp(at.key, p->key) == 0);
    if (counts && rand_r(p->seed) % ++p->n_seen == 0) p->picked = at;
    visit_children(p, at.value);
}

static void visit_children(picker *p, json_t *parent) {
    const char *key;
    size_t index;
    json_t *child;
    json_object_foreach(parent, key, child) visit(p, (place){parent, child, key});
    json_array_foreach(parent, index, child) visit(p, (place){parent, child, NULL, index});
}

static place pick(json_t *root, const char *key, unsigned *seed) { /* NOLINT(readability-non-const-parameter) */
    picker p = {seed, key};
    visit_children(&p, root);
    return p.picked;
}

static json_t *changed_scalar(const json_t *value, unsigned *seed) {
    static const json_int_t edges[] = {0,         1,         -1,        2,         3,         7,        65,
                                       INT32_MAX, INT32_MIN, 1LL << 32, 1LL << 62, INT64_MAX, INT64_MIN};
    if (!json_is_string(value)) {
        json_int_t near = json_integer_value(value) ^ rand_r(seed) % 16;
        return json_integer(rand_r(seed) % 2 ? near : edges[rand_r(seed) % KW_COUNT(edges)]);
    }
    char text[256];
    size_t length = strnlen(json_string_value(value), sizeof text);
    memcpy(text, json_string_value(value), length);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, length, sizeof text)) ?: json_null();
}

static void replace(place at, json_t *value) {
    if (at.key) json_object_set_new(at.parent, at.key, value);
    if (!at.key) json_array_set_new(at.parent, at.index, value);
}

static void change_one_place(json_t *root, unsigned *seed) {
    place at = pick(root, NULL, seed);
    if (!at.parent) return;
    switch (rand_r(seed) % 8) {
    case 0: (void)(at.key ? json_object_del(at.parent, at.key) : json_array_remove(at.parent, at.index)); break;
    case 1: replace(at, json_deep_copy(pick(root, NULL, seed).value)); break;
    case 2:
    case 3:
    case 4: replace(at, json_deep_copy(pick(root, at.key, seed).value)); break;
    case 5: json_array_insert_new(at.parent, at.index, json_deep_copy(at.value)); break;
    default: replace(at, changed_scalar(at.value, seed));
    }
}

/* A target that cares only for valid inputs has its own. */
__attribute__((weak)) bool is_worth_trying(json_t *input) {
    return input != NULL;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    json_t *root = rand_r(&seed) % 16 ? json_loadb((const char *)data, size, 0, NULL) : NULL;
    if (!root) return LLVMFuzzerMutate(data, size, room);
    json_t *changed = NULL;
    for (int tries = 0; tries < 100 && (!changed || !is_worth_trying(changed)); tries++) {
        json_decref(changed);
        change_one_place(changed = json_deep_copy(root), &seed);
    }
    size_t length = json_dumpb(changed, (char *)data, room, JSON_COMPACT);
    json_decref(changed);
    json_decref(root);
    return length < room ? length : room;
}
