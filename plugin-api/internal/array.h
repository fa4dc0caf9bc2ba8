/* Arrays that grow. One starts zeroed, and its owner frees `at`. */
#pragma once

#include <keyway/scope.h>
#include <stdlib.h>

#define ARRAY(type)                                                                                                    \
    struct {                                                                                                           \
        type *at; /* NOLINT(bugprone-macro-parentheses) */                                                             \
        int64_t n, capacity;                                                                                           \
    }

static inline void *array_with_room(kw_scope *s, void *items, int64_t *capacity, int64_t wanted, size_t item_size) {
    if (wanted <= *capacity || !kw_ok(s)) return items;
    void *grown = reallocarray(items, 2 * wanted, item_size);
    if (!grown) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a list of %" PRId64, wanted);
    if (grown) *capacity = 2 * wanted;
    return grown ?: items;
}

/* Makes room for `more` items. False once the scope has failed. */
#define RESERVE(s, array, more)                                                                                        \
    ((array).at = array_with_room(s, (array).at, &(array).capacity, (array).n + (more), sizeof *(array).at), kw_ok(s))

/* Adds an item, unless the scope has failed. */
#define APPEND(s, array, ...) (RESERVE(s, array, 1) && ((array).at[(array).n++] = (__VA_ARGS__), true))
