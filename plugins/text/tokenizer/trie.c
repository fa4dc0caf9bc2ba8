#include "tokenizer.h"

trie trie_new(kw_scope *s, arena *memory, int64_t bytes) {
    uint32_t size = 256;
    (void)KW_CHECK(s, bytes <= MAX_VOCABULARY_BYTES, "its tokens have %" PRId64 " bytes, and the limit is %d", bytes,
                   MAX_VOCABULARY_BYTES);
    while (kw_ok(s) && size < bytes + bytes / 4) size *= 2;
    return (trie){arena_alloc(s, memory, size, sizeof(struct trie_node)), size - 1};
}

void trie_add(trie *t, span text, int64_t id) {
    int64_t node = 0;
    for (int64_t i = 0; i < text.n; i++) {
        uint32_t at = trie_place(t, node, text.at[i]);
        if (!t->nodes[at].key) t->nodes[at] = (struct trie_node){trie_key(node, text.at[i]), -1};
        node = (int64_t)at + 1;
    }
    if (node > 0) t->nodes[node - 1].id = (int32_t)id;
}

int64_t trie_walk(const trie *t, int64_t node, span text) {
    for (int64_t i = 0; i < text.n && node != NO_NODE; i++) node = trie_child(t, node, text.at[i]);
    return node;
}
