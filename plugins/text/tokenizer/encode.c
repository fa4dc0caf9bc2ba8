/* Passes a text down the steps. */
#include "tokenizer.h"

#include <utf8proc.h>

static void run_steps(kw_scope *s, encoder *e, int64_t at, span piece, bool is_first);

/* Passes on a part of `whole` to the step after `at`. */
static void pass_on(kw_scope *s, encoder *e, int64_t at, span whole, span part, bool is_first) {
    run_steps(s, e, at + 1, part, is_first && part.at == whole.at);
}

static bool are_joined(behavior how, bool was_match, bool is_match) {
    return how == MERGED_WITH_PREVIOUS ? is_match && !was_match
           : how == MERGED_WITH_NEXT   ? was_match && !is_match
                                       : how == CONTIGUOUS && was_match == is_match;
}

static void split(kw_scope *s, encoder *e, int64_t at, span piece, bool is_first) {
    const step *how = &e->tokenizer->steps.at[at];
    scanner from = {how, e->match_data, piece};
    span held = {piece.at}, part;
    for (bool is_match, was_match = false; scan(s, &from, &part, &is_match); was_match = is_match) {
        is_match ^= how->inverts;
        if (are_joined(how->option, was_match, is_match)) {
            held.n += part.n;
            continue;
        }
        pass_on(s, e, at, piece, held, is_first);
        held = (span){part.at, how->option == REMOVED && is_match ? 0 : part.n};
    }
    pass_on(s, e, at, piece, held, is_first);
}

/* Added tokens */

/* The character that starts at `at`, or the one that ends there. 0 past the ends. */
static int32_t character_beside(span text, int64_t at, bool is_before) {
    int32_t character = 0;
    if (is_before) at--;
    while (is_before && at > 0 && (text.at[at] & 0xc0) == 0x80) at--;
    if (at >= 0 && at < text.n) utf8proc_iterate((const uint8_t *)text.at + at, text.n - at, &character);
    return character;
}

/* Its length, if it is a space; or 0. */
static int64_t space_bytes(int32_t character) {
    utf8proc_category_t kind = utf8proc_category(character);
    bool is_space = (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP) ||
                    (character >= '\t' && character <= '\r') || character == 0x85;
    return is_space ? utf8proc_encode_char(character, (uint8_t[4]){0}) : 0;
}

/* Letters in circles and squares count, and so do the joiners. */
static bool is_in_word(int32_t c) {
    utf8proc_category_t kind = utf8proc_category(c);
    bool is_enclosed = (c >= 0x24b6 && c <= 0x24e9) || (c >= 0x1f130 && c <= 0x1f189 && (c - 0x1f130) % 32 < 26);
    return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) || kind == UTF8PROC_CATEGORY_PC ||
           is_enclosed || c == 0x200c || c == 0x200d;
}

static bool may_be_special(const encoder *e, added_kind kind, span found) {
    for (const span *part = e->template; kind == TEMPLATE_TOKENS && part < e->template + e->n_template; part++) {
        if (found.at >= part->at && found.at + found.n <= part->at + part->n) return true;
    }
    return e->reads_special;
}

/* The longest that starts at `begin`, or -1. It sets `end`. */
static int64_t added_at(const encoder *e, added_kind kind, span piece, int64_t begin, int64_t *end) {
    const trie *added = &e->tokenizer->added[kind];
    int64_t id = -1;
    for (int64_t at = begin, node = 0; at < piece.n && (node = trie_child(added, node, piece.at[at++])) != NO_NODE;) {
        if (trie_id(added, node) >= 0) id = trie_id(added, node), *end = at;
    }
    if (id < 0) return -1;
    const token *found = &e->tokenizer->tokens.at[id];
    bool is_in_a_word = found->is_single_word && (is_in_word(character_beside(piece, begin, true)) ||
                                                  is_in_word(character_beside(piece, *end, false)));
    return is_in_a_word || (found->is_special && !may_be_special(e, kind, part_of(piece, begin, *end))) ? -1 : id;
}

