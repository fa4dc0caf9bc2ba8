/* A tokenizer.json, as one list of steps and a model. Each step rewrites a piece of text or cuts it up, and passes what
 * it makes to the next; the model turns the last step's pieces into ids. Decoding is a second list, which rewrites
 * tokens. Most of the file's many kinds of normalizer, pre-tokenizer and decoder are a few regular expressions. */
#pragma once

#include "arena.h"
#include "array.h"
#include "hash_map.h"
#include "io/json.h"

#include <keyway/text.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* docs/compatibility.md lists these. */
enum { MAX_STEPS = 64, MAX_TOKEN_ID = (1 << 22) - 1, MAX_VOCABULARY_BYTES = 6 << 20, MAX_PIECE_BYTES = 1 << 30 };

typedef struct span {
    const char *at;
    int64_t n;
} span;

static inline span span_of(const char *text) {
    return (span){text, (int64_t)strlen(text)};
}

static inline span part_of(span whole, int64_t begin, int64_t end) {
    return (span){whole.at + begin, end - begin};
}

typedef ARRAY(char) text_buffer;
typedef ARRAY(int64_t) id_list;

static inline void add_text(kw_scope *s, text_buffer *to, span text) {
    if (text.n <= 0 ||
        !KW_CHECK(s, to->n + text.n <= MAX_PIECE_BYTES, "the text is over the limit of %d bytes", MAX_PIECE_BYTES) ||
        !RESERVE(s, *to, text.n))
        return;
    memcpy(to->at + to->n, text.at, text.n);
    to->n += text.n;
}

static inline span text_in(const text_buffer *buffer) {
    return (span){buffer->at ?: "", buffer->n};
}

/* Of valid UTF-8, by its first byte. */
static inline int character_bytes(const char *at) {
    return (uint8_t)*at < 0x80 ? 1 : __builtin_clz(~((uint32_t)(uint8_t)*at << 24));
}

/* trie.c */

/* A node is its place in one hash table, counted from 1. The root is 0. */
typedef struct trie {
    struct trie_node {
        uint32_t key; /* Its parent and its byte, plus 1. */
        int32_t id;   /* Or -1. */
    } * nodes;
    uint32_t mask;
} trie;

enum { NO_NODE = -1 };

/* With room for texts of so many bytes in all. */
trie trie_new(kw_scope *s, arena *memory, int64_t bytes);
void trie_add(trie *t, span text, int64_t id);

static inline uint32_t trie_key(int64_t parent, char byte) {
    return (uint32_t)(parent << 8 | (uint8_t)byte) + 1;
}

static inline uint32_t trie_place(const trie *t, int64_t parent, char byte) {
    uint32_t key = trie_key(parent, byte), at = (uint32_t)(key * 0x9e3779b97f4a7c15 >> 40) & t->mask;
    while (t->nodes[at].key != key && t->nodes[at].key != 0) at = (at + 1) & t->mask;
    return at;
}

static inline int64_t trie_child(const trie *t, int64_t node, char byte) {
    uint32_t at = trie_place(t, node, byte);
    return t->nodes[at].key ? (int64_t)at + 1 : NO_NODE;
}

static inline int64_t trie_id(const trie *t, int64_t node) {
    return node > 0 ? t->nodes[node - 1].id : -1;
}

/* From `node`, which may be NO_NODE. */
int64_t trie_walk(const trie *t, int64_t node, span text);

/* Steps */

typedef enum step_kind {
    REPLACE,   /* Each match becomes `with`. */
    SURROUND,  /* Each match gets `with` on both sides. */
    NORMALIZE, /* To a normal form of Unicode, between the matches. */
    LOWERCASE,
    MAP_GRAPHEMES, /* By SentencePiece's table, which is `with`. */
    SPELL_BYTES,   /* Each byte becomes a printable character, */
    READ_BYTES,    /* and back. */
    READ_FALLBACK, /* Tokens such as <0x41> become bytes. */
    FUSE,          /* All tokens become one. */
    SPLIT,
    FIND_ADDED /* Added tokens are cut out. */
} step_kind;

/* What a split does with a match, in the order of the file's names. */
typedef enum behavior { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } behavior;

typedef enum added_kind { TEMPLATE_TOKENS, RAW_TOKENS, NORMALIZED_TOKENS, N_ADDED_KINDS } added_kind;

typedef struct step {
    step_kind kind;
    pcre2_code *pattern;
    span with;
    int option;   /* A behavior, an added_kind, or the flags of utf8proc. */
    span literal; /* The pattern, if it is a plain text. */
    bool inverts;
    bool only_first, skips_first, skips_last; /* Of the pieces of a text, or of the tokens. */
} step;

