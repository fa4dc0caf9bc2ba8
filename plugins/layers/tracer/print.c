/* Graphs as text, and as Graphviz. */
#include "io/printable.h"
#include "io/text_stream.h"
#include "tracer.h"

static const char *name_of(kw_scope *s, const kw_graph *graph, int64_t value) {
    const char *name = kw_graph_value_name(graph, value);
    return name ? printable(s, name) : kw_format(s, "value_%" PRId64, value);
}

/* "x: float32[2, 3]", with the device unless it is the host. */
static const char *declaration(kw_scope *s, const kw_graph *graph, int64_t value) {
    const char *name = name_of(s, graph, value);
    kw_value example = kw_graph_value_example(graph, value);
    if (example.tag != KW_TAG_TENSOR) return name;
    const char *text = kw_format(s, "%s: %s", name, kw_value_text(s, example));
    if (kw_same_device(example.tensor->device, kw_host_device())) return text;
    return kw_format(s, "%s on %s", text, kw_device_text(s, example.tensor->device));
}

/* With commas between. A call can have thousands of operands, so this copies each only once. */
static const char *joined(kw_scope *s, const char *const *items, int64_t n) {
    size_t bytes = 1;
    for (int64_t i = 0; i < n && kw_ok(s); i++) bytes += strlen(items[i]) + strlen(", ");
    char *text = kw_alloc(s, bytes, 1), *end = text;
    for (int64_t i = 0; i < n && text; i++) end = stpcpy(stpcpy(end, i > 0 ? ", " : ""), items[i]);
    return text ?: "";
}

static const char *operand_text(kw_scope *s, const kw_graph *graph, kw_value v) {
    if (v.tag == KW_TAG_REF) return name_of(s, graph, v.i);
    if (v.tag == KW_TAG_TENSOR && v.tensor->flags & KW_IS_WRAPPED_NUMBER) {
        return kw_value_text(s, kw_load_element(s, v.tensor->dtype, kw_data(v.tensor)));
    }
    if (v.tag == KW_TAG_TENSOR) return kw_format(s, "constant(%s)", kw_value_text(s, v));
    if (v.tag != KW_TAG_LIST) return printable(s, kw_value_text(s, v));
    const char **items = kw_alloc(s, v.n, sizeof *items);
    for (uint32_t i = 0; i < v.n && kw_ok(s); i++) items[i] = operand_text(s, graph, v.list[i]);
    return kw_format(s, "[%s]", joined(s, items, v.n));
}

/* Keyword arguments that have their defaults are left out. */
static const char *call_text(kw_scope *s, const kw_graph *graph, const kw_node *node) {
    const char *args[KW_MAX_ARGS];
    int64_t n = 0;
    for (int64_t i = 0; i < node->args.n; i++) {
        const kw_param *param = &kw_op_schema(node->op)->args[i];
        kw_value v = node->args.at[i];
        bool is_default = param->has_default && v.tag == param->default_value.tag && v.i == param->default_value.i;
        if (param->keyword_only && is_default) continue;
        const char *text = operand_text(s, graph, v);
        args[n++] = param->keyword_only ? kw_format(s, "%s=%s", param->name, text) : text;
    }
    return kw_format(s, "%s(%s)", kw_op_name(node->op), joined(s, args, n));
}

static const char *results_text(kw_scope *s, const kw_graph *graph, const kw_node *node) {
    const char **results = kw_alloc(s, node->n_results, sizeof *results);
    for (int64_t i = 0; i < node->n_results && kw_ok(s); i++)
        results[i] = declaration(s, graph, node->first_result + i);
    return joined(s, results, node->n_results);
}

