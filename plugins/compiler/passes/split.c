/* A plan knows every shape before it runs. So a graph is cut where a shape depends on data, at control flow, and around
 * whatever Meta cannot stand in for. Those nodes are dispatched as they are, and their bodies are compiled apart. */
#include "examples.h"
#include "passes.h"
#include "program.h"
#include "segment.h"

#include <keyway/inspect.h>
#include <keyway/private/library.h>
#include <keyway/private/values.h>

static bool is_target(kw_scope *s, const target *on, kw_device device) {
    return kw_same_device(kw_resolve_device(s, device), on->device);
}

static bool reads_values(kw_value v) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (reads_values(v.list[i])) return true;
    }
    return v.tag == KW_TAG_REF;
}

static bool leaves_device(kw_scope *s, const target *on, const draft_node *node) {
    const kw_schema *schema = kw_op_schema(node->op);
    bool follows_a_tensor = schema->n_args > 0 && schema->args[0].tag == KW_TAG_TENSOR;
    for (int64_t i = 0; i < node->n_args; i++) {
        bool names_device =
            schema->args[i].tag == KW_TAG_DEVICE && (node->args[i].tag != KW_TAG_NONE || !follows_a_tensor);
        if (names_device && (reads_values(node->args[i]) ||
                             !is_target(s, on, node->args[i].tag ? node->args[i].device : on->default_device))) {
            return true;
        }
    }
    return arg_named(node->op, node->args, "pin_memory").i != 0;
}

/* A plan passes over the autograd keys, and works out views itself. */
static bool is_overridden(const target *on, const kw_op *op) {
    const kw_rules *rules = kw_op_rules(op);
    bool is_view = rules && rules->metadata_only && kw_op_schema(op)->is_view;
    return kw_has_kernel(op, kw_key_on(compiler_keys.autograd, on->device.key)) || (is_view && has_own_kernel(on, op));
}

static bool is_opaque(kw_scope *s, const target *on, const draft_node *node) {
    for (int64_t i = 0; i < node->n_args; i++) {
        if (node->args[i].tag == KW_TAG_OBJECT) return true;
    }
    return node->effects.is_unknown || kw_op_has_tag(node->op, "collective") ||
           kw_op_has_tag(node->op, "inplace_view") || leaves_device(s, on, node) || is_overridden(on, node->op);
}

/* Whether it takes a number that the shapes of the graph's inputs do not settle, such as a decoder's position. */
static bool takes_free_number(const draft *d, kw_value v, const hash_map *cuts) {
    for (uint32_t i = 0; v.tag == KW_TAG_LIST && i < v.n; i++) {
        if (takes_free_number(d, v.list[i], cuts)) return true;
    }
    if (v.tag != KW_TAG_REF) return false;
    const draft_node *producer = producer_of(d, v);
    bool is_cut = producer && map_find_address(cuts, producer);
    if (is_cut && kw_op_schema(producer->op)->results[0].is_scalar) return true;
    return kw_is_number(d->values.at[v.i].example) && (!producer || is_cut);
}

static bool needs_cut(kw_scope *s, draft *d, const target *on, const draft_node *node, const hash_map *cuts) {
    if (is_opaque(s, on, node)) return true;
    /* A backend that compiles for exact shapes would have to do so again for every value of the number. */
    bool varies = on->backend->compile && takes_free_number(d, kw_list_value(args_of(node)), cuts);
    if (!has_known_arguments(d, node))
        return varies || (kw_op_has_tag(node->op, "data_dependent") && node->n_results > 0);
    kw_scope attempt = kw_scope_within(s);
    infer_examples(&attempt, d, on, node);
    bool has_failed = !kw_ok(&attempt);
    if (kw_error_kind(&attempt) != KW_OUT_OF_MEMORY) kw_error_clear(&attempt);
    kw_scope_close(&attempt);
    return has_failed || varies;
}

