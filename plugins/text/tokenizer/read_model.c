/* Reads the "model" of a tokenizer.json: its vocabulary, and what its kind has besides. */
#include "tokenizer.h"

#include <math.h>
#include <stdio.h>

enum { BYTE_PAIRS, WORD_PIECES, UNIGRAMS };

static int64_t id_of(const kw_tokenizer *t, span text) {
    return trie_id(&t->vocabulary, trie_walk(&t->vocabulary, 0, text));
}

/* The `tokenizers` library rounds a number's digits to a double, and then divides. The last bit decides between orders
 * of the same pieces, so this does the same to the shortest digits that give the score. */
static double as_the_library_reads(double score) {
    double size = fabs(score);
    if (!(size > 1e-5 && size < 1e5)) return score;
    long double power = pow(10, 14 - floor(log10(size)));
    for (int digits = 15; digits < 17 && (double)(roundl(size * power) / power) != size; digits++) power *= 10;
    return copysign((double)roundl(size * power) / (double)power, score);
}

/* An object of ids, or a list of texts with their scores. */
static void read_vocabulary(kw_scope *s, kw_tokenizer *t, json_t *vocabulary) {
    const char *text;
    json_t *id;
    (void)KW_CHECK(s, json_object_size(vocabulary) + json_array_size(vocabulary) > 0, "its model has no \"vocab\"");
    json_object_foreach(vocabulary, text, id)
        add_token(s, t, expect_int(s, id, "a token's id"), with_zeros(s, t, span_of(arena_text(s, &t->memory, text))));
    for (size_t i = 0; i < json_array_size(vocabulary) && kw_ok(s); i++) {
        json_t *row = json_array_get(vocabulary, i);
        token *added = add_token(s, t, (int64_t)i, kept_text(s, t, json_array_get(row, 0), "a token"));
        if (added) added->score = as_the_library_reads(json_number_value(json_array_get(row, 1)));
        if (added) t->unknown_score = i == 0 ? added->score : fmin(t->unknown_score, added->score);
    }
    t->unknown_score -= 10;
    int64_t bytes = 0;
    for (int64_t i = 0; i < t->tokens.n; i++) bytes += t->tokens.at[i].text.n;
    t->vocabulary = trie_new(s, &t->memory, bytes);
    for (int64_t i = 0; i < t->tokens.n && kw_ok(s); i++) trie_add(&t->vocabulary, t->tokens.at[i].text, i);
}

/* "left right", or a list of the two. */
static void read_merge(kw_scope *s, kw_tokenizer *t, json_t *row, int32_t rank) {
    const char *line = json_string_value(row), *space = line ? strchr(line, ' ') : NULL;
    if (line && strncmp(line, "#version", strlen("#version")) == 0) return;
    span left = space ? (span){line, space - line} : span_of(expect_string(s, json_array_get(row, 0), "a merge"));
    span right = span_of(space ? space + 1 : expect_string(s, json_array_get(row, 1), "a merge"));
    left = with_zeros(s, t, left);
    right = with_zeros(s, t, right);
    int64_t node = trie_walk(&t->vocabulary, 0, left);
    const int32_t pair[] = {(int32_t)trie_id(&t->vocabulary, node), (int32_t)id_of(t, right)};
    int64_t id = right.n < t->prefix.n
                     ? -1
                     : trie_id(&t->vocabulary, trie_walk(&t->vocabulary, node, part_of(right, t->prefix.n, right.n)));
    (void)KW_CHECK(s, pair[0] >= 0 && pair[1] >= 0 && id >= 0,
                   "the merge of \"%.*s\" and \"%s\" needs a token that the vocabulary lacks", (int)left.n, left.at,
                   right.at);
    merge *made = map_add(s, &t->merges, pair, sizeof pair, sizeof *made);
    if (made) *made = (merge){rank, (int32_t)id};
}

/* Older files give no type. */
static int kind_of(kw_scope *s, json_t *model) {
    if (json_object_get(model, "type")) return type_among(s, model, "model", "BPE WordPiece Unigram");
    if (json_object_get(model, "merges")) return BYTE_PAIRS;
    if (json_is_array(json_object_get(model, "vocab"))) return UNIGRAMS;
    if (!json_object_get(model, "continuing_subword_prefix"))
        kw_fail(s, KW_UNSUPPORTED, "Keyway lacks the model \"WordLevel\"");
    return WORD_PIECES;
}

void read_model(kw_scope *s, kw_tokenizer *t, json_t *model) {
    int kind = kind_of(s, model);
    if (json_number_value(json_object_get(model, "dropout")) > 0)
        kw_fail(s, KW_UNSUPPORTED, "Keyway lacks BPE's \"dropout\"");
    read_vocabulary(s, t, json_object_get(model, "vocab"));
    t->prefix = kept_text(s, t, json_object_get(model, "continuing_subword_prefix"), "continuing_subword_prefix");
    t->suffix = kept_text(s, t, json_object_get(model, "end_of_word_suffix"), "end_of_word_suffix");
    span unknown = kept_text(s, t, json_object_get(model, "unk_token"), "unk_token");
    if (!kw_ok(s)) return;
    t->model = kind == BYTE_PAIRS ? by_byte_pairs : kind == WORD_PIECES ? by_word_pieces : by_unigrams;
    t->unknown = json_is_integer(json_object_get(model, "unk_id")) ? int_field(s, model, "unk_id") : id_of(t, unknown);
    (void)KW_CHECK(s, t->unknown >= -1 && t->unknown < t->tokens.n, "its unk_id is not in the vocabulary");
    t->fuses_unknown = flag_of(model, "fuse_unk", false);
    t->ignores_merges = flag_of(model, "ignore_merges", false);
    t->longest_word = kind == WORD_PIECES ? int_field(s, model, "max_input_chars_per_word") : 0;
    for (int byte = 0; byte < KW_COUNT(t->bytes); byte++) {
        char name[sizeof "<0xFF>"];
        snprintf(name, sizeof name, "<0x%02X>", (uint8_t)byte);
        t->bytes[byte] = flag_of(model, "byte_fallback", false) ? id_of(t, span_of(name)) : -1;
    }
    json_t *merges = kind == BYTE_PAIRS ? array_field(s, model, "merges") : NULL;
    for (size_t i = 0; i < json_array_size(merges) && kw_ok(s); i++)
        read_merge(s, t, json_array_get(merges, i), (int32_t)i);
}
