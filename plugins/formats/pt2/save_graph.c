/* The nodes of a graph as PyTorch serializes them. */
#include "save.h"

#include <ctype.h>
#include <math.h>

json_t *pack(kw_scope *s, const char *format, ...) {
    if (!kw_ok(s)) return NULL;
    json_error_t error;
    va_list args;
    va_start(args, format);
    json_t *json = json_vpack_ex(&error, 0, format, args);
    va_end(args);
    return KW_CHECK(s, json, "%s", error.text) ? adopt_json(s, json) : NULL;
}

void append(kw_scope *s, json_t *array, json_t *item) {
    if (kw_ok(s) && json_array_append(array, item) != 0) kw_fail(s, KW_OUT_OF_MEMORY, "out of memory for a list");
}

static json_t *host_device(kw_scope *s) {
    return pack(s, "{ss sn}", "type", "cpu", "index");
}

static json_t *fixed_ints(kw_scope *s, kw_ints ints) {
    json_t *list = pack(s, "[]");
    for (int64_t i = 0; i < ints.n; i++) append(s, list, pack(s, "{sI}", "as_int", (json_int_t)ints.at[i]));
    return list;
}

json_t *tensor_meta(kw_scope *s, const kw_tensor *t, bool requires_grad) {
    if (t->layout != KW_STRIDED) kw_fail(s, KW_UNSUPPORTED, "%s is not strided", kw_tensor_text(s, t));
    json_t *sizes = fixed_ints(s, kw_sizes(t));
    json_t *strides = fixed_ints(s, kw_strides(t));
    json_int_t dtype = pt2_code(s, kw_dtype_value(t->dtype));
    json_int_t layout = pt2_code(s, kw_layout_value(t->layout));
    return pack(s, "{sI sO sb sO sO s{sI} sI}", "dtype", dtype, "sizes", sizes, "requires_grad", requires_grad,
                "device", host_device(s), "strides", strides, "storage_offset", "as_int", (json_int_t)t->offset,
                "layout", layout);
}

json_t *tensor_argument(kw_scope *s, const char *name) {
    return pack(s, "{s{ss}}", "as_tensor", "name", name);
}

/* PyTorch makes Python source of a graph, so a name must be an identifier. */
static const char *declare(kw_scope *s, graph_writer *w, const char *wanted, const kw_tensor *example) {
    char *name = (char *)kw_format(s, "%s%s", isalpha((unsigned char)*wanted) || *wanted == '_' ? "" : "v", wanted);
    for (char *at = name; *at; at++) *at = isalnum((unsigned char)*at) ? *at : '_';
    size_t n_declared = json_object_size(w->tensor_values);
    while (kw_ok(s) && json_object_get(w->tensor_values, name)) name = (char *)kw_format(s, "%s_%zu", name, n_declared);
    json_t *meta = tensor_meta(s, example, false);
    if (meta) set_member(s, w->tensor_values, name, json_incref(meta));
    return name;
}

static const char *lift(kw_scope *s, graph_writer *w, kw_tensor *t) {
    const char *address = kw_format(s, "%p", (void *)t);
    json_t *known = json_object_get(w->constant_names, address);
    if (known) return json_string_value(known);
    const char *name = declare(s, w, kw_format(s, "lifted_%zu", json_object_size(w->constant_names)), t);
    set_member(s, w->constant_names, address, json_string(name));
    lifted *added = kw_alloc(s, 1, sizeof *added);
    if (!added) return name;
    *added = (lifted){name, t};
    *(w->constants ? &w->last_constant->next : &w->constants) = added;
    w->last_constant = added;
    return name;
}

/* NULL for None, and for a result that was None. */
static const char *tensor_name(kw_scope *s, graph_writer *w, kw_value v) {
    if (v.tag == KW_TAG_REF) return w->names[v.i];
    return v.tag == KW_TAG_TENSOR ? lift(s, w, v.tensor) : NULL;
}

static json_t *optional_tensor(kw_scope *s, const char *name) {
    return name ? tensor_argument(s, name) : pack(s, "{sb}", "as_none", true);
}

static json_t *tensor_list(kw_scope *s, graph_writer *w, kw_value list, bool has_nones) {
    json_t *items = pack(s, "[]");
    for (uint32_t i = 0; i < list.n; i++) {
        const char *name = tensor_name(s, w, list.tag == KW_TAG_LIST ? list.list[i] : kw_tensor_value(list.tensors[i]));
        append(s, items, has_nones ? optional_tensor(s, name) : pack(s, "{ss}", "name", name));
    }
    return pack(s, "{sO}", has_nones ? "as_optional_tensors" : "as_tensors", items);
}

static json_t *real(kw_scope *s, double x) {
    if (isfinite(x)) return pack(s, "f", x);
    return pack(s, "s", isnan(x) ? "NaN" : x > 0 ? "Infinity" : "-Infinity");
}

static json_t *number_list(kw_scope *s, kw_value list, bool are_bools) {
    json_t *items = pack(s, "[]");
    for (uint32_t i = 0; i < list.n; i++) {
        if (list.tag == KW_TAG_FLOATS) {
            append(s, items, real(s, list.floats[i]));
        } else {
            append(s, items, are_bools ? json_boolean(list.ints[i]) : pack(s, "I", (json_int_t)list.ints[i]));
        }
    }
    return pack(s, "{sO}", list.tag == KW_TAG_FLOATS ? "as_floats" : are_bools ? "as_bools" : "as_ints", items);
}