typedef ARRAY(step) step_list;

typedef struct token {
    span text; /* NULL for an id that has none. */
    double score;
    bool is_special, is_single_word, strips_left, strips_right;
} token;

typedef struct encoder encoder;

struct kw_tokenizer {
    kw_object object;
    arena memory;
    step_list steps, decoders;
    ARRAY(token) tokens;
    trie vocabulary, added[N_ADDED_KINDS];
    id_list before, after; /* The special tokens around a text. */

    void (*model)(kw_scope *s, encoder *e, span word);
    int64_t unknown;     /* Or -1. */
    int64_t bytes[256];  /* Byte fallback's tokens, or -1. */
    span prefix, suffix; /* Of a piece that continues a word, and of one that ends it. */
    hash_map merges;     /* By two ids of 32 bits. */
    bool fuses_unknown, ignores_merges;
    int64_t longest_word; /* In characters. */
    double unknown_score;
};

typedef struct merge {
    int32_t rank, id;
} merge;

/* read.c, read_steps.c and read_model.c. The scope owns the tokenizer, which is NULL on failure. */
kw_tokenizer *read_tokenizer(kw_scope *outer, span text);
void read_normalizer(kw_scope *s, kw_tokenizer *t, json_t *part);
void read_pre_tokenizer(kw_scope *s, kw_tokenizer *t, json_t *part);
void read_decoder(kw_scope *s, kw_tokenizer *t, json_t *part);
void read_model(kw_scope *s, kw_tokenizer *t, json_t *model);

/* The position of the part's "type" among `known`, which spaces separate. Any other is refused. */
int type_among(kw_scope *s, json_t *part, const char *what, const char *known);

/* A text of the file, with the zeros that it had there. */
span with_zeros(kw_scope *s, kw_tokenizer *t, span text);

/* A copy that lasts as long as the tokenizer. A null is empty. */
span kept_text(kw_scope *s, kw_tokenizer *t, json_t *text, const char *what);

/* NULL on failure. */
token *add_token(kw_scope *s, kw_tokenizer *t, int64_t id, span text);

static inline bool flag_of(json_t *part, const char *name, bool otherwise) {
    json_t *flag = json_object_get(part, name);
    return json_is_boolean(flag) ? json_is_true(flag) : otherwise;
}

/* rewrite.c */

/* Goes through a text's matches and what lies between them. */
typedef struct scanner {
    const step *how;
    pcre2_match_data *data;
    span text;
    int64_t done, match_begin, match_end;
    bool has_match, has_ended, was_empty;
} scanner;

/* False at the end. */
bool scan(kw_scope *s, scanner *from, span *part, bool *is_match);

/* What a step that only rewrites makes of a text. That is the text itself, or else it is in `room`. */
span rewrite(kw_scope *s, const step *how, pcre2_match_data *data, span text, text_buffer *room);

/* The character that SPELL_BYTES gives a byte. */
static inline int32_t spelling_of(int byte) {
    return byte <= ' ' ? 256 + byte : byte >= 0x7f && byte <= 0xa0 ? 162 + byte : byte == 0xad ? 323 : byte;
}

/* The place of the first byte that is not valid UTF-8, or the length. */
int64_t valid_bytes(span text);

/* encode.c and models.c */

struct encoder {
    const kw_tokenizer *tokenizer;
    id_list *ids;
    bool reads_special;
    const span *template; /* The parts of the text in which special tokens count even so. */
    int64_t n_template;
    pcre2_match_data *match_data;
    text_buffer room[MAX_STEPS];
    ARRAY(char) scratch;
};

/* The parts at even positions are a chat template's, and the others are a user's. */
void encode_parts(kw_scope *outer, const kw_tokenizer *t, const span *parts, int64_t n_parts, id_list *ids);
void encode_text(kw_scope *s, const kw_tokenizer *t, span text, int flags, id_list *ids);

/* The text after the steps from `first` up to `end`, which only rewrite. The scope owns it. */
span normalized(kw_scope *s, const kw_tokenizer *t, int64_t first, int64_t end, span text);

void by_byte_pairs(kw_scope *s, encoder *e, span word);
void by_word_pieces(kw_scope *s, encoder *e, span word);
void by_unigrams(kw_scope *s, encoder *e, span word);

/* decode.c. The scope owns the text, which ends with a zero. */
span decode_ids(kw_scope *s, const kw_tokenizer *t, kw_ints ids, bool skips_special);
