/* Tokenizers, generating text, and embedding it. The plugin "text" serves these calls. The scope owns every result; to
 * keep a tokenizer or a text model longer, use kw_object_retain. Texts are UTF-8. */
#pragma once

#include <keyway/formats.h>

/* Any number of threads may share one. */
typedef struct kw_tokenizer kw_tokenizer;

/* Reads a tokenizer.json, or that of a .pt2 file. Its truncation and padding are not applied. NULL on failure. */
KW_API kw_tokenizer *kw_tokenizer_load(kw_scope *s, const char *path);

enum {
    KW_ADD_SPECIAL_TOKENS = 1 << 0, /* Such as [CLS] and [SEP], around the text. */
    KW_READ_SPECIAL_TOKENS = 1 << 1 /* One that the text spells out becomes that token. Not for a user's text. */
};

/* Both store the length of their result, which is 0 after a failure. `size` may be NULL in kw_decode, whose text ends
 * with a zero, and which passes over ids that have no token. */
KW_API const int64_t *kw_encode(kw_scope *s, const kw_tokenizer *tokenizer, const char *text, size_t size, int flags,
                                int64_t *n_ids);
KW_API const char *kw_decode(kw_scope *s, const kw_tokenizer *tokenizer, const int64_t *ids, int64_t n_ids,
                             bool skips_special, size_t *size);

/* A model with its tokenizer, settings and session, for one thread at a time. */
typedef struct kw_text_model kw_text_model;

/* `tokenizer` is a tokenizer.json or its folder, to use in place of the archive's, with the generation_config.json
 * beside it. It and `device` may be NULL. NULL on failure. */
KW_API kw_text_model *kw_text_model_load(kw_scope *s, const char *path, const char *tokenizer, const char *device);

/* For kw_session_set_threads and kw_session_cancel. */
KW_API kw_session *kw_text_model_session(kw_scope *s, const kw_text_model *model);

typedef struct kw_generate_options {
    size_t struct_size;
    int64_t max_tokens; /* 0 is no limit but the context's. */
    double temperature; /* 0 is greedy. */
    int64_t top_k;      /* 0 turns each of these three off. */
    double top_p, repetition_penalty;
    uint64_t seed;
    kw_names stop; /* The text ends before the first of these. */

    /* The prompt is a user's turn, after those of the calls before. Only the first takes `system`, which may be NULL.
     */
    bool is_chat;
    const char *system;

    /* In place of a prompt: "input_ids", or whatever an encoder takes, such as log-mel features. */
    kw_dict inputs;

    /* It gets the new text as it comes, in whole characters. Failing the scope ends the call. It may be NULL. */
    void (*on_text)(kw_scope *s, const char *text, size_t size, void *data);
    void *data;
} kw_generate_options;

/* The model's own settings, and a seed from the system. */
KW_API kw_generate_options *kw_generate_defaults(kw_scope *s, const kw_text_model *model);

typedef enum kw_finish { KW_END_TOKEN, KW_STOP_STRING, KW_MAX_TOKENS, KW_FULL_CONTEXT } kw_finish;

typedef struct kw_generated {
    const char *text; /* Empty if the model has no tokenizer. */
    kw_ints tokens;   /* With the end token, if one came. */
    kw_finish finish;
    int64_t n_prompt_tokens;
    double prompt_seconds, seconds; /* Up to the first new token, and after it. */
} kw_generated;

/* Continues a prompt, or answers it. With NULL options it takes the defaults. A call that is no chat, or that fails
 * once the model has run, ends the conversation. NULL on failure. */
KW_API const kw_generated *kw_generate(kw_scope *s, kw_text_model *model, const char *prompt,
                                       const kw_generate_options *options);

/* Starts a new conversation. */
KW_API void kw_text_model_reset(kw_scope *s, kw_text_model *model);

/* A float32 row on the host for each text, pooled as sentence-transformers does. A text is cut at the model's longest.
 */
KW_API kw_tensor *kw_embed(kw_scope *s, kw_text_model *model, const char *const *texts, int64_t n_texts);
