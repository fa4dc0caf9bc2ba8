/* Turns each normalizer, pre-tokenizer and decoder of a tokenizer.json into steps. */
#include "classes.h"
#include "tokenizer.h"

#include <ctype.h>
#include <resolv.h>
#include <utf8proc.h>

typedef struct builder {
    kw_scope *s;
    kw_tokenizer *t;
    step_list *steps;
    json_t *part;
} builder;

/* `pattern` may be NULL. */
static void add(const builder *b, const char *pattern, step made) {
    enum { FLAGS = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C };
    (void)KW_CHECK(b->s, b->steps->n < MAX_STEPS - 1, "it has more than the limit of %d steps", MAX_STEPS);
    if (!RESERVE(b->s, *b->steps, 1)) return;
    int error;
    PCRE2_SIZE place;
    if (pattern &&
        !(made.pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, FLAGS, &error, &place, NULL))) {
        PCRE2_UCHAR why[128];
        pcre2_get_error_message(error, why, sizeof why);
        return kw_fail(b->s, error == PCRE2_ERROR_HEAP_FAILED ? KW_OUT_OF_MEMORY : KW_UNSUPPORTED,
                       "Keyway cannot read the regular expression \"%s\": %s", pattern, why);
    }
    if (pattern && *pattern && !strpbrk(pattern, "\\^$.[|()?*+{"))
        made.literal = span_of(arena_text(b->s, &b->t->memory, pattern));
    if (pattern) pcre2_jit_compile(made.pattern, PCRE2_JIT_COMPLETE); /* If it fails, the pattern is interpreted. */
    b->steps->at[b->steps->n++] = made;
}

static void add_replacement(const builder *b, const char *pattern, const char *with) {
    add(b, pattern, (step){REPLACE, .with = span_of(with)});
}

static const char *text_of(const builder *b, const char *name) {
    return kept_text(b->s, b->t, json_object_get(b->part, name), name).at;
}

/* A pattern for the text as it is. */
static const char *quoted(const builder *b, const char *text) {
    char *pattern = kw_alloc(b->s, 2 * strlen(text) + 1, 1), *next = pattern;
    for (; pattern && *text; *next++ = *text++) {
        if ((uint8_t)*text < 0x80 && ispunct(*text)) *next++ = '\\';
    }
    return pattern ?: "";
}

/* PCRE2's \s has one character more than Unicode's spaces. */
static const char *pattern_of(const builder *b) {
    variant given = expect_variant(b->s, json_object_get(b->part, "pattern"), "pattern");
    const char *text = expect_string(b->s, given.value, "pattern");
    if (strcmp(given.kind, "Regex") != 0) return quoted(b, text);
    char *pattern = kw_alloc(b->s, strlen(text) + 1, sizeof SPACE), *next = pattern;
    for (size_t n; pattern && *text; text += n) {
        n = text[0] == '\\' && text[1] ? 2 : 1;
        next = n == 2 && (text[1] == 's' || text[1] == 'S') ? stpcpy(next, text[1] == 's' ? SPACE : NOT_SPACE)
                                                            : mempcpy(next, text, n);
    }
    return pattern ?: "";
}

static void read_each(const builder *b, const char *name, void (*read)(kw_scope *s, kw_tokenizer *t, json_t *part)) {
    json_t *parts = array_field(b->s, b->part, name);
    for (size_t i = 0; i < json_array_size(parts) && kw_ok(b->s); i++)
        read(b->s, b->t, expect_json(b->s, json_array_get(parts, i), JSON_OBJECT, name));
}

/* Normalizers */

static void read_bert_normalizer(const builder *b) {
    bool lowers = flag_of(b->part, "lowercase", true);
    if (flag_of(b->part, "clean_text", true))
        add_replacement(b, BERT_CONTROL, ""), add_replacement(b, "(?! )" SPACE, " ");
    if (flag_of(b->part, "handle_chinese_chars", true)) add(b, BERT_CHINESE, (step){SURROUND, .with = span_of(" ")});
    if (flag_of(b->part, "strip_accents", lowers))
        add(b, NEVER_NORMALIZED, (step){NORMALIZE, .option = UTF8PROC_DECOMPOSE}), add_replacement(b, BERT_ACCENT, "");
    if (lowers) add(b, NULL, (step){LOWERCASE});
}

