#include "compiled.h"

#include "passes/passes.h"

#include <keyway/plugin.h>
#include <keyway/private/values.h>

static const kw_op *run_operator;

/* compiler::run is left out of an error's context, so that the message is the same as without the compiler. */
static void run_compiled(kw_call *c) {
    kw_scope *s = kw_call_scope(c);
    compiled *body = (compiled *)kw_arg_object(c, 0);
    bool is_compiled = c->args[0].tag == KW_TAG_OBJECT && strcmp(body->object.type->name, "Compiled") == 0;
    if (!KW_CHECK(s, is_compiled, "%s is nothing that the compiler made", kw_value_text(s, c->args[0]))) return;
    kw_values outputs = body->run(s, body, kw_arg_list(c, 1));
    kw_error_move(s->parent, s);
    kw_return_value(c, kw_list_value(outputs));
}

void define_run_operator(kw_scope *s) {
    kw_define(s, "compiler::run(Any body, Any[] inputs) -> Any[]", "mixed_devices internal");
    kw_register_kernel(s, "compiler::run", kw_find_key(s, "CompositeImplicitAutograd"), run_compiled);
    run_operator = kw_op_named(s, "compiler::run");
}

kw_graph *graph_that_runs(kw_scope *s, compiled *body, const bool *is_passed, int64_t n_inputs, int64_t n_outputs) {
    kw_graph *graph = kw_graph_new(s);
    kw_value *refs = kw_alloc(s, n_inputs + n_outputs, sizeof *refs);
    int64_t n = 0;
    for (int64_t i = 0; i < n_inputs && kw_ok(s); i++) {
        refs[n] = kw_ref(kw_graph_add_input(s, graph));
        n += is_passed[i];
    }
    if (!kw_ok(s)) return NULL;
    kw_values args = KW_VALUES(kw_object_value(body), kw_list_value((kw_values){refs, n}));
    int64_t first = kw_graph_add_node(s, graph, run_operator, args, NULL, n_outputs);
    for (int64_t i = 0; i < n_outputs; i++) refs[i] = kw_ref(first + i);
    kw_graph_finish(s, graph, (kw_values){refs, n_outputs});
    return kw_ok(s) ? graph : NULL;
}

static void replace_stretch(kw_scope *s, draft *d, draft_node *first, draft_node *end, compiled *body, kw_ints inputs,
                            kw_values outputs) {
    kw_value *refs = kw_alloc(s, inputs.n, sizeof *refs);
    for (int64_t i = 0; refs && i < inputs.n; i++) refs[i] = kw_ref(inputs.at[i]);
    const draft_node *before = first->previous;
    kw_values args = KW_VALUES(kw_object_value(body), kw_list_value((kw_values){refs, inputs.n}));
    draft_node *node = draft_insert(s, d, end, run_operator, args, NULL, outputs.n);
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        int64_t result = node->first_result + i;
        draft_replace_after(s, d, outputs.at[i].i, kw_ref(result), node);
        draft_set_example(s, d, result, d->values.at[outputs.at[i].i].example);
        d->values.at[result].name = NULL; /* An error names the node within. */
    }
    while (kw_ok(s) && node->previous != before) draft_remove(d, node->previous);
}

void compile_stretch(kw_scope *s, draft *d, draft_node *first, draft_node *end,
                     compiled *(*compile)(kw_scope *s, const kw_graph *graph, void *data), void *data) {
    if (first == end) return;
    kw_scope work = kw_scope_within(s);
    kw_ints inputs = values_taken(&work, d, first, end);
    kw_values outputs = values_given(&work, d, first, end);
    const kw_graph *graph = draft_extract(&work, d, first, end, inputs, outputs);
    compiled *body = graph ? compile(&work, graph, data) : NULL;
    if (body) replace_stretch(&work, d, first, end, body, inputs, outputs);
    kw_scope_close(&work);
}

/* Printing */

