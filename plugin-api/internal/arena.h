/* Memory that is handed out in small pieces, and freed all at once. */
#pragma once

#include <keyway/scope.h>

/* It starts zeroed. */
typedef struct arena {
    struct arena_block *newest;
    size_t n_free;
} arena;

/* Zeroed memory, and a copy of a text. NULL and "" once the scope has failed. */
void *arena_alloc(kw_scope *s, arena *a, size_t count, size_t item_size);
const char *arena_text(kw_scope *s, arena *a, const char *text);

void arena_free(arena *a);
