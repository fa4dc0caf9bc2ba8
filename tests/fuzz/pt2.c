/* Models. An input is an archive, or a JSON object of its members, which is zipped here so that the checksums hold.
 * The weights are loaded on the host, and the graph is run on Meta, where no size takes time. */
#include "fuzz.h"

#include <jansson.h>
#include <keyway/formats.h>
#include <stdlib.h>
#include <zip.h>

extern const kw_plugin kw_plugin_descriptor;

/* A string is a member's text, a number its length in zeros, and anything else is stored as JSON. */
static zip_source_t *member_source(kw_scope *s, zip_t *zip, const json_t *content) {
    static const char zeros[1 << 14];
    if (json_is_integer(content)) return zip_source_buffer(zip, zeros, json_integer_value(content) % sizeof zeros, 0);
    if (json_is_string(content))
        return zip_source_buffer(zip, json_string_value(content), json_string_length(content), 0);
    char *text = json_dumps(content, JSON_ENCODE_ANY | JSON_COMPACT);
    kw_defer(s, free, text);
    return zip_source_buffer(zip, text, strlen(text), 0);
}

static const char *zipped(kw_scope *s, json_t *members) {
    zip_source_t *archive = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_source_keep(archive);
    zip_t *zip = zip_open_from_source(archive, ZIP_TRUNCATE, NULL);
    const char *name;
    json_t *content;
    json_object_foreach(members, name, content) {
        zip_source_t *source = member_source(s, zip, content);
        zip_int64_t index = zip_file_add(zip, name, source, 0);
        if (index < 0) zip_source_free(source);
        zip_set_file_compression(zip, index, ZIP_CM_STORE, 0);
    }
    if (zip_close(zip) != 0) zip_discard(zip);
    zip_stat_t status = {0};
    if (zip_source_open(archive) == 0) zip_source_stat(archive, &status);
    char *bytes = kw_alloc(s, status.size + 1, 1);
    zip_source_read(archive, bytes, status.size);
    zip_source_free(archive);
    return as_file(bytes, status.size);
}

static void touch_all(kw_scope *s, kw_dict tensors) {
    for (int64_t i = 0; i < tensors.n; i++) touch(s, tensors.at[i].tensor);
}

static void run_on_samples(kw_scope *s, const kw_model *model) {
    kw_named_tensor *inputs = model ? kw_alloc(s, model->n_inputs, sizeof *inputs) : NULL;
    if (!inputs) return;
    for (int64_t i = 0; i < model->n_inputs; i++) {
        inputs[i].tensor = kw_tensor_new(s, model->device, model->inputs[i].dtype, model->inputs[i].sizes, NULL);
    }
    kw_model_run(s, model, (kw_dict){inputs, model->n_inputs});
}

void try_input(kw_scope *s, const uint8_t *data, size_t size) {
    start_once(&kw_plugin_descriptor);
    json_t *members = json_loadb((const char *)data, size, 0, NULL);
    const char *path = members ? zipped(s, members) : as_file(data, size);
    json_decref(members);
    const kw_model *model = kw_model_load(s, path, kw_host_device());
    if (!model) return;
    touch_all(s, model->parameters);
    touch_all(s, model->buffers);
    touch_all(s, model->constants);
    bool may_never_end = memmem(data, size, "while_loop", strlen("while_loop"));
    if (!may_never_end) run_on_samples(s, kw_model_load(s, path, kw_parse_device(s, "meta")));
}
