/* What an archive holds, from its graphs alone: so also for one that cannot be loaded. */
#include "inputs/signature.h"
#include "save.h"

/* A size that varies is "?". */
static const char *type_text(kw_scope *s, json_t *meta) {
    json_t *sizes = json_object_get(meta, "sizes");
    const char *text = "";
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        json_t *fixed = json_object_get(json_array_get(sizes, i), "as_int");
        text = kw_format(s, "%s%s%s", text, i ? ", " : "",
                         fixed ? kw_format(s, "%" PRId64, (int64_t)json_integer_value(fixed)) : "?");
    }
    return meta ? kw_format(s, "%s[%s]", kw_dtype_name(pt2_dtype(s, int_field(s, meta, "dtype"))), text) : "no tensor";
}

static json_t *names_json(kw_scope *s, kw_names names) {
    json_t *list = pack(s, "[]");
    for (int64_t i = 0; i < names.n; i++) append(s, list, pack(s, "s", names.at[i]));
    return list;
}

static json_t *describe_outputs(kw_scope *s, json_t *specs, json_t *tensors, kw_names keys) {
    json_t *rows = pack(s, "[]");
    for (size_t i = 0; i < json_array_size(specs) && kw_ok(s); i++) {
        variant spec = expect_variant(s, json_array_get(specs, i), "output_specs");
        int64_t n = (int64_t)json_array_size(rows);
        if (strstr(spec.kind, "_mutation")) continue;
        const char *type = type_text(s, json_object_get(tensors, name_in(json_object_get(spec.value, "arg")) ?: ""));
        append(s, rows,
               pack(s, "{ss ss ss}", "name", kw_format(s, "output_%" PRId64, n), "key", n < keys.n ? keys.at[n] : "",
                    "type", type));
    }
    return rows;
}

/* Those that share a member are counted at the first. */
static json_t *describe_weights(kw_scope *s, archive *a, const char *program) {
    static const char *const folders[] = {"weights", "constants"};
    json_t *rows = pack(s, "[]"), *counted = pack(s, "{}"), *entry;
    for (int i = 0; i < KW_COUNT(folders); i++) {
        const char *name, *config = kw_format(s, "data/%s/%s_%s_config.json", folders[i], program, folders[i]);
        json_t *entries = object_field(s, archive_json(s, a, config), "config");
        json_object_foreach(entries, name, entry) {
            const char *member = kw_format(s, "data/%s/%s", folders[i], string_field(s, entry, "path_name"));
            const char *kind = i                                                  ? "constant"
                               : json_is_true(json_object_get(entry, "is_param")) ? "parameter"
                                                                                  : "buffer";
            json_t *meta = json_object_get(entry, "tensor_meta");
            append(s, rows,
                   pack(s, "{ss ss ss sI}", "name", name, "kind", kind, "type",
                        type_text(s, json_is_object(meta) ? meta : NULL), "bytes",
                        (json_int_t)(json_object_get(counted, member) ? 0 : archive_size(s, a, member))));
            set_member(s, counted, member, json_null());
        }
    }
    return rows;
}

static json_t *describe_program(kw_scope *s, archive *a, const char *name) {
    json_t *program = read_program(s, a, name), *module = object_field(s, program, "graph_module");
    json_t *graph = object_field(s, module, "graph"), *specs = object_field(s, module, "signature"),
           *inputs = pack(s, "[]");
    drop_effect_tokens(graph, specs);
    const signature *g = read_signature(s, program, user_inputs(s, array_field(s, specs, "input_specs")));
    if (!g) return NULL;
    for (int64_t i = 0; i < g->n_inputs; i++)
        append(s, inputs, pack(s, "{ss ss}", "name", g->inputs[i].name, "type", g->inputs[i].text));
    json_t *outputs = describe_outputs(s, array_field(s, specs, "output_specs"),
                                       json_object_get(graph, "tensor_values"), g->head.output_keys);
    json_t *held = describe_weights(s, a, name);
    return pack(s, "{ss sO sO sO sO}", "name", name, "inputs", inputs, "outputs", outputs, "weights", held,
                "missing_operators", names_json(s, missing_operators(s, graph)));
}

void *describe_package(kw_scope *s, kw_archive *package) {
    kw_names names = package_programs(s, package);
    if (!kw_ok(s)) return NULL;
    json_t *programs = pack(s, "[]");
    for (int64_t i = 0; i < names.n; i++) append(s, programs, describe_program(s, package->zip, names.at[i]));
    json_t *report = pack(s, "{sO sO}", "programs", programs, "extra_files",
                          names_json(s, archive_find(s, package->zip, "extra/", "")));
    kw_error_context(s, "%s", package->name);
    return report;
}
