#include "builder.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zip.h>

static const char *as_json(const char *text) {
    char *json = kw_alloc(s, strlen(text) + 1, 1);
    for (char *to = json; *text; text++) {
        if (text[0] == ',' && (text[1] == ']' || text[1] == '}')) continue;
        *to++ = *text == '\'' ? '"' : *text == '`' ? '\'' : *text;
    }
    return json;
}

/* The graph's inputs or outputs, which repeat what the signature's specs say. */
static const char *arguments_of(const char *specs) {
    json_t *list = json_loads(as_json(kw_format(s, "[%s]", specs)), 0, NULL);
    cr_assert_not_null(list, "bad specs: %s", specs);
    const char *arguments = "";
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *arg = json_object_get(json_object_iter_value(json_object_iter(json_array_get(list, i))), "arg");
        char *text = json_dumps(arg, 0);
        const char *format = json_object_get(arg, "name") ? "%s{'as_tensor':%s}," : "%s%s,";
        arguments = kw_format(s, format, arguments, text ? text : "{'as_int':0}");
        free(text);
    }
    json_decref(list);
    return arguments;
}

static const char *program_json(const program *p) {
    const char *inputs = p->inputs ?: STATE("parameter", "w") INPUT(T("x"));
    const char *outputs = p->outputs ?: OUTPUT(T("y"));
    const char *values = p->values ?: "'x':" PAIR;
    const char *graph =
        kw_format(s, "{'inputs':[%s],'outputs':[%s],'nodes':[%s],'tensor_values':{%s},'sym_int_values':{%s}}",
                  arguments_of(inputs), arguments_of(outputs), p->nodes ?: BINARY("mul.Tensor", T("x"), T("w"), "y"),
                  values, values);
    return as_json(kw_format(s,
                             "{'graph_module':{'graph':%s,'signature':{'input_specs':[%s],'output_specs':[%s]},"
                             "'module_call_graph':[{'signature':{%s}}]},"
                             "'range_constraints':{%s},'guards_code':[%s],"
                             "'schema_version':{'major':8,'minor':99},'added_later':1}",
                             graph, inputs, outputs, p->call ?: "", p->ranges ?: "", p->guards ?: ""));
}

static void put(zip_t *zip, const program *p, const char *name, const void *data, size_t n) {
    const char *path = kw_format(s, "%s%s", p->folder ?: "model/", name);
    if (!data) {
        cr_assert_eq(zip_delete(zip, zip_name_locate(zip, path, 0)), 0);
        return;
    }
    zip_int64_t index = zip_file_add(zip, path, zip_source_buffer(zip, data, n, 0), ZIP_FL_OVERWRITE);
    cr_assert_eq(zip_set_file_compression(zip, index, p->deflated ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0), 0);
}

const char *write_archive(const program *p) {
    static const float weight[] = {1, 2, 3, 4, 5, 6};
    static int serial;
    const char *config = kw_format(s, "{'config':{%s}}", p->weights ?: WEIGHT("w", "weight_0", PAIR));
    const member_edit members[] = {
        {"data/weights/empty", ""},
        {"data/weights/model_weights_config.json", as_json(config)},
        {"data/constants/model_constants_config.json", "{\"config\":{}}"},
        {"models/model.json", program_json(p)},
        {"archive_format", "pt2"},
        {"archive_version", "0"},
        {"byteorder", "little"},
        p->edits[0],
        p->edits[1],
        p->edits[2],
    };
    const char *path = scratch_path(kw_format(s, "model%d.pt2", serial++));
    zip_t *zip = zip_open(path, ZIP_CREATE, NULL);
    cr_assert_not_null(zip);
    put(zip, p, "data/weights/weight_0", weight, sizeof weight);
    for (const member_edit *m = members; m < members + KW_COUNT(members) && m->name; m++) {
        put(zip, p, m->name, m->text, m->text ? strlen(m->text) : 0);
    }
    cr_assert_eq(zip_close(zip), 0);
    return path;
}

kw_model *load_program(const program *p) {
    return kw_model_load(s, write_archive(p), KW_NO_DEVICE);
}

kw_tensor *output(kw_dict outputs, int n) {
    return kw_dict_get(s, outputs, kw_format(s, "output_%d", n));
}

char *file_bytes(const char *path, size_t *n) {
    struct stat status;
    cr_assert_eq(stat(path, &status), 0, "%s is missing", path);
    char *bytes = kw_alloc(s, status.st_size + 1, 1);
    FILE *file = fopen(path, "rb");
    cr_assert_not_null(file);
    *n = fread(bytes, 1, status.st_size, file);
    fclose(file);
    return bytes;
}
