/* Turns the nodes of an exported graph into calls of Keyway's operators. */
#include "io/file_limits.h"
#include "listing.h"
#include "pt2.h"

#include <keyway/inspect.h>
#include <stdlib.h>

static const char operator_prefix[] = "torch.ops.";

static bool is_python_function(const char *target) {
    return strncmp(target, operator_prefix, strlen(operator_prefix)) != 0;
}

/* "torch.ops.aten.add.Tensor" is aten::add.Tensor, and the overload "default" has no name.
 * Python's arithmetic on sizes, such as "_operator.add" or "math.trunc", is sym::add or sym::trunc. */
static const char *operator_name(kw_scope *s, const char *target) {
    if (is_python_function(target)) {
        const char *dot = strrchr(target, '.');
        return kw_format(s, "sym::%s", dot ? dot + 1 : target);
    }
    const char *space = target + strlen(operator_prefix);
    const char *name = strchrnul(space, '.');
    int space_length = (int)(name - space);
    if (*name) name++;
    const char *overload = strchrnul(name, '.');
    int length = strcmp(overload, ".default") == 0 ? (int)(overload - name) : (int)strlen(name);
    return kw_format(s, "%.*s::%.*s", space_length, space, length, name);
}

/* Adds the targets of a graph and of its subgraphs to the keys of `targets`. */
static void collect_targets(kw_scope *s, json_t *graph, json_t *targets) {
    size_t i;
    size_t j;
    json_t *node;
    json_t *input;
    json_array_foreach(json_object_get(graph, "nodes"), i, node) {
        set_member(s, targets, string_field(s, node, "target"), json_null());
        json_array_foreach(json_object_get(node, "inputs"), j, input) {
            json_t *subgraph = json_object_get(json_object_get(input, "arg"), "as_graph");
            if (subgraph) collect_targets(s, json_object_get(subgraph, "graph"), targets);
        }
    }
}

static int by_name(const void *name, const void *op) {
    return strcmp(name, kw_op_name(*(const kw_op *const *)op));
}

/* kw_op_named would keep every unknown name for good, and kw_find_op would search for the nearest to each. */
kw_names missing_operators(kw_scope *s, json_t *graph) {
    const kw_op *const *defined;
    int64_t n_defined = kw_ops(s, &defined);
    json_t *targets = adopt_json(s, json_object());
    collect_targets(s, graph, targets);
    const char **missing = kw_alloc(s, json_object_size(targets), sizeof *missing);
    int64_t n = 0;
    for (void *at = json_object_iter(targets); at && kw_ok(s); at = json_object_iter_next(targets, at)) {
        const char *target = json_object_iter_key(at);
        const char *name = operator_name(s, target);
        if (marks_region(target) || bsearch(name, defined, n_defined, sizeof *defined, by_name)) continue;
        missing[n++] = is_python_function(target) ? target : name;
    }
    return (kw_names){missing, n};
}

void require_operators(kw_scope *s, json_t *graph) {
    kw_names missing = missing_operators(s, graph);
    bool has_aten = false; /* Only PyTorch's own have decompositions. */
    for (int64_t i = 0; i < missing.n; i++) has_aten |= strncmp(missing.at[i], "aten::", strlen("aten::")) == 0;
    if (missing.n == 0) return;
    const char *advice = has_aten ? "save program.run_decompositions() instead, or add a plugin that has them"
                                  : "add a plugin that has them";
    kw_fail(s, KW_UNSUPPORTED, "no loaded plugin defines these operators; %s:%s", advice, listing(s, missing));
}

graph_reader graph_begin(kw_scope *s, kw_device device, const char *device_type) {
    kw_graph *graph = kw_graph_new(s);
    return (graph_reader){graph, device, device_type, adopt_json(s, json_object())};
}

void graph_define(kw_scope *s, const graph_reader *reader, const char *name, int64_t value) {
    if (!name || !kw_ok(s)) return;
    set_member(s, reader->values, name, json_integer(value));
    kw_graph_label(s, reader->graph, value, name, kw_none());
}

int64_t graph_add_input(kw_scope *s, const graph_reader *reader, const char *name) {
    int64_t value = kw_graph_add_input(s, reader->graph);
    graph_define(s, reader, name, value);
    return value;
}

