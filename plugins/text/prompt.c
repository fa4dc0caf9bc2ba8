/* What a model gets before it generates: a text, a turn of a chat, or tensors. */
#include "text.h"

#include <keyway/keyway.h>

/* keyway-export has rendered the template around these places. */
static span template_part(kw_scope *s, json_t *chat, const char *name) {
    return span_of(string_field(s, chat, name));
}

static span said(json_t *chat, const char *text) {
    static const char spaces[] = " \t\n\r\f\v";
    span whole = span_of(text + (flag_of(chat, "trims", false) ? strspn(text, spaces) : 0));
    while (flag_of(chat, "trims", false) && whole.n > 0 && strchr(spaces, whole.at[whole.n - 1])) whole.n--;
    return whole;
}

static void add_turn(kw_scope *s, kw_text_model *m, const char *prompt, const char *system) {
    json_t *chat = json_object_get(m->settings, "chat");
    if (!KW_CHECK(s, chat, "the model's file holds no chat template, so it can only continue a text")) return;
    span parts[5], *next = parts;
    if (system && !m->is_chatting) {
        (void)KW_CHECK(s, json_object_get(chat, "before_system"),
                       "the model's chat template has no place for a system message");
        *next++ = template_part(s, chat, "before_system");
        *next++ = said(chat, system);
    }
    *next++ = template_part(s, chat, m->is_chatting ? "after_reply" : system ? "after_system" : "before_first");
    *next++ = said(chat, prompt);
    *next++ = template_part(s, chat, "before_reply");
    encode_parts(s, m->tokenizer, parts, next - parts, &m->history);
}

static void add_given_ids(kw_scope *s, kw_text_model *m, kw_dict inputs) {
    kw_tensor *ids = inputs.n == 1 ? inputs.at[0].tensor : kw_dict_get(s, inputs, "input_ids");
    (void)KW_CHECK(s, (ids->dtype == KW_INT64 || ids->dtype == KW_INT32) && ids->numel == kw_size(s, ids, -1),
                   "input_ids must be the integers of one text, not %s", kw_tensor_text(s, ids));
    ids = kw_to_host(s, kw_to(s, ids, KW_INT64));
    for (int64_t i = 0; i < ids->numel && kw_ok(s); i++) APPEND(s, m->history, ((const int64_t *)kw_data(ids))[i]);
}

kw_dict add_prompt(kw_scope *s, kw_text_model *m, const char *prompt, const kw_generate_options *options) {
    (void)KW_CHECK(s, !prompt != (options->inputs.n == 0), "generating needs either a prompt or inputs");
    (void)KW_CHECK(s, !options->is_chat || (prompt && !m->encoder),
                   "a chat needs a prompt, and a model that has no encoder");
    (void)KW_CHECK(s, options->is_chat || !options->system, "a system message goes only with a chat");
    if (!kw_ok(s) || (m->encoder && !prompt)) return options->inputs;
    if (!prompt) add_given_ids(s, m, options->inputs);
    if (!prompt || !require_tokenizer(s, m)) return (kw_dict){0};
    options->is_chat ? add_turn(s, m, prompt, options->system)
                     : encode_text(s, m->tokenizer, span_of(prompt), KW_ADD_SPECIAL_TOKENS, &m->history);
    json_t *start = json_object_get(m->generation, "bos_token_id");
    if (m->history.n == 0 && json_is_integer(start)) APPEND(s, m->history, json_integer_value(start));
    kw_named_tensor *ids = m->encoder ? kw_alloc(s, 1, sizeof *ids) : NULL;
    if (!ids) return (kw_dict){0};
    (void)KW_CHECK(s, m->encoder->n_inputs > 0 && m->encoder->inputs[0].dtype == KW_INT64,
                   "the model's encoder takes no text, but the tensor \"%s\"",
                   m->encoder->n_inputs > 0 ? m->encoder->inputs[0].name : "");
    ids->tensor = kw_tensor_from(s, m->history.at, KW_INT64, KW_INTS(1, m->history.n));
    m->history.n = 0;
    return (kw_dict){ids, 1};
}