static void write_text(kw_scope *s, FILE *out, const kw_graph *graph, int indent) {
    kw_scope line = kw_scope_within(s);
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; i < inputs.n; i++) {
        fprintf(out, "%*sinput %s\n", indent, "", declaration(&line, graph, inputs.at[i]));
    }
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        const char *results = results_text(&line, graph, node);
        fprintf(out, "%*s%s%s%s\n", indent, "", results, *results ? " = " : "", call_text(&line, graph, node));
        for (int64_t j = 0; j < node->args.n; j++) {
            if (graph_in(node->args.at[j])) write_text(&line, out, graph_in(node->args.at[j]), indent + 4);
        }
        kw_scope_reset(&line);
    }
    fprintf(out, "%*sreturn %s\n", indent, "", operand_text(&line, graph, kw_list_value(kw_graph_outputs(graph))));
    kw_scope_close(&line);
}

/* Inside a quoted string of Graphviz, which also reads HTML entities there, and refuses a run of over 16 KiB. */
static void write_escaped(FILE *out, const char *text) {
    enum { LINE_BYTES = 1000 };
    for (const char *line = text; *text; text++) {
        if (*text == ' ' && text - line > LINE_BYTES) {
            fputs("\\n", out);
            line = text;
        }
        if (*text == '"' || *text == '\\') fputc('\\', out);
        fputc(*text, out);
        if (*text == '&') fputs("amp;", out);
    }
}

static void write_box(FILE *out, const char *id, const char *shape, const char *heading, const char *detail) {
    fprintf(out, "  %s [shape=%s, label=\"", id, shape);
    write_escaped(out, heading);
    if (*detail) fputs("\\n", out);
    write_escaped(out, detail);
    fputs("\"];\n", out);
}

static void write_edges(FILE *out, kw_values operands, const char *const *makers, const char *id) {
    for (const kw_value *v = operands.at; v < operands.at + operands.n; v++) {
        if (v->tag == KW_TAG_REF) fprintf(out, "  %s -> %s;\n", makers[v->i], id);
        if (v->tag == KW_TAG_LIST) write_edges(out, (kw_values){v->list, v->n}, makers, id);
    }
}

static void write_dot(kw_scope *s, FILE *out, const kw_graph *graph, const char *title) {
    const char **makers = kw_alloc(s, kw_graph_value_count(graph), sizeof *makers);
    if (!makers) return;
    fputs("digraph \"", out);
    write_escaped(out, printable(s, title));
    fputs("\" {\n", out);
    kw_ints inputs = kw_graph_inputs(graph);
    for (int64_t i = 0; i < inputs.n; i++) {
        makers[inputs.at[i]] = kw_format(s, "input%" PRId64, i);
        write_box(out, makers[inputs.at[i]], "ellipse", declaration(s, graph, inputs.at[i]), "");
    }
    for (int64_t i = 0; i < kw_graph_node_count(graph); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        const char *id = kw_format(s, "call%" PRId64, i);
        const char *call = call_text(s, graph, node);
        write_box(out, id, "box", call, results_text(s, graph, node));
        write_edges(out, node->args, makers, id);
        for (int64_t j = 0; j < node->n_results; j++) makers[node->first_result + j] = id;
    }
    write_box(out, "outputs", "ellipse", "return", operand_text(s, graph, kw_list_value(kw_graph_outputs(graph))));
    write_edges(out, kw_graph_outputs(graph), makers, "outputs");
    fputs("}\n", out);
}

/* As text if there is no title. */
static const char *print(kw_scope *s, const kw_graph *graph, const char *dot_title) {
    if (!KW_CHECK(s, graph, "no graph was given")) return "";
    text_stream stream;
    open_text_stream(s, &stream);
    kw_scope writing = kw_scope_within(s);
    if (stream.file && dot_title) write_dot(&writing, stream.file, graph, dot_title);
    if (stream.file && !dot_title) write_text(&writing, stream.file, graph, 0);
    kw_scope_close(&writing);
    return close_text_stream(s, &stream);
}

const char *graph_text(kw_scope *s, const kw_graph *graph) {
    return print(s, graph, NULL);
}

const char *graph_dot(kw_scope *s, const kw_graph *graph, const char *title) {
    return print(s, graph, title ?: "graph");
}