static json_t *argument(kw_scope *s, graph_writer *w, kw_value v, const kw_param *param) {
    if (v.tag == KW_TAG_TENSOR && v.tensor->flags & KW_IS_WRAPPED_NUMBER) {
        v = kw_load_element(s, v.tensor->dtype, kw_data(v.tensor));
    }
    if (param->tag == KW_TAG_TENSOR && (v.tag == KW_TAG_LIST || v.tag == KW_TAG_TENSORS)) {
        return tensor_list(s, w, v, param->optional_items);
    }
    switch (v.tag) {
    case KW_TAG_NONE:
    case KW_TAG_REF:
    case KW_TAG_TENSOR: return optional_tensor(s, tensor_name(s, w, v));
    case KW_TAG_BOOL: return pack(s, "{sb}", "as_bool", (int)v.i);
    case KW_TAG_INT: return pack(s, "{sI}", "as_int", (json_int_t)v.i);
    case KW_TAG_FLOAT: return pack(s, "{sO}", "as_float", real(s, v.f));
    case KW_TAG_COMPLEX:
        return pack(s, "{s{sO sO}}", "as_complex", "real", real(s, v.floats[0]), "imag", real(s, v.floats[1]));
    case KW_TAG_DTYPE: return pack(s, "{sI}", "as_scalar_type", (json_int_t)pt2_code(s, v));
    case KW_TAG_LAYOUT: return pack(s, "{sI}", "as_layout", (json_int_t)pt2_code(s, v));
    case KW_TAG_MEMORY_FORMAT: return pack(s, "{sI}", "as_memory_format", (json_int_t)pt2_code(s, v));
    case KW_TAG_DEVICE: return pack(s, "{sO}", "as_device", host_device(s));
    case KW_TAG_STRING: return pack(s, "{ss}", "as_string", v.string);
    case KW_TAG_INTS:
    case KW_TAG_FLOATS: return number_list(s, v, param->tag == KW_TAG_BOOL);
    default: kw_fail(s, KW_UNSUPPORTED, "Keyway cannot save %s as an argument", kw_value_text(s, v)); return NULL;
    }
}

/* Of a schema's results, only a lone one may be a list. */
static json_t *node_outputs(kw_scope *s, graph_writer *w, const kw_node *node) {
    const kw_schema *schema = kw_op_schema(node->op);
    kw_value *results = kw_alloc(s, node->n_results, sizeof *results);
    for (int64_t i = 0; i < node->n_results && results; i++) results[i] = kw_ref(node->first_result + i);
    json_t *outputs = pack(s, "[]");
    if (!results) return NULL;
    if (schema->n_results == 1 && schema->results[0].list_depth > 0) {
        append(s, outputs, tensor_list(s, w, kw_list_value((kw_values){results, node->n_results}), false));
        return outputs;
    }
    for (int64_t i = 0; i < node->n_results; i++) append(s, outputs, optional_tensor(s, w->names[results[i].i]));
    return outputs;
}

/* aten::add.Tensor is "torch.ops.aten.add.Tensor", and an overload with no name is "default". */
static const char *target_of(kw_scope *s, const kw_op *op) {
    const char *name = kw_op_name(op);
    int space = (int)strcspn(name, ":");
    return kw_format(s, "torch.ops.%.*s.%s%s", space, name, name + space + 2, strchr(name, '.') ? "" : ".default");
}

static void write_node(kw_scope *s, graph_writer *w, const kw_node *node) {
    enum { POSITIONAL = 1, KEYWORD = 2 };
    json_t *inputs = pack(s, "[]");
    for (int64_t i = 0; i < node->args.n; i++) {
        const kw_param *param = &kw_op_schema(node->op)->args[i];
        json_t *arg = argument(s, w, node->args.at[i], param);
        int kind = param->keyword_only ? KEYWORD : POSITIONAL;
        append(s, inputs, pack(s, "{ss sO si}", "name", param->name, "arg", arg, "kind", kind));
    }
    json_t *outputs = node_outputs(s, w, node);
    const char *target = target_of(s, node->op);
    append(s, w->nodes, pack(s, "{ss sO sO s{}}", "target", target, "inputs", inputs, "outputs", outputs, "metadata"));
    kw_error_context(s, "%s", kw_op_name(node->op));
}

static void name_values(kw_scope *s, graph_writer *w) {
    for (int64_t i = 0; i < kw_graph_value_count(w->graph) && kw_ok(s); i++) {
        kw_value example = kw_graph_value_example(w->graph, i);
        const char *label = kw_graph_value_name(w->graph, i) ?: "value";
        if (example.tag == KW_TAG_TENSOR) w->names[i] = declare(s, w, label, example.tensor);
    }
    kw_ints inputs = kw_graph_inputs(w->graph);
    for (int64_t i = 0; i < inputs.n && kw_ok(s); i++) {
        if (w->names[inputs.at[i]]) continue;
        kw_fail(s, KW_INVALID, "input %" PRId64 " of the graph has no example tensor; save a graph that was traced", i);
    }
}

graph_writer write_graph(kw_scope *s, const kw_graph *graph) {
    graph_writer w = {graph, kw_alloc(s, kw_graph_value_count(graph), sizeof *w.names)};
    w.tensor_values = pack(s, "{}");
    w.constant_names = pack(s, "{}");
    w.nodes = pack(s, "[]");
    w.outputs = pack(s, "[]");
    name_values(s, &w);
    for (int64_t i = 0; i < kw_graph_node_count(graph) && kw_ok(s); i++) write_node(s, &w, kw_graph_node(graph, i));
    kw_values outputs = kw_graph_outputs(graph);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        append(s, w.outputs, argument(s, &w, outputs.at[i], &(kw_param){0}));
    }
    return w;
}