static void find_added(kw_scope *s, encoder *e, int64_t at, span piece, bool is_first) {
    added_kind kind = e->tokenizer->steps.at[at].option;
    int64_t done = 0;
    for (int64_t begin = 0, end; begin < piece.n && (kind != TEMPLATE_TOKENS || e->n_template > 0); begin = end) {
        end = begin + 1;
        int64_t id = added_at(e, kind, piece, begin, &end);
        if (id < 0) continue;
        const token *found = &e->tokenizer->tokens.at[id];
        for (int64_t n;
             found->strips_left && begin > done && (n = space_bytes(character_beside(piece, begin, true))) > 0;)
            begin -= n;
        for (int64_t n; found->strips_right && (n = space_bytes(character_beside(piece, end, false))) > 0;) end += n;
        pass_on(s, e, at, piece, part_of(piece, done, begin), is_first);
        APPEND(s, *e->ids, id);
        done = end;
    }
    pass_on(s, e, at, piece, part_of(piece, done, piece.n), is_first);
}

static void run_steps(kw_scope *s, encoder *e, int64_t at, span piece, bool is_first) {
    for (const step_list *steps = &e->tokenizer->steps; piece.n > 0 && kw_ok(s); at++) {
        if (at == steps->n) return e->tokenizer->model(s, e, piece);
        const step *how = &steps->at[at];
        if (how->kind == SPLIT) return split(s, e, at, piece, is_first);
        if (how->kind == FIND_ADDED) return find_added(s, e, at, piece, is_first);
        if (is_first || !how->only_first) piece = rewrite(s, how, e->match_data, piece, &e->room[at]);
    }
}

/* Whole texts */

static bool check_text(kw_scope *s, span text) {
    int64_t n = valid_bytes(text);
    return KW_CHECK(s, n == text.n, "the text is not valid UTF-8 at byte %" PRId64 ", which is 0x%02x", n,
                    (uint8_t)text.at[n]);
}

static void free_encoder(void *data) {
    encoder *e = data;
    for (int i = 0; i < MAX_STEPS; i++) free(e->room[i].at);
    free(e->scratch.at);
    pcre2_match_data_free(e->match_data);
}

static encoder *encoder_new(kw_scope *s, const kw_tokenizer *t, id_list *ids) {
    encoder *e = kw_alloc(s, 1, sizeof *e);
    if (!e) return NULL;
    *e = (encoder){t, ids, .match_data = pcre2_match_data_create(1, NULL)};
    if (!e->match_data) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a match");
    kw_defer(s, free_encoder, e);
    return kw_ok(s) ? e : NULL;
}

span normalized(kw_scope *s, const kw_tokenizer *t, int64_t first, int64_t end, span text) {
    encoder *e = encoder_new(s, t, NULL);
    for (int64_t at = first; at < end && kw_ok(s); at++)
        text = rewrite(s, &t->steps.at[at], e->match_data, text, &e->room[at]);
    return text;
}

void encode_text(kw_scope *s, const kw_tokenizer *t, span text, int flags, id_list *ids) {
    kw_scope work = kw_scope_within(s);
    encoder *e = check_text(&work, text) ? encoder_new(&work, t, ids) : NULL;
    if (e) e->reads_special = flags & KW_READ_SPECIAL_TOKENS;
    for (int64_t i = 0; flags & KW_ADD_SPECIAL_TOKENS && i < t->before.n; i++) APPEND(&work, *ids, t->before.at[i]);
    if (e) run_steps(&work, e, 0, text, true);
    for (int64_t i = 0; flags & KW_ADD_SPECIAL_TOKENS && i < t->after.n; i++) APPEND(&work, *ids, t->after.at[i]);
    kw_scope_close(&work);
}

/* The parts are joined first, as a token may lie across two of them. */
void encode_parts(kw_scope *outer, const kw_tokenizer *t, const span *parts, int64_t n_parts, id_list *ids) {
    kw_scope work = kw_scope_within(outer), *s = &work;
    int64_t n = 0;
    for (int64_t i = 0; i < n_parts; i++) n += check_text(s, parts[i]) ? parts[i].n : 0;
    char *joined = kw_alloc(s, n + 1, 1), *next = joined;
    span *template = kw_alloc(s, n_parts, sizeof *template);
    encoder *e = encoder_new(s, t, ids);
    for (int64_t i = 0; e && i < n_parts; i++) {
        if (i % 2 == 0) template[e->n_template++] = (span){next, parts[i].n};
        next = mempcpy(next, parts[i].at, parts[i].n);
        e->template = template;
    }
    if (e) run_steps(s, e, 0, (span){joined, n}, true);
    kw_scope_close(s);
}