static void read_charsmap(const builder *b) {
    const char *text = json_string_value(json_object_get(b->part, "precompiled_charsmap")) ?: "";
    uint32_t *table = arena_alloc(b->s, &b->t->memory, strlen(text) / sizeof *table + 2, sizeof *table);
    int64_t n = table ? b64_pton(text, (uint8_t *)table, strlen(text)) : 0;
    if (n != 0 && KW_CHECK(b->s, n > 0 && table[0] >= sizeof *table && table[0] + (int64_t)sizeof *table <= n,
                           "its precompiled_charsmap is damaged"))
        add(b, NULL, (step){MAP_GRAPHEMES, .with = {(const char *)table, n}});
}

void read_normalizer(kw_scope *s, kw_tokenizer *t, json_t *part) {
    enum { NFD, NFC, NFKD, NFKC, SEQUENCE, BERT, LOWER, STRIP, STRIP_ACCENTS, REPLACEMENT, PREPEND, PRECOMPILED, NMT };
    const builder *b = &(builder){s, t, &t->steps, part};
    if (!json_is_object(part)) return;
    int type = type_among(
        s, part, "normalizer",
        "NFD NFC NFKD NFKC Sequence BertNormalizer Lowercase Strip StripAccents Replace Prepend Precompiled Nmt");
    switch (type) {
    case NFD ... NFKC:
        return add(b, NEVER_NORMALIZED,
                   (step){NORMALIZE, .option = (type % 2 ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                               (type >= NFKD ? UTF8PROC_COMPAT : 0)});
    case SEQUENCE: return read_each(b, "normalizers", read_normalizer);
    case BERT: return read_bert_normalizer(b);
    case LOWER: return add(b, NULL, (step){LOWERCASE});
    case STRIP:
        if (flag_of(part, "strip_left", true)) add_replacement(b, "\\A" SPACE "+", "");
        if (flag_of(part, "strip_right", true)) add_replacement(b, "(?<!" SPACE ")" SPACE "++\\z", "");
        return;
    case STRIP_ACCENTS: return add_replacement(b, ANY_MARK, "");
    case REPLACEMENT: return add_replacement(b, pattern_of(b), text_of(b, "content"));
    case PREPEND: return add_replacement(b, "\\A", text_of(b, "prepend"));
    case PRECOMPILED: return read_charsmap(b);
    case NMT: return add_replacement(b, NMT_CONTROL, ""), add_replacement(b, NMT_SPACE, " ");
    default: return;
    }
}

/* Pre-tokenizers */

static void add_split(const builder *b, const char *pattern, behavior how) {
    add(b, pattern, (step){SPLIT, .option = how, .inverts = flag_of(b->part, "invert", false)});
}

static behavior behavior_of(const builder *b) {
    json_t *name = json_object_get(b->part, "behavior");
    return name ? type_among(b->s, name, "behavior", "Removed Isolated MergedWithPrevious MergedWithNext Contiguous")
                : ISOLATED;
}

enum { NEVER, AT_FIRST, ALWAYS };

static int prepend_scheme(const builder *b) {
    json_t *name = json_object_get(b->part, "prepend_scheme");
    return !flag_of(b->part, "add_prefix_space", true) ? NEVER
           : name                                      ? type_among(b->s, name, "prepend_scheme", "never first always")
                                                       : ALWAYS;
}

static void read_metaspace(const builder *b) {
    const char *mark = text_of(b, "replacement");
    add_replacement(b, " ", mark);
    if (prepend_scheme(b) != NEVER)
        add(b, kw_format(b->s, "\\A(?!%s)", quoted(b, mark)),
            (step){REPLACE, .with = span_of(mark), .only_first = prepend_scheme(b) == AT_FIRST});
    if (flag_of(b->part, "split", true)) add_split(b, quoted(b, mark), MERGED_WITH_NEXT);
}

void read_pre_tokenizer(kw_scope *s, kw_tokenizer *t, json_t *part) {
    enum { SEQUENCE, BYTE_LEVEL, METASPACE, BY_PATTERN, BERT, WORDS, SPACES, PUNCTUATION, DIGITS, DELIMITER };
    const builder *b = &(builder){s, t, &t->steps, part};
    if (!json_is_object(part)) return;
    switch (type_among(s, part, "pre-tokenizer",
                       "Sequence ByteLevel Metaspace Split BertPreTokenizer Whitespace WhitespaceSplit Punctuation "
                       "Digits CharDelimiterSplit")) {
    case SEQUENCE: return read_each(b, "pretokenizers", read_pre_tokenizer);
    case BYTE_LEVEL:
        if (flag_of(part, "add_prefix_space", true)) add_replacement(b, "\\A(?! )", " ");
        if (flag_of(part, "use_regex", true)) add_split(b, GPT2_WORD, ISOLATED);
        return add(b, NULL, (step){SPELL_BYTES});
    case METASPACE: return read_metaspace(b);
    case BY_PATTERN: return add_split(b, pattern_of(b), behavior_of(b));
    case BERT: return add_split(b, SPACE "+", REMOVED), add_split(b, BERT_PUNCTUATION, ISOLATED);
    case WORDS:
        return add(b, "[" IN_WORD "]+|[^" IN_WORD SPACE "]+", (step){SPLIT, .option = REMOVED, .inverts = true});
    case SPACES: return add_split(b, SPACE "+", REMOVED);
    case PUNCTUATION: return add_split(b, BERT_PUNCTUATION, behavior_of(b));
    case DIGITS: return add_split(b, "\\p{N}", flag_of(part, "individual_digits", false) ? ISOLATED : CONTIGUOUS);
    case DELIMITER: return add_split(b, quoted(b, text_of(b, "delimiter")), REMOVED);
    default: return;
    }
}

/* Decoders */

static void read_word_piece_decoder(const builder *b) {
    const char *prefix = quoted(b, text_of(b, "prefix"));
    add(b, kw_format(b->s, "\\A(?!%s)", prefix), (step){REPLACE, .with = span_of(" "), .skips_first = true});
    add(b, kw_format(b->s, "\\A%s", prefix), (step){REPLACE, .skips_first = true});
    if (!flag_of(b->part, "cleanup", true)) return;
    add_replacement(b, " (?=[.?!,]|n't|'(?:m|s|ve|re)|' )|(?<= ') ", "");
    add_replacement(b, " do not", " don't");
}

void read_decoder(kw_scope *s, kw_tokenizer *t, json_t *part) {
    enum { SEQUENCE, BYTE_LEVEL, METASPACE, WORD_PIECE, SUFFIX, REPLACEMENT, FALLBACK, FUSION, STRIP };
    const builder *b = &(builder){s, t, &t->decoders, part};
    if (!json_is_object(part)) return add(b, "\\A", (step){REPLACE, .with = span_of(" "), .skips_first = true});
    switch (type_among(s, part, "decoder",
                       "Sequence ByteLevel Metaspace WordPiece BPEDecoder Replace ByteFallback Fuse Strip")) {
    case SEQUENCE: return read_each(b, "decoders", read_decoder);
    case BYTE_LEVEL: return add(b, NULL, (step){READ_BYTES});
    case METASPACE:
        if (prepend_scheme(b) != NEVER)
            add(b, quoted(b, text_of(b, "replacement")), (step){REPLACE, .only_first = true});
        return add_replacement(b, quoted(b, text_of(b, "replacement")), " ");
    case WORD_PIECE: return read_word_piece_decoder(b);
    case SUFFIX:
        add(b, quoted(b, text_of(b, "suffix")), (step){REPLACE, .with = span_of(" "), .skips_last = true});
        return add_replacement(b, quoted(b, text_of(b, "suffix")), "");
    case REPLACEMENT: return add_replacement(b, pattern_of(b), text_of(b, "content"));
    case FALLBACK: return add(b, NULL, (step){READ_FALLBACK});
    case FUSION: return add(b, NULL, (step){FUSE});
    case STRIP:
        return add_replacement(b,
                               kw_format(s, "\\A(?:%1$s){0,%2$" PRId64 "}+|(?:%1$s){0,%3$" PRId64 "}\\z",
                                         quoted(b, text_of(b, "content")), int_field(s, part, "start"),
                                         int_field(s, part, "stop")),
                               "");
    default: return;
    }
}
