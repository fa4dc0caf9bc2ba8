/* Makes a model of an exported program. Its signature says what each input and output of the graph is. */
#include "inputs/signature.h"
#include "pt2.h"

#include <keyway/private/library.h>
#include <keyway/private/words.h>

typedef struct loader {
    signature *signature;
    kw_named_tensor *state;
    int64_t n_state;
    weights *weights;
    graph_reader reader;
    json_t *graph;
    json_t *input_specs;
    json_t *output_specs;
    json_t *state_values; /* The graph's value for each name of a parameter, buffer or constant. */
} loader;

static json_t *read_specs(kw_scope *s, json_t *both, const char *key, json_t *arguments, const char *known) {
    json_t *specs = array_field(s, both, key);
    KW_CHECK(s, json_array_size(specs) == json_array_size(arguments), "the signature has %zu %s for the graph's %zu",
             json_array_size(specs), key, json_array_size(arguments));
    for (size_t i = 0; i < json_array_size(specs) && kw_ok(s); i++) {
        const char *kind = expect_variant(s, json_array_get(specs, i), key).kind;
        if (!has_word(known, kind))
            kw_fail(s, KW_UNSUPPORTED, "Keyway does not run a graph with \"%s\" in its %s", kind, key);
    }
    return specs;
}

/* Loads the tensors of one kind, and makes them the graph's next inputs. */
static kw_dict add_state(kw_scope *s, loader *l, const char *kind, const char *name_key) {
    int64_t first = l->n_state;
    for (size_t i = 0; i < json_array_size(l->input_specs) && kw_ok(s); i++) {
        json_t *spec = json_object_get(json_array_get(l->input_specs, i), kind);
        if (!spec) continue;
        const char *name = arena_text(s, &l->signature->memory, string_field(s, spec, name_key));
        l->state[l->n_state++] = (kw_named_tensor){name, weights_get(s, l->weights, name)};
        int64_t value = graph_add_input(s, &l->reader, name_in(json_object_get(spec, "arg")));
        set_member(s, l->state_values, name, json_integer(value));
    }
    return (kw_dict){l->state + first, l->n_state - first};
}

