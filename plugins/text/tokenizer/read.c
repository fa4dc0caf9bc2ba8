/* Reads a tokenizer.json as a whole: its added tokens, and the special ones that go around a text. */
#include "tokenizer.h"

int type_among(kw_scope *s, json_t *part, const char *what, const char *known) {
    const char *type = json_string_value(part) ?: string_field(s, part, "type");
    size_t length = strlen(type);
    for (int position = 0; *known && kw_ok(s); position++, known += *known == ' ') {
        size_t n = strcspn(known, " ");
        if (n == length && strncmp(known, type, n) == 0) return position;
        known += n;
    }
    kw_fail(s, KW_UNSUPPORTED, "Keyway lacks the %s \"%s\"", what, type);
    return -1;
}

/* jansson takes no zero in a key, so until a text is kept, a noncharacter stands for it. */
#define STAND_IN "\xef\xb7\x90"

static span without_zeros(kw_scope *s, span json) {
    char *copy = memmem(json.at, json.n, "\\u0000", strlen("\\u0000")) ? kw_alloc(s, json.n + 1, 1) : NULL;
    if (!copy) return json;
    for (char *at = memcpy(copy, json.at, json.n); (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (strncmp(at + 1, "u0000", strlen("u0000")) == 0) at[2] = 'F', at[3] = at[4] = 'D';
    }
    return (span){copy, json.n};
}

span with_zeros(kw_scope *s, kw_tokenizer *t, span text) {
    char *copy = memmem(text.at, text.n, STAND_IN, strlen(STAND_IN)) ? arena_alloc(s, &t->memory, text.n + 1, 1) : NULL,
         *next = copy;
    for (int64_t at = 0; copy && at < text.n; at++) {
        bool is_zero = strncmp(text.at + at, STAND_IN, strlen(STAND_IN)) == 0;
        *next++ = (char)(is_zero ? 0 : text.at[at]);
        at += is_zero ? (int64_t)strlen(STAND_IN) - 1 : 0;
    }
    return copy ? (span){copy, next - copy} : text;
}

span kept_text(kw_scope *s, kw_tokenizer *t, json_t *text, const char *what) {
    return with_zeros(
        s, t, span_of(text && !json_is_null(text) ? arena_text(s, &t->memory, expect_string(s, text, what)) : ""));
}

static bool check_id(kw_scope *s, int64_t id) {
    return KW_CHECK(s, id >= 0 && id <= MAX_TOKEN_ID, "the id %" PRId64 " is not between 0 and the limit of %d", id,
                    MAX_TOKEN_ID);
}

token *add_token(kw_scope *s, kw_tokenizer *t, int64_t id, span text) {
    if (!check_id(s, id) || !RESERVE(s, t->tokens, id + 1 - t->tokens.n)) return NULL;
    while (t->tokens.n <= id) t->tokens.at[t->tokens.n++] = (token){{NULL}};
    t->tokens.at[id].text = text;
    return &t->tokens.at[id];
}

/* The normalizer's steps are those from `first` up to `end`. */
static void read_added_tokens(kw_scope *s, kw_tokenizer *t, json_t *list, int64_t first, int64_t end) {
    int64_t n = (int64_t)json_array_size(list), bytes = 0;
    span *sought = kw_alloc(s, n + 1, sizeof *sought);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        json_t *row = json_array_get(list, i);
        span text = kept_text(s, t, json_object_get(row, "content"), "content");
        token *added = add_token(s, t, int_field(s, row, "id"), text);
        if (added)
            *added = (token){text,
                             added->score,
                             flag_of(row, "special", false),
                             flag_of(row, "single_word", false),
                             flag_of(row, "lstrip", false),
                             flag_of(row, "rstrip", false)};
        kw_scope turn = kw_scope_within(s);
        span normal = flag_of(row, "normalized", false) ? normalized(&turn, t, first, end, text) : text;
        char *kept = arena_alloc(&turn, &t->memory, normal.n + 1, 1);
        if (kept) sought[i] = (span){memcpy(kept, normal.at, normal.n), normal.n};
        kw_scope_close(&turn);
        bytes += text.n > sought[i].n ? text.n : sought[i].n;
    }
    for (int kind = 0; kind < N_ADDED_KINDS; kind++) t->added[kind] = trie_new(s, &t->memory, bytes);
    for (int64_t i = 0; i < n && kw_ok(s); i++) {
        json_t *row = json_array_get(list, i);
        int64_t id = int_field(s, row, "id");
        trie_add(&t->added[flag_of(row, "normalized", false) ? NORMALIZED_TOKENS : RAW_TOKENS], sought[i], id);
        if (flag_of(row, "special", false))
            trie_add(&t->added[TEMPLATE_TOKENS], span_of(json_string_value(json_object_get(row, "content")) ?: ""), id);
    }
}

