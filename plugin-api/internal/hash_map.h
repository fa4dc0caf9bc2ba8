/* A hash map whose keys are runs of bytes. It holds each value in place, so a value's address lasts as long as the map.
 */
#pragma once

#include <keyway/scope.h>

/* It starts zeroed. */
typedef struct hash_map {
    struct map_entry **buckets;
    size_t n_buckets, n_entries;
} hash_map;

/* FNV-1a. */
static inline uint64_t hash_bytes(const void *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

/* The key's value, or NULL. */
void *map_find(const hash_map *map, const void *key, size_t key_size);

/* The same, but a new key gets a value of zeros. NULL once the scope has failed. */
void *map_add(kw_scope *s, hash_map *map, const void *key, size_t key_size, size_t value_size);

/* Empties it. `destroy` gets each value, unless it is NULL. */
void map_clear(hash_map *map, void (*destroy)(void *value));

/* A map that the scope empties. NULL once the scope has failed. */
hash_map *scoped_map(kw_scope *s);

/* For a map whose keys are addresses. */
static inline void *map_find_address(const hash_map *map, const void *address) {
    return map_find(map, &address, sizeof address);
}

static inline void *map_add_address(kw_scope *s, hash_map *map, const void *address, size_t value_size) {
    return map_add(s, map, &address, sizeof address, value_size);
}
