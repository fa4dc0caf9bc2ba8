/* The three ways to cut a word into tokens. */
#include "tokenizer.h"

/* A vocabulary may list special tokens too, which a user's text must not reach that way either. */
static int64_t id_at(const encoder *e, int64_t node) {
    int64_t id = trie_id(&e->tokenizer->vocabulary, node);
    return id >= 0 && !e->reads_special && e->tokenizer->tokens.at[id].is_special ? -1 : id;
}

static void *scratch_for(kw_scope *s, encoder *e, int64_t bytes) {
    return RESERVE(s, e->scratch, bytes) ? e->scratch.at : NULL;
}

static bool has_byte_tokens(const kw_tokenizer *t, span text) {
    while (text.n > 0 && t->bytes[(uint8_t)text.at[text.n - 1]] >= 0) text.n--;
    return text.n == 0;
}

static void add_unknown(kw_scope *s, encoder *e) {
    if (KW_CHECK(s, e->tokenizer->unknown >= 0,
                 "the text has a character that the tokenizer lacks, and that has no unknown token"))
        APPEND(s, *e->ids, e->tokenizer->unknown);
}

/* Byte pairs: of all neighbours that have a merge, the one of the lowest rank goes first. */

typedef struct symbol {
    int32_t id; /* -1 once it is merged into the one before. */
    int32_t previous, next;
} symbol;

/* A heap has each pair as its rank, and below that its place. */
typedef struct merging {
    const encoder *e;
    symbol *symbols;
    uint64_t *heap;
    int32_t n_symbols;
    int64_t n_pairs;
} merging;

static const merge *merge_at(const merging *m, int32_t at) {
    if (at < 0 || m->symbols[at].id < 0 || m->symbols[at].next >= m->n_symbols) return NULL;
    const int32_t pair[] = {m->symbols[at].id, m->symbols[m->symbols[at].next].id};
    const merge *found = map_find(&m->e->tokenizer->merges, pair, sizeof pair);
    return found && (m->e->reads_special || !m->e->tokenizer->tokens.at[found->id].is_special) ? found : NULL;
}

