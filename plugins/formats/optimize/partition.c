/* Cuts a graph into steps while running it. A node of constants is folded. One whose results Meta can describe is
 * offered to the backend, and if claimed joins the open step, which runs only when a node needs its real results.
 * Any other node is a step of its own. So a backend that can only run graphs never sees a claimed node alone. */
#include "plan.h"

#include <keyway/inspect.h>
#include <keyway/meta.h>

/* What is known of a value of the model's graph. */
typedef struct fact {
    bool is_constant;
    bool is_input;
    int64_t step;     /* The rest is as of the open step if this is its number, counted from 1. */
    bool is_in_step;  /* It is made by the step, or is one of its inputs. */
    int64_t number;   /* In the step's graph. */
    kw_value example; /* Owned. */
} fact;

typedef struct partition {
    plan *plan;
    const plan *before;
    kw_device meta;
    kw_keyset plain_meta_keys;
    kw_value *values;
    fact *facts;
    const bool *is_exposed;

    kw_graph *open; /* The graph of the open step, which is retained; or NULL. */
    int64_t *inputs, n_inputs;
    int64_t *results, n_results;
    bool can_offer; /* Cleared while reading a node's arguments, if one of them forbids it. */
} partition;

static fact *fact_of(partition *p, int64_t value) {
    fact *f = &p->facts[value];
    if (f->step != p->plan->n_steps + 1) {
        kw_value_release(f->example);
        *f = (fact){f->is_constant, f->is_input, p->plan->n_steps + 1};
    }
    return f;
}

static bool is_on_device(const partition *p, const kw_tensor *t) {
    return is_plain(&p->plan->target, t) && kw_same_device(t->device, p->plan->target.device);
}

static bool keeps_its_shape(kw_scope *s, partition *p, int64_t value, kw_value example) {
    kw_value then = p->before ? p->before->examples[value] : kw_none(), *now = &p->plan->examples[value];
    bool varies =
        then.tag == KW_TAG_TENSOR ? !have_same_geometry(then.tensor, example.tensor) : then.tag != KW_TAG_NONE;
    if (!now->tag) *now = varies ? kw_bool(true) : kw_value_own(s, example);
    return !varies;
}

static kw_value constant_or_example(kw_scope *s, int64_t value, void *data) {
    partition *p = data;
    kw_value v = p->values[value];
    fact *f = fact_of(p, value);
    if (f->is_constant) return v;
    if (!f->example.tag && v.tag == KW_TAG_TENSOR && is_on_device(p, v.tensor)) {
        f->example = kw_value_own(s, kw_tensor_value(kw_meta_like(s, v.tensor)));
    }
    p->can_offer &= f->example.tag == KW_TAG_TENSOR && keeps_its_shape(s, p, value, f->example);
    return f->example;
}

static bool is_example(const partition *p, const kw_tensor *t) {
    return t->device.key == p->meta.key && !(t->keys & ~p->plain_meta_keys);
}

static kw_tensor *on_meta(kw_scope *s, kw_tensor *t, void *data) {
    partition *p = data;
    if (!t || t->flags & KW_IS_WRAPPED_NUMBER || is_example(p, t)) return t;
    p->can_offer &= is_on_device(p, t);
    return p->can_offer ? kw_meta_like(s, t) : t;
}

/* Gives the node's results their examples. It fails, or clears can_offer, if they depend on more than shapes. */
static void run_on_meta(kw_scope *s, partition *p, const kw_node *node, kw_values args) {
    kw_value meta_args[KW_MAX_ARGS];
    for (int64_t i = 0; i < args.n; i++) {
        kw_value v = args.at[i];
        bool is_device = v.tag == KW_TAG_DEVICE;
        if (is_device) p->can_offer &= kw_same_device(kw_resolve_device(s, v.device), p->plan->target.device);
        p->can_offer &= v.tag != KW_TAG_OBJECT;
        meta_args[i] = is_device ? kw_device_value(p->meta) : kw_map_tensors(s, v, on_meta, p);
    }
    if (!p->can_offer) return;
    kw_set_default_device(s, p->meta);
    kw_values results = kw_invoke(s, node->op, (kw_values){meta_args, args.n}, NULL);
    kw_set_default_device(s, p->plan->target.device);
    int64_t n = 0;
    for (int64_t i = 0; i < results.n; i++) {
        for (int64_t j = 0; j < kw_tensor_count(results.at[i]) && n < node->n_results; j++) {
            kw_tensor *t = kw_tensor_at(results.at[i], j);
            p->can_offer &= t && is_example(p, t);
            fact_of(p, node->first_result + n++)->example = kw_value_own(s, kw_tensor_value(t));
        }
    }
    p->can_offer &= n == node->n_results;
}

