/* Where a tensor or a storage occurs in a list of tensors. A model has thousands of inputs, so searching the list for
 * each of them would be quadratic. */
#pragma once

#include "hash_map.h"

#include <keyway/tensor.h>

/* The scope owns both. */
typedef struct list_places {
    hash_map *first;     /* By address, counted from 1. */
    const int64_t *next; /* For each place: the next with the same address, or -1. */
} list_places;

typedef enum place_key { BY_TENSOR, BY_STORAGE } place_key;

/* NULL tensors are left out. */
static inline list_places index_places(kw_scope *s, kw_tensors list, place_key key) {
    hash_map *firsts = scoped_map(s);
    int64_t *next = kw_alloc(s, list.n, sizeof *next);
    for (int64_t i = list.n - 1; i >= 0 && kw_ok(s); i--) {
        const kw_tensor *t = list.at[i];
        int64_t *first =
            t ? map_add_address(s, firsts, key == BY_TENSOR ? (void *)t : t->storage, sizeof *first) : NULL;
        if (!first) continue;
        next[i] = *first - 1;
        *first = i + 1;
    }
    return kw_ok(s) ? (list_places){firsts, next} : (list_places){0};
}

/* -1 if there is none. */
static inline int64_t first_place(list_places all, const void *address) {
    const int64_t *first = all.first ? map_find_address(all.first, address) : NULL;
    return first ? *first - 1 : -1;
}
