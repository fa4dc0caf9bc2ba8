/* The functions of keyway/formats.h, most of which pass the call on to a plugin. */
#include <keyway/private/models.h>
#include <keyway/private/services.h>

kw_tensor *kw_dict_get(kw_scope *s, kw_dict dict, const char *name) {
    for (int64_t i = 0; i < dict.n; i++) {
        if (dict.at[i].name && strcmp(dict.at[i].name, name) == 0) return dict.at[i].tensor;
    }
    kw_fail(s, KW_INVALID, "none of the %" PRId64 " tensors is called \"%s\"", dict.n, name);
    return kw_placeholder();
}

kw_dict kw_model_run(kw_scope *s, const kw_model *model, kw_dict inputs) {
    return kw_session_run(s, kw_session_new(s, model), inputs);
}

const char *kw_model_output(kw_scope *s, const kw_model *model, const char *key) {
    if (!KW_CHECK(s, model && key, "looking up an output needs a model and a key") || !kw_models_table(s)) return "";
    kw_names keys = kw_models_table(s)->signature(s, model)->output_keys;
    const char *known = "";
    for (int64_t i = 0; i < keys.n; i++) {
        if (strcmp(keys.at[i], key) == 0) return kw_format(s, "output_%" PRId64, i);
        known = kw_format(s, "%s \"%s\"", known, keys.at[i]);
    }
    kw_fail(s, KW_INVALID, "the model has no output \"%s\"; it has%s", key, known);
    return "";
}

void kw_session_set_threads(kw_scope *s, kw_session *session, int threads) {
    if (KW_CHECK(s, session, "there is no session") &&
        KW_CHECK(s, threads >= 0, "a session cannot have %d threads", threads))
        ((session_head *)session)->threads = threads;
}

void kw_session_cancel(kw_session *session) {
    if (session) __atomic_store_n(&((session_head *)session)->is_cancelled, true, __ATOMIC_RELAXED);
}

kw_model *kw_archive_load(kw_scope *s, kw_archive *archive, const char *program, const char *device) {
    kw_device parsed = device ? kw_parse_device(s, device) : KW_NO_DEVICE;
    return FORWARD(archives, NULL, load, archive, program, parsed);
}

kw_dict kw_read_tensors(kw_scope *s, const char *path) {
    return FORWARD(formats, (kw_dict){0}, read_tensors, path);
}

void kw_write_tensors(kw_scope *s, const char *path, kw_dict tensors) {
    FORWARD(formats, (void)0, write_tensors, path, tensors);
}

kw_model *kw_model_load(kw_scope *s, const char *path, kw_device device) {
    return FORWARD(formats, NULL, model_load, path, device);
}

kw_session *kw_session_new(kw_scope *s, const kw_model *model) {
    return FORWARD(models, NULL, session_new, model);
}

kw_dict kw_session_run(kw_scope *s, kw_session *session, kw_dict inputs) {
    return FORWARD(models, (kw_dict){0}, session_run, session, inputs);
}

void kw_session_reset(kw_scope *s, kw_session *session) {
    FORWARD(models, (void)0, session_reset, session);
}

void kw_session_share(kw_scope *s, kw_session *first, kw_session *second) {
    FORWARD(models, (void)0, session_share, first, second);
}

void kw_set_optimize(kw_scope *s, bool on) {
    FORWARD(models, (void)0, set_optimize, on);
}

void kw_graph_save(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state) {
    FORWARD(formats, (void)0, graph_save, path, graph, state);
}

void kw_set_mmap(kw_scope *s, bool on) {
    FORWARD(archives, (void)0, set_mmap, on);
}

kw_archive *kw_archive_open(kw_scope *s, const char *path) {
    return FORWARD(archives, NULL, open, path);
}

kw_archive *kw_archive_in_memory(kw_scope *s, const void *bytes, size_t size) {
    return FORWARD(archives, NULL, in_memory, bytes, size);
}

kw_names kw_archive_programs(kw_scope *s, const kw_archive *archive) {
    return FORWARD(archives, (kw_names){0}, programs, archive);
}

const char *kw_archive_extra(kw_scope *s, kw_archive *archive, const char *name, size_t *size) {
    return FORWARD(archives, NULL, extra, archive, name, size);
}
