/* The steps that turn one text into another. */
#include "tokenizer.h"

#include <utf8proc.h>

int64_t valid_bytes(span text) {
    int64_t at = 0;
    for (int32_t character; at < text.n;) {
        int64_t n =
            (uint8_t)text.at[at] < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)text.at + at, text.n - at, &character);
        if (n < 0) break;
        at += n;
    }
    return at;
}

static bool find_match(kw_scope *s, scanner *from) {
    span literal = from->how->literal, rest = part_of(from->text, from->done, from->text.n);
    const char *at = literal.n > 0 ? memmem(rest.at, rest.n, literal.at, literal.n) : NULL;
    if (at) from->match_end = (from->match_begin = at - from->text.at) + literal.n;
    if (literal.n > 0) return at;
    int found = pcre2_match(from->how->pattern, (PCRE2_SPTR)from->text.at, from->text.n, from->done,
                            PCRE2_NO_UTF_CHECK | (from->was_empty ? PCRE2_NOTEMPTY_ATSTART : 0), from->data, NULL);
    from->match_begin = (int64_t)pcre2_get_ovector_pointer(from->data)[0];
    from->match_end = (int64_t)pcre2_get_ovector_pointer(from->data)[1];
    if (found >= PCRE2_ERROR_NOMATCH) return found >= 0;
    PCRE2_UCHAR why[128];
    pcre2_get_error_message(found, why, sizeof why);
    kw_fail(s, found == PCRE2_ERROR_NOMEMORY ? KW_OUT_OF_MEMORY : KW_INVALID,
            "a pattern of the tokenizer cannot be matched with this text: %s", why);
    return false;
}

bool scan(kw_scope *s, scanner *from, span *part, bool *is_match) {
    if (!from->has_match && !from->has_ended) from->has_ended = !(from->has_match = find_match(s, from));
    if (from->has_ended) from->match_begin = from->text.n;
    *is_match = from->done >= from->match_begin;
    if (!kw_ok(s) || (*is_match && !from->has_match)) return false;
    *part = part_of(from->text, from->done, *is_match ? from->match_end : from->match_begin);
    from->done += part->n;
    if (*is_match) from->has_match = false, from->was_empty = part->n == 0;
    return true;
}

static span replace(kw_scope *s, const step *how, scanner from, text_buffer *room) {
    span part;
    for (bool is_match; scan(s, &from, &part, &is_match);) {
        if (from.has_ended && part.n == from.text.n && room->n == 0) return from.text;
        add_text(s, room, is_match ? how->with : part);
        if (is_match && how->kind == SURROUND) add_text(s, room, part), add_text(s, room, how->with);
    }
    return text_in(room);
}

static void add_character(kw_scope *s, text_buffer *to, int32_t character) {
    if (RESERVE(s, *to, 4)) to->n += utf8proc_encode_char(character, (uint8_t *)to->at + to->n);
}

static span normalize(kw_scope *s, scanner from, text_buffer *room) {
    int64_t n_ascii = 0;
    while (n_ascii < from.text.n && (uint8_t)from.text.at[n_ascii] < 0x80) n_ascii++;
    if (n_ascii == from.text.n) return from.text;
    span part;
    for (bool is_match; scan(s, &from, &part, &is_match);) {
        uint8_t *made = NULL;
        int64_t n =
            is_match ? 0 : utf8proc_map((const uint8_t *)part.at, part.n, &made, from.how->option | UTF8PROC_STABLE);
        if (n < 0) kw_fail(s, KW_OUT_OF_MEMORY, "cannot normalize the text: %s", utf8proc_errmsg(n));
        add_text(s, room, is_match ? part : (span){(char *)made, n});
        free(made);
    }
    return text_in(room);
}

/* The dotted capital I is the one letter that becomes two characters. */
static span lowercase(kw_scope *s, span text, text_buffer *room) {
    int32_t character;
    for (int64_t at = 0; at < text.n && kw_ok(s);) {
        at += utf8proc_iterate((const uint8_t *)text.at + at, text.n - at, &character);
        add_character(s, room, utf8proc_tolower(character));
        if (character == 0x130) add_character(s, room, 0x307);
    }
    return text_in(room);
}

/* The table is a length, a double-array trie of so many bytes, and the texts that its leaves point into. Gives that of
 * the shortest key that `text` starts with, or NULL. */
static const char *look_up(span table, span text) {
    const uint32_t *units = (const uint32_t *)table.at + 1, n_units = units[-1] / sizeof *units;
    for (uint32_t at = 0, unit = units[0], i = 0;; i++) {
        at ^= unit >> 10 << ((unit & 0x200) >> 6);
        if (at >= n_units) return NULL;
        if (i > 0 && unit & 0x100) {
            int64_t offset = (int64_t)sizeof *units + units[-1] + (units[at] & INT32_MAX);
            return offset < table.n ? table.at + offset : NULL;
        }
        if (i == text.n || !text.at[i] || (at ^= (uint8_t)text.at[i]) >= n_units) return NULL;
        unit = units[at];
        if ((unit & 0x800000ff) != (uint8_t)text.at[i]) return NULL;
    }
}

/* The reference looks up a grapheme of under six bytes whole, and any other a character at a time. */
static void map_grapheme(kw_scope *s, span table, span grapheme, text_buffer *room) {
    const char *whole = grapheme.n < 6 ? look_up(table, grapheme) : NULL;
    if (whole) return add_text(s, room, span_of(whole));
    for (span character = {grapheme.at}; (character.at += character.n) < grapheme.at + grapheme.n;) {
        character.n = character_bytes(character.at);
        const char *own = character.n < grapheme.n ? look_up(table, character) : NULL;
        add_text(s, room, own ? span_of(own) : character);
    }
}

static span map_graphemes(kw_scope *s, span table, span text, text_buffer *room) {
    int32_t previous = 0, character, state = 0;
    int64_t begin = 0;
    for (int64_t at = 0, n; at < text.n && kw_ok(s); at += n, previous = character) {
        n = utf8proc_iterate((const uint8_t *)text.at + at, text.n - at, &character);
        if (at == 0 || !utf8proc_grapheme_break_stateful(previous, character, &state)) continue;
        map_grapheme(s, table, part_of(text, begin, at), room);
        begin = at;
    }
    map_grapheme(s, table, part_of(text, begin, text.n), room);
    return KW_CHECK(s, valid_bytes(text_in(room)) == room->n, "the tokenizer's precompiled_charsmap is damaged")
               ? text_in(room)
               : span_of("");
}

span rewrite(kw_scope *s, const step *how, pcre2_match_data *data, span text, text_buffer *room) {
    room->n = 0;
    switch (how->kind) {
    case NORMALIZE: return normalize(s, (scanner){how, data, text}, room);
    case LOWERCASE: return lowercase(s, text, room);
    case MAP_GRAPHEMES: return map_graphemes(s, how->with, text, room);
    case SPELL_BYTES:
        for (int64_t i = 0; i < text.n; i++) add_character(s, room, spelling_of((uint8_t)text.at[i]));
        return text_in(room);
    default: return replace(s, how, (scanner){how, data, text}, room);
    }
}
