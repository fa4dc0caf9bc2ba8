/* Tokenizers and text models. */
#include "binding.h"

#include <keyway/text.h>

static const char *text_or_null(kw_value v) {
    return v.tag == KW_TAG_STRING ? v.string : NULL;
}

static kw_value load_tokenizer(kw_scope *s, const kw_value *args) {
    return kw_object_value(kw_tokenizer_load(s, args[0].string));
}

/* (tokenizer, bytes, flags) -> ids */
static kw_value encode(kw_scope *s, const kw_value *args) {
    PyObject *bytes = unbox(args[1].object);
    kw_ints ids;
    ids.at = kw_encode(s, object_in(s, args[0], "Tokenizer"), PyBytes_AsString(bytes), PyBytes_Size(bytes),
                       (int)args[2].i, &ids.n);
    return kw_ints_value(ids);
}

/* A text may hold zeros, so it is made here. */
static kw_value decode(kw_scope *s, const kw_value *args) {
    size_t size;
    const char *text = kw_decode(s, object_in(s, args[0], "Tokenizer"), args[1].ints, args[1].n, args[2].i, &size);
    PyObject *made = PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, NULL);
    if (!made) fail_with_exception(s);
    kw_object *box = made ? box_object(s, made) : NULL;
    Py_XDECREF(made);
    return kw_object_value(box);
}

/* (path, tokenizer, device) -> (model, session) */
static kw_value load_text_model(kw_scope *s, const kw_value *args) {
    kw_text_model *model = kw_text_model_load(s, args[0].string, text_or_null(args[1]),
                                              args[2].tag ? kw_device_text(s, args[2].device) : NULL);
    return kw_hold(s,
                   kw_list_value(KW_VALUES(kw_object_value(model), kw_object_value(kw_text_model_session(s, model)))));
}

static void pass_text(kw_scope *s, const char *text, size_t size, void *callable) {
    call_python(s, callable, KW_VALUES(kw_string_value(kw_format(s, "%.*s", (int)size, text))));
}

static kw_names names_of(kw_scope *s, kw_value list) {
    const char **names = kw_alloc(s, list.n + 1, sizeof *names);
    for (uint32_t i = 0; names && i < list.n; i++) names[i] = list.list[i].string;
    return (kw_names){names, names ? list.n : 0};
}

/* (model, prompt, settings, stop, names, tensors, on_text) -> the fields of Generated. A setting of None stays the
 * model's. */
static kw_value generate(kw_scope *s, const kw_value *args) {
    enum { MAX_TOKENS, TEMPERATURE, TOP_K, TOP_P, PENALTY, SEED, IS_CHAT, SYSTEM, N_SETTINGS };
    kw_text_model *model = object_in(s, args[0], "TextModel");
    kw_generate_options *o = kw_generate_defaults(s, model);
    const kw_value *given = args[2].list;
    if (!KW_CHECK(s, args[2].n == N_SETTINGS, "generate takes %d settings", N_SETTINGS)) return kw_none();
    if (given[TOP_K].tag || given[TOP_P].tag) o->temperature = o->temperature ?: 1;
    *o = (kw_generate_options){sizeof *o,
                               given[MAX_TOKENS].i,
                               given[TEMPERATURE].tag ? kw_as_float(given[TEMPERATURE]) : o->temperature,
                               given[TOP_K].tag ? given[TOP_K].i : o->top_k,
                               given[TOP_P].tag ? kw_as_float(given[TOP_P]) : o->top_p,
                               given[PENALTY].tag ? kw_as_float(given[PENALTY]) : o->repetition_penalty,
                               given[SEED].tag ? (uint64_t)given[SEED].i : o->seed,
                               names_of(s, args[3]),
                               given[IS_CHAT].i,
                               text_or_null(given[SYSTEM]),
                               dict_of(s, args[4], args[5]),
                               unbox(args[6].object) == Py_None ? NULL : pass_text,
                               unbox(args[6].object)};
    watch_signals(s);
    const kw_generated *made = kw_generate(s, model, text_or_null(args[1]), o);
    return made ? kw_hold(s, kw_list_value(KW_VALUES(kw_string_value(made->text), kw_ints_value(made->tokens),
                                                     kw_int(made->finish))))
                : kw_none();
}

static kw_value reset(kw_scope *s, const kw_value *args) {
    kw_text_model_reset(s, object_in(s, args[0], "TextModel"));
    return kw_none();
}

static kw_value embed(kw_scope *s, const kw_value *args) {
    kw_names texts = names_of(s, args[1]);
    watch_signals(s);
    return kw_tensor_value(kw_embed(s, object_in(s, args[0], "TextModel"), texts.at, texts.n));
}

const service text_services[] = {
    {"load_tokenizer", "s", load_tokenizer, LONG},
    {"encode_text", "vpi", encode},
    {"decode_ids", "vIb", decode},
    {"load_text_model", "svd", load_text_model, LONG},
    {"generate", "vvVSSTp", generate, LONG},
    {"reset_text_model", "v", reset},
    {"embed", "vS", embed, LONG},
    {NULL},
};
