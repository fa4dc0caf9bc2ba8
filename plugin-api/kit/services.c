/* The exported functions that pass a call on to a plugin. */
#include <keyway/private/services.h>

kw_tensors kw_trainable(kw_scope *s, kw_dict parameters) {
    return FORWARD(training, (kw_tensors){0}, trainable, parameters);
}

kw_dict kw_state_dict(kw_scope *s, const kw_session *session) {
    return FORWARD(training, (kw_dict){0}, state_dict, session);
}

void kw_load_state_dict(kw_scope *s, kw_dict state, kw_dict saved) {
    FORWARD(training, (void)0, load_state_dict, state, saved);
}

kw_optimizer *kw_sgd_new(kw_scope *s, kw_tensors parameters, const kw_sgd_options *given) {
    return FORWARD(training, NULL, sgd_new, parameters, given);
}

kw_optimizer *kw_adamw_new(kw_scope *s, kw_tensors parameters, const kw_adamw_options *given) {
    return FORWARD(training, NULL, adamw_new, parameters, given);
}

void kw_optimizer_set_lr(kw_scope *s, kw_optimizer *optimizer, double lr) {
    FORWARD(training, (void)0, set_lr, optimizer, lr);
}

void kw_optimizer_step(kw_scope *s, kw_optimizer *optimizer) {
    FORWARD(training, (void)0, step, optimizer);
}

void kw_save_checkpoint(kw_scope *s, const char *path, const kw_session *session, const kw_optimizer *optimizer) {
    FORWARD(training, (void)0, save_checkpoint, path, session, optimizer);
}

void kw_load_checkpoint(kw_scope *s, const char *path, const kw_session *session, kw_optimizer *optimizer) {
    FORWARD(training, (void)0, load_checkpoint, path, session, optimizer);
}

kw_program *kw_compile(kw_scope *s, const kw_graph *graph, int64_t n_weights) {
    return FORWARD(compiler, NULL, compile, graph, n_weights);
}

kw_values kw_program_run(kw_scope *s, kw_program *program, kw_values inputs) {
    return FORWARD(compiler, (kw_values){0}, run, program, inputs);
}

kw_tokenizer *kw_tokenizer_load(kw_scope *s, const char *path) {
    return FORWARD(text, NULL, tokenizer_load, path);
}

const int64_t *kw_encode(kw_scope *s, const kw_tokenizer *tokenizer, const char *text, size_t size, int flags,
                         int64_t *n_ids) {
    *n_ids = 0;
    return FORWARD(text, NULL, encode, tokenizer, text, size, flags, n_ids);
}

const char *kw_decode(kw_scope *s, const kw_tokenizer *tokenizer, const int64_t *ids, int64_t n_ids, bool skips_special,
                      size_t *size) {
    if (size) *size = 0;
    return FORWARD(text, "", decode, tokenizer, ids, n_ids, skips_special, size);
}

kw_text_model *kw_text_model_load(kw_scope *s, const char *path, const char *tokenizer, const char *device) {
    return FORWARD(text, NULL, model_load, path, tokenizer, device);
}

kw_session *kw_text_model_session(kw_scope *s, const kw_text_model *model) {
    return FORWARD(text, NULL, session, model);
}

kw_generate_options *kw_generate_defaults(kw_scope *s, const kw_text_model *model) {
    return FORWARD(text, NULL, defaults, model);
}

const kw_generated *kw_generate(kw_scope *s, kw_text_model *model, const char *prompt,
                                const kw_generate_options *options) {
    return FORWARD(text, NULL, generate, model, prompt, options);
}

void kw_text_model_reset(kw_scope *s, kw_text_model *model) {
    FORWARD(text, (void)0, reset, model);
}

kw_tensor *kw_embed(kw_scope *s, kw_text_model *model, const char *const *texts, int64_t n_texts) {
    return FORWARD(text, kw_placeholder(), embed, model, texts, n_texts);
}