static void add_id(kw_scope *s, id_list *to, json_t *id) {
    if (check_id(s, expect_int(s, id, "a special token's id"))) APPEND(s, *to, json_integer_value(id));
}

static void read_template(kw_scope *s, kw_tokenizer *t, json_t *part) {
    json_t *items = array_field(s, part, "single");
    id_list *side = &t->before;
    for (size_t i = 0; i < json_array_size(items) && kw_ok(s); i++) {
        variant item = expect_variant(s, json_array_get(items, i), "single");
        if (strcmp(item.kind, "Sequence") == 0) side = &t->after;
        if (strcmp(item.kind, "Sequence") == 0) continue;
        json_t *ids = array_field(
            s, object_field(s, object_field(s, part, "special_tokens"), string_field(s, item.value, "id")), "ids");
        for (size_t k = 0; k < json_array_size(ids); k++) add_id(s, side, json_array_get(ids, k));
    }
}

static void read_post_processor(kw_scope *s, kw_tokenizer *t, json_t *part) {
    enum { BYTE_LEVEL, TEMPLATE, SEQUENCE };
    int type = json_is_object(part)
                   ? type_among(s, part, "post-processor",
                                "ByteLevel TemplateProcessing Sequence BertProcessing RobertaProcessing")
                   : BYTE_LEVEL;
    json_t *parts = type == SEQUENCE ? array_field(s, part, "processors") : NULL;
    for (size_t i = 0; i < json_array_size(parts); i++) read_post_processor(s, t, json_array_get(parts, i));
    if (type == TEMPLATE) read_template(s, t, part);
    if (type > SEQUENCE) add_id(s, &t->before, json_array_get(array_field(s, part, "cls"), 1));
    if (type > SEQUENCE) add_id(s, &t->after, json_array_get(array_field(s, part, "sep"), 1));
}

static void destroy_tokenizer(kw_object *object) {
    kw_tokenizer *t = (kw_tokenizer *)object;
    for (int64_t i = 0; i < t->steps.n; i++) pcre2_code_free(t->steps.at[i].pattern);
    for (int64_t i = 0; i < t->decoders.n; i++) pcre2_code_free(t->decoders.at[i].pattern);
    void *lists[] = {t->steps.at, t->decoders.at, t->tokens.at, t->before.at, t->after.at};
    for (int i = 0; i < KW_COUNT(lists); i++) free(lists[i]);
    map_clear(&t->merges, NULL);
    arena_free(&t->memory);
}

kw_tokenizer *read_tokenizer(kw_scope *outer, span text) {
    static const kw_type type = {"Tokenizer", destroy_tokenizer};
    kw_tokenizer *t = kw_object_new(outer, &type, sizeof *t);
    if (!t) return NULL;
    kw_scope work = kw_scope_within(outer), *s = &work;
    text = without_zeros(s, text);
    json_t *file = parse_json(s, text.at, text.n);
    (void)KW_CHECK(s, json_is_object(json_object_get(file, "model")),
                   "it has no \"model\", so it is no tokenizer.json");
    read_model(s, t, json_object_get(file, "model"));
    APPEND(s, t->steps, (step){FIND_ADDED, .option = TEMPLATE_TOKENS});
    APPEND(s, t->steps, (step){FIND_ADDED, .option = RAW_TOKENS});
    int64_t first = t->steps.n;
    read_normalizer(s, t, json_object_get(file, "normalizer"));
    read_added_tokens(s, t, json_object_get(file, "added_tokens"), first, t->steps.n);
    APPEND(s, t->steps, (step){FIND_ADDED, .option = NORMALIZED_TOKENS});
    read_pre_tokenizer(s, t, json_object_get(file, "pre_tokenizer"));
    read_post_processor(s, t, json_object_get(file, "post_processor"));
    read_decoder(s, t, json_object_get(file, "decoder"));
    kw_scope_close(s);
    return kw_ok(outer) ? t : NULL;
}
