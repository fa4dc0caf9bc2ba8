/* Tokenizers of a few tokens, and a decoder that counts. */
#include "../formats/builder.h"

#include <keyway/text.h>
#include <stdio.h>

TestSuite(text, .init = start_runtime, .fini = close_scope);

#define TOKENIZERS SOURCE_DIR "/tests/fuzz/tokenizers/"

static kw_tensor *as_tensor(kw_ints ids) {
    return kw_tensor_from(s, ids.at, KW_INT64, KW_INTS(ids.n));
}

static kw_ints encoded(const kw_tokenizer *tokenizer, const char *text, int flags) {
    kw_ints ids;
    ids.at = kw_encode(s, tokenizer, text, strlen(text), flags, &ids.n);
    return ids;
}

static const char *text_file(const char *name, const char *text) {
    return scratch_file(name, text, strlen(text));
}

Test(text, each_kind_of_tokenizer_encodes_and_decodes) {
    const struct {
        const char *file;
        kw_ints ids;
        const char *decoded;
    } kinds[] = {
        {"byte_level.json", KW_INTS(9, 6, 2, 7, 9), " ab é"},
        {"byte_fallback.json", KW_INTS(1, 8, 4, 2, 3), "ab é"},
        {"word_pieces.json", KW_INTS(1, 3, 4, 5, 2), "ab e"},
    };
    for (int64_t i = 0; i < KW_COUNT(kinds); i++) {
        const kw_tokenizer *tokenizer = kw_tokenizer_load(s, kw_format(s, TOKENIZERS "%s", kinds[i].file));
        kw_ints ids = encoded(tokenizer, "ab é", KW_ADD_SPECIAL_TOKENS);
        EXPECT_TENSOR(as_tensor(ids), as_tensor(kinds[i].ids), 0);
        cr_expect_str_eq(kw_decode(s, tokenizer, ids.at, ids.n, true, NULL), kinds[i].decoded);
    }
}

Test(text, a_special_token_is_read_only_on_request) {
    const kw_tokenizer *tokenizer = kw_tokenizer_load(s, TOKENIZERS "word_pieces.json");
    EXPECT_NUMBERS(as_tensor(encoded(tokenizer, "a[SEP]", KW_READ_SPECIAL_TOKENS)), 3, 2);
    EXPECT_NUMBERS(as_tensor(encoded(tokenizer, "a[SEP]", 0)), 3, 0, 0, 0);
}

Test(text, bad_text_and_unknown_features_are_named) {
    encoded(kw_tokenizer_load(s, TOKENIZERS "word_pieces.json"), "abc\xff", 0);
    EXPECT_ERROR(KW_INVALID, "UTF-8", "byte 3");
    kw_tokenizer_load(s, text_file("odd.json", "{\"model\": {\"type\": \"Morfessor\"}}"));
    EXPECT_ERROR(KW_UNSUPPORTED, "odd.json", "Morfessor");
}

/* It has these normalizers, and one token. */
static const kw_tokenizer *tokenizer_of(const char *normalizers, const char *token, int id) {
    const char *form = "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [%s]},"
                       " \"model\": {\"type\": \"BPE\", \"vocab\": {\"%s\": %d}, \"merges\": []}}";
    return kw_tokenizer_load(s, text_file("tokenizer.json", kw_format(s, form, normalizers, token, id)));
}

Test(text, what_is_past_a_limit_is_refused_with_the_limit) {
    const char *step = "{\"type\": \"Lowercase\"}", *steps = step;
    for (int i = 0; i < 64; i++) steps = kw_format(s, "%s, %s", steps, step);
    tokenizer_of(steps, "a", 0);
    EXPECT_ERROR(KW_INVALID, "limit of 64 steps");
    tokenizer_of(step, "a", 1 << 22);
    EXPECT_ERROR(KW_INVALID, "limit of 4194303");
    tokenizer_of(step, kw_format(s, "%*s", 7 << 20, ""), 0);
    EXPECT_ERROR(KW_INVALID, "limit is 6291456");
    int64_t n_ids;
    kw_encode(s, tokenizer_of(step, "a", 0), "refused unread", (1 << 30) + 1, 0, &n_ids);
    EXPECT_ERROR(KW_INVALID, "limit of 1073741824 bytes");
}

/* After the token i comes i + 1. Tokens 3 and 4 are the two bytes of é. */
static const char *counter(const char *generation) {
    size_t size;
    return write_archive(&(program){
        .inputs = INPUT(T("input_ids")) INPUT(T("position")),
        .values = "'input_ids':" META(5, 7, INT(1) INT(1), INT(1) INT(1), 0) "'position':" META(5, 7, "", "", 0),
        .nodes = BINARY("add.Tensor", T("input_ids"), INT(1), "next")
            ATEN("one_hot.default", ARG("self", T("next")) ARG("num_classes", INT(10)), T("y")),
        .edits = {{"extra/tokenizer.json", file_bytes(TOKENIZERS "byte_level.json", &size)},
                  {"extra/generation_config.json", generation},
                  {"extra/keyway.json", "{\"context\": 7}"}}});
}

static void add_piece(kw_scope *inner, const char *text, size_t size, void *data) {
    (void)inner;
    sprintf(strchr(data, '\0'), "[%.*s]", (int)size, text);
}

Test(text, a_generation_says_why_it_ended) {
    kw_text_model *model = kw_text_model_load(s, counter("{}"), NULL, NULL);
    kw_generate_options *options = kw_generate_defaults(s, model);
    EXPECT_OK();
    char pieces[256] = "";
    options->inputs = KW_DICT({"input_ids", as_tensor(KW_INTS(0))});
    options->on_text = add_piece;
    options->data = pieces;
    const kw_generated *made = kw_generate(s, model, NULL, options);
    EXPECT_OK();
    cr_expect_eq(made->finish, KW_FULL_CONTEXT);
    cr_expect_str_eq(pieces, "[b][ ][é][ab][ ab]");

    options->max_tokens = 2;
    cr_expect_eq(kw_generate(s, model, NULL, options)->finish, KW_MAX_TOKENS);
    options->max_tokens = 0;
    options->stop = KW_NAMES("éa");
    made = kw_generate(s, model, NULL, options);
    cr_expect_eq(made->finish, KW_STOP_STRING);
    cr_expect_str_eq(made->text, "b ");

    made = kw_generate(s, kw_text_model_load(s, counter("{\"eos_token_id\": [2]}"), NULL, NULL), NULL, options);
    cr_expect_eq(made->finish, KW_END_TOKEN);
    EXPECT_NUMBERS(as_tensor(made->tokens), 1, 2);
}

Test(text, the_command_says_what_a_model_cannot_do) {
    const char *keyway = BUILD_DIR "/tools/keyway", *digits = SOURCE_DIR "/tools/examples/digits/model.pt2";
    EXPECT_TEXT(shell("%s generate %s --prompt a", keyway, digits).output, "no decoder", "--cache");
    EXPECT_TEXT(shell("echo a | %s embed %s", keyway, digits).output, "no text encoder");
    EXPECT_TEXT(shell("%s generate %s --chat --prompt a", keyway, counter("{}")).output, "no chat template");
    EXPECT_TEXT(shell("%s generate %s --prompt 11111111", keyway, counter("{}")).output, "context of 7 tokens is full");
}