/* An error on Meta is dropped: the node then runs alone, and fails there if it is at fault. */
static bool is_claimed(kw_scope *s, partition *p, const kw_node *node) {
    /* A change of geometry would spoil an example, and a collective waits for other processes. */
    p->can_offer = !kw_op_has_tag(node->op, "inplace_view") && !kw_op_has_tag(node->op, "collective");
    kw_values args = items_of(map_refs(s, kw_list_value(node->args), constant_or_example, p));
    if (!kw_ok(s) || !p->can_offer) return false;
    args = kw_bind(s, node->op, args, NULL);
    run_on_meta(s, p, node, args);
    p->can_offer &= kw_ok(s);
    kw_error_clear(s);
    const kw_backend *backend = p->plan->target.backend;
    return p->can_offer && (!backend->claims || backend->claims(s, node->op, args));
}

static void enter_step(kw_scope *s, partition *p, int64_t value, int64_t number) {
    fact *f = fact_of(p, value);
    f->is_in_step = true;
    f->number = number;
    kw_graph_label(s, p->open, number, kw_graph_value_name(p->plan->graph, value), f->example);
}

static kw_value in_open_step(kw_scope *s, int64_t value, void *data) {
    partition *p = data;
    const fact *f = fact_of(p, value);
    if (f->is_constant) return p->values[value];
    if (!f->is_in_step) {
        p->inputs[p->n_inputs++] = value;
        enter_step(s, p, value, kw_graph_add_input(s, p->open));
    }
    return kw_ref(f->number);
}

static void add_to_step(kw_scope *s, partition *p, const kw_node *node) {
    if (!p->open) p->open = kw_object_retain(kw_graph_new(s));
    if (!kw_ok(s)) return;
    kw_values args = items_of(map_refs(s, kw_list_value(node->args), in_open_step, p));
    int64_t first = kw_graph_add_node(s, p->open, node->op, args, NULL, node->n_results);
    for (int64_t i = 0; i < node->n_results; i++) {
        p->results[p->n_results++] = node->first_result + i;
        enter_step(s, p, node->first_result + i, first + i);
    }
}

/* A program is only a faster way, so the run goes on if there is no memory for one. */
static kw_object *compile(kw_scope *s, const target *on, const kw_graph *graph) {
    if (!kw_ok(s)) return NULL;
    kw_scope compiling = kw_scope_within(s);
    kw_object *program = on->backend->compile(&compiling, graph, on->device);
    program = kw_ok(&compiling) ? kw_object_retain(program) : NULL;
    if (kw_error_kind(&compiling) == KW_OUT_OF_MEMORY) kw_error_clear(&compiling);
    kw_error_context(&compiling, "compiling for %s", on->backend->name);
    kw_scope_close(&compiling);
    return program;
}

/* Ends the open step before the node `end`, and runs it. */
static void close_step(kw_scope *s, partition *p, int64_t end, bool is_claimed) {
    kw_value *outputs = p->open ? kw_alloc(s, p->n_results, sizeof *outputs) : NULL;
    if (!outputs) return;
    int64_t n = 0;
    for (int64_t i = 0; i < p->n_results; i++) {
        if (p->plan->last_uses[p->results[i]] < end) continue;
        outputs[n] = kw_ref(p->facts[p->results[i]].number);
        p->results[n++] = p->results[i];
    }
    kw_graph_finish(s, p->open, (kw_values){outputs, n});
    step *closed = &p->plan->steps[p->plan->n_steps++];
    *closed = (step){p->open, .end = end};
    closed->inputs = kw_value_own(s, kw_ints_value((kw_ints){p->inputs, p->n_inputs}));
    closed->outputs = kw_value_own(s, kw_ints_value((kw_ints){p->results, n}));
    if (is_claimed) closed->program = compile(s, &p->plan->target, closed->graph);
    p->open = NULL;
    p->n_inputs = p->n_results = 0;
    run_step(s, p->plan, closed, p->values);
}

static bool is_constant(const partition *p, kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (!is_constant(p, v.list[i])) return false;
    }
    return v.tag != KW_TAG_REF || p->facts[v.i].is_constant;
}

