#include "hash_map.h"

#include <stdlib.h>
#include <string.h>

/* The key follows the value. */
typedef struct map_entry {
    struct map_entry *next;
    uint64_t hash;
    size_t key_size, value_size;
    _Alignas(max_align_t) char value[];
} map_entry;

static map_entry **bucket_of(const hash_map *map, uint64_t hash) {
    return &map->buckets[(hash ^ hash >> 32) & (map->n_buckets - 1)];
}

static void *find(const hash_map *map, uint64_t hash, const void *key, size_t key_size) {
    for (map_entry *e = map->buckets ? *bucket_of(map, hash) : NULL; e; e = e->next) {
        bool is_key =
            e->hash == hash && e->key_size == key_size && memcmp(e->value + e->value_size, key, key_size) == 0;
        if (is_key) return e->value;
    }
    return NULL;
}

void *map_find(const hash_map *map, const void *key, size_t key_size) {
    return find(map, hash_bytes(key, key_size), key, key_size);
}

static void link_entry(hash_map *map, map_entry *e) {
    map_entry **bucket = bucket_of(map, e->hash);
    e->next = *bucket;
    *bucket = e;
}

static bool make_room(hash_map *map) {
    enum { FEWEST_BUCKETS = 16 };
    if (map->n_entries < map->n_buckets) return true;
    hash_map grown = {.n_buckets = map->n_buckets ? 4 * map->n_buckets : FEWEST_BUCKETS, .n_entries = map->n_entries};
    grown.buckets = calloc(grown.n_buckets, sizeof(map_entry *));
    if (!grown.buckets) return false;
    for (size_t i = 0; i < map->n_buckets; i++) {
        for (map_entry *e = map->buckets[i], *next; e; e = next) {
            next = e->next;
            link_entry(&grown, e);
        }
    }
    free(map->buckets);
    *map = grown;
    return true;
}

void *map_add(kw_scope *s, hash_map *map, const void *key, size_t key_size, size_t value_size) {
    if (!kw_ok(s)) return NULL;
    uint64_t hash = hash_bytes(key, key_size);
    void *found = find(map, hash, key, key_size);
    if (found) return found;
    map_entry *e = make_room(map) ? malloc(sizeof *e + value_size + key_size) : NULL;
    if (!e) {
        kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a table of %zu entries", map->n_entries + 1);
        return NULL;
    }
    *e = (map_entry){NULL, hash, key_size, value_size};
    memset(e->value, 0, value_size);
    memcpy(e->value + value_size, key, key_size);
    link_entry(map, e);
    map->n_entries++;
    return e->value;
}

void map_clear(hash_map *map, void (*destroy)(void *value)) {
    for (size_t i = 0; i < map->n_buckets; i++) {
        for (map_entry *e = map->buckets[i], *next; e; e = next) {
            next = e->next;
            if (destroy) destroy(e->value);
            free(e);
        }
    }
    free(map->buckets);
    *map = (hash_map){0};
}

static void clear_scoped(void *map) {
    map_clear(map, NULL);
}

hash_map *scoped_map(kw_scope *s) {
    hash_map *map = kw_alloc(s, 1, sizeof *map);
    if (map) kw_defer(s, clear_scoped, map);
    return kw_ok(s) ? map : NULL;
}
