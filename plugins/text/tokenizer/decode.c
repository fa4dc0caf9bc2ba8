/* Passes tokens through the decoders, each of which makes a new list of the last one's. */
#include "tokenizer.h"

#include <ctype.h>
#include <utf8proc.h>

typedef struct token_list {
    text_buffer text;
    ARRAY(int64_t) ends;
} token_list;

static span token_at(const token_list *list, int64_t i) {
    return part_of(text_in(&list->text), i > 0 ? list->ends.at[i - 1] : 0, list->ends.at[i]);
}

static void add_to_list(kw_scope *s, token_list *list, span text) {
    add_text(s, &list->text, text);
    APPEND(s, list->ends, list->text.n);
}

/* How many bytes one replacement character stands for: the longest start of a character that there is. */
static int64_t broken_bytes(span text) {
    int64_t n = text.n < 3 ? text.n : 3;
    for (int32_t character; n > 1; n--) {
        uint8_t completed[] = {0x80, 0x80, 0x80, 0x80};
        memcpy(completed, text.at, n);
        if (utf8proc_iterate(completed, sizeof completed, &character) > n) break;
    }
    return n;
}

/* A token with any other character than the 256 is taken as it is. */
static void add_read_bytes(kw_scope *s, text_buffer *to, span text) {
    int64_t before = to->n;
    int32_t character;
    for (int64_t at = 0; at < text.n && kw_ok(s);) {
        at += utf8proc_iterate((const uint8_t *)text.at + at, text.n - at, &character);
        int byte = character < 256          ? character
                   : character <= 256 + ' ' ? character - 256
                   : character < 323        ? character - 162
                                            : 0xad;
        if (spelling_of(byte) != character) return to->n = before, add_text(s, to, text);
        APPEND(s, *to, (char)byte);
    }
}

static void read_bytes(kw_scope *s, const token_list *from, token_list *to, text_buffer *room) {
    for (int64_t i = 0; i < from->ends.n; i++) add_read_bytes(s, room, token_at(from, i));
    for (span rest = text_in(room); rest.n > 0;) {
        int64_t n = valid_bytes(rest);
        add_text(s, &to->text, part_of(rest, 0, n));
        if (n < rest.n)
            add_text(s, &to->text, span_of(REPLACEMENT_CHARACTER)), n += broken_bytes(part_of(rest, n, rest.n));
        rest = part_of(rest, n, rest.n);
    }
    add_to_list(s, to, span_of(""));
}

static bool is_byte_token(span text) {
    return text.n == 6 && memcmp(text.at, "<0x", 3) == 0 && isxdigit((uint8_t)text.at[3]) &&
           isxdigit((uint8_t)text.at[4]) && text.at[5] == '>';
}

/* A run of bytes that is not valid as a whole is lost as a whole. */
static void read_fallback(kw_scope *s, const token_list *from, token_list *to, text_buffer *run) {
    for (int64_t i = 0; i <= from->ends.n; i++) {
        if (i < from->ends.n && is_byte_token(token_at(from, i))) {
            APPEND(s, *run, (char)strtol(token_at(from, i).at + 3, NULL, 16));
            continue;
        }
        bool is_valid = valid_bytes(text_in(run)) == run->n;
        for (int64_t k = 0; k < (is_valid ? run->n > 0 : run->n); k++)
            add_to_list(s, to, is_valid ? text_in(run) : span_of(REPLACEMENT_CHARACTER));
        run->n = 0;
        if (i < from->ends.n) add_to_list(s, to, token_at(from, i));
    }
}

static void run_decoder(kw_scope *s, const step *how, pcre2_match_data *data, const token_list *from, token_list *to,
                        text_buffer *room) {
    to->text.n = to->ends.n = room->n = 0;
    if (how->kind == READ_BYTES) return read_bytes(s, from, to, room);
    if (how->kind == READ_FALLBACK) return read_fallback(s, from, to, room);
    if (how->kind == FUSE) return add_to_list(s, to, text_in(&from->text));
    for (int64_t i = 0; i < from->ends.n && kw_ok(s); i++) {
        bool skips = (i == 0 ? how->skips_first : how->only_first) || (how->skips_last && i == from->ends.n - 1);
        add_to_list(s, to, skips ? token_at(from, i) : rewrite(s, how, data, token_at(from, i), room));
    }
}

/* One character is replaced alike in the whole text, which is quicker. */
static bool needs_no_tokens(const step *how) {
    return how->literal.n > 0 && how->literal.n == character_bytes(how->literal.at) && !how->only_first &&
           !how->skips_first && !how->skips_last;
}

span decode_ids(kw_scope *s, const kw_tokenizer *t, kw_ints ids, bool skips_special) {
    token_list lists[2] = {0};
    text_buffer room = {0};
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    if (!data) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a match");
    for (int64_t i = 0; i < ids.n; i++) {
        const token *each = ids.at[i] >= 0 && ids.at[i] < t->tokens.n ? &t->tokens.at[ids.at[i]] : NULL;
        if (each && each->text.at && !(skips_special && each->is_special)) add_to_list(s, &lists[0], each->text);
    }
    for (int64_t i = 0; i < t->decoders.n && kw_ok(s); i++) {
        token_list *from = &lists[i % 2];
        if (i == t->decoders.n - 1 && needs_no_tokens(&t->decoders.at[i]) && from->ends.n > 0)
            from->ends.at[0] = from->text.n, from->ends.n = 1;
        run_decoder(s, &t->decoders.at[i], data, from, &lists[1 - i % 2], &room);
    }
    span made = text_in(&lists[t->decoders.n % 2].text);
    char *kept = kw_alloc(s, made.n + 1, 1);
    made = kept ? (span){memcpy(kept, made.at, made.n), made.n} : span_of("");
    for (int i = 0; i < 2; i++) free(lists[i].text.at), free(lists[i].ends.at);
    free(room.at);
    pcre2_match_data_free(data);
    return made;
}
