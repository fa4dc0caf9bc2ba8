/* Loads a tokenizer, or a model with all that its archive says about text. */
#include "io/file.h"
#include "text.h"

#include <keyway/keyway.h>
#include <keyway/private/library.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

static span read_whole(kw_scope *s, const open_file *file) {
    const kw_storage *bytes = file && check_json_bytes(s, file->bytes) ? file_range(s, file, 0, file->bytes, 1) : NULL;
    return bytes ? (span){bytes->memory, (int64_t)bytes->bytes} : span_of("");
}

/* NULL if it has none. */
static kw_tokenizer *archived_tokenizer(kw_scope *s, kw_archive *archive, const char *path) {
    size_t size = 0;
    const char *text = kw_archive_extra(s, archive, "tokenizer.json", &size);
    kw_tokenizer *t = text ? read_tokenizer(s, (span){text, (int64_t)size}) : NULL;
    if (text) kw_error_context(s, "%s: tokenizer.json", path);
    return t;
}

static const char *tokenizer_path(kw_scope *s, const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? kw_format(s, "%s/tokenizer.json", path) : path;
}

kw_tokenizer *tokenizer_load(kw_scope *outer, const char *path) {
    if (!KW_CHECK(outer, path, "a tokenizer needs a path")) return NULL;
    kw_scope work = kw_scope_within(outer), *s = &work;
    const open_file *file = file_open(s, path = tokenizer_path(s, path), false);
    bool is_archive = file && file_starts_with(file, "PK");
    kw_tokenizer *t =
        is_archive ? archived_tokenizer(s, kw_archive_open(s, path), path) : read_tokenizer(s, read_whole(s, file));
    if (!is_archive) kw_error_context(s, "%s", path);
    (void)KW_CHECK(s, t, "%s holds no tokenizer.json", path);
    kw_object_retain(t);
    kw_scope_close(s);
    return (kw_tokenizer *)kw_give(outer, kw_object_value(t)).object;
}

static json_t *archived_json(kw_scope *s, kw_archive *archive, const char *name) {
    size_t size = 0;
    const char *text = kw_archive_extra(s, archive, name, &size);
    json_t *json = text ? expect_json(s, parse_json(s, text, size), JSON_OBJECT, "the file") : NULL;
    if (text) kw_error_context(s, "%s", name);
    return json;
}

/* NULL if there is none beside the tokenizer. */
static json_t *settings_beside(kw_scope *s, const char *tokenizer) {
    const char *file = tokenizer_path(s, tokenizer), *slash = strrchr(file, '/');
    const char *path = kw_format(s, "%.*sgeneration_config.json", slash ? (int)(slash + 1 - file) : 0, file);
    if (access(path, F_OK) != 0) return NULL;
    span text = read_whole(s, file_open(s, path, false));
    json_t *json = parse_json(s, text.at, text.n);
    kw_error_context(s, "%s", path);
    return json;
}

/* A model without settings shows its limits in its buffers: a cache has the sizes [batch, heads, tokens, features]. */
static void find_limits(kw_scope *s, kw_text_model *m) {
    json_t *ends = json_object_get(m->generation, "eos_token_id");
    if (json_is_integer(ends)) APPEND(s, m->end_tokens, json_integer_value(ends));
    for (size_t i = 0; i < json_array_size(ends); i++)
        APPEND(s, m->end_tokens, json_integer_value(json_array_get(ends, i)));
    int64_t longest = 0;
    for (kw_dict state = m->session->buffers; state.n > 0; state.n--, state.at++) {
        kw_tensor *t = state.at->tensor;
        if (t->dim == 4 && t->sizes[2] > longest) longest = t->sizes[2];
        if (strcmp(state.at->name, "end_tokens") != 0) continue;
        t = kw_to_host(s, kw_to(s, t, KW_INT64));
        for (int64_t i = 0; i < t->numel && kw_ok(s); i++) APPEND(s, m->end_tokens, ((const int64_t *)kw_data(t))[i]);
    }
    m->context = json_integer_value(json_object_get(m->settings, "context")) ?: longest ?: INT64_MAX;
}

static void destroy_text_model(kw_object *object) {
    kw_text_model *m = (kw_text_model *)object;
    kw_object_release(m->session);
    kw_object_release(m->encoder);
    kw_object_release(m->tokenizer);
    json_decref(m->generation);
    json_decref(m->settings);
    free(m->end_tokens.at);
    free(m->history.at);
}

/* Parsing a tokenizer takes about as long as loading a small model, so it gets a thread. */
typedef struct side_job {
    span json;
    kw_tokenizer *tokenizer; /* Retained. NULL after a failure, which the caller then meets for itself. */
    pthread_t thread;
    bool has_started;
} side_job;

static void *read_aside(void *data) {
    side_job *job = data;
    kw_scope own = kw_scope_open();
    job->tokenizer = kw_object_retain(read_tokenizer(&own, job->json));
    kw_scope_close(&own);
    return NULL;
}

static void begin_reading(kw_scope *s, side_job *job, kw_archive *archive) {
    size_t size = 0;
    job->json.at = kw_archive_extra(s, archive, "tokenizer.json", &size);
    job->json.n = (int64_t)size;
    job->has_started = job->json.at && pthread_create(&job->thread, NULL, read_aside, job) == 0;
}

kw_text_model *text_model_load(kw_scope *outer, const char *path, const char *tokenizer, const char *device) {
    static const kw_type type = {"TextModel", destroy_text_model};
    kw_text_model *m = kw_object_new(outer, &type, sizeof *m);
    if (!m) return NULL;
    kw_scope work = kw_scope_within(outer), *s = &work;
    kw_set_inference_mode(s, true);
    kw_archive *archive = kw_archive_open(s, path);
    side_job job = {0};
    if (!tokenizer) begin_reading(s, &job, archive);
    m->generation = json_incref((tokenizer ? settings_beside(s, tokenizer) : NULL)
                                    ?: archived_json(s, archive, "generation_config.json"));
    m->settings = json_incref(archived_json(s, archive, "keyway.json"));
    m->session = kw_object_retain(kw_session_new(s, kw_archive_load(s, archive, NULL, device)));
    kw_names programs = kw_archive_programs(s, archive);
    for (int64_t i = 0; i < programs.n && programs.n > 1; i++) {
        if (strcmp(programs.at[i], "encoder") == 0)
            m->encoder = kw_object_retain(kw_archive_load(s, archive, "encoder", device));
    }
    if (job.has_started) pthread_join(job.thread, NULL);
    m->tokenizer =
        job.tokenizer
            ?: kw_object_retain(tokenizer ? tokenizer_load(s, tokenizer) : archived_tokenizer(s, archive, path));
    if (kw_ok(s)) find_limits(s, m);
    kw_scope_close(s);
    return kw_ok(outer) ? m : NULL;
}

void text_model_reset(kw_scope *s, kw_text_model *m) {
    if (!KW_CHECK(s, m, "there is no text model")) return;
    if (m->n_fed > 0) kw_session_reset(s, m->session);
    if (kw_ok(s)) m->history.n = m->n_fed = m->is_chatting = false;
}

bool require_tokenizer(kw_scope *s, const kw_text_model *m) {
    return KW_CHECK(s, m->tokenizer,
                    "the model's file holds no tokenizer; export it with keyway-export, or name its tokenizer.json");
}