/* The results of a node, with its lists flattened. */
static json_t *flat_results(kw_scope *s, json_t *node) {
    json_t *results = adopt_json(s, json_array());
    size_t i;
    json_t *output;
    json_array_foreach(array_field(s, node, "outputs"), i, output) {
        json_t *items = expect_variant(s, output, "outputs").value;
        int status = json_is_array(items) ? json_array_extend(results, items) : json_array_append(results, output);
        if (status != 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a node's results");
    }
    return results;
}

/* Python's *operands: where a schema ends in Any[], the arguments from there on are that list's items, unless
 * they already are one list. `args` has room for one more. Returns the new number of arguments. */
static int64_t gather_operands(kw_scope *s, const kw_schema *schema, kw_value *args, int64_t n) {
    int64_t last = schema->n_args - 1;
    if (last < 0 || n < last || strcmp(schema->args[last].type, "Any[]") != 0) return n;
    if (n == last + 1 && args[last].tag == KW_TAG_LIST) return n;
    args[last] = kw_hold(s, kw_list_value((kw_values){args + last, n - last}));
    return last + 1;
}

/* An autocast region for another type of device did nothing to the file's tensors, so its graph is simply called. */
static const kw_op *drop_foreign_autocast(kw_scope *s, const graph_reader *reader, const kw_op *op, kw_value *args,
                                          int64_t *n_args) {
    enum { DEVICE_TYPE, GRAPH = 4, OPERANDS, N_ARGS };
    bool is_region = strcmp(kw_op_name(op), "higher_order::wrap_with_autocast") == 0 && *n_args == N_ARGS;
    if (!is_region || args[DEVICE_TYPE].tag != KW_TAG_STRING ||
        strcmp(args[DEVICE_TYPE].string, reader->device_type) == 0)
        return op;
    const kw_value call[] = {kw_bool(true), args[GRAPH], args[GRAPH], args[OPERANDS]};
    memcpy(args, call, sizeof call);
    *n_args = KW_COUNT(call);
    return kw_find_op(s, "higher_order::cond");
}

static void add_node(kw_scope *s, const graph_reader *reader, json_t *node) {
    const char *target = string_field(s, node, "target");
    const kw_op *op = kw_find_op(s, operator_name(s, target));
    KW_CHECK(s, !kw_op_has_tag(op, "primitive"), "a model may not call a primitive, which trusts its arguments");
    json_t *inputs = array_field(s, node, "inputs");
    int64_t n_args = (int64_t)json_array_size(inputs);
    kw_value *args = kw_alloc(s, n_args + 1, sizeof *args);
    const char **names = kw_alloc(s, n_args + 1, sizeof *names);
    for (int64_t i = 0; i < n_args && kw_ok(s); i++) {
        json_t *input = json_array_get(inputs, i);
        const char *name = string_field(s, input, "name");
        names[i] = *name && !is_python_function(target) ? name : NULL;
        args[i] = read_argument(s, reader, json_object_get(input, "arg"));
    }
    json_t *results = flat_results(s, node);
    if (!kw_ok(s)) return;

    const kw_schema *schema = kw_op_schema(op);
    if (!names[0]) n_args = gather_operands(s, schema, args, n_args);
    op = drop_foreign_autocast(s, reader, op, args, &n_args);
    int64_t n_results = schema->n_results > 0 ? (int64_t)json_array_size(results) : 0;
    int64_t first = kw_graph_add_node(s, reader->graph, op, (kw_values){args, n_args}, names, n_results);
    for (int64_t i = 0; i < n_results; i++) graph_define(s, reader, name_in(json_array_get(results, i)), first + i);
}

void graph_add_next(kw_scope *s, const graph_reader *reader, json_t *nodes, size_t *at) {
    kw_scope step = kw_scope_within(s);
    size_t i = *at;
    const char *target = string_field(&step, json_array_get(nodes, i), "target");
    if (marks_region(target)) {
        add_region(&step, reader, nodes, at);
    } else {
        add_node(&step, reader, json_array_get(nodes, (*at)++));
    }
    kw_error_context(&step, "node %zu (%s)", i, target);
    kw_scope_close(&step);
}

void graph_add_nodes(kw_scope *s, const graph_reader *reader, json_t *graph) {
    json_t *nodes = array_field(s, graph, "nodes");
    for (size_t i = 0; i < json_array_size(nodes) && kw_ok(s);) graph_add_next(s, reader, nodes, &i);
}

graph_reader graph_begin_within(kw_scope *s, const graph_reader *outer) {
    (void)KW_CHECK(s, outer->depth < MAX_GRAPH_DEPTH, "graphs are nested past the limit of %d deep", MAX_GRAPH_DEPTH);
    graph_reader reader = graph_begin(s, outer->device, outer->device_type);
    reader.depth = outer->depth + 1;
    return reader;
}

kw_graph *read_subgraph(kw_scope *s, const graph_reader *outer, json_t *graph) {
    graph_reader reader = graph_begin_within(s, outer);
    if (!kw_ok(s)) return NULL;
    json_t *inputs = array_field(s, graph, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        graph_add_input(s, &reader, name_in(json_array_get(inputs, i)));
    graph_add_nodes(s, &reader, graph);

    json_t *outputs = array_field(s, graph, "outputs");
    int64_t n = (int64_t)json_array_size(outputs);
    kw_value *values = kw_alloc(s, n, sizeof *values);
    for (int64_t i = 0; i < n && kw_ok(s); i++) values[i] = read_argument(s, &reader, json_array_get(outputs, i));
    kw_graph_finish(s, reader.graph, (kw_values){values, n});
    return reader.graph;
}
