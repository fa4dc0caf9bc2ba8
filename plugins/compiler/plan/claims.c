/* Binding for a backend that compiles graphs itself, through `claims`, `compile` and `run`. */
#include "examples.h"
#include "plan.h"

#include <keyway/private/values.h>
#include <keyway/shapes.h>

typedef struct backend_program {
    compiled head;
    target on;
    kw_graph *graph;    /* Retained. */
    kw_object *program; /* Retained. */
} backend_program;

static _Atomic kw_subgraph_observer subgraph_observer;

void observe_subgraphs(kw_subgraph_observer observer) {
    subgraph_observer = observer;
}

static bool is_like(kw_scope *s, const target *on, kw_value v, kw_value example) {
    const kw_tensor *t = kw_tensor_at(v, 0), *model = example.tensor;
    return t && is_plain(s, v) && kw_same_device(t->device, on->device) && t->dtype == model->dtype &&
           kw_same_ints(kw_sizes(t), kw_sizes(model)) && kw_same_ints(kw_strides(t), kw_strides(model));
}

static void check_outputs(kw_scope *s, const backend_program *p, kw_values outputs) {
    kw_values wanted = kw_graph_outputs(p->graph);
    if (kw_ok(s) && outputs.n != wanted.n) {
        kw_fail(s, KW_INTERNAL, "a program of \"%s\" gave %" PRId64 " outputs in place of %" PRId64,
                p->on.backend->name, outputs.n, wanted.n);
    }
    for (int64_t i = 0; i < outputs.n && kw_ok(s); i++) {
        kw_value example = kw_graph_value_example(p->graph, wanted.at[i].i);
        const kw_tensor *t = kw_tensor_at(outputs.at[i], 0);
        if (t && t->dtype == example.tensor->dtype && kw_same_ints(kw_sizes(t), kw_sizes(example.tensor))) continue;
        kw_fail(s, KW_INTERNAL, "a program of \"%s\" gave %s in place of %s", p->on.backend->name,
                kw_value_text(s, outputs.at[i]), kw_value_text(s, example));
    }
}

/* A kernel before it may have chosen other strides than Meta did. */
static kw_values run_on_backend(kw_scope *s, compiled *self, kw_values inputs) {
    const backend_program *p = (const backend_program *)self;
    kw_ints numbers = kw_graph_inputs(p->graph);
    for (int64_t i = 0; i < inputs.n; i++) {
        if (!is_like(s, &p->on, inputs.at[i], kw_graph_value_example(p->graph, numbers.at[i])))
            return kw_graph_run(s, p->graph, inputs);
    }
    kw_subgraph_observer observer = subgraph_observer;
    if (observer) observer(s, p->graph, p->on.device, inputs, NULL);
    kw_values outputs = p->on.backend->run(s, p->program, inputs);
    check_outputs(s, p, outputs);
    if (observer) observer(s, p->graph, p->on.device, inputs, &outputs);
    return kw_ok(s) ? outputs : (kw_values){0};
}

static void print_backend_program(kw_scope *s, compiled *self, FILE *out, int indent) {
    const backend_program *p = (const backend_program *)self;
    compiled *nodes = interpreted(s, p->graph);
    fprintf(out, "%*s# compiled by %s:\n", indent, "", p->on.backend->name);
    if (nodes) nodes->print(s, nodes, out, indent + 4);
}

static void destroy_backend_program(kw_object *object) {
    kw_object_release(((backend_program *)object)->program);
    kw_object_release(((backend_program *)object)->graph);
}

/* A program is only a faster way, so the run goes on if there is no memory for one. */
static compiled *compile_claimed(kw_scope *s, const kw_graph *graph, void *data) {
    static const kw_type type = {"Compiled", destroy_backend_program};
    const target *on = data;
    kw_object *program = on->backend->compile(s, graph, on->device);
    backend_program *p = program ? kw_object_new(s, &type, sizeof *p) : NULL;
    if (kw_error_kind(s) == KW_OUT_OF_MEMORY) kw_error_clear(s);
    kw_error_context(s, "compiling for %s", on->backend->name);
    if (!p) return NULL;
    *p = (backend_program){{p->head.object, run_on_backend, print_backend_program},
                           *on,
                           kw_object_retain((kw_graph *)graph),
                           kw_object_retain(program)};
    return &p->head;
}

/* The shapes settle every number, and every assertion about them. */
static void settle_numbers(kw_scope *s, draft *d, const target *on, kw_values inputs) {
    begin_rehearsal(s, on);
    set_input_examples(s, d, on, inputs);
    FOR_EACH_NODE(node, d) {
        if (kw_ok(s)) infer_examples(s, d, on, node);
        if (kw_ok(s) && node->n_results == 0 && is_pure(node->effects) && !kw_op_has_tag(node->op, "data_dependent"))
            draft_remove(d, node);
    }
    for (int64_t i = 0; i < d->values.n && kw_ok(s); i++) {
        if (kw_is_number(d->values.at[i].example) && d->values.at[i].n_uses > 0)
            draft_replace(s, d, i, d->values.at[i].example);
    }
}

static kw_value constant_or_example(kw_scope *s, int64_t number, void *d) {
    (void)s;
    const draft_value *value = &((const draft *)d)->values.at[number];
    return value->held ? kw_tensor_value(value->held) : value->example;
}

static bool is_claimed(kw_scope *s, const draft *d, const target *on, const draft_node *node) {
    for (int64_t i = 0; i < node->n_results; i++) {
        if (!example_of(d, kw_ref(node->first_result + i))) return false;
    }
    if (kw_op_has_tag(node->op, "data_dependent")) return false;
    kw_scope work = kw_scope_within(s);
    kw_values args =
        kw_bind(&work, node->op,
                as_values(map_refs(&work, kw_list_value(args_of(node)), constant_or_example, (void *)d)), NULL);
    bool claims = kw_ok(&work) && (!on->backend->claims || on->backend->claims(&work, node->op, args));
    kw_scope_close(&work);
    return claims;
}

compiled *compile_on_backend(kw_scope *s, const target *on, const kw_graph *graph, kw_values inputs) {
    draft *d = draft_of(s, graph);
    if (!d) return NULL;
    kw_scope rehearsal = kw_scope_within(s);
    settle_numbers(&rehearsal, d, on, inputs);
    bool has_shapes = kw_ok(&rehearsal);
    kw_error_clear(&rehearsal); /* The run will report the same error. */
    kw_scope_close(&rehearsal);
    if (!has_shapes) return interpreted(s, graph);

    draft_node *first = d->first;
    for (draft_node *node = first; node && kw_ok(s); node = node->next) {
        if (node->op && is_claimed(s, d, on, node)) continue;
        compile_stretch(s, d, first, node, compile_claimed, (void *)on);
        first = node->next;
    }
    return interpreted(s, draft_finish(s, d));
}
