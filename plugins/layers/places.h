/* Where a tensor or a storage occurs in a list of tensors. A model has thousands of inputs, so searching the list for
 * each of them would be quadratic. */
#pragma once

#include <keyway/tensor.h>
#include <stdlib.h>

typedef struct list_place {
    uintptr_t address;
    int64_t index;
} list_place;

/* Sorted by address, and then by index. The scope owns them. */
typedef struct list_places {
    const list_place *at;
    int64_t n;
} list_places;

typedef enum place_key { BY_TENSOR, BY_STORAGE } place_key;

static inline int compare_places(const void *left, const void *right) {
    const list_place *a = left, *b = right;
    if (a->address != b->address) return a->address < b->address ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* NULL tensors are left out. */
static inline list_places index_places(kw_scope *s, kw_tensors list, place_key key) {
    list_place *places = kw_alloc(s, list.n, sizeof *places);
    if (!places) return (list_places){0};
    int64_t n = 0;
    for (int64_t i = 0; i < list.n; i++) {
        const kw_tensor *t = list.at[i];
        if (t) places[n++] = (list_place){key == BY_TENSOR ? (uintptr_t)t : (uintptr_t)t->storage, i};
    }
    qsort(places, n, sizeof *places, compare_places);
    return (list_places){places, n};
}

static inline int64_t count_places_below(list_places all, uintptr_t address) {
    int64_t low = 0;
    for (int64_t high = all.n; low < high;) {
        int64_t middle = (low + high) / 2;
        if (all.at[middle].address < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static inline list_places places_of(list_places all, const void *address) {
    int64_t start = count_places_below(all, (uintptr_t)address);
    int64_t end = count_places_below(all, (uintptr_t)address + 1);
    return start < end ? (list_places){all.at + start, end - start} : (list_places){0};
}

/* -1 if there is none. */
static inline int64_t first_place(list_places all, const void *address) {
    list_places found = places_of(all, address);
    return found.n > 0 ? found.at[0].index : -1;
}
