/* Writes a graph and its weights as a .pt2 archive. */
#include "save.h"
#include "io/replace.h"
#include "zip_stream.h"

#include <keyway/keyway.h>
#include <keyway/shapes.h>
#include <stdlib.h>

/* A folder of the archive with tensors in it. Those that share a storage share a member. */
typedef struct folder {
    const char *name, *member_prefix;
    json_t *config;
    json_t *members; /* By the address of a storage. */
} folder;

typedef struct saver {
    zip_writer *zip;
    folder weights, constants;
    json_t *inputs, *input_specs;
} saver;

static void add_member(kw_scope *s, zip_writer *zip, const char *name, const void *bytes, size_t n) {
    add_to_zip(s, zip, kw_format(s, "model/%s", name), bytes, n);
}

static void add_text(kw_scope *s, zip_writer *zip, const char *name, const char *text) {
    add_member(s, zip, name, text, strlen(text));
}

const char *json_text(kw_scope *s, const json_t *json) {
    char *text = kw_ok(s) ? json_dumps(json, JSON_COMPACT) : NULL;
    if (!text) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the text of a model");
    kw_defer(s, free, text);
    return kw_ok(s) ? text : "";
}

static const char *add_storage(kw_scope *s, zip_writer *zip, folder *f, const kw_tensor *t) {
    const char *address = kw_format(s, "%p", (void *)t->storage);
    if (json_object_get(f->members, address)) return json_string_value(json_object_get(f->members, address));
    const char *member = kw_format(s, "%s_%zu", f->member_prefix, json_object_size(f->members));
    set_member(s, f->members, address, json_string(member));
    add_member(s, zip, kw_format(s, "data/%s/%s", f->name, member), t->storage->memory, t->storage->bytes);
    return member;
}

/* A host tensor stays on its storage, so that tied weights stay tied. */
static void add_tensor(kw_scope *s, saver *w, folder *f, kw_named_tensor named, bool is_parameter) {
    if (!KW_CHECK(s, named.name && named.tensor, "every tensor that is saved needs a name and a value") ||
        !KW_CHECK(s,
                  !json_object_get(w->weights.config, named.name) && !json_object_get(w->constants.config, named.name),
                  "two tensors are called \"%s\"", named.name)) {
        return;
    }
    kw_tensor *t = kw_resolve_neg(s, kw_resolve_conj(s, named.tensor));
    if (!(t->flags & KW_IS_HOST)) t = kw_to_host(s, t);
    json_t *meta = tensor_meta(s, t, is_parameter && kw_is_inexact(t->dtype));
    json_t *entry = pack(s, "{ss sb sb sO}", "path_name", add_storage(s, w->zip, f, t), "is_param", is_parameter,
                         "use_pickle", false, "tensor_meta", meta);
    if (entry) set_member(s, f->config, named.name, json_incref(entry));
    kw_error_context(s, "\"%s\"", named.name);
}

/* `kind` is "parameter", "buffer" or "tensor_constant". */
static void add_state(kw_scope *s, saver *w, const char *kind, kw_named_tensor named, const char *input) {
    bool is_constant = strcmp(kind, "tensor_constant") == 0;
    add_tensor(s, w, is_constant ? &w->constants : &w->weights, named, strcmp(kind, "parameter") == 0);
    json_t *spec = pack(s, "{s{ss} ss}", "arg", "name", input, kw_format(s, "%s_name", kind), named.name);
    if (strcmp(kind, "buffer") == 0) set_member(s, spec, "persistent", json_true());
    append(s, w->input_specs, pack(s, "{sO}", kind, spec));
    append(s, w->inputs, tensor_argument(s, input));
}

/* Returns the names of the inputs that are left for the caller. */
static json_t *add_inputs(kw_scope *s, saver *w, const graph_writer *g, const kw_graph_state *state) {
    static const char *const kinds[] = {"parameter", "buffer", "tensor_constant"};
    const kw_dict groups[] = {state->parameters, state->buffers, state->constants};
    kw_ints inputs = kw_graph_inputs(g->graph);
    int64_t n_state = groups[0].n + groups[1].n + groups[2].n;
    if (!KW_CHECK(s, n_state <= inputs.n,
                  "the graph takes %" PRId64 " inputs, fewer than the %" PRId64 " tensors to save", inputs.n,
                  n_state)) {
        return NULL;
    }
    int64_t next = 0;
    for (int k = 0; k < KW_COUNT(groups); k++) {
        for (int64_t i = 0; i < groups[k].n; i++)
            add_state(s, w, kinds[k], groups[k].at[i], g->names[inputs.at[next++]]);
    }
    for (const lifted *constant = g->constants; constant; constant = constant->next) {
        add_state(s, w, "tensor_constant", (kw_named_tensor){constant->name, constant->tensor}, constant->name);
    }
    json_t *names = pack(s, "[]");
    for (; next < inputs.n; next++) {
        json_t *argument = tensor_argument(s, g->names[inputs.at[next]]);
        append(s, w->inputs, argument);
        append(s, w->input_specs, pack(s, "{s{sO}}", "user_input", "arg", argument));
        append(s, names, pack(s, "s", g->names[inputs.at[next]]));
    }
    return names;
}