/* The lists among the node's arguments, joined, are the inputs of the body. A loop passes only the last as it is. */
static kw_graph *compiled_body(kw_scope *s, const draft *d, const draft_node *node, const kw_graph *body) {
    draft *inner = draft_of(s, body);
    bool *is_passed = inner ? kw_alloc(s, inner->inputs.n, sizeof *is_passed) : NULL;
    int64_t n = 0;
    for (int64_t i = 0; is_passed && i < node->n_args; i++) {
        if (node->args[i].tag != KW_TAG_LIST) continue;
        bool is_carried = kw_op_has_tag(node->op, "loop") && i < node->n_args - 1;
        for (uint32_t j = 0; j < node->args[i].n && n < inner->inputs.n; j++, n++) {
            kw_tensor *constant = is_carried ? NULL : held_tensor(d, node->args[i].list[j]);
            if (constant) draft_hold_input(s, inner, n, constant);
            is_passed[n] = !constant;
        }
    }
    if (!is_passed || n < inner->inputs.n) return (kw_graph *)body;
    return graph_that_runs(s, as_compiled(program_new(s, draft_finish(s, inner), 0)), is_passed, n,
                           inner->outputs->n_args);
}

static void compile_bodies(kw_scope *s, draft *d, draft_node *node) {
    for (int64_t i = 0;
         i < node->n_args && strncmp(kw_op_name(node->op), "higher_order::", strlen("higher_order::")) == 0; i++) {
        kw_scope work = kw_scope_within(s);
        const kw_graph *body = graph_in(node->args[i]);
        if (body) draft_set_arg(&work, d, node, i, kw_object_value(compiled_body(&work, d, node, body)));
        kw_scope_close(&work);
    }
}

/* A backend that serves even views in its own way may have tensors that are no strided memory at all. */
static bool has_plain_views(kw_scope *s, const target *on) {
    const kw_entry_info *entry = kw_table_entry(s, kw_find_op(s, "aten::as_strided"), on->device.key, 0);
    return entry && entry->label && strcmp(entry->label, "metadata") == 0;
}

static compiled *make_segment(kw_scope *s, const kw_graph *graph, void *w) {
    return segment_new(s, graph, w, false);
}

/* A kernel can read a weight's codes only if they are in its segment. */
static void keep_codes_near(kw_scope *s, draft *d, const hash_map *cuts) {
    int64_t last_cut = -1;
    FOR_EACH_NODE(node, d) {
        if (map_find_address(cuts, node)) last_cut = node->position;
        for (int64_t i = 0; i < node->n_args && node->position > last_cut && kw_ok(s); i++) {
            const draft_node *source = coded_source(d, node->args[i]);
            if (source && source->position < last_cut)
                draft_set_arg(s, d, node, i, repeat_coded(s, d, node, node->args[i]));
        }
    }
    if (kw_ok(s)) draft_prune(d);
}

void split_into_segments(kw_scope *s, draft *d, const target *on, kw_values inputs, bool gives_up_weights) {
    if (!kw_ok(s) || !(on->backend->compile || has_plain_views(s, on))) return;
    workspace *w = workspace_new(s, on);
    hash_map *cuts = scoped_map(s);
    if (w && gives_up_weights) give_up_constants(s, w, d);
    kw_scope rehearsal = kw_scope_within(s);
    begin_rehearsal(&rehearsal, on);
    set_input_examples(&rehearsal, d, on, inputs);
    FOR_EACH_NODE(node, d) {
        if (kw_ok(&rehearsal) && needs_cut(&rehearsal, d, on, node, cuts)) map_add_address(&rehearsal, cuts, node, 0);
    }
    kw_scope_close(&rehearsal);

    if (kw_ok(s)) keep_codes_near(s, d, cuts);
    draft_node *first = d->first;
    for (draft_node *node = first; node && kw_ok(s); node = node->next) {
        if (node->op && !map_find_address(cuts, node)) continue;
        compile_stretch(s, d, first, node, make_segment, w);
        if (node->op) compile_bodies(s, d, node);
        first = node->next;
    }
}