/* Inputs that were fixed at export have no name, and no node refers to them. */
json_t *user_inputs(kw_scope *s, json_t *input_specs) {
    json_t *arguments = adopt_json(s, json_array());
    for (size_t i = 0; i < json_array_size(input_specs) && kw_ok(s); i++) {
        json_t *argument = json_object_get(json_object_get(json_array_get(input_specs, i), "user_input"), "arg");
        if (!name_in(argument)) continue;
        if (json_array_append(arguments, argument) != 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for the inputs");
    }
    return arguments;
}

/* The input of the graph that a buffer_mutation, parameter_mutation or user_input_mutation names. */
static kw_value mutated_input(kw_scope *s, const loader *l, variant spec) {
    int subject_length = (int)(strlen(spec.kind) - strlen("_mutation"));
    const char *name = string_field(s, spec.value, kw_format(s, "%.*s_name", subject_length, spec.kind));
    bool is_user_input = strcmp(spec.kind, "user_input_mutation") == 0;
    json_t *value = json_object_get(is_user_input ? l->reader.values : l->state_values, name);
    bool is_input = value && json_integer_value(value) < kw_graph_inputs(l->reader.graph).n;
    KW_CHECK(s, is_input, "the graph has a %s of \"%s\", which it does not take", spec.kind, name);
    return kw_ref(json_integer_value(value));
}

/* A functional graph returns the new values of what it changes. Storing them in nodes of its own makes it behave
 * like the graph that it came from, so that whoever runs it need not tell the two apart. */
static void add_outputs(kw_scope *s, loader *l) {
    json_t *outputs = array_field(s, l->graph, "outputs");
    kw_value *returned = kw_alloc(s, json_array_size(outputs), sizeof *returned);
    int64_t n = 0;
    for (size_t i = 0; i < json_array_size(outputs) && kw_ok(s); i++) {
        variant spec = expect_variant(s, json_array_get(l->output_specs, i), "output_specs");
        kw_value value = read_argument(s, &l->reader, json_array_get(outputs, i));
        if (strstr(spec.kind, "_mutation")) {
            kw_value target = mutated_input(s, l, spec);
            kw_graph_add_node(s, l->reader.graph, kw_find_op(s, "aten::copy_"), KW_VALUES(target, value), NULL, 1);
        } else {
            returned[n++] = value;
        }
    }
    kw_graph_finish(s, l->reader.graph, (kw_values){returned, n});
}

static void read_all_specs(kw_scope *s, loader *l, json_t *specs) {
    const char *inputs = "parameter buffer tensor_constant user_input constant_input";
    const char *outputs = "user_output loss_output buffer_mutation parameter_mutation user_input_mutation";
    l->input_specs = read_specs(s, specs, "input_specs", array_field(s, l->graph, "inputs"), inputs);
    l->output_specs = read_specs(s, specs, "output_specs", array_field(s, l->graph, "outputs"), outputs);
}

json_t *read_program(kw_scope *s, archive *a, const char *name) {
    json_t *program = archive_json(s, a, kw_format(s, "models/%s.json", name));
    int64_t major = int_field(s, object_field(s, program, "schema_version"), "major");
    if (major != SCHEMA_MAJOR) {
        kw_fail(s, KW_UNSUPPORTED, "its schema version is %" PRId64 ", and Keyway reads version %d", major,
                SCHEMA_MAJOR);
    }
    return program;
}

/* A model on an accelerator may have some tensors on the CPU too. */
static const char *device_type_of(json_t *graph) {
    const char *name;
    json_t *tensor;
    json_object_foreach(json_object_get(graph, "tensor_values"), name, tensor) {
        const char *type = json_string_value(json_object_get(json_object_get(tensor, "device"), "type"));
        if (type && strcmp(type, "cpu") != 0) return type;
    }
    return "cpu";
}

static kw_model *read_model(kw_scope *s, kw_archive *package, const char *name, kw_device device) {
    json_t *program = read_program(s, package->zip, name);
    json_t *module = object_field(s, program, "graph_module");
    loader l = {.graph = object_field(s, module, "graph")};
    l.state_values = adopt_json(s, json_object());
    l.weights = weights_open(s, package, name, device);
    drop_effect_tokens(l.graph, json_object_get(module, "signature"));
    require_operators(s, l.graph);
    read_all_specs(s, &l, object_field(s, module, "signature"));
    l.signature = read_signature(s, program, user_inputs(s, l.input_specs));
    l.reader = graph_begin(s, device, device_type_of(l.graph));
    l.state = kw_alloc(s, json_array_size(l.input_specs), sizeof *l.state);
    if (!kw_ok(s)) return NULL;

    kw_model parts = {
        .device = device, .inputs = l.signature->inputs, .n_inputs = l.signature->n_inputs, .graph = l.reader.graph};
    parts.parameters = add_state(s, &l, "parameter", "parameter_name");
    parts.buffers = add_state(s, &l, "buffer", "buffer_name");
    parts.constants = add_state(s, &l, "tensor_constant", "tensor_constant_name");
    for (int64_t i = 0; i < parts.n_inputs; i++) graph_add_input(s, &l.reader, parts.inputs[i].name);
    graph_add_nodes(s, &l.reader, l.graph);
    add_outputs(s, &l);
    archive_finish(s, package->zip);
    return kw_models_table(s) ? kw_models_table(s)->model_new(s, &parts, &l.signature->head) : NULL;
}

/* An absent device is no fault of the file, so it must fail first. Using it is what makes its backend say why. */
static void require_device(kw_scope *s, kw_device device) {
    kw_scope probe = kw_scope_within(s);
    kw_storage_new(&probe, device, 0);
    kw_scope_close(&probe);
}

kw_model *load_program(kw_scope *s, kw_archive *package, const char *program, kw_device device) {
    device = kw_resolve_device(s, device);
    require_device(s, device);
    if (!KW_CHECK(s, package, "there is no archive to load from")) return NULL;
    kw_scope reading = kw_scope_within(s);
    program = choose_program(&reading, package->zip, program);
    kw_model *model = kw_ok(&reading) ? kw_object_retain(read_model(&reading, package, program, device)) : NULL;
    if (!model) forget_weights(package); /* Some may not have been read. */
    kw_error_context(&reading, "%s", package->name);
    kw_scope_close(&reading);
    return (kw_model *)kw_give(s, kw_object_value(model)).object;
}

kw_model *pt2_load(kw_scope *s, const char *path, kw_device device) {
    require_device(s, kw_resolve_device(s, device));
    kw_scope reading = kw_scope_within(s);
    kw_model *model = kw_object_retain(load_program(&reading, open_package(&reading, path), NULL, device));
    kw_scope_close(&reading);
    return (kw_model *)kw_give(s, kw_object_value(model)).object;
}