static bool has_default(const kw_param *param, kw_value v) {
    kw_value usual = param->default_value;
    if (!param->has_default || v.tag != usual.tag || v.n != usual.n) return v.tag == KW_TAG_NONE;
    if (v.tag == KW_TAG_INTS) return v.n == 0 || memcmp(v.ints, usual.ints, v.n * sizeof *v.ints) == 0;
    return v.tag == KW_TAG_STRING ? strcmp(v.string, usual.string) == 0 : v.i == usual.i;
}

void print_call(kw_scope *s, FILE *out, int indent, const kw_op *op, kw_values args, kw_values results) {
    kw_scope work = kw_scope_within(s);
    fprintf(out, "%*s", indent, "");
    for (int64_t i = 0; i < results.n; i++)
        fprintf(out, "%s%s", kw_value_text(&work, results.at[i]), i + 1 < results.n ? ", " : " = ");
    fprintf(out, "%s(", kw_op_name(op));
    const char *separator = "";
    bool has_formula = results.n > 0 && kw_op_has_tag(op, "formula");
    for (int64_t i = 0; i < args.n; i++) {
        const kw_param *param = &kw_op_schema(op)->args[i];
        bool is_empty = args.at[i].tag >= KW_TAG_INTS && args.at[i].tag <= KW_TAG_LIST && args.at[i].n == 0;
        if (has_default(param, args.at[i]) || (has_formula && (is_empty || has_word("numbers cache", param->name))))
            continue;
        bool is_steps = has_formula && strcmp(param->name, "steps") == 0;
        fprintf(out, "%s%s%s%s", separator, i > 0 ? param->name : "", i > 0 ? "=" : "",
                is_steps ? formula_text(&work, op, args.at) : kw_value_text(&work, args.at[i]));
        separator = ", ";
    }
    fputs(")\n", out);
    kw_scope_close(&work);
}

static kw_value shown_value(kw_scope *s, int64_t value, void *graph) {
    kw_value example = kw_graph_value_example(graph, value);
    return example.tag ? example
                       : kw_string_value(kw_graph_value_name(graph, value) ?: kw_format(s, "%%%" PRId64, value));
}

static void print_graph(kw_scope *s, const kw_graph *graph, FILE *out, int indent) {
    for (int64_t i = 0; i < kw_graph_node_count(graph) && kw_ok(s); i++) {
        const kw_node *node = kw_graph_node(graph, i);
        if (node->op == run_operator) {
            compiled *body = (compiled *)node->args.at[0].object;
            body->print(s, body, out, indent);
            continue;
        }
        kw_value args = map_refs(s, kw_list_value(node->args), shown_value, (void *)graph);
        print_call(s, out, indent, node->op, as_values(args), (kw_values){0});
        for (int64_t j = 0; j < node->args.n; j++) {
            if (graph_in(node->args.at[j])) print_graph(s, graph_in(node->args.at[j]), out, indent + 4);
        }
    }
}

/* A graph as it is */

typedef struct interpreter {
    compiled head;
    kw_graph *graph;
} interpreter;

static void destroy_interpreter(kw_object *object) {
    kw_object_release(((interpreter *)object)->graph);
}

static kw_values interpret(kw_scope *s, compiled *self, kw_values inputs) {
    return kw_graph_run(s, ((interpreter *)self)->graph, inputs);
}

static void print_interpreter(kw_scope *s, compiled *self, FILE *out, int indent) {
    print_graph(s, ((interpreter *)self)->graph, out, indent);
}

compiled *interpreted(kw_scope *s, const kw_graph *graph) {
    static const kw_type type = {"Compiled", destroy_interpreter};
    interpreter *made = kw_object_new(s, &type, sizeof *made);
    if (!made) return NULL;
    made->head.run = interpret;
    made->head.print = print_interpreter;
    made->graph = kw_object_retain((kw_graph *)graph);
    return &made->head;
}
