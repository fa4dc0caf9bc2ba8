#include "arena.h"

#include <stdlib.h>
#include <string.h>

typedef struct arena_block {
    struct arena_block *older;
    _Alignas(max_align_t) char bytes[];
} arena_block;

/* Pieces are cut from the end of a block. */
void *arena_alloc(kw_scope *s, arena *a, size_t count, size_t item_size) {
    enum { BLOCK_BYTES = 8 << 10 };
    if (!kw_ok(s)) return NULL;
    size_t bytes = count * item_size;
    bytes += -bytes % _Alignof(max_align_t);
    if (bytes > a->n_free || !a->newest) {
        size_t size = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        arena_block *block = calloc(1, sizeof *block + size);
        if (!block) {
            kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for %zu items", count);
            return NULL;
        }
        block->older = a->newest;
        *a = (arena){block, size};
    }
    a->n_free -= bytes;
    return a->newest->bytes + a->n_free;
}

const char *arena_text(kw_scope *s, arena *a, const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = arena_alloc(s, a, bytes, 1);
    return copy ? memcpy(copy, text, bytes) : "";
}

void arena_free(arena *a) {
    while (a->newest) {
        arena_block *older = a->newest->older;
        free(a->newest);
        a->newest = older;
    }
}
