/* A model that reads or writes text, and the parts of generating with it. */
#pragma once

#include "tokenizer/tokenizer.h"

struct kw_text_model {
    kw_object object;
    kw_session *session;     /* These five are retained. */
    kw_model *encoder;       /* Or NULL. Its outputs are the session's inputs after the first two. */
    kw_tokenizer *tokenizer; /* Or NULL. */
    json_t *generation;      /* transformers' generation_config.json, or NULL. */
    json_t *settings;        /* What keyway-export has found out, or NULL. docs/text.md describes it. */
    id_list end_tokens;
    int64_t context; /* The most tokens that a text can have. */

    id_list history;
    int64_t n_fed; /* Of the history, to the session. */
    bool is_chatting;
};

/* model.c */
kw_tokenizer *tokenizer_load(kw_scope *outer, const char *path);
kw_text_model *text_model_load(kw_scope *outer, const char *path, const char *tokenizer, const char *device);
void text_model_reset(kw_scope *s, kw_text_model *m);
bool require_tokenizer(kw_scope *s, const kw_text_model *m);

/* prompt.c: adds a prompt's tokens to the history. It gives what an encoder is to get. */
kw_dict add_prompt(kw_scope *s, kw_text_model *m, const char *prompt, const kw_generate_options *options);

/* sample.c */
kw_generate_options *generate_defaults(kw_scope *s, const kw_text_model *m);
bool check_sampling(kw_scope *s, const kw_generate_options *options);

/* The logits are contiguous float32 on the host, and are changed. `n_new` tokens of the history were generated. */
int64_t sample(kw_scope *s, const kw_text_model *m, const kw_generate_options *options, kw_object *generator,
               kw_tensor *logits, int64_t n_new);

/* stream.c: turns the new tokens of a history into text as they come */

typedef struct new_text {
    const kw_text_model *model;
    const kw_generate_options *options;
    int64_t context, n_read; /* The tokens from `context` up to `n_read` only decide how the later ones read. */
    text_buffer text;
    int64_t n_shown;
} new_text;

/* False once a stop string has come. */
bool show_new_text(kw_scope *s, new_text *stream, bool is_last);

/* generate.c and embed.c */
const kw_generated *generate(kw_scope *s, kw_text_model *m, const char *prompt, const kw_generate_options *given);
kw_tensor *embed(kw_scope *outer, kw_text_model *m, const char *const *texts, int64_t n_texts);