static void push_pair(merging *m, int32_t place) {
    const merge *found = merge_at(m, place);
    if (!found) return;
    uint64_t pair = (uint64_t)found->rank << 32 | (uint32_t)place;
    int64_t at = m->n_pairs++;
    for (; at > 0 && m->heap[(at - 1) / 2] > pair; at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = pair;
}

static uint64_t pop_pair(merging *m) {
    uint64_t first = m->heap[0], last = m->heap[--m->n_pairs];
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < m->n_pairs; at = child) {
        child += child + 1 < m->n_pairs && m->heap[child + 1] < m->heap[child];
        if (m->heap[child] >= last) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return first;
}

static void add_symbol(merging *m, int64_t id) {
    m->symbols[m->n_symbols] = (symbol){(int32_t)id, m->n_symbols - 1, m->n_symbols + 1};
    m->n_symbols++;
}

static void add_characters(merging *m, span word) {
    const kw_tokenizer *t = m->e->tokenizer;
    int64_t continuing = trie_walk(&t->vocabulary, 0, t->prefix);
    bool was_unknown = false;
    for (int64_t at = 0, end; at < word.n; at = end) {
        end = at + character_bytes(word.at + at);
        int64_t node = trie_walk(&t->vocabulary, at > 0 ? continuing : 0, part_of(word, at, end));
        int64_t id = id_at(m->e, end == word.n ? trie_walk(&t->vocabulary, node, t->suffix) : node);
        bool falls_back = id < 0 && has_byte_tokens(t, part_of(word, at, end)), is_unknown = id < 0 && !falls_back;
        if (id >= 0) add_symbol(m, id);
        for (int64_t i = at; falls_back && i < end; i++) add_symbol(m, t->bytes[(uint8_t)word.at[i]]);
        if (is_unknown && t->unknown >= 0 && !(was_unknown && t->fuses_unknown)) add_symbol(m, t->unknown);
        was_unknown = is_unknown;
    }
}

void by_byte_pairs(kw_scope *s, encoder *e, span word) {
    int64_t whole = e->tokenizer->ignores_merges ? id_at(e, trie_walk(&e->tokenizer->vocabulary, 0, word)) : -1;
    if (whole >= 0) return (void)APPEND(s, *e->ids, whole);
    uint64_t *heap = scratch_for(s, e, word.n * (int64_t)(2 * sizeof *heap + sizeof(symbol)));
    if (!heap || !RESERVE(s, *e->ids, word.n)) return;
    merging m = {e, (symbol *)(heap + 2 * word.n), heap};
    add_characters(&m, word);
    for (int32_t at = 0; at < m.n_symbols; at++) push_pair(&m, at);
    while (m.n_pairs > 0) {
        uint64_t pair = pop_pair(&m);
        const merge *found = merge_at(&m, (int32_t)pair);
        if (!found || (uint64_t)found->rank != pair >> 32) continue;
        symbol *left = &m.symbols[(int32_t)pair], *right = &m.symbols[left->next];
        *left = (symbol){found->id, left->previous, right->next};
        right->id = -1;
        if (left->next < m.n_symbols) m.symbols[left->next].previous = (int32_t)pair;
        push_pair(&m, left->previous);
        push_pair(&m, (int32_t)pair);
    }
    for (int32_t at = 0; at < m.n_symbols; at = m.symbols[at].next) e->ids->at[e->ids->n++] = m.symbols[at].id;
}

/* WordPiece: the longest token that fits, again and again; or else the whole word is unknown. */

void by_word_pieces(kw_scope *s, encoder *e, span word) {
    const kw_tokenizer *t = e->tokenizer;
    int64_t n_before = e->ids->n, n_characters = 0, done = 0;
    for (int64_t at = 0; at < word.n; at += character_bytes(word.at + at)) n_characters++;
    for (int64_t id = 0; done < word.n && id >= 0 && n_characters <= t->longest_word;) {
        int64_t node = done > 0 ? trie_walk(&t->vocabulary, 0, t->prefix) : 0;
        id = -1;
        for (int64_t at = done; at < word.n && node != NO_NODE;) {
            node = trie_child(&t->vocabulary, node, word.at[at++]);
            if (id_at(e, node) >= 0) id = id_at(e, node), done = at;
        }
        APPEND(s, *e->ids, id);
    }
    if (done == word.n) return;
    e->ids->n = n_before;
    add_unknown(s, e);
}

/* Unigram: the tokens whose scores have the highest sum. */

/* The best way to a place in the word, and its last token. */
typedef struct way {
    double score;
    int32_t begin, id; /* `begin` is -1 until there is one. */
    int64_t next;      /* On the best way of all. */
} way;

static void offer(way *ways, int64_t begin, int64_t end, int64_t id, double score) {
    score += ways[begin].score;
    if (ways[end].begin < 0 || score > ways[end].score) ways[end] = (way){score, (int32_t)begin, (int32_t)id};
}

static void add_unknown_run(kw_scope *s, encoder *e, span run) {
    int64_t id = id_at(e, trie_walk(&e->tokenizer->vocabulary, 0, run));
    if (id >= 0) return (void)APPEND(s, *e->ids, id);
    if (!has_byte_tokens(e->tokenizer, run)) return add_unknown(s, e);
    for (int64_t i = 0; i < run.n; i++) APPEND(s, *e->ids, e->tokenizer->bytes[(uint8_t)run.at[i]]);
}

void by_unigrams(kw_scope *s, encoder *e, span word) {
    const kw_tokenizer *t = e->tokenizer;
    way *ways = scratch_for(s, e, (word.n + 1) * (int64_t)sizeof *ways);
    if (!ways) return;
    for (int64_t i = 0; i <= word.n; i++) ways[i] = (way){0, -1};
    for (int64_t begin = 0, end; begin < word.n; begin = end) {
        end = begin + character_bytes(word.at + begin);
        bool is_known = false;
        for (int64_t at = begin, node = 0;
             at < word.n && (node = trie_child(&t->vocabulary, node, word.at[at++])) != NO_NODE;) {
            int64_t id = id_at(e, node);
            if (id >= 0) offer(ways, begin, at, id, t->tokens.at[id].score);
            is_known |= id >= 0 && at == end;
        }
        if (!is_known) offer(ways, begin, end, t->unknown, t->unknown_score);
    }
    for (int64_t end = word.n; end > 0; end = ways[end].begin) ways[ways[end].begin].next = end;
    for (int64_t begin = 0, end; begin < word.n; begin = end) {
        int64_t id = ways[end = ways[begin].next].id;
        while (id == t->unknown && end < word.n && ways[ways[end].next].id == id) end = ways[end].next;
        id == t->unknown ? add_unknown_run(s, e, part_of(word, begin, end)) : (void)APPEND(s, *e->ids, id);
    }
}