/* Every run shares a constant, so none may write to it or return it. A number is safe unless it is itself an output. */
static bool can_fold(const partition *p, const kw_node *node) {
    for (int64_t v = node->first_result; v < node->first_result + node->n_results; v++) {
        const kw_param *result = kw_op_schema(node->op)->results;
        bool is_number = result->tag == KW_TAG_INT || result->is_scalar;
        if (is_number ? p->plan->last_uses[v] == INT64_MAX : p->is_exposed[v]) return false;
    }
    if (is_constant(p, kw_list_value(node->args))) return is_pure(node);
    if (!is_shape_query(node)) return false;
    kw_value subject = node->args.at[0], others = kw_list_value((kw_values){node->args.at + 1, node->args.n - 1});
    return subject.tag == KW_TAG_REF && p->facts[subject.i].is_input && is_constant(p, others);
}

static kw_value present_value(kw_scope *s, int64_t value, void *data) {
    (void)s;
    return ((const partition *)data)->values[value];
}

static void release_spent_constants(partition *p, kw_value v, int64_t at) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) release_spent_constants(p, v.list[i], at);
    if (v.tag != KW_TAG_REF || !p->facts[v.i].is_constant || p->plan->last_uses[v.i] != at) return;
    kw_value_release(p->values[v.i]);
    p->values[v.i] = kw_none();
}

static void fold(kw_scope *s, partition *p, const kw_node *node) {
    kw_values args = items_of(map_refs(s, kw_list_value(node->args), present_value, p));
    kw_graph *graph = kw_graph_new(s);
    kw_value *outputs = kw_alloc(s, node->n_results, sizeof *outputs);
    kw_graph_add_node(s, graph, node->op, args, NULL, node->n_results);
    for (int64_t i = 0; i < node->n_results && kw_ok(s); i++) {
        kw_graph_label(s, graph, i, kw_graph_value_name(p->plan->graph, node->first_result + i), kw_none());
        outputs[i] = kw_ref(i);
    }
    kw_graph_finish(s, graph, (kw_values){outputs, node->n_results});
    kw_values results = kw_graph_run(s, graph, (kw_values){NULL, 0});
    for (int64_t i = 0; i < results.n; i++) {
        p->values[node->first_result + i] = kw_value_own(s, results.at[i]);
        p->facts[node->first_result + i].is_constant = true;
    }
}

static void place_node(kw_scope *s, partition *p, int64_t at) {
    const kw_node *node = kw_graph_node(p->plan->graph, at);
    if (can_fold(p, node)) {
        fold(s, p, node);
    } else if (is_claimed(s, p, node)) {
        add_to_step(s, p, node);
    } else {
        close_step(s, p, at, true);
        add_to_step(s, p, node);
        close_step(s, p, at + 1, false);
    }
    release_spent_constants(p, kw_list_value(node->args), at);
}

static void place_nodes(kw_scope *s, partition *p) {
    int64_t n_nodes = kw_graph_node_count(p->plan->graph);
    kw_scope turn = kw_scope_within(s);
    for (int64_t i = 0; i < n_nodes && kw_ok(&turn); i++) {
        place_node(&turn, p, i);
        kw_scope_reset(&turn);
    }
    close_step(&turn, p, n_nodes, true);
    kw_scope_close(&turn);
}

kw_values plan_while_running(kw_scope *s, plan *made, const plan *before, kw_values args, const bool *is_constant) {
    int64_t n_values = made->n_values;
    partition p = {made, before, {kw_find_key(s, "Meta"), 0}};
    const kw_key_info *meta = kw_describe_key(s, p.meta.key);
    p.is_exposed = find_exposed_values(s, made->graph);
    p.facts = kw_alloc(s, n_values, sizeof *p.facts);
    p.inputs = kw_alloc(s, n_values, sizeof *p.inputs);
    p.results = kw_alloc(s, n_values, sizeof *p.results);
    p.values = start_run(s, made, args);
    if (kw_ok(s)) {
        p.plain_meta_keys = meta->tensor_keys;
        kw_ints inputs = kw_graph_inputs(made->graph);
        for (int64_t i = 0; i < inputs.n; i++) p.facts[inputs.at[i]] = (fact){is_constant[i], .is_input = true};
        place_nodes(s, &p);
        for (int64_t i = 0; i < n_values; i++) kw_value_release(p.facts[i].example);
        kw_object_release(p.open);
    }
    return finish_run(s, made, p.values);
}
