/* Exported models and files of tensors. */
#include "binding.h"

#include <keyway/formats.h>

/* A list of (name, tensor). */
static kw_value pairs_of(kw_scope *s, kw_dict dict) {
    kw_value *pairs = kw_alloc(s, dict.n, sizeof *pairs);
    for (int64_t i = 0; pairs && i < dict.n; i++) {
        kw_values pair = KW_VALUES(kw_string_value(dict.at[i].name), kw_tensor_value(dict.at[i].tensor));
        pairs[i] = kw_hold(s, kw_list_value(pair));
    }
    return kw_list_value((kw_values){pairs, dict.n});
}

/* An empty name is none. */
static kw_dict dict_of(kw_scope *s, kw_value names, kw_value tensors) {
    KW_CHECK(s, names.n == tensors.n, "%" PRIu32 " names do not fit %" PRIu32 " tensors", names.n, tensors.n);
    kw_named_tensor *items = kw_alloc(s, names.n, sizeof *items);
    for (int64_t i = 0; items && i < names.n; i++) {
        const char *name = names.list[i].string;
        items[i] = (kw_named_tensor){name[0] ? name : NULL, tensors.tensors[i]};
    }
    return (kw_dict){items, items ? names.n : 0};
}

/* (path, device) -> (session, parameters, buffers, names of the inputs) */
static kw_value load_model(kw_scope *s, const kw_value *args) {
    const kw_model *model = kw_model_load(s, args[0].string, args[1].device);
    const kw_session *session = kw_session_new(s, model);
    kw_value *inputs = session ? kw_alloc(s, model->n_inputs, sizeof *inputs) : NULL;
    if (!inputs) return kw_none();
    for (int64_t i = 0; i < model->n_inputs; i++) inputs[i] = kw_string_value(model->inputs[i].name);
    kw_value parameters = pairs_of(s, session->parameters), buffers = pairs_of(s, session->buffers);
    kw_value names = kw_list_value((kw_values){inputs, model->n_inputs});
    return kw_hold(s, kw_list_value(KW_VALUES(kw_object_value(session), parameters, buffers, names)));
}

static kw_value run_model(kw_scope *s, const kw_value *args) {
    kw_session *session = object_in(s, args[0], "Session");
    if (!args[3].i) kw_set_optimize(s, false);
    return pairs_of(s, kw_session_run(s, session, dict_of(s, args[1], args[2])));
}

static kw_value read_tensors(kw_scope *s, const kw_value *args) {
    return pairs_of(s, kw_read_tensors(s, args[0].string));
}

static kw_value write_tensors(kw_scope *s, const kw_value *args) {
    kw_write_tensors(s, args[0].string, dict_of(s, args[1], args[2]));
    return kw_none();
}

const service model_services[] = {
    {"load_model", "sd", load_model, LONG},
    {"run_model", "vSTb", run_model, LONG},
    {"read_tensors", "s", read_tensors, LONG},
    {"write_tensors", "sST", write_tensors, LONG},
    {NULL},
};