static json_t *tree_node(kw_scope *s, const char *type, const char *context, json_t *children) {
    return pack(s, "{ss? ss? sO}", "type", type, "context", context, "children_spec", children);
}

static json_t *tuple_of_leaves(kw_scope *s, size_t n) {
    json_t *leaves = pack(s, "[]");
    for (size_t i = 0; i < n; i++) append(s, leaves, tree_node(s, NULL, NULL, pack(s, "[]")));
    return tree_node(s, "builtins.tuple", "null", leaves);
}

/* The module takes its inputs by position, and returns a tuple. */
static json_t *call_signature(kw_scope *s, json_t *input_names, size_t n_outputs) {
    json_t *positional = tuple_of_leaves(s, json_array_size(input_names));
    json_t *keywords = tree_node(s, "builtins.dict", "[]", pack(s, "[]"));
    json_t *call = tree_node(s, "builtins.tuple", "null", pack(s, "[OO]", positional, keywords));
    const char *in_spec = json_text(s, pack(s, "[iO]", 1, call));
    const char *out_spec = json_text(s, pack(s, "[iO]", 1, tuple_of_leaves(s, n_outputs)));
    return pack(s, "{s[] s[] ss ss sO}", "inputs", "outputs", "in_spec", in_spec, "out_spec", out_spec,
                "forward_arg_names", input_names);
}

/* The TRAINING verifier is the one that allows a graph to write to its inputs. */
static json_t *program_json(kw_scope *s, const saver *w, const graph_writer *g, json_t *input_names) {
    enum { SCHEMA_MINOR = 20, ATEN_OPSET = 10 };
    json_t *output_specs = pack(s, "[]");
    for (size_t i = 0; i < json_array_size(g->outputs); i++) {
        append(s, output_specs, pack(s, "{s{sO}}", "user_output", "arg", json_array_get(g->outputs, i)));
    }
    json_t *graph = pack(s, "{sO sO sO sO s{} s{} s{} s{} sb}", "inputs", w->inputs, "outputs", g->outputs, "nodes",
                         g->nodes, "tensor_values", g->tensor_values, "sym_int_values", "sym_bool_values",
                         "sym_float_values", "custom_obj_values", "is_single_tensor_return", false);
    json_t *call = call_signature(s, input_names, json_array_size(g->outputs));
    json_t *module = pack(s, "{sO s{sO sO} s[{ss sO}] s{} s{}}", "graph", graph, "signature", "input_specs",
                          w->input_specs, "output_specs", output_specs, "module_call_graph", "fqn", "", "signature",
                          call, "metadata", "treespec_namedtuple_fields");
    return pack(s, "{sO s{si} s{} s{si si} s[s] ss s[]}", "graph_module", module, "opset_version", "aten", ATEN_OPSET,
                "range_constraints", "schema_version", "major", SCHEMA_MAJOR, "minor", SCHEMA_MINOR, "verifiers",
                "TRAINING", "torch_version", "2.14", "guards_code");
}

static folder folder_new(kw_scope *s, const char *name, const char *member_prefix) {
    json_t *config = pack(s, "{}");
    return (folder){name, member_prefix, config, pack(s, "{}")};
}

static void add_config(kw_scope *s, zip_writer *zip, const folder *f) {
    const char *text = json_text(s, pack(s, "{sO}", "config", f->config));
    add_text(s, zip, kw_format(s, "data/%s/model_%s_config.json", f->name, f->name), text);
}

static void fill_archive(kw_scope *s, zip_writer *zip, const kw_graph *graph, const kw_graph_state *state) {
    static const char *const fixed[][2] = {
        {"archive_format", "pt2"},
        {"archive_version", "0"},
        {"byteorder", "little"},
        {".data/version", "6\n"},
        {"data/sample_inputs/model.pt", ""},
    };
    saver w = {zip, folder_new(s, "weights", "weight")};
    w.constants = folder_new(s, "constants", "tensor");
    w.inputs = pack(s, "[]");
    w.input_specs = pack(s, "[]");
    graph_writer g = write_graph(s, graph);
    json_t *input_names = add_inputs(s, &w, &g, state);
    add_config(s, zip, &w.weights);
    add_config(s, zip, &w.constants);
    add_text(s, zip, "models/model.json", json_text(s, program_json(s, &w, &g, input_names)));
    for (int i = 0; i < KW_COUNT(fixed); i++) add_text(s, zip, fixed[i][0], fixed[i][1]);
}

typedef struct contents {
    const kw_graph *graph;
    const kw_graph_state *state;
} contents;

static void put_archive(kw_scope *s, FILE *stream, const void *data) {
    const contents *saved = data;
    zip_writer *zip = begin_zip(s, stream);
    if (!zip) return;
    fill_archive(s, zip, saved->graph, saved->state);
    end_zip(s, zip);
}

void pt2_save(kw_scope *s, const char *path, const kw_graph *graph, const kw_graph_state *state) {
    if (!KW_CHECK(s, path && graph, "saving needs a path and a graph")) return;
    kw_scope saving = kw_scope_within(s);
    static const kw_graph_state no_state;
    file_replace_by(&saving, path, put_archive, &(contents){graph, state ?: &no_state});
    kw_error_context(&saving, "%s", path);
    kw_scope_close(&saving);
}
